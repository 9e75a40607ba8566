//! The facts of one snapshot: whether callers are suffering, how connects fare, and what a message shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::roles::{Role, Rush, Sorted, sort};
use super::{Cause, Diagnosis};
use crate::connector::{ConnectError, Failure, Poolable};
use crate::instruments::holder::{Activity, Origin};
use crate::instruments::snapshot::{LeaseView, Snapshot, Trigger};
use crate::settings::Settings;
use crate::time::Nanos;

/// A shorter wait than this is a burst, not a shortage.
const NOTICEABLE_WAIT: Nanos = Nanos::millis(100);
/// At 80% load with random arrivals, a queue this long is rare, whatever the size of the pool and the length of a lease.
const UNUSUAL_QUEUE: u64 = 12;
const SLOW_CONNECT: Nanos = Nanos::millis(200);
const HANGING_CONNECT: Nanos = Nanos::millis(900);

pub(super) struct Evidence<'snapshot, T: Poolable> {
    pub snapshot: &'snapshot Snapshot<T>,
    pub leases: Vec<Sorted<'snapshot, T::Watch>>,
}

impl<'snapshot, T: Poolable> Evidence<'snapshot, T> {
    pub fn of(snapshot: &'snapshot Snapshot<T>, settings: &Settings, rush: Option<Rush>) -> Self {
        Self { snapshot, leases: sort(snapshot, settings, rush) }
    }

    pub fn count(&self, has_role: impl Fn(Role) -> bool) -> usize {
        self.leases.iter().filter(|lease| has_role(lease.role)).count()
    }

    /// Whether callers are suffering, as opposed to meeting a full pool now and then.
    ///
    /// A healthy pool at 80% load often has a queue, so waits are measured against the time in which
    /// the pool serves an unusually long one. For a large pool that is under a lease, so two is the least.
    pub fn is_short(&self) -> bool {
        let Snapshot { now, recent, waiters, status, .. } = self.snapshot;
        let too_long = |hold: Nanos| hold.times(UNUSUAL_QUEUE).over(status.max_size as u64).max(hold.times(2));
        let unusual_wait = too_long(recent.sums.held.over(recent.sums.returned.max(1)));
        let long_wait = waiters.iter().any(|waiter| {
            *now - waiter.since >= unusual_wait.min((waiter.deadline - waiter.since).over(2)).max(NOTICEABLE_WAIT)
        });
        // With very short leases each wait can be brief, although the queue never clears.
        let standing_queue = status.waiting > 0
            && (*now - recent.queue_formed >= unusual_wait.times(5).max(Nanos::seconds(1))
                || recent.sums.waiting > too_long(recent.sums.held).max(Nanos::seconds(2).times(UNUSUAL_QUEUE)));
        // Over half full will do, or a small pool would pass for healthy in every lull between two timeouts.
        let losing_callers = (recent.sums.turned_away > 0 || self.callers_give_up())
            && (status.waiting > 0 || 2 * (status.active + status.maintenance + status.connecting) > status.max_size);
        self.snapshot.trigger == Trigger::Refusal || long_wait || standing_queue || losing_callers
    }

    /// A few callers always leave for reasons of their own.
    pub fn callers_give_up(&self) -> bool {
        let sums = self.snapshot.recent.sums;
        sums.gave_up >= 3 && 20 * sums.gave_up >= sums.returned
    }

    /// Whether leases are being cut short, while none has finished its SQL for a second.
    pub fn is_churning(&self) -> bool {
        let Snapshot { now, recent, .. } = self.snapshot;
        recent.sums.returned > 0 && recent.is_cutting_short() && *now - recent.last_finish >= Nanos::seconds(1)
    }

    /// What is wrong with opening connections, if anything.
    pub fn connect_trouble(&self) -> Option<Cause> {
        let Snapshot { now, connect_error, longest_connect, recent, status, .. } = self.snapshot;
        // A server that is still answering statements is not unreachable, however long a connect takes.
        let silent_for = (*now - recent.last_finish).min(*longest_connect);
        match connect_error.as_ref().map(ConnectError::failure) {
            Some(Failure::ConnectionLimit) => Some(Cause::ConnectionLimit),
            Some(_) => Some(Cause::Unreachable),
            None if silent_for >= HANGING_CONNECT + recent.connect_took.times(2) => Some(Cause::Unreachable),
            None if status.connecting > 0 && recent.connect_took.max(*longest_connect) >= SLOW_CONNECT => {
                Some(Cause::SlowConnects)
            }
            None => None,
        }
    }

    /// Leases that are lost or held on purpose are left out, since their ages would swamp the rest.
    fn in_use(&self) -> impl Iterator<Item = &LeaseView<T::Watch>> {
        self.leases.iter().filter(|lease| !matches!(lease.role, Role::Lost | Role::LongLived)).map(|lease| lease.view)
    }

    pub fn sql_share(&self) -> f64 {
        let sums = self.snapshot.recent.sums;
        let held = self.in_use().fold(sums.held, |held, lease| held + lease.age());
        let in_sql = self.in_use().fold(sums.held_in_sql, |in_sql, lease| in_sql + lease.in_sql());
        (in_sql.0 as f64 / held.0.max(1) as f64).min(1.0)
    }

    /// Puts the facts beside a verdict. Those that take several samples are left for the examiner to fill in.
    pub fn diagnosis(&self, cause: Cause, also: Option<Cause>) -> Diagnosis {
        let Snapshot { now, status, recent, .. } = self.snapshot;
        let origin = |lease: &Sorted<'_, T::Watch>| Origin::of(&lease.view.loan.borrower);
        let those = |keep: &dyn Fn(&Sorted<'_, T::Watch>) -> bool| -> Vec<_> {
            let mut kept: Vec<_> = self.leases.iter().filter(|lease| keep(lease)).collect();
            kept.sort_by_key(|lease| Reverse(lease.view.quiet_for()));
            kept
        };
        let doing = |activity| those(&|lease| lease.view.activity(&lease.description) == activity);
        let mut suspects = match cause {
            Cause::Leak => those(&|lease| lease.role == Role::Lost),
            Cause::Stuck => those(&|lease| lease.role == Role::Stuck),
            Cause::NestedAcquire => those(&|lease| matches!(lease.role, Role::Nested(_))),
            _ => Vec::new(),
        };
        if suspects.is_empty() {
            suspects = those(&|_| true);
        }
        let overdue = those(&|lease| lease.role == Role::Lost || lease.view.loan.standing.is_overdue());
        let transactions = doing(Activity::IdleInTransaction);
        let (leases, statements) = match recent.sums.returned {
            0 => (self.in_use().count() as u64, self.in_use().map(LeaseView::statements).sum()),
            returned => (returned, recent.sums.statements),
        };
        Diagnosis {
            cause,
            also,
            status: *status,
            origins: most_first(suspects.iter().map(|lease| origin(lease))),
            sites: most_first(suspects.iter().map(|lease| lease.view.loan.borrower.site)),
            waiting_at: None,
            unscheduled_share: 0.0,
            oldest: self.leases.iter().map(|lease| lease.view.age()).max().unwrap_or_default().duration(),
            running_sql: doing(Activity::RunningSql).len(),
            overdue: overdue.len(),
            most_overdue: overdue.first().map(|lease| origin(lease)),
            idle_in_transaction: transactions.len(),
            idlest_transaction: transactions.first().map(|lease| (origin(lease), lease.view.quiet_for().duration())),
            sql_share: self.sql_share(),
            statements_per_lease: statements as f64 / leases.max(1) as f64,
            round_trip: self.leases.iter().map(|lease| lease.description.round_trip.duration()).min(),
            since_last_return: recent.last_return.map(|moment| (*now - moment).duration()),
            long_lived: self.count(|role| role == Role::LongLived),
            connect_time: (status.connecting > 0).then(|| self.snapshot.longest_connect.duration()),
            gave_up: recent.sums.gave_up,
        }
    }
}

fn most_first<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<(K, usize)> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
