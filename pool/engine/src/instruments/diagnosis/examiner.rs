//! Weighs the evidence. Each cause is given the share of the pool that it takes up, and the largest wins.
//!
//! | Cause | Its share of `max_size` |
//! |---|---|
//! | leak | the leases that are lost |
//! | stuck | the leases that are stuck |
//! | unknown | the leases that are too young to be called lost, and too old to be usual |
//! | slow connects | the part that has lately been waiting for slow connects |
//! | nested acquire | of the rest, the part that has lately been waiting in the queue |
//! | blocked runtime | of the rest, the part that has lately been waiting to be run |
//! | overload, held across other work | what remains, split by the time spent in SQL and outside it |

use std::sync::Arc;

use tracing::warn;

use super::evidence::Evidence;
use super::roles::{Role, Rush};
use super::{Cause, Diagnosis, Shortage};
use crate::borrower::Site;
use crate::connector::Poolable;
use crate::instruments::LOG_TARGET;
use crate::instruments::metrics::Status;
use crate::instruments::recorder::LONGEST_REUSE;
use crate::instruments::snapshot::{Snapshot, Trigger};
use crate::lock::Mutex;
use crate::settings::Settings;
use crate::time::{Moment, Nanos};

/// A sample counts for half as much after this long.
const HALF_LIFE: Nanos = Nanos::seconds(1);
/// The last verdict keeps its place until another cause is this many times as large, so that it does not flicker.
const INCUMBENT_BONUS: f64 = 1.3;
/// A second cause is named if it takes up this much of the pool.
const WORTH_NAMING: f64 = 0.3;
const WARNING_INTERVAL: Nanos = Nanos::seconds(10);
/// The first warning comes when the least is known, so another follows this soon if the causes have changed.
const CORRECTION_INTERVAL: Nanos = Nanos::seconds(1);

/// What is carried from one snapshot to the next.
pub(crate) struct Examiner<E> {
    /// Running sums of the leases seen in use, and of those among them in two roles. Old samples fade.
    seen: f64,
    seen_nested: f64,
    seen_unscheduled: f64,
    /// The same for the slots that were leased or connecting, and for those with a slow connect.
    seen_slots: f64,
    seen_connecting: f64,
    last_sample: Moment,
    rush: Option<Rush>,
    waiting_at: Option<Site>,
    last_cause: Cause,
    latest_refusal: Option<(Arc<Shortage<E>>, Moment)>,
    last_warning: Option<(Moment, (Cause, Option<Cause>))>,
}

impl<T: Poolable> Snapshot<T> {
    /// Diagnoses the pool, and logs the result if callers are being lost.
    pub fn examine(&self, examiner: &Mutex<Examiner<T::Error>>, settings: &Settings) -> Arc<Shortage<T::Error>> {
        let rush = Rush::seen_in(self, settings).or_else(|| examiner.lock().rush);
        let evidence = Evidence::of(self, settings, rush);
        let mut examiner = examiner.lock();
        examiner.rush = rush;
        examiner.add_sample(&evidence);
        let (cause, also) = examiner.verdict(&evidence);
        examiner.last_cause = cause;
        let waiting_at = examiner.waiting_at.filter(|_| [Some(cause), also].contains(&Some(Cause::NestedAcquire)));
        let unscheduled_share = examiner.seen_unscheduled / examiner.seen.max(1.0);
        let diagnosis = Diagnosis { waiting_at, unscheduled_share, ..evidence.diagnosis(cause, also) };
        let shortage = Arc::new(Shortage { diagnosis, connect_error: self.connect_error.clone() });
        let news = match self.trigger {
            Trigger::Refusal => {
                examiner.latest_refusal = Some((shortage.clone(), self.now));
                "turning callers away"
            }
            Trigger::Sample if evidence.callers_give_up() => "callers are giving up",
            Trigger::Sample | Trigger::Question => return shortage,
        };
        let is_due = examiner.last_warning.is_none_or(|(at, causes)| {
            self.now - at >= if causes == (cause, also) { WARNING_INTERVAL } else { CORRECTION_INTERVAL }
        });
        if is_due {
            examiner.last_warning = Some((self.now, (cause, also)));
            // A subscriber may ask for a diagnosis of its own.
            drop(examiner);
            warn!(target: LOG_TARGET, pool = &*settings.name, %cause, "{news}: {shortage}");
        }
        shortage
    }
}

impl<E> Examiner<E> {
    pub fn new() -> Self {
        Self {
            seen: 0.0,
            seen_nested: 0.0,
            seen_unscheduled: 0.0,
            seen_slots: 0.0,
            seen_connecting: 0.0,
            last_sample: Moment::START,
            rush: None,
            waiting_at: None,
            last_cause: Cause::Healthy,
            latest_refusal: None,
            last_warning: None,
        }
    }

    /// What the last caller to be turned away was told, if that was only just now.
    pub fn latest_refusal(&self, now: Moment) -> Option<Arc<Shortage<E>>> {
        let (shortage, made) = self.latest_refusal.as_ref()?;
        (now - *made <= LONGEST_REUSE.times(2)).then(|| shortage.clone())
    }

    fn add_sample<T: Poolable>(&mut self, evidence: &Evidence<'_, T>) {
        let elapsed = evidence.snapshot.now - self.last_sample;
        self.last_sample = self.last_sample.max(evidence.snapshot.now);
        // A sample weighs as much as the time since the last, so that a flurry of them does not outvote the rest.
        let weight = elapsed.clamp(Nanos::millis(1), Nanos::millis(100)).0 as f64;
        let fade = 0.5f64.powf(elapsed.0 as f64 / HALF_LIFE.0 as f64);
        let add = |sum: &mut f64, count: usize| *sum = *sum * fade + weight * count as f64;
        let in_use = evidence.count(|role| matches!(role, Role::Working | Role::Nested(_) | Role::Unscheduled));
        // When callers give up, most connections are finishing dropped statements. Without those, the few brief
        // leases that are left would stand for the whole pool.
        add(&mut self.seen, in_use + evidence.snapshot.status.maintenance);
        add(&mut self.seen_nested, evidence.count(|role| matches!(role, Role::Nested(_))));
        add(&mut self.seen_unscheduled, evidence.count(|role| role == Role::Unscheduled));
        let Status { active, connecting, .. } = evidence.snapshot.status;
        let is_slow = evidence.connect_trouble() == Some(Cause::SlowConnects);
        add(&mut self.seen_slots, active + connecting);
        add(&mut self.seen_connecting, if is_slow { connecting } else { 0 });
        for lease in &evidence.leases {
            if let Role::Nested(site) = lease.role {
                self.waiting_at = Some(site);
            }
        }
    }

    fn verdict<T: Poolable>(&self, evidence: &Evidence<'_, T>) -> (Cause, Option<Cause>) {
        let Status { active, total, max_size, .. } = evidence.snapshot.status;
        let lost = evidence.count(|role| role == Role::Lost);
        let leak = (lost > 0).then_some(Cause::Leak);
        let is_short =
            evidence.is_short() || 2 * evidence.count(|role| role == Role::Stuck) > max_size - lost.min(max_size);

        let mut shares = self.shares(evidence);
        for (cause, share) in &mut shares {
            *share *= if *cause == self.last_cause { INCUMBENT_BONUS } else { 1.0 };
        }
        shares.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let ((first, first_share), (second, second_share)) = (shares[0], shares[1]);
        let worth_naming = |cause, share| (share >= WORTH_NAMING && cause != Cause::Unknown).then_some(cause);

        match evidence.connect_trouble() {
            // The server's own refusal is a fact, and outranks any inference.
            Some(trouble @ (Cause::Unreachable | Cause::ConnectionLimit))
                if total == 0 || (is_short && active < max_size) =>
            {
                (trouble, leak.or(worth_naming(first, first_share)))
            }
            _ if !is_short => (leak.unwrap_or(Cause::Healthy), None),
            _ if first_share == 0.0 => (Cause::Unknown, None),
            _ if first == Cause::Leak => (first, worth_naming(second, second_share)),
            _ => (first, leak.or(worth_naming(second, second_share))),
        }
    }

    fn shares<T: Poolable>(&self, evidence: &Evidence<'_, T>) -> Vec<(Cause, f64)> {
        let Status { active, maintenance, connecting, max_size, .. } = evidence.snapshot.status;
        let share = |count: usize| count as f64 / max_size as f64;
        let [lost, doubtful, stuck, long_lived] = [Role::Lost, Role::Doubtful, Role::Stuck, Role::LongLived]
            .map(|wanted| evidence.count(|role| role == wanted));
        // A connection that is being cleaned is still paying for its last lease, if there was one.
        let cleaning = if evidence.snapshot.recent.sums.returned > 0 && stuck == 0 { maintenance } else { 0 };
        let in_use = share((active + cleaning).saturating_sub(lost + doubtful + stuck + long_lived));
        // None of these happens in a pool that is merely busy, and each comes and goes, so that a sample
        // easily misses it. So they count extra. Waiting to be run counts least, since a busy machine causes some.
        let weighted = |weight: f64, part: f64, whole: f64| (weight * part / whole.max(1.0)).min(1.0);
        let nested = weighted(2.0, self.seen_nested, self.seen);
        let unscheduled = weighted(1.5, self.seen_unscheduled, self.seen);
        let slow_connects = weighted(2.0, self.seen_connecting, self.seen_slots);
        let working = in_use * (1.0 - nested - unscheduled - slow_connects).max(0.0);
        let in_sql = evidence.sql_share();
        // When callers give up on a stuck pool, their connections are replaced, only to get stuck again.
        if (stuck > 0 || self.last_cause == Cause::Stuck) && evidence.is_churning() {
            return vec![(Cause::Stuck, 1.0), (Cause::Leak, share(lost))];
        }
        vec![
            (Cause::Leak, share(lost)),
            (Cause::Stuck, share(stuck)),
            (Cause::Unknown, share(doubtful)),
            (Cause::SlowConnects, (in_use + share(connecting)) * slow_connects),
            (Cause::NestedAcquire, in_use * nested),
            (Cause::BlockedRuntime, in_use * unscheduled),
            (Cause::Overload, working * in_sql),
            (Cause::HeldAcrossWork, working * (1.0 - in_sql)),
        ]
    }
}
