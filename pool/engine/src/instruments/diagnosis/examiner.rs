//! Weighs the evidence. Each cause is given the share of the pool that it takes up, and the largest wins.
//!
//! | Cause | Its share of `max_size` |
//! |---|---|
//! | leak | the leases that are lost |
//! | stuck | the leases that are stuck |
//! | slow connects | the room that is not filled yet |
//! | nested acquire | of the rest, the part that has lately been waiting in the queue |
//! | blocked runtime | of the rest, the part that has lately been waiting to be run |
//! | overload, held across other work | what remains, split by the time spent in SQL and outside it |

use std::sync::Arc;

use tracing::warn;

use super::evidence::{Evidence, Role};
use super::{Cause, Shortage};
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

/// What is carried from one snapshot to the next.
pub(crate) struct Examiner<E> {
    /// Running sums of the leases seen in use, and of those among them in two roles. Old samples fade.
    seen: f64,
    seen_nested: f64,
    seen_unscheduled: f64,
    last_sample: Moment,
    waiting_at: Option<Site>,
    last_cause: Cause,
    latest_refusal: Option<(Arc<Shortage<E>>, Moment)>,
    next_warning: Moment,
}

impl<T: Poolable> Snapshot<T> {
    /// Diagnoses the pool, and logs the result if callers are being lost.
    pub fn examine(&self, examiner: &Mutex<Examiner<T::Error>>, settings: &Settings) -> Arc<Shortage<T::Error>> {
        let evidence = Evidence::of(self, settings);
        let mut examiner = examiner.lock();
        examiner.add_sample(&evidence);
        let (cause, also) = examiner.verdict(&evidence);
        examiner.last_cause = cause;
        let waiting_at = examiner.waiting_at.filter(|_| [Some(cause), also].contains(&Some(Cause::NestedAcquire)));
        let diagnosis = evidence.diagnosis(cause, also, waiting_at);
        let shortage = Arc::new(Shortage { diagnosis, connect_error: self.connect_error.clone() });
        let news = match self.trigger {
            Trigger::Refusal => {
                examiner.latest_refusal = Some((shortage.clone(), self.now));
                "turning callers away"
            }
            Trigger::Sample if evidence.callers_give_up() => "callers are giving up",
            Trigger::Sample | Trigger::Question => return shortage,
        };
        if self.now >= examiner.next_warning {
            examiner.next_warning = self.now + WARNING_INTERVAL;
            // A subscriber may ask for a diagnosis of its own.
            drop(examiner);
            warn!(target: LOG_TARGET, pool = &*settings.name, "{news}: {shortage}");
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
            last_sample: Moment::START,
            waiting_at: None,
            last_cause: Cause::Healthy,
            latest_refusal: None,
            next_warning: Moment::START,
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
        let is_short = evidence.is_short() || evidence.count(|role| role == Role::Stuck) + lost >= max_size;

        let mut shares = self.shares(evidence);
        for (cause, share) in &mut shares {
            *share *= if *cause == self.last_cause { INCUMBENT_BONUS } else { 1.0 };
        }
        shares.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let [(first, first_share), (second, second_share), ..] = shares;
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

    fn shares<T: Poolable>(&self, evidence: &Evidence<'_, T>) -> [(Cause, f64); 7] {
        let Status { active, total, maintenance, max_size, .. } = evidence.snapshot.status;
        let share = |count: usize| count as f64 / max_size as f64;
        let [lost, stuck, long_lived] =
            [Role::Lost, Role::Stuck, Role::LongLived].map(|wanted| evidence.count(|role| role == wanted));
        let is_filling_slowly = evidence.connect_trouble() == Some(Cause::SlowConnects);
        // A connection that is being cleaned is still paying for its last lease, if there was one.
        let cleaning = if evidence.snapshot.recent.sums.returned > 0 && stuck == 0 { maintenance } else { 0 };
        let in_use = share((active + cleaning).saturating_sub(lost + stuck + long_lived));
        // Either role means that the pool is being used wrongly, and both are brief and easily missed by a
        // sample. So they count double.
        let [nested, unscheduled] =
            [self.seen_nested, self.seen_unscheduled].map(|seen| (2.0 * seen / self.seen.max(1.0)).min(1.0));
        let working = in_use * (1.0 - nested - unscheduled).max(0.0);
        let in_sql = evidence.sql_share();
        // Until one has come back, leases that do nothing could as well be leaks.
        let any_came_back = evidence.leases.iter().any(|lease| lease.view.history.longest_hold > Nanos::ZERO)
            || evidence.snapshot.recent.sums.returned > 0;
        [
            (Cause::Leak, share(lost)),
            (Cause::Stuck, share(stuck)),
            (Cause::SlowConnects, if is_filling_slowly { share(max_size.saturating_sub(total)) } else { 0.0 }),
            (Cause::NestedAcquire, in_use * nested),
            (Cause::BlockedRuntime, in_use * unscheduled),
            (Cause::Overload, working * in_sql),
            (if any_came_back { Cause::HeldAcrossWork } else { Cause::Unknown }, working * (1.0 - in_sql)),
        ]
    }
}
