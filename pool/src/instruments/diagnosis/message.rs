//! A diagnosis in words: the verdict and the line to look at, and then the evidence.

use std::any::Any;
use std::fmt::{self, Formatter};
use std::time::Duration;

use pgweir_engine::{QueueMode, Status};

use super::{Cause, Diagnosis};
use crate::Error;
use crate::instruments::holder::Origin;
use crate::pg::error::{self, Rounded};
use crate::pg::redact::shortened;

/// More would not fit on a line.
const ORIGINS_NAMED: usize = 3;

/// The lines that a message has named so far. A path is long, so each is written once.
#[derive(Default)]
struct Named(Vec<Origin>);

impl Named {
    fn name(&mut self, origin: &Origin) -> String {
        let (site, label) =
            (origin.site, origin.label.as_ref().map(|label| format!(" ({label:?})")).unwrap_or_default());
        let name = match self.0.last() {
            Some(last) if last == origin => "there".to_owned(),
            _ if self.0.iter().any(|named| named.site == site) => format!("line {}{label}", site.line()),
            _ => origin.to_string(),
        };
        self.0.push(origin.clone());
        name
    }
}

impl Diagnosis {
    /// The evidence alone, as `Display` gives it after the cause.
    pub fn evidence(&self) -> impl fmt::Display {
        fmt::from_fn(|out| self.write_evidence(out, &mut Named::default()))
    }

    fn write_holders(&self, out: &mut Formatter<'_>, named: &mut Named) -> fmt::Result {
        for (origin, count) in self.origins.iter().take(ORIGINS_NAMED) {
            let lead = if *count == self.status.active { String::new() } else { format!(", {count}") };
            write!(out, "{lead} from {}", named.name(origin))?;
        }
        write!(out, ", oldest {}", Rounded(self.oldest))?;
        match self.running_sql {
            0 => write!(out, ", none running SQL")?,
            running => write!(out, ", {running} running SQL")?,
        }
        if let Some((statement, count)) = &self.statement {
            write!(out, " ({count} in `{}`)", shortened(statement))?;
        }
        if let Some(origin) = &self.most_overdue {
            write!(out, ", {} overdue", self.overdue)?;
            if self.origins.len() > 1 || self.origins[0].0 != *origin {
                write!(out, " (the longest from {})", named.name(origin))?;
            }
        }
        if let Some((origin, idle_for)) = &self.idlest_transaction {
            let (count, idle_for) = (self.idle_in_transaction, Rounded(*idle_for));
            write!(out, ", {count} idle in a transaction (the longest for {idle_for}, from {})", named.name(origin))?;
        }
        if self.long_lived > 0 {
            write!(out, ", {} held on purpose", self.long_lived)?;
        }
        if let Some(site) = self.waiting_at {
            write!(out, ", holders wait for another from {}", named.name(&Origin::line(site)))?;
        }
        match self.since_last_return {
            None => write!(out, ", none ever returned"),
            Some(gap) if gap >= Duration::from_secs(1) => write!(out, ", none returned for {}", Rounded(gap)),
            Some(_) => Ok(()),
        }
    }

    /// These explain where the time goes, so they say nothing about leases that are not being used.
    fn write_work(&self, out: &mut Formatter<'_>) -> fmt::Result {
        // Rounded down, so that the two never add up to more than the whole.
        let [in_sql, unscheduled] = [self.sql_share, self.unscheduled_share].map(|share| (share * 100.0) as u32);
        write!(out, ", {in_sql}% of hold time in SQL")?;
        if unscheduled > 0 {
            write!(out, ", {unscheduled}% waiting to be run")?;
        }
        let decimals = usize::from(self.statements_per_lease < 10.0);
        write!(out, ", {:.decimals$} statements a lease", self.statements_per_lease)?;
        self.round_trip.map_or(Ok(()), |time| write!(out, ", round trip {}", Rounded(time)))
    }

    fn write_evidence(&self, out: &mut Formatter<'_>, named: &mut Named) -> fmt::Result {
        let Status { active, max_size, connecting, queue_mode, waiting_at_limits, .. } = self.status;
        write!(out, "{active}/{max_size} held")?;
        if active > 0 {
            self.write_holders(out, named)?;
        }
        if active > self.overdue {
            self.write_work(out)?;
        }
        match (connecting, self.connect_time.map(Rounded)) {
            (_, None) => {}
            (1, Some(age)) => write!(out, ", 1 connect in flight for {age}")?,
            (_, Some(age)) => write!(out, ", {connecting} connects in flight (the oldest for {age})")?,
        }
        let counts = [
            (waiting_at_limits as u64, "waiting at a limit"),
            (self.gave_up, "gave up waiting"),
            (self.cut_short, "cut short"),
        ];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            write!(out, ", {count} {what}")?;
        }
        if queue_mode == QueueMode::NewestFirst {
            write!(out, ", serving fresh callers first")?;
        }
        Ok(())
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut named = Named::default();
        match self.cause {
            Cause::Healthy | Cause::Unreachable => write!(out, "{}", self.cause)?,
            Cause::Unknown => write!(out, "cause unknown")?,
            cause => write!(out, "probably {}", cause.in_a_sentence())?,
        }
        let blames_a_line = matches!(
            self.cause,
            Cause::Overload | Cause::HeldAcrossWork | Cause::Leak | Cause::NestedAcquire | Cause::Stuck
        );
        if let Some((origin, _)) = self.origins.first().filter(|_| blames_a_line) {
            write!(out, " at {}", named.name(origin))?;
        }
        if let Some(also) = self.also {
            write!(out, ", and also {}", also.in_a_sentence())?;
        }
        write!(out, "; ")?;
        self.write_evidence(out, &mut named)
    }
}

/// What a caller who is turned away is told.
#[derive(Debug)]
pub(crate) struct Shortage {
    pub diagnosis: Diagnosis,
    /// The last connect's error, if it failed.
    pub connect_error: Option<Error>,
}

impl error::Shortage for Shortage {}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.diagnosis, self.diagnosis.status)?;
        self.connect_error.as_ref().map_or(Ok(()), |error| write!(formatter, "; last connect error: {error}"))
    }
}

impl Error {
    /// What the pool was doing, for an acquire that was refused and for a deadline that was missed.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        Some(&self.pool_as_met()?.diagnosis)
    }

    /// For the same errors, the last connect's error, if it failed.
    pub fn connect_error(&self) -> Option<&Self> {
        self.pool_as_met()?.connect_error.as_ref()
    }

    fn pool_as_met(&self) -> Option<&Shortage> {
        (self.shortage()? as &dyn Any).downcast_ref()
    }
}
