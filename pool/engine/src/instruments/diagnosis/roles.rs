//! Sorts the holders in one snapshot by what they are doing, since the gauges cannot tell.

use std::collections::{HashMap, HashSet};

use crate::borrower::Site;
use crate::connector::{Description, Poolable, Watch};
use crate::instruments::snapshot::{LeaseView, Snapshot};
use crate::ledger::Standing;
use crate::settings::Settings;
use crate::time::{Moment, Nanos};

/// A task that has had its reply for this long, and has not run, is being kept from running.
const SCHEDULING_DELAY: Nanos = Nanos::millis(10);
/// The least time for which a statement must hang to be stuck, if its place has a history and if it has none.
const STUCK_AFTER: Nanos = Nanos::millis(400);
const STUCK_AT_FIRST_AFTER: Nanos = Nanos::millis(2_500);
/// A pause is unusual if it lasts this long, and three times as long as any from its place that ended.
const UNUSUAL_PAUSE: Nanos = Nanos::millis(500);
/// In a full pool, an unusual pause is a leak after this long, if its place has a history.
const LOST_AFTER: Nanos = Nanos::seconds(3);
/// The longest that the leases of a [`Rush`] are trusted to come back.
const RUSH_LASTS: Nanos = Nanos::seconds(4);
/// A task that a holder spawns has asked for its connection within this time.
const SPAWNING_TAKES: Nanos = Nanos::millis(10);

/// What one lease is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Running SQL or other work, as far as anyone can tell in the usual way.
    Working,
    /// Quiet for unusually long, but it is too early to tell a leak from a long hold.
    Doubtful,
    /// Quiet for too long.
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

pub(super) fn sort<'snapshot, T: Poolable>(
    snapshot: &'snapshot Snapshot<T>,
    settings: &Settings,
    rush: Option<Rush>,
) -> Vec<Sorted<'snapshot, T::Watch>> {
    let waits = snapshot.inner_waits(settings).into_iter().zip(spawned_waits(snapshot));
    let sort = |(view, (own_wait, spawned_wait)): (&'snapshot LeaseView<T::Watch>, (Option<Site>, _))| {
        let description = view.watch.describe();
        let is_unscheduled = match view.loan.standing {
            Standing::Uncollected => view.age() >= SCHEDULING_DELAY,
            _ => description.has_unread_reply && view.running_for() >= SCHEDULING_DELAY,
        };
        // Error paths are where leases get lost, so a failed statement is held against its lease.
        let has_failed = view.statements() > 0 && description.has_failed;
        let role = match own_wait.or(spawned_wait) {
            _ if view.loan.standing == Standing::LongLived => Role::LongLived,
            Some(site) => Role::Nested(site),
            None if is_unscheduled => Role::Unscheduled,
            None if looks_stuck(view, snapshot) => Role::Stuck,
            None if view.quiet_for() <= view.history.longest_pause.times(3) => Role::Working,
            None if !has_failed && rush.is_some_and(|rush| rush.excuses(view, settings)) => Role::Working,
            None if view.quiet_for() >= lost_after(view, has_failed, snapshot, settings) => Role::Lost,
            None if view.quiet_for() >= UNUSUAL_PAUSE || is_first(view, snapshot) => Role::Doubtful,
            None => Role::Working,
        };
        Sorted { view, description, role }
    };
    snapshot.leases.iter().zip(waits).map(sort).collect()
}

fn has_history<W>(lease: &LeaseView<W>) -> bool {
    lease.history.longest_hold > Nanos::ZERO
}

/// Nothing has come back lately, and nothing ever from its place.
fn is_first<T: Poolable>(lease: &LeaseView<T::Watch>, snapshot: &Snapshot<T>) -> bool {
    !has_history(lease) && snapshot.recent.sums.held_in_sql == Nanos::ZERO
}

fn lost_after<T: Poolable>(
    lease: &LeaseView<T::Watch>,
    has_failed: bool,
    Snapshot { status, .. }: &Snapshot<T>,
    Settings { leak_threshold, acquire_timeout, .. }: &Settings,
) -> Nanos {
    let threshold =
        if *leak_threshold == Nanos::FOREVER { Settings::default().leak_threshold } else { *leak_threshold };
    if status.idle > 0 || status.total + status.connecting < status.max_size {
        return threshold;
    }
    // A little under the timeout, so that the first caller to time out already gets the verdict.
    let limit = threshold.min(*acquire_timeout - acquire_timeout.over(10));
    match (has_failed, has_history(lease)) {
        (true, _) => limit.min(UNUSUAL_PAUSE),
        (false, true) => limit.min(LOST_AFTER),
        (false, false) => limit,
    }
}

/// In SQL for much longer than is usual for its place. When callers give up, no one statement gets
/// that old, so it also counts if leases have been cut short and none has finished for as long.
fn looks_stuck<T: Poolable>(lease: &LeaseView<T::Watch>, snapshot: &Snapshot<T>) -> bool {
    let long = match lease.history.longest_in_sql {
        Nanos::ZERO => STUCK_AT_FIRST_AFTER,
        usual => usual.times(4).max(STUCK_AFTER),
    };
    let recent = &snapshot.recent;
    let busy_since =
        if snapshot.waiters.is_empty() || !recent.is_cutting_short() { snapshot.now } else { recent.queue_formed };
    let none_finished_for = snapshot.now - recent.last_finish.max(busy_since);
    lease.usage.busy_since.is_some() && lease.running_for().max(none_finished_for) >= long
}

/// Many tasks came to one line at once, and none from there has come back yet.
///
/// If their work takes longer than `acquire_timeout`, the first errors meet a pool that looks leaked. But
/// a leak takes a pool a lease at a time, so these get until twice the timeout to show that they do return.
#[derive(Clone, Copy)]
pub(super) struct Rush {
    site: Site,
    seen: Moment,
}

impl Rush {
    pub fn seen_in<T: Poolable>(snapshot: &Snapshot<T>, settings: &Settings) -> Option<Self> {
        let site = snapshot.waiters.first()?.site;
        let mut tasks = HashSet::new();
        let is_rush = snapshot.waiters.iter().filter(|waiter| waiter.site == site).count() > 1
            && (snapshot.leases.iter().filter(|lease| lease.loan.borrower.site == site))
                .all(|lease| lease.age() < Self::lasts(settings).over(4) && tasks.insert(lease.loan.borrower.task));
        (is_rush && !tasks.is_empty()).then_some(Self { site, seen: snapshot.now })
    }

    fn lasts(settings: &Settings) -> Nanos {
        settings.acquire_timeout.times(2).min(settings.leak_threshold).min(RUSH_LASTS)
    }

    fn excuses<W>(self, lease: &LeaseView<W>, settings: &Settings) -> bool {
        let is_part = lease.loan.borrower.site == self.site && lease.loan.since <= self.seen;
        is_part && !has_history(lease) && lease.statements() > 0 && lease.age() < Self::lasts(settings)
    }
}

/// For each lease, the line at which a task that its holder has spawned seems to wait.
///
/// Tokio does not say who spawned a task, so this goes by two coincidences. Nearly all the waiters at that
/// line arrived just as a holder fell quiet, and such holders stay quiet until a wait would time out.
fn spawned_waits<T: Poolable>(snapshot: &Snapshot<T>) -> Vec<Option<Site>> {
    let mut waiters = snapshot.waiters.clone();
    waiters.sort_by_key(|waiter| waiter.since);
    // These moments must cover little of the queue's age, or any waiter would fall into one by chance.
    let age = waiters.first().map_or(Nanos::ZERO, |oldest| snapshot.now - oldest.since);
    let moment = age.over(4 * snapshot.leases.len().max(1) as u64).min(SPAWNING_TAKES);
    let followers = |lease: &LeaseView<T::Watch>| -> Vec<usize> {
        let fell_quiet = lease.loan.quiet_since(&lease.usage, snapshot.now);
        let [first, end] = [fell_quiet, fell_quiet + moment].map(|at| waiters.partition_point(|it| it.since < at));
        let fits = |index: &usize| {
            let (waiter, pause) = (&waiters[*index], lease.history.longest_pause);
            waiter.site != lease.loan.borrower.site && pause.times(2) >= waiter.deadline - waiter.since
        };
        (first..end).filter(fits).collect()
    };
    let followers: Vec<_> = snapshot.leases.iter().map(followers).collect();
    let following: HashSet<_> = followers.iter().flatten().collect();
    let mut lines = HashMap::<Site, (usize, usize)>::new();
    for (index, waiter) in waiters.iter().enumerate() {
        let (all, followed) = lines.entry(waiter.site).or_default();
        *all += 1;
        *followed += usize::from(following.contains(&index));
    }
    let is_spawned = |site: &Site| lines[site].1 > 1 && 4 * lines[site].1 >= 3 * lines[site].0;
    followers.iter().map(|indices| indices.iter().map(|index| waiters[*index].site).find(is_spawned)).collect()
}
