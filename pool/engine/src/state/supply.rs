//! The transitions by which connections come and go: a job ends, a connection retires, the pool is resized or closed.

use super::{Effects, State};
use crate::acquire::Refusal;
use crate::connector::{Connector, Poolable, RetireReason, SlotId, Work};
use crate::effects::{Effect, Job};
use crate::ledger::Stage;
use crate::observer::Event;
use crate::time::{Moment, Nanos};

/// How long a waiter relies on a ping or a clean-up before the pool tries something else as well. That is
/// longer than a round trip to almost anywhere, and far shorter than the time that proves a server dead.
const MAINTENANCE_DUE: Nanos = Nanos::millis(250);
/// The pause before a lost job is made up for, so that one which panics every time does not spin.
const AFTER_LOST_JOB: Nanos = Nanos::millis(20);

impl<C: Connector> State<C> {
    pub fn connected(&mut self, connection: C::Connection, now: Moment, effects: &mut Effects<C>) {
        // Without jitter, connections that were opened together would all expire together. A tenth spreads them
        // over minutes. It only shortens a lifetime, since a longer one could pass a limit of the server's.
        let lifetime = match self.settings.max_lifetime {
            Nanos::FOREVER => Nanos::FOREVER,
            limit => limit - Nanos(self.jitter.u64(..=limit.over(10).0)),
        };
        let slot = &mut self.ledger[connection.slot()];
        let took = now - slot.created;
        (slot.watch, slot.expires, slot.last_used) = (Some(connection.watch()), now + lifetime, now);
        self.tell(Event::Connected { took }, now, effects);
        // One of the waiters is about to get this connection.
        effects.drop_later(self.pacing.succeeded(self.order.waiting > 1));
        self.place_checked(connection, now, effects);
        self.dispatch(now, effects);
    }

    /// Usually the waiters go on waiting. `free` ends in `dispatch`, which tries again after a pause.
    pub fn connect_failed(&mut self, id: SlotId, error: C::Error, now: Moment, effects: &mut Effects<C>) {
        self.tell(Event::ConnectFailed, now, effects);
        // Open connections go on working after a password has changed, so waiters can wait for those.
        if C::is_permanent(&error) && self.ledger.counts().live() == 0 {
            self.refuse_all(|| Refusal::Connect(error.clone()), now, effects);
        }
        effects.drop_later(self.pacing.failed(Some(error), now));
        self.free(id, now, effects);
    }

    pub(super) fn start_maintenance(
        &mut self,
        connection: C::Connection,
        work: Work,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        // A connection that is being verified is probably dead, so no waiter relies on it.
        let due = (work != Work::Verify).then_some(now + MAINTENANCE_DUE);
        self.ledger.set_stage(connection.slot(), Stage::Maintenance { work, due });
        self.tick_by(due.unwrap_or(Moment::NEVER), effects);
        effects.push(Effect::Spawn(Job::Maintain(connection, work)));
    }

    /// A ping or a clean-up has ended.
    pub fn maintained(
        &mut self,
        connection: C::Connection,
        work: Work,
        outcome: Result<(), RetireReason>,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        // Pings that no caller asked for must not keep an unused connection from its idle timeout.
        if !matches!(work, Work::Upkeep | Work::Verify) {
            self.ledger[connection.slot()].last_used = now;
        }
        match outcome {
            Ok(()) => self.place_checked(connection, now, effects),
            Err(reason) => self.reject(connection, reason, now, effects),
        }
        self.dispatch(now, effects);
    }

    /// Retires a connection that was found unfit.
    pub(super) fn reject(
        &mut self,
        connection: C::Connection,
        reason: RetireReason,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        // A second report of the same failover must not retire the new server's connections.
        let is_old_news = self.ledger[connection.slot()].retire_on_return.is_some() && reason == RetireReason::Failover;
        self.retire(connection, reason, now, effects);
        if !is_old_news {
            self.learn_from(reason, now, effects);
        }
    }

    /// Acts on what one connection's trouble says about the others.
    pub(super) fn learn_from(&mut self, reason: RetireReason, now: Moment, effects: &mut Effects<C>) {
        match reason {
            RetireReason::Broken | RetireReason::Unresponsive => self.verify_idle(now, effects),
            RetireReason::Failover => self.retire_all(reason, now, effects),
            // Only a new connection can show where the host's name leads now.
            RetireReason::ReadOnly => self.owes_connect = true,
            // A clean-up that fails once may fail every time, and each failure costs a connect.
            RetireReason::Unclean => effects.drop_later(self.pacing.failed(None, now)),
            _ => {}
        }
    }

    /// Connections seldom die alone. Checking the idle ones side by side costs one timeout, where finding them
    /// one borrow at a time would cost one each.
    pub(super) fn verify_idle(&mut self, now: Moment, effects: &mut Effects<C>) {
        if self.settings.validates {
            self.idle.take_all().into_iter().for_each(|it| self.start_maintenance(it, Work::Verify, now, effects));
        }
    }

    pub fn retire_all(&mut self, reason: RetireReason, now: Moment, effects: &mut Effects<C>) {
        for id in self.ledger.ids() {
            self.ledger[id].retire_on_return = Some(reason);
        }
        self.sweep_idle(now, effects);
    }

    /// The slot keeps its permit until the close has ended.
    pub(super) fn retire(
        &mut self,
        connection: C::Connection,
        reason: RetireReason,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        self.ledger.set_stage(connection.slot(), Stage::Closing);
        self.tell(Event::Retired(reason), now, effects);
        // A server that did not answer a ping will not answer a goodbye either, so do not wait for that.
        if reason == RetireReason::Unresponsive {
            self.remove_slot(connection.slot(), effects);
            effects.drop_later(connection);
        } else {
            effects.push(Effect::Spawn(Job::Close(connection)));
        }
    }

    /// Retires a connection that its holder still has. The lease must have been ended already.
    pub(super) fn sever(&mut self, id: SlotId, reason: RetireReason, now: Moment, effects: &mut Effects<C>) {
        self.ledger.set_stage(id, Stage::Closing);
        self.tell(Event::Retired(reason), now, effects);
        effects.push(Effect::Spawn(Job::Sever(id, self.ledger[id].watch().clone())));
    }

    /// A slot's connection is gone, so its permit can serve another.
    pub fn free(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        self.remove_slot(id, effects);
        self.dispatch(now, effects);
    }

    /// A job panicked, or was dropped because its runtime is shutting down. A new job started from here
    /// could land on that runtime and be dropped too, so the housekeeper starts it instead.
    pub fn job_lost(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        self.remove_slot(id, effects);
        self.tick_by(now + AFTER_LOST_JOB, effects);
    }

    fn remove_slot(&mut self, id: SlotId, effects: &mut Effects<C>) {
        self.semaphore.give_back(self.ledger.remove(id));
        self.note_if_emptied(effects);
    }

    pub fn resize(&mut self, max_size: usize, now: Moment, effects: &mut Effects<C>) {
        self.semaphore.limit = max_size;
        self.sweep_idle(now, effects);
    }

    pub fn close(&mut self, now: Moment, effects: &mut Effects<C>) {
        self.is_closed = true;
        self.refuse_all(|| Refusal::Closed, now, effects);
        self.retire_all(RetireReason::Closed, now, effects);
        self.note_if_emptied(effects);
    }

    fn note_if_emptied(&self, effects: &mut Effects<C>) {
        if self.is_closed && self.semaphore.taken() == 0 {
            effects.push(Effect::Emptied);
        }
    }
}
