//! Who has a connection, and what they are doing with it.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use pgweir_engine::Borrower;

/// What a leased connection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Its borrower is waiting on the server.
    RunningSql,
    /// Its borrower is doing something else.
    Idle,
    /// The same, with a transaction open, and so perhaps with locks held.
    IdleInTransaction,
}

impl fmt::Display for Activity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::RunningSql => "running SQL",
            Self::Idle => "idle",
            Self::IdleInTransaction => "idle in a transaction",
        })
    }
}

/// One lease that is out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// The line that borrowed it.
    pub site: &'static Location<'static>,
    /// The label that its borrower gave it.
    pub label: Option<Arc<str>>,
    /// How long it has been out.
    pub age: Duration,
    /// The part of that which was spent waiting on the server.
    pub in_sql: Duration,
    /// How long ago it last used the server, or its age if it never has.
    pub quiet_for: Duration,
    /// How many statements it has run.
    pub statements: u64,
    /// What it is doing now.
    pub activity: Activity,
    /// The line at which its borrower is waiting for a second connection, if it is.
    pub waiting_at: Option<&'static Location<'static>>,
    /// Whether it has been marked as held on purpose.
    pub long_lived: bool,
    /// The id of its process on the server.
    pub backend_pid: i32,
    /// The start of its last statement's text, with each literal shown as `?`. Parameters are never kept.
    pub last_statement: Option<String>,
}

impl Holder {
    /// Its line and its label.
    pub fn origin(&self) -> Origin {
        Origin { site: self.site, label: self.label.clone() }
    }
}

/// A place that borrows. It displays as `src/orders.rs:42`, or `src/db.rs:7 ("POST /orders")` with a label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Origin {
    /// The line.
    pub site: &'static Location<'static>,
    /// The label, which tells apart the callers of a wrapper that borrows for them all.
    pub label: Option<Arc<str>>,
}

impl Origin {
    pub(super) fn of(borrower: &Borrower) -> Self {
        Self { site: borrower.site, label: borrower.renamed.as_ref().or(borrower.label()).cloned() }
    }

    pub(super) fn line(site: &'static Location<'static>) -> Self {
        Self { site, label: None }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.site.file(), self.site.line())?;
        // Quoted and escaped, so that a line break in a label cannot start a new line of the log.
        self.label.as_ref().map_or(Ok(()), |label| write!(formatter, " ({label:?})"))
    }
}
