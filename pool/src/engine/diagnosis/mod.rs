//! Why the pool is empty, in words. [`rules`] does the reasoning.

mod rules;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use rules::Observation;

use super::holder::Line;
use super::metrics::Status;

/// What is wrong with the pool. The four kinds of exhaustion all show the same gauges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Callers are being served promptly, and no lease looks lost.
    Healthy,
    /// The holders are running SQL, and more is asked for than they can do.
    Overload,
    /// The holders come back, but spend their time on something other than SQL.
    HeldAcrossWork,
    /// The holders run no SQL and do not come back.
    Leak,
    /// The holders are themselves waiting for a second connection.
    NestedAcquire,
    /// Connects fail or hang.
    Unreachable,
    /// Callers are kept waiting, and the evidence does not say why.
    Unknown,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 7] = [
        Self::Healthy,
        Self::Overload,
        Self::HeldAcrossWork,
        Self::Leak,
        Self::NestedAcquire,
        Self::Unreachable,
        Self::Unknown,
    ];

    /// What helps.
    pub fn lever(self) -> &'static str {
        match self {
            Self::Healthy => "Nothing to do.",
            Self::Overload => {
                "Make the statements faster or send fewer, and shed the rest with a short acquire_timeout and \
                 max_waiters. A bigger pool helps only while the database has capacity to spare."
            }
            Self::HeldAcrossWork => "Release the lease before the other work, and acquire again afterwards if need be.",
            Self::Leak => {
                "Find the path that keeps the lease from the named line, and tie the release to a scope. \
                 reclaim_after is a stopgap. A bigger pool only delays the outage."
            }
            Self::NestedAcquire => "Pass the lease that is already held to the inner code, or release it first.",
            Self::Unreachable => {
                "Read the connect error, then check the server, the network and the connection string."
            }
            Self::Unknown => "Look at the holders: their lines, ages and last statements.",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Healthy => "healthy",
            Self::Overload => "overload",
            Self::HeldAcrossWork => "held across other work",
            Self::Leak => "leak",
            Self::NestedAcquire => "nested acquire",
            Self::Unreachable => "database unreachable",
            Self::Unknown => "unknown",
        })
    }
}

/// A cause with its evidence. `Display` gives both in one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The likeliest cause.
    pub cause: Cause,
    /// The gauges at the time.
    pub status: Status,
    /// The lines that the leases in question came from, with the number from each, most first.
    pub sites: Vec<(&'static Location<'static>, usize)>,
    /// For a nested acquire, a line at which the holders are waiting.
    pub waiting_at: Option<&'static Location<'static>>,
    /// The age of the oldest lease.
    pub oldest: Duration,
    /// How many holders are running SQL.
    pub running_sql: usize,
    /// The share of recent hold time that was spent in SQL, from 0 to 1.
    pub sql_share: f64,
    /// How long ago a lease last came back, if any has.
    pub since_last_return: Option<Duration>,
    nesting: Option<rules::Nesting>,
}

/// More would not fit on a line.
const SITES_NAMED: usize = 3;

impl Diagnosis {
    fn write_holders(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { active, max_size, .. } = self.status;
        write!(formatter, "{active}/{max_size} held")?;
        match self.sites.as_slice() {
            [] => return Ok(()),
            [(site, count)] if *count == active => write!(formatter, " from {}", Line(site))?,
            sites => {
                for (site, count) in sites.iter().take(SITES_NAMED) {
                    write!(formatter, ", {count} from {}", Line(site))?;
                }
            }
        }
        write!(formatter, ", oldest {}", Rounded(self.oldest))?;
        match self.running_sql {
            0 => write!(formatter, ", none running SQL"),
            running => write!(formatter, ", {running} running SQL"),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_holders(formatter)?;
        match (self.cause, self.waiting_at) {
            (Cause::Overload | Cause::HeldAcrossWork | Cause::Unknown, _) if self.status.active > 0 => {
                write!(formatter, ", {:.0}% of hold time in SQL", self.sql_share * 100.0)?;
            }
            (Cause::Leak, _) => match self.since_last_return {
                None => write!(formatter, ", none ever returned")?,
                Some(gap) if gap >= Duration::from_secs(1) => {
                    write!(formatter, ", none returned for {}", Rounded(gap))?
                }
                Some(_) => {}
            },
            (Cause::NestedAcquire, Some(site)) => {
                write!(formatter, ", the holders are waiting for another at {}", Line(site))?;
            }
            (Cause::Unreachable, _) => write!(formatter, ", connects fail or hang")?,
            _ => {}
        }
        formatter.write_str(match self.cause {
            Cause::Healthy => "; healthy",
            Cause::Overload => "; probably overload",
            Cause::HeldAcrossWork => "; probably held across other work",
            Cause::Leak => "; probably a leak",
            Cause::NestedAcquire => "; probably a nested acquire",
            Cause::Unreachable => "; database unreachable",
            Cause::Unknown => "; cause unknown",
        })
    }
}

/// What a caller who is turned away is told.
#[derive(Debug)]
pub(crate) struct Shortage<E> {
    pub status: Status,
    pub diagnosis: Arc<Diagnosis>,
    pub connect_error: Option<E>,
}

impl<E: fmt::Display> fmt::Display for Shortage<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.diagnosis, self.status)?;
        match &self.connect_error {
            Some(error) => write!(formatter, "; last connect error: {error}"),
            None => Ok(()),
        }
    }
}

/// A duration with no more digits than a reader needs.
pub(crate) struct Rounded(pub Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            1..10 => write!(formatter, "{:.1?}", self.0),
            _ => write!(formatter, "{:.0?}", self.0),
        }
    }
}
