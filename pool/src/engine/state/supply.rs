//! The transitions by which connections come and go: connect, ping, clean, retire.
//!
//! No job belongs to a caller. [`State::dispatch`] starts as many as the queue calls for, and
//! whichever ends first serves the oldest waiter through [`State::offer`].

use super::{Refusal, State};
use crate::engine::connector::{Connector, Fitness};
use crate::engine::effects::{Effect, Effects, Job, PingFor};
use crate::engine::events::Event;
use crate::engine::ledger::{Pooled, SlotId, Stage};
use crate::engine::metrics::RetireReason;
use crate::engine::settings::{CONNECT_PATIENCE, MAINTENANCE_PATIENCE};
use crate::time::{Moment, Span};

impl<C: Connector> State<C> {
    /// Finds a free connection its next place: out of the pool, with a waiter, or on the stack.
    #[inline]
    pub(super) fn offer(
        &mut self,
        pooled: Pooled<C::Connection>,
        just_verified: bool,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        if let Some(reason) = self.reason_to_retire(pooled.id, now) {
            self.retire(pooled, reason, effects);
            return self.dispatch(now, effects);
        }
        match self.queue.front() {
            Some(oldest) if just_verified || self.is_lendable(&pooled, now) => self.grant(pooled, oldest, now, effects),
            Some(_) => {
                self.shelve(pooled, now, effects);
                self.dispatch(now, effects);
            }
            None => self.shelve(pooled, now, effects),
        }
    }

    /// Matches waiters with idle connections, then with pings, then with connects.
    pub(super) fn dispatch(&mut self, now: Moment, effects: &mut Effects<C>) {
        while let (Some(oldest), Some(top)) = (self.queue.front(), self.idle.top()) {
            let (lendable, reason) = (self.is_lendable(top, now), self.reason_to_retire(top.id, now));
            if !lendable && reason.is_none() && !self.has_unprovided_waiter() {
                break;
            }
            let Some(pooled) = self.idle.pop() else { break };
            match reason {
                Some(reason) => self.retire(pooled, reason, effects),
                None if lendable => self.grant(pooled, oldest, now, effects),
                None => self.start_maintenance(Job::Ping(pooled, PingFor::Borrow), now, effects),
            }
        }
        while self.wants_connect() && self.ledger.expected(Stage::Connecting) < self.pacing.window() {
            let next_attempt = self.pacing.next_attempt(!self.queue.is_empty());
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

    fn has_unprovided_waiter(&self) -> bool {
        self.queue.len() > self.ledger.expected(Stage::Connecting) + self.ledger.expected(Stage::Maintenance)
    }

    fn wants_connect(&self) -> bool {
        // The floor counts leased connections too. Were it only idle ones, each borrow at the
        // floor would open a connection for the idle timeout to close again.
        let below_floor = self.ledger.live() + self.ledger.count(Stage::Connecting) < self.settings.min_idle;
        !self.closed && self.housekeeper_running && (below_floor || self.has_unprovided_waiter())
    }

    pub fn connected(&mut self, pooled: Pooled<C::Connection>, watch: C::Watch, now: Moment, effects: &mut Effects<C>) {
        // Connections opened together would otherwise all expire together.
        let lifetime = match self.settings.max_lifetime {
            Span::FOREVER => Span::FOREVER,
            limit => limit - Span(self.jitter.u64(..=limit.0 / 10)),
        };
        let slot = &mut self.ledger[pooled.id];
        let took = now - slot.created;
        slot.watch = Some(watch);
        slot.expires = now + lifetime;
        self.recorder.connected(took);
        self.pacing.succeeded(self.queue.len() > 1);
        effects.push(Event::Opened { took }.into());
        self.ledger.set_stage(pooled.id, Stage::Maintenance);
        self.maintained(pooled, Ok(()), true, now, effects);
    }

    pub fn connect_failed(&mut self, id: SlotId, error: C::Error, now: Moment, effects: &mut Effects<C>) {
        let first = self.pacing.last_error().is_none();
        effects.push(Event::ConnectFailed { error: error.clone(), first }.into());
        self.recorder.connect_failed();
        // Connections that are already open go on working after a password has changed.
        if C::is_permanent(&error) && self.ledger.live() == 0 {
            self.refuse_while(|_| true, &Refusal::Connect(error.clone()), now, effects);
        }
        self.pacing.failed(error, now);
        self.free(id, now, effects);
    }

    pub(super) fn start_maintenance(&mut self, job: Job<C>, now: Moment, effects: &mut Effects<C>) {
        self.ledger.set_stage(job.slot(), Stage::Maintenance);
        if !matches!(job, Job::Ping(_, PingFor::Suspicion)) {
            self.ledger.expect_by(job.slot(), now + MAINTENANCE_PATIENCE);
            self.tick_by(now + MAINTENANCE_PATIENCE, effects);
        }
        effects.push(Effect::Spawn(job));
    }

    /// A ping or a clean-up has ended.
    pub fn maintained(
        &mut self,
        pooled: Pooled<C::Connection>,
        fitness: Fitness,
        counts_as_use: bool,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        if let Err(reason) = fitness {
            return self.reject(pooled, reason, now, effects);
        }
        let slot = &mut self.ledger[pooled.id];
        slot.ping_at = now + self.settings.keepalive;
        if counts_as_use {
            slot.last_used = now;
            slot.trusted_until = now + self.settings.trusted_for.unwrap_or_default();
        }
        self.offer(pooled, true, now, effects);
        self.dispatch(now, effects);
    }

    /// Retires a connection that was found unfit, and acts on what that says about the others.
    pub(super) fn reject(
        &mut self,
        pooled: Pooled<C::Connection>,
        reason: RetireReason,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        let condemned_already = self.ledger[pooled.id].doom.is_some();
        self.retire(pooled, reason, effects);
        match reason {
            // Connections seldom die alone. Pinging the rest side by side costs one timeout,
            // where finding them one borrow at a time would cost one each.
            RetireReason::Broken | RetireReason::Unresponsive if self.settings.trusted_for.is_some() => {
                for suspect in self.idle.take_all() {
                    self.start_maintenance(Job::Ping(suspect, PingFor::Suspicion), now, effects);
                }
            }
            RetireReason::Failover if !condemned_already => self.retire_all(reason, effects),
            _ => {}
        }
        self.dispatch(now, effects);
    }

    /// Retires the idle connections now, and the others when they are next free.
    pub(super) fn retire_all(&mut self, reason: RetireReason, effects: &mut Effects<C>) {
        for id in self.ledger.ids() {
            self.ledger[id].doom = Some(reason);
        }
        for pooled in self.idle.take_all() {
            self.retire(pooled, reason, effects);
        }
    }

    /// The slot keeps its permit until the close has ended.
    pub(super) fn retire(&mut self, pooled: Pooled<C::Connection>, reason: RetireReason, effects: &mut Effects<C>) {
        self.note_retirement(pooled.id, reason, effects);
        // A silent server will not acknowledge a goodbye either.
        if reason == RetireReason::Unresponsive {
            effects.push(Effect::DropConnection(pooled.connection));
            self.remove_slot(pooled.id, effects);
        } else {
            effects.push(Effect::Spawn(Job::Close(pooled)));
        }
    }

    pub(super) fn note_retirement(&mut self, id: SlotId, reason: RetireReason, effects: &mut Effects<C>) {
        self.ledger.set_stage(id, Stage::Closing);
        self.recorder.retired(reason);
        effects.push(Event::Retired { reason }.into());
    }

    /// A slot's connection is gone, so its permit can serve another.
    pub fn free(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        self.remove_slot(id, effects);
        self.dispatch(now, effects);
    }

    /// A job was dropped before it reported. Starting another from here could recurse without end
    /// on a runtime that is shutting down, so that is left to the housekeeper, if there still is one.
    pub fn job_lost(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        self.remove_slot(id, effects);
        self.tick_by(now + MAINTENANCE_PATIENCE, effects);
    }

    pub(super) fn remove_slot(&mut self, id: SlotId, effects: &mut Effects<C>) {
        self.semaphore.give_back(self.ledger.remove(id));
        if self.is_drained() {
            effects.push(Effect::Drained);
        }
    }

    #[inline]
    fn shelve(&mut self, pooled: Pooled<C::Connection>, now: Moment, effects: &mut Effects<C>) {
        let id = pooled.id;
        self.ledger.set_stage(id, Stage::Idle);
        self.idle.put(pooled, self.ledger[id].last_used);
        self.tick_by(self.idle_deadline(id).max(now), effects);
    }

    #[inline]
    pub(super) fn reason_to_retire(&self, id: SlotId, now: Moment) -> Option<RetireReason> {
        let slot = &self.ledger[id];
        if slot.doom.is_some() {
            slot.doom
        } else if now >= slot.expires {
            Some(RetireReason::Lifetime)
        } else if self.ledger.live() > self.semaphore.limit() {
            Some(RetireReason::Resized)
        } else {
            None
        }
    }

    pub fn resize(&mut self, max_size: usize, now: Moment, effects: &mut Effects<C>) {
        self.semaphore.set_limit(max_size);
        self.sweep_idle(now, effects);
        self.dispatch(now, effects);
    }

    pub fn close(&mut self, now: Moment, effects: &mut Effects<C>) {
        self.closed = true;
        self.refuse_while(|_| true, &Refusal::Closed, now, effects);
        self.retire_all(RetireReason::Closed, effects);
        if self.is_drained() {
            effects.push(Effect::Drained);
        }
    }

    pub fn is_drained(&self) -> bool {
        self.closed && self.ledger.is_empty()
    }
}
