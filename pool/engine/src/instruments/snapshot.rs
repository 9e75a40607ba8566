//! A copy of what the pool was doing at one moment.

use std::cmp::Reverse;
use std::collections::HashMap;

use tokio::task;

use super::holder::{Activity, Holder};
use super::metrics::Status;
use super::recorder::Recent;
use super::sites::History;
use crate::borrower::{Borrower, Site};
use crate::connector::{Description, Poolable, Usage, Watch};
use crate::ledger::{Loan, Standing};
use crate::queue::Waiter;
use crate::settings::Settings;
use crate::time::{Moment, Nanos};

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// A caller is being turned away.
    Refusal,
    /// Callers are waiting, and it is time for another look.
    Sample,
    /// A user asked.
    Question,
}

pub(crate) struct Snapshot<T: Poolable> {
    pub trigger: Trigger,
    pub now: Moment,
    pub status: Status,
    pub leases: Vec<LeaseView<T::Watch>>,
    pub waiters: Vec<WaiterView>,
    pub recent: Recent,
    /// The last connect's error, if it failed.
    pub connect_error: Option<T::Error>,
    /// The age of the oldest connect in flight.
    pub longest_connect: Nanos,
}

#[derive(Clone, Copy)]
pub(crate) struct WaiterView {
    pub site: Site,
    pub task: Option<task::Id>,
    pub since: Moment,
    pub deadline: Moment,
}

impl WaiterView {
    pub fn of(waiter: &Waiter) -> Self {
        Self { site: waiter.borrower.site, task: waiter.borrower.task, since: waiter.since, deadline: waiter.deadline }
    }
}

#[derive(Clone)]
pub(crate) struct LeaseView<W> {
    pub now: Moment,
    pub loan: Loan,
    pub usage: Usage,
    /// What is usual for leases from the same place.
    pub history: History,
    pub watch: W,
}

impl<W> LeaseView<W> {
    pub fn age(&self) -> Nanos {
        self.now - self.loan.since
    }

    /// How long it has been waiting for the server's next reply.
    pub fn running_for(&self) -> Nanos {
        self.now - self.usage.busy_since.unwrap_or(self.now)
    }

    pub fn in_sql(&self) -> Nanos {
        (self.usage.busy_total - self.loan.busy_before + self.running_for()).min(self.age())
    }

    pub fn quiet_for(&self) -> Nanos {
        self.now - self.loan.quiet_since(&self.usage, self.now)
    }

    pub fn statements(&self) -> u64 {
        self.usage.statements - self.loan.statements_before
    }

    pub fn shares_site_with(&self, other: &Borrower) -> bool {
        self.loan.borrower.site == other.site && self.loan.borrower.label() == other.label()
    }

    pub fn activity(&self, description: &Description) -> Activity {
        match self.usage.busy_since {
            Some(_) => Activity::RunningSql,
            None if description.in_transaction => Activity::IdleInTransaction,
            None => Activity::Idle,
        }
    }
}

impl<W: Watch> LeaseView<W> {
    pub fn holder(&self) -> Holder {
        let description = self.watch.describe();
        Holder {
            site: self.loan.borrower.site,
            label: self.loan.borrower.label().cloned(),
            age: self.age().duration(),
            in_sql: self.in_sql().duration(),
            quiet_for: self.quiet_for().duration(),
            statements: self.statements(),
            activity: self.activity(&description),
            waiting_at: None,
            long_lived: self.loan.standing == Standing::LongLived,
            backend_pid: description.backend_pid,
            last_statement: description.last_statement,
        }
    }
}

impl<T: Poolable> Snapshot<T> {
    /// Oldest first.
    pub fn holders(&self, settings: &Settings) -> Vec<Holder> {
        let leases = self.leases.iter().zip(self.inner_waits(settings));
        let mut holders: Vec<_> = leases.map(|(lease, waiting_at)| Holder { waiting_at, ..lease.holder() }).collect();
        holders.sort_by_key(|holder| Reverse(holder.age));
        holders
    }

    /// For each lease, the line at which its borrower is waiting for a second one, if it is.
    pub(super) fn inner_waits(&self, settings: &Settings) -> Vec<Option<Site>> {
        let mut leases = HashMap::<_, usize>::new();
        let mut waits = HashMap::<_, (usize, Option<WaiterView>)>::new();
        for lease in &self.leases {
            *leases.entry((lease.loan.borrower.task, lease.loan.borrower.site)).or_default() += 1;
            waits.entry(lease.loan.borrower.task).or_default();
        }
        for waiter in &self.waiters {
            if let Some((count, oldest)) = waits.get_mut(&waiter.task) {
                *count += 1;
                oldest.get_or_insert(*waiter);
            }
        }
        let inner_wait = |lease: &LeaseView<T::Watch>| {
            let Borrower { site, task, .. } = lease.loan.borrower;
            let (count, Some(waiter)) = waits[&task] else { return None };
            // A holder and a waiter in the same task prove nothing by themselves. The task may have
            // leaked this lease while it served an earlier request,
            let paused_first = lease.quiet_for() - (self.now - waiter.since);
            let left_behind = paused_first >= settings.acquire_timeout.min(settings.leak_threshold);
            // or be collecting leases in a loop,
            let hoarding = leases[&(task, site)] > count;
            // or be running many requests side by side.
            let side_by_side = lease.usage.busy_since.is_some()
                || (waiter.site == site && waiter.since <= lease.loan.since && self.recent.sums.returned > 0);
            let on_purpose = lease.loan.standing == Standing::LongLived;
            (!left_behind && !hoarding && !side_by_side && !on_purpose).then_some(waiter.site)
        };
        self.leases.iter().map(inner_wait).collect()
    }
}
