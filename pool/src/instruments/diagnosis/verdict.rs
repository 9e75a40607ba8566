//! Weighs the evidence. Each cause is given the part of the pool that it takes up, and the largest wins.
//!
//! | Cause | Its part |
//! |---|---|
//! | leak, stuck, unknown | the leases that are lost, stuck or doubtful now |
//! | overload, held across other work | of the rest, the share that has lately been in each of those roles |
//! | nested acquire, blocked runtime, slow connects | likewise, counted double, since a pool that is merely busy has none |
//!
//! Two things come first. If no caller is suffering, the pool is healthy or has a leak. And if connects fail, that
//! is a fact, and outranks any inference.

use pgweir_engine::{Moment, Nanos, Site, Status};

use super::Cause;
use super::roles::{Role, is_stuck};
use crate::instruments::snapshot::Snapshot;

/// A sample counts for half as much after this long.
const HALF_LIFE: Nanos = Nanos::seconds(1);
/// A shorter wait than this is a burst, and a shorter connect is not slow.
const NOTICEABLE: Nanos = Nanos::millis(150);
/// At 80% load with random arrivals, a queue this long is rare, whatever the size of the pool and the length of a lease.
const UNUSUAL_QUEUE: u64 = 12;
/// A connect hangs if it takes this much more than twice as long as the last.
const HANGING: Nanos = Nanos::millis(900);
/// A second cause is named if it has this share.
const WORTH_NAMING: f64 = 0.3;

/// Sums over the samples, in which the old ones fade.
#[derive(Clone, Copy, Default)]
pub(in crate::instruments) struct Samples {
    taken: Moment,
    count: f64,
    waiters: f64,
    pub(super) in_sql: f64,
    pub(super) other_work: f64,
    pub(super) nested: f64,
    pub(super) unscheduled: f64,
    unopened: f64,
    /// Where holders were last seen to wait for a second connection.
    pub(super) waiting_at: Option<Site>,
}

impl Samples {
    pub fn add(&mut self, snapshot: &Snapshot, roles: &[Role]) {
        let fade = 0.5f64.powf((snapshot.now - self.taken).0 as f64 / HALF_LIFE.0 as f64);
        let add = |sum: &mut f64, count: usize| *sum = *sum * fade + count as f64;
        let count = |fits: fn(&&Role) -> bool| roles.iter().filter(fits).count();
        let Status { waiting, total, max_size, connecting, .. } = snapshot.status;
        let is_slow = connecting > 0 && snapshot.recent.connect_took.max(snapshot.longest_connect) >= NOTICEABLE;
        add(&mut self.count, 1);
        add(&mut self.waiters, waiting);
        add(&mut self.in_sql, count(|role| matches!(role, Role::InSql | Role::Stuck)));
        add(&mut self.other_work, count(|role| matches!(role, Role::OtherWork)));
        add(&mut self.nested, count(|role| matches!(role, Role::Nested(_))));
        add(&mut self.unscheduled, count(|role| matches!(role, Role::Unscheduled)));
        add(&mut self.unopened, if is_slow && waiting > 0 { max_size.saturating_sub(total) } else { 0 });
        let inner_wait = roles.iter().find_map(|role| if let Role::Nested(site) = role { Some(*site) } else { None });
        (self.taken, self.waiting_at) = (self.taken.max(snapshot.now), inner_wait.or(self.waiting_at));
    }
}

/// A few callers always leave for reasons of their own.
pub(in crate::instruments) fn callers_give_up(snapshot: &Snapshot) -> bool {
    let sums = snapshot.recent.sums;
    sums.gave_up >= 3 && 20 * sums.gave_up >= sums.returned
}

/// Whether callers are suffering, as opposed to meeting a full pool now and then.
fn is_short(snapshot: &Snapshot, samples: &Samples) -> bool {
    let Snapshot { now, recent, waiters, status, .. } = snapshot;
    // The time in which the pool serves an unusually long queue. For a large pool that is under one lease.
    let hold = recent.sums.held.over(recent.sums.returned.max(1));
    let unusual = hold.times(UNUSUAL_QUEUE).over(status.max_size as u64).max(hold.times(2));
    let waits_long = waiters.iter().any(|it| *now - it.since >= unusual.max(NOTICEABLE));
    let has_long_queue = status.waiting > 0 && samples.waiters >= UNUSUAL_QUEUE as f64 * samples.count;
    // Over half full will do, or a small pool would pass for healthy in every lull between two timeouts.
    let is_busy = status.waiting > 0 || 2 * (status.total - status.idle + status.connecting) > status.max_size;
    // A blocked runtime empties the pool each time that it catches up.
    let is_busy = is_busy || samples.unscheduled > samples.in_sql;
    waits_long || has_long_queue || (is_busy && (recent.sums.turned_away > 0 || callers_give_up(snapshot)))
}

fn connect_failure(Snapshot { now, connect_error, longest_connect, recent, .. }: &Snapshot) -> Option<Cause> {
    // A server that is still answering statements is not unreachable, however long a connect takes.
    let hangs = (*now - recent.last_finish).min(*longest_connect) >= HANGING + recent.connect_took.times(2);
    match connect_error {
        Some(error) if error.is_connection_limit() => Some(Cause::ConnectionLimit),
        _ => (connect_error.is_some() || hangs).then_some(Cause::Unreachable),
    }
}

/// The likeliest cause, and a second if there is one. `samples` includes this snapshot.
pub(super) fn verdict(
    snapshot: &Snapshot,
    roles: &[Role],
    samples: &Samples,
    is_refusal: bool,
) -> (Cause, Option<Cause>) {
    let Status { active, total, max_size, maintenance, connecting, .. } = snapshot.status;
    let count = |wanted| roles.iter().filter(|role| **role == wanted).count();
    let [lost, mut stuck, doubtful, long_lived] = [Role::Lost, Role::Stuck, Role::Doubtful, Role::LongLived].map(count);
    let mut rest = active + maintenance + connecting - (lost + stuck + doubtful + long_lived);
    // When callers give up on a stuck pool, their connections are replaced, only to get stuck again.
    let Snapshot { now, recent, .. } = snapshot;
    if recent.sums.cut_short > 0 && recent.last_cut.is_some_and(|line| is_stuck(&line, *now, *now)) {
        (stuck, rest) = (stuck + maintenance + connecting, rest - maintenance - connecting);
    }
    let lately = [
        (Cause::Overload, samples.in_sql),
        (Cause::HeldAcrossWork, samples.other_work),
        (Cause::NestedAcquire, 2.0 * samples.nested),
        (Cause::BlockedRuntime, 2.0 * samples.unscheduled),
        (Cause::SlowConnects, 2.0 * samples.unopened),
    ];
    let scale = rest as f64 / lately.iter().map(|(_, sum)| sum).sum::<f64>().max(f64::EPSILON);
    let now = [(Cause::Leak, lost), (Cause::Stuck, stuck), (Cause::Unknown, doubtful)]
        .map(|(cause, count)| (cause, count as f64));
    let mut parts = [&now[..], &lately.map(|(cause, sum)| (cause, sum * scale))].concat();
    parts.sort_by(|(_, one), (_, other)| other.total_cmp(one));

    let leak = (lost > 0).then_some(Cause::Leak);
    let besides = |first: Cause| {
        let is_large = |(cause, part): &&(Cause, f64)| {
            ![first, Cause::Unknown].contains(cause) && *part >= WORTH_NAMING * max_size as f64
        };
        leak.filter(|leak| *leak != first).or(parts.iter().find(is_large).map(|(cause, _)| *cause))
    };
    let is_short = is_refusal || is_short(snapshot, samples) || stuck + lost == max_size;
    match (connect_failure(snapshot), parts[0]) {
        (Some(failure), _) if total == 0 || (is_short && active < max_size) => (failure, besides(failure)),
        _ if !is_short => (leak.unwrap_or(Cause::Healthy), None),
        (_, (Cause::Unknown, _) | (_, 0.0)) => (leak.unwrap_or(Cause::Unknown), None),
        // Statements are being cut short and none has ever finished, so they may as well be stuck.
        (_, (Cause::Overload, _)) if recent.sums.cut_short > 0 && recent.last_finish == Moment::START => {
            (Cause::Unknown, None)
        }
        (_, (first, _)) => (first, besides(first)),
    }
}
