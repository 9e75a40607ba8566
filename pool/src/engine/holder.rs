//! Who has a connection, and what they are doing with it.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use tokio::task;

use super::connector::Watch;
use super::ledger::Slot;
use crate::time::{Moment, Span};

/// The line that borrowed. The compiler supplies it, so it costs a pointer and no stack trace.
pub(crate) type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Borrower {
    pub site: Site,
    /// `None` under `block_on`. It shows when a holder is also a waiter.
    pub task: Option<task::Id>,
}

impl Borrower {
    #[inline]
    pub fn current(site: Site) -> Self {
        Self { site, task: task::try_id() }
    }
}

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
    /// How long ago it last waited on the server, or its age if it never has.
    pub quiet_for: Duration,
    /// What it is doing now.
    pub activity: Activity,
    /// The id of its process on the server.
    pub backend_pid: i32,
    /// The start of its last statement's text. Parameters are never kept.
    pub last_statement: Option<String>,
    pub(crate) task: Option<task::Id>,
}

impl Holder {
    pub(crate) fn of<W: Watch>(slot: &Slot<W>, now: Moment) -> Option<Self> {
        let (loan, watch) = (slot.loan.as_ref()?, slot.watch.as_ref()?);
        let (usage, description) = (watch.usage(), watch.describe());
        let age = now - loan.since;
        let (activity, running_for, quiet_for) = match usage.busy_since {
            Some(since) => (Activity::RunningSql, now - since, Span::ZERO),
            None if description.in_transaction => (Activity::IdleInTransaction, Span::ZERO, now - usage.last_active),
            None => (Activity::Idle, Span::ZERO, now - usage.last_active),
        };
        Some(Self {
            site: loan.borrower.site,
            label: loan.label.clone(),
            age: age.duration(),
            in_sql: (usage.busy_total - loan.busy_before + running_for).min(age).duration(),
            quiet_for: quiet_for.min(age).duration(),
            activity,
            backend_pid: description.backend_pid,
            last_statement: description.last_statement,
            task: loan.borrower.task,
        })
    }
}

/// A site as `file:line`.
pub(crate) struct Line(pub Site);

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.0.file(), self.0.line())
    }
}
