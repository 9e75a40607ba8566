//! What an investigation finds, and how it reads.

use std::fmt;
use std::time::Duration;

use crate::pg::error::Rounded;
use crate::{Activity, Diagnosis, Holder};

/// From [`Pool::investigate`](crate::Pool::investigate). `Display` gives the diagnosis, and then a line for each finding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Investigation {
    /// The pool's own view.
    pub diagnosis: Diagnosis,
    /// The holders that wait for a lock, grouped by who blocks them, the largest group first.
    pub blockages: Vec<Blockage>,
    /// How many holders are running SQL that nobody blocks, by their wait event in `pg_stat_activity`.
    /// `None` means that they are working.
    pub unblocked: Vec<(Option<String>, usize)>,
    /// What could not be seen.
    pub caveats: Vec<Caveat>,
}

/// Sessions that wait for the same thing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blockage {
    /// How many there are.
    pub waiting: usize,
    /// Their leases, unless there is a pooler in between.
    pub holders: Vec<Holder>,
    /// What they wait for.
    pub lock: Lock,
    /// Who blocks them, then who blocks that one, and so on. The last is the cause.
    pub blockers: Vec<Blocker>,
}

/// What a session waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lock {
    /// A row that another transaction has changed or locked.
    Row,
    /// The table or index of this name.
    Table(String),
    /// An advisory lock.
    Advisory,
    /// Another `locktype` of `pg_locks`.
    Other(String),
}

/// A session that keeps others waiting. The details are `None` if our role may not see them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blocker {
    /// The id of its process, as `pg_terminate_backend` takes it. Zero stands for a prepared transaction.
    pub backend_pid: i32,
    /// Its lease, if it is one of this pool's.
    pub holder: Option<Holder>,
    /// Its `application_name`.
    pub application: Option<String>,
    /// What it is doing.
    pub activity: Option<Activity>,
    /// For how long.
    pub since: Option<Duration>,
    /// The start of its last statement, with each literal shown as `?`.
    pub statement: Option<String>,
}

/// Something that an investigation could not see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// A pooler hides which backend is whose, so the report covers all sessions of our user.
    BehindPooler,
    /// Our role may not see what another role's session is doing.
    LacksRights,
    /// The server has no session for this many holders.
    NotFound(usize),
}

impl Investigation {
    /// What the server said, a line for each finding, without the diagnosis.
    pub fn findings(&self) -> String {
        let mut lines: Vec<_> = self.blockages.iter().map(Blockage::to_string).collect();
        if lines.is_empty() {
            lines.push("no holder waits for a lock".to_owned());
        }
        lines.extend(self.unblocked.iter().map(|(wait_event, count)| match wait_event {
            Some(event) => format!("{count} running SQL, waiting on {event}"),
            None => format!("{count} running SQL, and working"),
        }));
        lines.extend(self.caveats.iter().map(Caveat::to_string));
        lines.join("\n")
    }
}

impl fmt::Display for Investigation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\n{}", self.diagnosis, self.findings())
    }
}

impl fmt::Display for Blockage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} for {}", self.waiting, if self.waiting == 1 { "waits" } else { "wait" }, self.lock)?;
        for (place, blocker) in self.blockers.iter().enumerate() {
            let link = match (place, self.blockers.len()) {
                (0, 1) => " held by",
                (0, _) => " behind",
                _ => ", which waits for",
            };
            write!(out, "{link} {blocker}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row => write!(out, "a row lock"),
            Self::Table(name) => write!(out, "a lock on the table {name}"),
            Self::Advisory => write!(out, "an advisory lock"),
            Self::Other(kind) => write!(out, "a {kind} lock"),
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.holder, &self.application, self.backend_pid) {
            (Some(holder), ..) => write!(out, "the lease from {}", holder.origin())?,
            (None, _, 0) => write!(out, "a prepared transaction (see pg_prepared_xacts)")?,
            (None, Some(application), pid) => write!(out, "session {pid} ({application:?})")?,
            (None, None, pid) => write!(out, "session {pid}")?,
        }
        if let (Some(activity), Some(since)) = (self.activity, self.since) {
            write!(out, ", {activity} for {}", Rounded(since))?;
        }
        match (&self.statement, self.activity) {
            (Some(statement), Some(Activity::RunningSql)) => write!(out, ": `{statement}`"),
            (Some(statement), _) => write!(out, " after `{statement}`"),
            (None, _) => Ok(()),
        }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BehindPooler => {
                write!(out, "behind a pooler, sessions cannot be matched to leases; these are all of this user's")
            }
            Self::LacksRights => {
                write!(out, "this role lacks the rights to see other roles' sessions; grant it pg_read_all_stats")
            }
            Self::NotFound(count) => {
                write!(out, "the server has no session for {count} of the holders: they are lost, or on another host")
            }
        }
    }
}
