//! A copy of what the pool was doing at one moment.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use pgweir_engine::{Caller, Context, Moment, Nanos, Site, SlotId, Status};

use super::diagnosis::inner_waits;
use super::history::History;
use super::holder::{Activity, Holder, Origin};
use super::recorder::Recent;
use crate::Error;
use crate::pg::driver::Monitor;

pub(crate) struct Snapshot {
    pub(super) now: Moment,
    pub(super) status: Status,
    pub(super) leases: Vec<LeaseView>,
    pub(super) waiters: Vec<WaiterView>,
    pub(super) recent: Recent,
    /// The last connect's error, if it failed.
    pub connect_error: Option<Error>,
    /// The age of the oldest connect in flight.
    pub(super) longest_connect: Nanos,
}

#[derive(Clone, Copy)]
pub(super) struct WaiterView {
    pub site: Site,
    pub caller: Caller,
    pub since: Moment,
}

pub(super) struct LeaseView {
    pub now: Moment,
    pub slot: SlotId,
    pub origin: Origin,
    pub caller: Caller,
    /// A snapshot must not keep a caller's span open.
    pub context: Weak<Context>,
    pub since: Moment,
    pub quiet_since: Moment,
    pub busy_since: Option<Moment>,
    /// When the reply that it is waiting for was seen to have come. The time since is not the server's.
    pub reply_seen: Option<Moment>,
    /// Its time in SQL before the current wait.
    pub earlier_sql: Nanos,
    pub statements: u64,
    pub is_collected: bool,
    pub is_long_lived: bool,
    /// It is past `leak_threshold`.
    pub is_overdue: bool,
    /// What is usual for leases from the same line.
    pub history: History,
    pub monitor: Arc<Monitor>,
}

impl LeaseView {
    pub fn age(&self) -> Nanos {
        self.now - self.since
    }

    /// How long it has been waiting for the server's next reply.
    pub fn running_for(&self) -> Nanos {
        self.reply_seen.unwrap_or(self.now) - self.busy_since.unwrap_or(self.now)
    }

    pub fn in_sql(&self) -> Nanos {
        (self.earlier_sql + self.running_for()).min(self.age())
    }

    pub fn quiet_for(&self) -> Nanos {
        self.now - self.quiet_since
    }

    pub fn activity(&self) -> Activity {
        match self.busy_since {
            Some(_) => Activity::RunningSql,
            None if self.monitor.in_transaction() => Activity::IdleInTransaction,
            None => Activity::Idle,
        }
    }

    pub fn holder(&self) -> Holder {
        Holder {
            site: self.origin.site,
            label: self.origin.label.clone(),
            age: self.age().duration(),
            in_sql: self.in_sql().duration(),
            quiet_for: self.quiet_for().duration(),
            statements: self.statements,
            activity: self.activity(),
            waiting_at: None,
            long_lived: self.is_long_lived,
            backend_pid: self.monitor.backend_pid(),
            last_statement: self.monitor.statement(),
        }
    }
}

impl Snapshot {
    /// Oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        let leases = self.leases.iter().zip(inner_waits(self));
        let mut holders: Vec<_> = leases.map(|(lease, waiting_at)| Holder { waiting_at, ..lease.holder() }).collect();
        holders.sort_by_key(|holder| Reverse(holder.age));
        holders
    }
}
