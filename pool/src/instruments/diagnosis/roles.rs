//! Sorts the holders in one snapshot by what they are doing, since the gauges cannot tell.

use std::collections::HashMap;

use pgweir_engine::{Moment, Nanos, Site};

use crate::instruments::history::{History, UNUSUAL_TIMES};
use crate::instruments::snapshot::{LeaseView, Snapshot, WaiterView};
use crate::instruments::{Instruments, Watching};
use crate::pg::driver::LastError;

/// A task that is ready to run has done so within this time, unless it is being kept from running.
const PROMPTLY: Nanos = Nanos::millis(10);
/// However quick its line is, a pause or a statement must last this long to be unusual.
const UNUSUAL: Nanos = Nanos::millis(500);
/// With nothing more to go by, this much silence is a leak or a hang.
const TOO_LONG: Nanos = Nanos::seconds(3);

/// What one lease is doing. The first that fits is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::instruments) enum Role {
    /// Held on purpose.
    LongLived,
    /// It has its connection or its reply, and its task is not being run.
    Unscheduled,
    /// Waiting for the server for unusually long.
    Stuck,
    InSql,
    /// Waiting for a second connection, at this site.
    Nested(Site),
    /// Running no SQL, for no longer than is usual.
    OtherWork,
    /// Running none for too long.
    Lost,
    /// Between those two, so that it is too early to tell a leak from a long hold.
    Doubtful,
}

pub(in crate::instruments) fn roles(snapshot: &Snapshot, settings: &Instruments) -> Vec<Role> {
    let role = |(lease, inner_wait): (&LeaseView, Option<Site>)| match inner_wait {
        _ if lease.is_long_lived => Role::LongLived,
        _ if !lease.is_collected && lease.age() >= PROMPTLY => Role::Unscheduled,
        _ if lease.reply_seen.is_some() && lease.busy_since.is_some_and(|since| lease.now - since >= PROMPTLY) => {
            Role::Unscheduled
        }
        _ if lease.busy_since.is_some_and(|since| is_stuck(&lease.history, since, lease.now)) => Role::Stuck,
        _ if lease.busy_since.is_some() => Role::InSql,
        Some(site) => Role::Nested(site),
        None if lease.quiet_for() <= usual_pause(lease) => Role::OtherWork,
        None if lease.quiet_for() >= lost_after(lease, snapshot, settings) => Role::Lost,
        None if lease.quiet_for() >= UNUSUAL => Role::Doubtful,
        None => Role::OtherWork,
    };
    snapshot.leases.iter().zip(inner_waits(snapshot)).map(role).collect()
}

fn usual_pause(lease: &LeaseView) -> Nanos {
    lease.history.longest.unwrap_or_default().pause.times(UNUSUAL_TIMES).max(PROMPTLY)
}

/// When callers give up, no one statement gets old. So the time also counts from when its line last finished one.
pub(super) fn is_stuck(line: &History, busy_since: Moment, now: Moment) -> bool {
    let long = line.longest.map_or(TOO_LONG, |longest| longest.in_sql.times(UNUSUAL_TIMES).max(UNUSUAL));
    now - busy_since.min(line.overrunning_since.unwrap_or(now)) >= long
}

fn lost_after(lease: &LeaseView, Snapshot { status, waiters, .. }: &Snapshot, settings: &Instruments) -> Nanos {
    let threshold = Some(settings.leak_threshold).filter(|threshold| *threshold != Nanos::FOREVER);
    let threshold = threshold.unwrap_or_else(|| Watching::default().leak_threshold);
    let has_room = status.idle > 0 || status.total + status.connecting < status.max_size;
    // A crowd came to one line at once and none is back yet. A leak and slow work look the same until one is.
    let came_with_it = |waiter: &WaiterView| waiter.site == lease.origin.site && waiter.since <= lease.since + PROMPTLY;
    if lease.history.was_reclaimed {
        Nanos::ZERO
    } else if has_room && status.waiting_at_limits == 0 {
        threshold
    } else if lease.statements > 0 && lease.monitor.last_error() != LastError::None {
        // Error paths are where leases get lost.
        threshold.min(UNUSUAL)
    } else if lease.history.longest.is_none() && lease.statements > 0 && waiters.iter().any(came_with_it) {
        threshold.min(TOO_LONG)
    } else {
        // A little under the timeout, so that the first caller to time out already gets the verdict.
        threshold.min(TOO_LONG).min(settings.acquire_timeout - settings.acquire_timeout.over(10))
    }
}

/// For each lease, the site at which its holder is waiting for a second one, if it is.
pub(in crate::instruments) fn inner_waits(snapshot: &Snapshot) -> Vec<Option<Site>> {
    let mut callers = HashMap::<_, (usize, Option<&WaiterView>)>::new();
    snapshot.leases.iter().for_each(|lease| callers.entry(lease.caller).or_default().0 += 1);
    for waiter in &snapshot.waiters {
        callers.entry(waiter.caller).and_modify(|(_, wait)| *wait = Some(waiter));
    }
    let spawned = spawned_waits(snapshot);
    let inner_wait = |lease: &LeaseView| {
        // A task with several leases is running requests side by side, or collecting them.
        let (1, Some(wait)) = callers[&lease.caller] else {
            return spawned.iter().find(|wait| follows(wait, lease)).map(|wait| wait.site);
        };
        // One task serves all the requests of a kept-alive HTTP connection, so it may have leaked this lease
        // in an earlier one.
        let is_left_behind = wait.since - lease.quiet_since > usual_pause(lease).max(UNUSUAL)
            || (lease.history.was_reclaimed && wait.site == lease.origin.site);
        (wait.since >= lease.since && !is_left_behind).then_some(wait.site)
    };
    let is_quiet = |lease: &LeaseView| lease.busy_since.is_none() && !lease.is_long_lived;
    snapshot.leases.iter().map(|lease| is_quiet(lease).then(|| inner_wait(lease))?).collect()
}

fn follows(waiter: &WaiterView, lease: &LeaseView) -> bool {
    waiter.site != lease.origin.site && (lease.quiet_since..lease.quiet_since + PROMPTLY).contains(&waiter.since)
}

/// Tokio does not say who spawned a task. But if a site has several waiters, and every one of them arrived just as
/// a holder fell quiet, then those holders started them.
fn spawned_waits(snapshot: &Snapshot) -> Vec<&WaiterView> {
    let mut sites = HashMap::<Site, Option<Vec<_>>>::new();
    for waiter in &snapshot.waiters {
        let all = sites.entry(waiter.site).or_insert(Some(Vec::new()));
        all.take_if(|_| !snapshot.leases.iter().any(|lease| follows(waiter, lease)));
        all.iter_mut().for_each(|all| all.push(waiter));
    }
    sites.into_values().flatten().filter(|all| all.len() > 1).flatten().collect()
}
