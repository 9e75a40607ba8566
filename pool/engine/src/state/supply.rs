//! The transitions by which connections come and go: connect, ping, clean, retire.
//!
//! No job belongs to a caller. [`State::dispatch`] starts as many as the queue calls for, and
//! whichever ends first serves the next waiter. So a caller never waits for a slow connect while
//! another connection is free, and a caller who gives up interrupts nothing.

use super::{Denial, State};
use crate::connector::{ConnectError, Failure, Fitness, Poolable, RetireReason, SlotId, Unfit};
use crate::effects::{Effect, Effects, Job, Maintenance};
use crate::instruments::Event;
use crate::ledger::Stage;
use crate::settings::Validation;
use crate::time::{Moment, Nanos};

/// How long a waiter counts on a ping or a clean-up before the pool tries something else as well.
const MAINTENANCE_PATIENCE: Nanos = Nanos::millis(250);
/// The same for a connect.
const CONNECT_PATIENCE: Nanos = Nanos::seconds(1);
/// The pause before a job that was dropped is made up for.
const AFTER_LOST_JOB: Nanos = Nanos::millis(20);

impl<T: Poolable> State<T> {
    /// Finds a free connection its next place: out of the pool, with a waiter, or on the idle stack.
    #[inline]
    pub(super) fn offer(&mut self, connection: T, now: Moment, effects: &mut Effects<T>) {
        if let Some(reason) = self.reason_to_retire(connection.slot(), now) {
            self.retire(connection, reason, effects);
            self.dispatch(now, effects);
        } else if self.queue.is_empty() {
            self.shelve(connection, now, effects);
        } else if self.is_lendable(&connection, now) {
            self.grant(connection, now, effects);
        } else {
            self.shelve(connection, now, effects);
            self.dispatch(now, effects);
        }
    }

    /// Matches waiters with idle connections, then with pings, then with connects.
    pub(super) fn dispatch(&mut self, now: Moment, effects: &mut Effects<T>) {
        self.supply(0, now, effects);
    }

    /// The same, and gets connections ready for `extra` callers who are expected but not waiting.
    pub fn supply(&mut self, extra: usize, now: Moment, effects: &mut Effects<T>) {
        while let Some(top) = self.idle.top() {
            let can_grant = !self.queue.is_empty() && self.is_lendable(top, now);
            if !can_grant && !self.is_short_of_jobs(extra) {
                break;
            }
            let Some(connection) = self.idle.pop() else { break };
            match self.reason_to_retire(connection.slot(), now) {
                Some(reason) => self.retire(connection, reason, effects),
                None if can_grant => self.grant(connection, now, effects),
                None => self.start_maintenance(connection, Maintenance::Validate, now, effects),
            }
        }
        while self.wants_connect(extra) && self.ledger.expected(Stage::Connecting) < self.pacing.window() {
            let next_attempt = self.pacing.next_attempt(self.queue.len() + extra > 0);
            if now < next_attempt {
                return self.tick_by(next_attempt, effects);
            }
            let Some(permit) = self.semaphore.try_take() else { return };
            let id = self.ledger.open(permit, now);
            self.ledger.expect_by(id, now + CONNECT_PATIENCE);
            self.tick_by(now + CONNECT_PATIENCE, effects);
            effects.push(Effect::Spawn(Job::Connect(id)));
        }
    }

    /// Whether there are more callers than jobs that should soon yield a connection.
    pub(super) fn is_short_of_jobs(&self, extra: usize) -> bool {
        self.queue.len() + extra > self.ledger.expected(Stage::Connecting) + self.ledger.expected(Stage::Maintenance)
    }

    fn wants_connect(&self, extra: usize) -> bool {
        // Leased connections count towards `min_idle` too. If only idle ones did, each borrow from a
        // quiet pool would open a connection for the idle timeout to close again.
        let below_min_idle = self.ledger.live() + self.ledger.count(Stage::Connecting) < self.settings.min_idle;
        !self.closed && (below_min_idle || self.is_short_of_jobs(extra))
    }

    pub fn connected(&mut self, connection: T, now: Moment, effects: &mut Effects<T>) {
        // Without jitter, connections that were opened together would all expire together.
        let lifetime = match self.settings.max_lifetime {
            Nanos::FOREVER => Nanos::FOREVER,
            limit => limit - Nanos(self.jitter.u64(..=limit.over(10).0)),
        };
        let slot = &mut self.ledger[connection.slot()];
        let took = now - slot.created;
        slot.watch = Some(connection.watch());
        slot.expires = now + lifetime;
        self.recorder.connected(took);
        self.pacing.succeeded(self.queue.len() > 1);
        effects.log(Event::Opened { took });
        // A new connection is as good as one that has just been validated.
        self.ledger.set_stage(connection.slot(), Stage::Maintenance);
        self.maintained(connection, Maintenance::Validate, Ok(()), now, effects);
    }

    pub fn connect_failed(&mut self, id: SlotId, error: T::Error, now: Moment, effects: &mut Effects<T>) {
        effects.log(Event::ConnectFailed { error: error.clone(), first: self.pacing.last_error().is_none() });
        self.recorder.connect_failed();
        // Open connections go on working after a password has changed, so waiters can wait for those.
        if error.failure() == Failure::Permanent && self.ledger.live() == 0 {
            self.deny_all(&Denial::Connect(error.clone()), now, effects);
        }
        self.pacing.failed(error, now);
        self.free(id, now, effects);
    }

    pub(super) fn start_maintenance(
        &mut self,
        connection: T,
        work: Maintenance,
        now: Moment,
        effects: &mut Effects<T>,
    ) {
        self.ledger.set_stage(connection.slot(), Stage::Maintenance);
        if work != Maintenance::Verify {
            self.ledger.expect_by(connection.slot(), now + MAINTENANCE_PATIENCE);
            self.tick_by(now + MAINTENANCE_PATIENCE, effects);
        }
        effects.push(Effect::Spawn(Job::Maintain(connection, work)));
    }

    /// A ping or a clean-up has ended.
    pub fn maintained(
        &mut self,
        connection: T,
        work: Maintenance,
        fitness: Fitness<T::Error>,
        now: Moment,
        effects: &mut Effects<T>,
    ) {
        if let Err(unfit) = fitness {
            let reason = self.note_unfit(unfit, now, effects);
            return self.reject(connection, reason, now, effects);
        }
        let slot = &mut self.ledger[connection.slot()];
        slot.ping_at = now + self.settings.keepalive;
        // Pings that no caller asked for must not keep an unused connection from its idle timeout.
        if matches!(work, Maintenance::Validate | Maintenance::Clean(_) | Maintenance::Drain(_)) {
            slot.last_used = now;
            slot.trusted_until = now + self.trusted_for;
        }
        if matches!(work, Maintenance::Clean(_) | Maintenance::Drain(_)) {
            self.recorder.cleaned(now);
        }
        // It has only just answered, so a waiter may have it even under `Validation::Always`.
        if !self.queue.is_empty() && self.reason_to_retire(connection.slot(), now).is_none() {
            self.grant(connection, now, effects);
        } else {
            self.offer(connection, now, effects);
        }
        self.dispatch(now, effects);
    }

    /// A reset or a hook that fails once may fail every time, and each failure costs a connect. So
    /// it is logged, and the next connect is paced as if this one had failed.
    pub(super) fn note_unfit(&mut self, unfit: Unfit<T::Error>, now: Moment, effects: &mut Effects<T>) -> RetireReason {
        match unfit {
            Unfit::Retire(reason) => reason,
            Unfit::Unclean(error) => {
                effects.log(Event::CleanFailed { error: error.clone(), first: self.recorder.clean_failed(now) });
                self.pacing.failed(error, now);
                RetireReason::Unclean
            }
        }
    }

    /// Retires a connection that was found unfit, and acts on what that says about the others.
    pub(super) fn reject(&mut self, connection: T, reason: RetireReason, now: Moment, effects: &mut Effects<T>) {
        let was_known = self.ledger[connection.slot()].retire_on_return.is_some();
        self.retire(connection, reason, effects);
        match reason {
            RetireReason::Broken | RetireReason::Unresponsive => self.verify_idle(now, effects),
            // A second report of the same failover must not retire the new server's connections.
            RetireReason::Failover if !was_known => self.retire_all(reason, effects),
            _ => {}
        }
        self.dispatch(now, effects);
    }

    /// Connections seldom die alone. Checking the idle ones side by side costs one timeout, where
    /// finding them one borrow at a time would cost one each.
    pub(super) fn verify_idle(&mut self, now: Moment, effects: &mut Effects<T>) {
        if self.settings.validation != Validation::Off {
            for connection in self.idle.take_all() {
                self.start_maintenance(connection, Maintenance::Verify, now, effects);
            }
        }
    }

    /// Retires the idle connections now, and the others when they are next free.
    fn retire_all(&mut self, reason: RetireReason, effects: &mut Effects<T>) {
        for id in self.ledger.ids() {
            self.ledger[id].retire_on_return = Some(reason);
        }
        for connection in self.idle.take_all() {
            self.retire(connection, reason, effects);
        }
    }

    /// The slot keeps its permit until the close has ended.
    pub(super) fn retire(&mut self, connection: T, reason: RetireReason, effects: &mut Effects<T>) {
        self.note_retirement(connection.slot(), reason, effects);
        // A server that did not answer a ping will not answer a goodbye either, so do not wait for that.
        if reason == RetireReason::Unresponsive {
            self.remove_slot(connection.slot(), effects);
            effects.push(Effect::DropConnection(connection));
        } else {
            effects.push(Effect::Spawn(Job::Close(connection)));
        }
    }

    /// Retires a connection that its borrower still has. The loan must have been taken out already.
    pub(super) fn sever(&mut self, id: SlotId, reason: RetireReason, effects: &mut Effects<T>) {
        let watch = self.ledger[id].watch.clone().expect("a connection that was lent has a watch");
        self.note_retirement(id, reason, effects);
        effects.push(Effect::Spawn(Job::Sever(id, watch)));
    }

    pub(super) fn note_retirement(&mut self, id: SlotId, reason: RetireReason, effects: &mut Effects<T>) {
        self.ledger.set_stage(id, Stage::Closing);
        self.recorder.retired(reason);
        effects.log(Event::Retired { reason });
    }

    /// A slot's connection is gone, so its permit can serve another.
    pub fn free(&mut self, id: SlotId, now: Moment, effects: &mut Effects<T>) {
        self.remove_slot(id, effects);
        self.dispatch(now, effects);
    }

    /// A job was dropped before it reported, because its runtime is shutting down. A new job started
    /// from here would land on that runtime and be dropped too, so the housekeeper starts it instead.
    pub fn job_lost(&mut self, id: SlotId, now: Moment, effects: &mut Effects<T>) {
        self.remove_slot(id, effects);
        self.tick_by(now + AFTER_LOST_JOB, effects);
    }

    fn remove_slot(&mut self, id: SlotId, effects: &mut Effects<T>) {
        self.semaphore.give_back(self.ledger.remove(id));
        if self.is_drained() {
            effects.push(Effect::Drained);
        }
    }

    fn shelve(&mut self, connection: T, now: Moment, effects: &mut Effects<T>) {
        let id = connection.slot();
        self.ledger.set_stage(id, Stage::Idle);
        self.idle.put(connection, self.ledger[id].last_used);
        self.tick_by(self.idle_deadline(id).max(now), effects);
    }

    pub(super) fn reason_to_retire(&self, id: SlotId, now: Moment) -> Option<RetireReason> {
        let slot = &self.ledger[id];
        if slot.retire_on_return.is_some() {
            slot.retire_on_return
        } else if now >= slot.expires {
            Some(RetireReason::Lifetime)
        } else if self.ledger.live() > self.semaphore.limit() {
            Some(RetireReason::Resized)
        } else {
            None
        }
    }

    pub fn resize(&mut self, max_size: usize, now: Moment, effects: &mut Effects<T>) {
        self.semaphore.set_limit(max_size);
        self.sweep_idle(now, effects);
        self.dispatch(now, effects);
    }

    pub fn close(&mut self, now: Moment, effects: &mut Effects<T>) {
        self.closed = true;
        self.deny_all(&Denial::Closed, now, effects);
        self.retire_all(RetireReason::Closed, effects);
        if self.is_drained() {
            effects.push(Effect::Drained);
        }
    }

    #[cfg(test)]
    pub fn is_backing_off(&self, now: Moment) -> bool {
        now < self.pacing.next_attempt(true)
    }

    pub fn is_drained(&self) -> bool {
        self.closed && self.ledger.is_empty()
    }
}
