//! What the instruments read from the state.

use std::cmp::Reverse;
use std::sync::Arc;

use super::State;
use crate::engine::connector::Connector;
use crate::engine::diagnosis::{Diagnosis, Observation, Shortage};
use crate::engine::effects::Effects;
use crate::engine::events::Event;
use crate::engine::holder::Holder;
use crate::engine::ledger::Stage;
use crate::engine::metrics::{Metrics, Status};
use crate::time::{Moment, Span};

/// A diagnosis looks at every holder and waiter. Reusing it for this long per head keeps its cost
/// to about a hundredth of the time, however many errors ask for one.
const REUSE_PER_HEAD: Span = Span(50_000);
const SHORTAGE_WARNING_INTERVAL: Span = Span::seconds(10);

impl<C: Connector> State<C> {
    pub fn status(&self) -> Status {
        let count = |stage| self.ledger.count(stage);
        Status {
            active: count(Stage::Leased),
            idle: count(Stage::Idle),
            total: self.ledger.live() + count(Stage::Closing),
            waiting: self.queue.len(),
            maintenance: count(Stage::Maintenance) + count(Stage::Closing),
            connecting: count(Stage::Connecting),
            max_size: self.semaphore.limit(),
            min_idle: self.settings.min_idle,
        }
    }

    /// Oldest first.
    pub fn holders(&self, now: Moment) -> Vec<Holder> {
        let mut holders: Vec<_> = self.ledger.iter().filter_map(|(_, slot)| Holder::of(slot, now)).collect();
        holders.sort_by_key(|holder| Reverse(holder.age));
        holders
    }

    pub fn metrics(&self, now: Moment) -> Metrics {
        self.recorder.metrics(&self.holders(now), self.sites.overdue_total())
    }

    pub fn diagnose(&self, now: Moment) -> Diagnosis {
        self.examine(false, now)
    }

    fn examine(&self, refusing: bool, now: Moment) -> Diagnosis {
        let connecting = self.ledger.iter().filter(|(_, slot)| slot.stage() == Stage::Connecting);
        Diagnosis::of(&Observation {
            now,
            refusing,
            settings: &self.settings,
            status: self.status(),
            holders: self.holders(now),
            waiters: self.queue.iter().map(|(waiter, _)| *waiter).collect(),
            recent: self.recorder.recent(now),
            last_return: self.recorder.last_return(),
            sites: &self.sites,
            connects_failing: self.pacing.last_error().is_some(),
            longest_connect: connecting.map(|(_, slot)| now - slot.created).max().unwrap_or_default(),
            earlier: self.recent_diagnosis.as_ref().map(|(diagnosis, _)| &**diagnosis),
        })
    }

    /// The facts for a timeout or a full queue. One is shared by all who are refused together.
    pub fn shortage(&mut self, now: Moment, effects: &mut Effects<C>) -> Arc<Shortage<C::Error>> {
        let status = self.status();
        let diagnosis = match &self.recent_diagnosis {
            Some((diagnosis, good_until)) if now < *good_until => diagnosis.clone(),
            _ => {
                let diagnosis = Arc::new(self.examine(true, now));
                let good_for = REUSE_PER_HEAD.times((status.active + status.waiting) as u64);
                self.recent_diagnosis = Some((diagnosis.clone(), now + good_for.min(Span::seconds(1))));
                diagnosis
            }
        };
        let shortage = Arc::new(Shortage { status, diagnosis, connect_error: self.pacing.last_error().cloned() });
        if now >= self.next_shortage_warning {
            self.next_shortage_warning = now + SHORTAGE_WARNING_INTERVAL;
            effects.push(Event::Shortage(shortage.clone()).into());
        }
        shortage
    }
}
