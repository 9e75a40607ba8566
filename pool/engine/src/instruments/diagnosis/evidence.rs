//! Sorts the holders in one snapshot by what they are doing, since the gauges cannot tell.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Cause, Diagnosis};
use crate::borrower::Site;
use crate::connector::{ConnectError, Description, Failure, Poolable, Watch};
use crate::instruments::holder::{Activity, Origin};
use crate::instruments::snapshot::{LeaseView, Snapshot, Trigger};
use crate::ledger::Standing;
use crate::settings::Settings;
use crate::time::Nanos;

/// A shorter wait than this is a burst, not a shortage.
const NOTICEABLE_WAIT: Nanos = Nanos::millis(100);
/// A task that has had its reply for this long, and has not run, is being kept from running.
const SCHEDULING_DELAY: Nanos = Nanos::millis(2);
/// The least time for which a statement must hang to be stuck, if its place has a history and if it has none.
const STUCK_AFTER: Nanos = Nanos::millis(400);
const STUCK_AT_FIRST_AFTER: Nanos = Nanos::millis(2_500);
const SLOW_CONNECT: Nanos = Nanos::millis(200);
const HANGING_CONNECT: Nanos = Nanos::millis(900);

/// What one lease is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Running SQL or other work, as far as anyone can tell in the usual way.
    Working,
    /// Quiet for suspiciously long.
    Lost,
    /// Waiting for the server for suspiciously long.
    Stuck,
    /// Waiting for a second connection, at this line.
    Nested(Site),
    /// Ready to go on, but its task is not being run.
    Unscheduled,
    /// Held on purpose.
    LongLived,
}

pub(super) struct Sorted<'snapshot, W> {
    pub view: &'snapshot LeaseView<W>,
    pub description: Description,
    pub role: Role,
}

pub(super) struct Evidence<'snapshot, T: Poolable> {
    pub snapshot: &'snapshot Snapshot<T>,
    pub leases: Vec<Sorted<'snapshot, T::Watch>>,
}

impl<'snapshot, T: Poolable> Evidence<'snapshot, T> {
    pub fn of(snapshot: &'snapshot Snapshot<T>, settings: &Settings) -> Self {
        let sort = |(view, inner_wait): (&'snapshot LeaseView<T::Watch>, Option<Site>)| {
            let description = view.watch.describe();
            let is_unscheduled = match view.loan.standing {
                Standing::Uncollected => view.age() >= SCHEDULING_DELAY,
                _ => description.has_unread_reply && view.running_for() >= SCHEDULING_DELAY,
            };
            let role = match inner_wait {
                _ if view.loan.standing == Standing::LongLived => Role::LongLived,
                Some(site) => Role::Nested(site),
                None if is_unscheduled => Role::Unscheduled,
                None if looks_lost(view, snapshot, settings) => Role::Lost,
                None if looks_stuck(view, snapshot) => Role::Stuck,
                None => Role::Working,
            };
            Sorted { view, description, role }
        };
        Self { snapshot, leases: snapshot.leases.iter().zip(snapshot.inner_waits(settings)).map(sort).collect() }
    }

    pub fn count(&self, has_role: impl Fn(Role) -> bool) -> usize {
        self.leases.iter().filter(|lease| has_role(lease.role)).count()
    }

    /// Whether callers are suffering, as opposed to meeting a full pool now and then.
    ///
    /// A healthy pool at 80% load often has a queue, and a wait of one or two leases' length is
    /// ordinary. So waits are measured against the length of a lease.
    pub fn is_short(&self) -> bool {
        let Snapshot { now, recent, waiters, status, .. } = self.snapshot;
        let usual_hold = recent.sums.held.over(recent.sums.returned.max(1));
        let long_wait = waiters.iter().any(|waiter| {
            let too_long = usual_hold.times(5).min((waiter.deadline - waiter.since).over(2));
            *now - waiter.since >= too_long.max(NOTICEABLE_WAIT)
        });
        // With very short leases each wait can be brief, although the queue never clears.
        let standing_queue = status.waiting > 0
            && (*now - recent.queue_formed >= usual_hold.times(20).max(Nanos::seconds(1))
                || recent.sums.waiting > recent.sums.held.times(3).max(Nanos::seconds(1)));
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

    /// What is wrong with opening connections, if anything.
    pub fn connect_trouble(&self) -> Option<Cause> {
        let Snapshot { connect_error, longest_connect, recent, status, .. } = self.snapshot;
        match connect_error.as_ref().map(ConnectError::failure) {
            Some(Failure::ConnectionLimit) => Some(Cause::ConnectionLimit),
            Some(_) => Some(Cause::Unreachable),
            None if *longest_connect >= HANGING_CONNECT + recent.connect_took.times(2) => Some(Cause::Unreachable),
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

    /// Puts the facts beside a verdict.
    pub fn diagnosis(&self, cause: Cause, also: Option<Cause>, waiting_at: Option<Site>) -> Diagnosis {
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
            waiting_at,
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
            gave_up: recent.sums.gave_up,
        }
    }
}

/// Quiet for a long time, and for much longer than any lease from its place that came back.
fn looks_lost<T: Poolable>(lease: &LeaseView<T::Watch>, snapshot: &Snapshot<T>, settings: &Settings) -> bool {
    let mut long = settings.leak_threshold;
    if long == Nanos::FOREVER {
        long = Settings::default().leak_threshold;
    }
    if snapshot.status.idle == 0 && snapshot.status.total >= snapshot.status.max_size {
        // A little under the timeout, so that the first caller to time out already gets the verdict.
        long = long.min(settings.acquire_timeout - settings.acquire_timeout.over(10));
    }
    lease.quiet_for() >= long && lease.quiet_for() > lease.history.longest_pause.times(3)
}

/// In SQL for much longer than is usual for its place. When callers give up, no one statement gets
/// that old, so it also counts if none at all has finished for as long.
fn looks_stuck<T: Poolable>(lease: &LeaseView<T::Watch>, snapshot: &Snapshot<T>) -> bool {
    let long = match lease.history.longest_in_sql {
        Nanos::ZERO => STUCK_AT_FIRST_AFTER,
        usual => usual.times(4).max(STUCK_AFTER),
    };
    let recent = &snapshot.recent;
    let busy_since = if snapshot.waiters.is_empty() { snapshot.now } else { recent.queue_formed };
    let none_finished_for = snapshot.now - recent.last_finish.max(busy_since);
    lease.usage.busy_since.is_some() && lease.running_for().max(none_finished_for) >= long
}

fn most_first<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<(K, usize)> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
