//! Why the pool is empty, in words. [`roles`] sorts the holders, [`evidence`] gathers the facts, and
//! [`examiner`] weighs them.

mod cause;
mod evidence;
mod examiner;
mod roles;

use std::fmt;
use std::panic::Location;
use std::time::Duration;

pub use cause::Cause;
pub(crate) use examiner::Examiner;

use super::holder::{Origin, Rounded};
use super::metrics::Status;
use crate::order::QueueMode;

/// More would not fit on a line.
const ORIGINS_NAMED: usize = 3;
/// On a busy machine every task waits a little to be run.
const WORTH_SHOWING: f64 = 0.1;

/// A cause with its evidence. `Display` gives the evidence and then the cause, in one line.
///
/// The evidence is measured. The cause is an inference from it, and can be wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The likeliest cause.
    pub cause: Cause,
    /// A second cause that holds at the same time, such as an old leak in an overloaded pool.
    pub also: Option<Cause>,
    /// The gauges at the time.
    pub status: Status,
    /// The places that the leases in question came from, with the number from each, most first.
    pub origins: Vec<(Origin, usize)>,
    /// The same by line alone, without the labels.
    pub sites: Vec<(&'static Location<'static>, usize)>,
    /// For a nested acquire, a line at which the holders are waiting.
    pub waiting_at: Option<&'static Location<'static>>,
    /// The age of the oldest lease.
    pub oldest: Duration,
    /// How many holders are running SQL.
    pub running_sql: usize,
    /// How many have run none for suspiciously long.
    pub overdue: usize,
    /// Where the one that has been quiet for longest came from.
    pub most_overdue: Option<Origin>,
    /// How many are idle in a transaction.
    pub idle_in_transaction: usize,
    /// The one that has been so for longest, and for how long.
    pub idlest_transaction: Option<(Origin, Duration)>,
    /// The share of recent hold time that was spent in SQL, from 0 to 1.
    pub sql_share: f64,
    /// The share of it in which a holder had its connection or its reply, and its task was not run.
    pub unscheduled_share: f64,
    /// The number of statements that recent leases ran, on average.
    pub statements_per_lease: f64,
    /// The time that an empty request takes, as of the holders' last pings.
    pub round_trip: Option<Duration>,
    /// How long ago a lease last came back, if any has.
    pub since_last_return: Option<Duration>,
    /// How many leases are marked as held on purpose.
    pub long_lived: usize,
    /// The age of the oldest connect in flight.
    pub connect_time: Option<Duration>,
    /// How many callers gave up waiting in the last few seconds.
    pub gave_up: u64,
}

impl Diagnosis {
    /// Whether this is either of its causes.
    pub fn has(&self, cause: Cause) -> bool {
        self.cause == cause || self.also == Some(cause)
    }

    /// The evidence alone, as `Display` gives it before the cause.
    pub fn evidence(&self) -> impl fmt::Display {
        fmt::from_fn(|out| self.write_evidence(out))
    }

    fn write_holders(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origins.as_slice() {
            [(origin, count)] if *count == self.status.active => write!(out, " from {origin}")?,
            origins => {
                for (origin, count) in origins.iter().take(ORIGINS_NAMED) {
                    write!(out, ", {count} from {origin}")?;
                }
            }
        }
        write!(out, ", oldest {}", Rounded(self.oldest))?;
        match self.running_sql {
            0 => write!(out, ", none running SQL")?,
            running => write!(out, ", {running} running SQL")?,
        }
        if let Some(origin) = &self.most_overdue {
            write!(out, ", {} overdue", self.overdue)?;
            if self.cause != Cause::Leak {
                write!(out, " (the longest from {origin})")?;
            }
        }
        if let Some((origin, idle_for)) = &self.idlest_transaction {
            let (count, idle_for) = (self.idle_in_transaction, Rounded(*idle_for));
            write!(out, ", {count} idle in a transaction (the longest for {idle_for}, from {origin})")?;
        }
        if self.long_lived > 0 {
            write!(out, ", {} held on purpose", self.long_lived)?;
        }
        if let Some(site) = self.waiting_at {
            write!(out, ", the holders are waiting for another at {}", Origin::line(site))?;
        }
        match self.since_last_return {
            None => write!(out, ", none ever returned"),
            Some(gap) if gap >= Duration::from_secs(1) => write!(out, ", none returned for {}", Rounded(gap)),
            Some(_) => Ok(()),
        }
    }

    /// These explain where the time goes, so they say nothing about leases that are not being used.
    fn write_work(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, ", {:.0}% of hold time in SQL", self.sql_share * 100.0)?;
        if self.unscheduled_share >= WORTH_SHOWING {
            write!(out, ", {:.0}% waiting to be run", self.unscheduled_share * 100.0)?;
        }
        let decimals = usize::from(self.statements_per_lease < 10.0);
        write!(out, ", {:.decimals$} statements a lease", self.statements_per_lease)?;
        self.round_trip.map_or(Ok(()), |time| write!(out, ", round trip {}", Rounded(time)))
    }

    fn write_evidence(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { active, max_size, connecting, queue_mode, .. } = self.status;
        write!(out, "{active}/{max_size} held")?;
        if active > 0 {
            self.write_holders(out)?;
        }
        if active > self.overdue {
            self.write_work(out)?;
        }
        match (connecting, self.connect_time.map(Rounded)) {
            (_, None) => {}
            (1, Some(age)) => write!(out, ", 1 connect in flight for {age}")?,
            (_, Some(age)) => write!(out, ", {connecting} connects in flight (the oldest for {age})")?,
        }
        if self.gave_up > 0 {
            write!(out, ", {} gave up waiting", self.gave_up)?;
        }
        if queue_mode == QueueMode::NewestFirst {
            write!(out, ", serving the newest first")?;
        }
        Ok(())
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_evidence(out)?;
        match self.cause {
            Cause::Healthy => write!(out, "; healthy")?,
            Cause::Unknown => write!(out, "; cause unknown")?,
            Cause::Unreachable => write!(out, ", connects fail or hang; database unreachable")?,
            cause => write!(out, "; probably {}", cause.in_a_sentence())?,
        }
        self.also.map_or(Ok(()), |also| write!(out, ", and also {}", also.in_a_sentence()))
    }
}

/// What a caller who is turned away is told.
#[derive(Debug)]
pub struct Shortage<E> {
    /// Why the pool was empty.
    pub diagnosis: Diagnosis,
    /// The last connect's error, if it failed.
    pub connect_error: Option<E>,
}

impl<E: fmt::Display> fmt::Display for Shortage<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.diagnosis, self.diagnosis.status)?;
        match &self.connect_error {
            Some(error) => write!(formatter, "; last connect error: {error}"),
            None => Ok(()),
        }
    }
}
