//! Copies out what the instruments need. All that is slow is then done with the pool unlocked.

use super::State;
use crate::connector::{Poolable, SlotId, Watch};
use crate::effects::{Effect, Effects};
use crate::instruments::{LeaseView, Metrics, Snapshot, Status, Trigger, WaiterView};
use crate::ledger::Stage;
use crate::time::Moment;

impl<T: Poolable> State<T> {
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
            queue_mode: self.order.mode(&self.queue),
        }
    }

    /// The counters so far, without the leases that are still out.
    pub fn totals(&self) -> Metrics {
        self.recorder.totals()
    }

    pub(super) fn view(&self, id: SlotId, now: Moment) -> Option<LeaseView<T::Watch>> {
        let slot = &self.ledger[id];
        let (loan, watch) = (slot.loan.clone()?, slot.watch.clone()?);
        Some(LeaseView { now, usage: watch.usage(), history: self.recorder.history(&loan.borrower), loan, watch })
    }

    pub fn leases(&self, now: Moment) -> Vec<LeaseView<T::Watch>> {
        self.ledger.iter().filter_map(|(id, _)| self.view(id, now)).collect()
    }

    pub fn snapshot(&self, trigger: Trigger, now: Moment) -> Snapshot<T> {
        let connecting = self.ledger.iter().filter(|(_, slot)| slot.stage() == Stage::Connecting);
        Snapshot {
            trigger,
            now,
            status: self.status(),
            leases: self.leases(now),
            waiters: self.queue.iter().map(|(_, waiter)| WaiterView::of(waiter)).collect(),
            recent: self.recorder.recent(now),
            connect_error: self.pacing.last_error().cloned(),
            longest_connect: connecting.map(|(_, slot)| now - slot.created).max().unwrap_or_default(),
        }
    }

    /// Asks for a new diagnosis, unless the last one for a refusal is recent enough to use again.
    pub(super) fn examine(&mut self, trigger: Trigger, now: Moment, effects: &mut Effects<T>) {
        if self.recorder.is_snapshot_due(trigger, self.ledger.live() + self.queue.len(), now) {
            effects.push(Effect::Examine(Box::new(self.snapshot(trigger, now))));
        }
    }

    /// While callers wait, the pool looks at itself several times a second. One look can mislead: a
    /// pool that deadlocks on nested acquires runs SQL for a moment after each round of timeouts.
    pub(super) fn take_sample(&mut self, now: Moment, effects: &mut Effects<T>) {
        if !self.queue.is_empty() {
            self.examine(Trigger::Sample, now, effects);
            self.tick_by(self.recorder.next_sample(), effects);
        }
    }
}
