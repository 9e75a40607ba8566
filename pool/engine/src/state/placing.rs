//! Where a free connection goes, and when to open another.
//!
//! No job belongs to a caller. The pool starts as many as the queue calls for, and whichever ends first
//! serves the next waiter. So a caller never waits for a slow connect while another connection is free,
//! and a caller who gives up interrupts nothing.

use super::{Effects, State};
use crate::connector::{Connector, Poolable, RetireReason, SlotId, Work};
use crate::effects::{Effect, Job};
use crate::ledger::Stage;
use crate::time::{Moment, Nanos};

/// How long a waiter relies on a connect before the pool starts another. TCP resends a lost first packet after this.
const CONNECT_DUE: Nanos = Nanos::seconds(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Retire(RetireReason),
    Waiter,
    Ping(Work),
    IdleStack,
}

impl<C: Connector> State<C> {
    /// The one place that decides where a free connection goes. `callers` is how many want one.
    #[inline]
    fn destination(
        &self,
        connection: &C::Connection,
        has_just_answered: bool,
        callers: usize,
        now: Moment,
    ) -> Destination {
        let (id, counts) = (connection.slot(), self.ledger.counts());
        let slot = &self.ledger[id];
        if let Some(reason) = slot.retire_on_return {
            Destination::Retire(reason)
        } else if now >= slot.expires {
            Destination::Retire(RetireReason::Lifetime)
        } else if counts.live() > self.semaphore.limit {
            Destination::Retire(RetireReason::Resized)
        } else if self.order.waiting > 0 && (has_just_answered || self.is_lendable(connection, now)) {
            Destination::Waiter
        } else if callers > counts.pings_on_time && !has_just_answered {
            // Even if a connect is on its way for that caller. A ping is quicker, and the connect may hang.
            Destination::Ping(Work::Validate)
        } else if now >= self.idle_expiry(id) {
            Destination::Retire(RetireReason::Idle)
        } else if now >= slot.ping_at {
            Destination::Ping(Work::Upkeep)
        } else {
            Destination::IdleStack
        }
    }

    /// Whether a connection can be lent with no ping.
    #[inline]
    pub(super) fn is_lendable(&self, connection: &C::Connection, now: Moment) -> bool {
        let slot = &self.ledger[connection.slot()];
        now < slot.expires && (!self.settings.validates || (now < slot.trusted_until && connection.probe()))
    }

    #[inline]
    fn idle_expiry(&self, id: SlotId) -> Moment {
        let is_spare = self.ledger.counts().live() > self.min_idle();
        if is_spare { self.ledger[id].last_used + self.settings.idle_timeout } else { Moment::NEVER }
    }

    #[inline]
    pub(super) fn place(&mut self, connection: C::Connection, now: Moment, effects: &mut Effects<C>) {
        let destination = self.destination(&connection, false, self.order.waiting, now);
        self.send(connection, destination, now, effects);
    }

    /// The same after a connect, a ping or a clean-up. A waiter may have it even if `trusted_for` is zero.
    pub(super) fn place_checked(&mut self, connection: C::Connection, now: Moment, effects: &mut Effects<C>) {
        let id = connection.slot();
        self.ledger.set_stage(id, Stage::Idle);
        (self.ledger[id].trusted_until, self.ledger[id].ping_at) =
            (now + self.settings.trusted_for, now + self.settings.keepalive);
        let destination = self.destination(&connection, true, self.order.waiting, now);
        self.send(connection, destination, now, effects);
    }

    #[inline]
    fn send(&mut self, connection: C::Connection, destination: Destination, now: Moment, effects: &mut Effects<C>) {
        let id = connection.slot();
        match destination {
            Destination::Retire(reason) => self.retire(connection, reason, now, effects),
            Destination::Ping(work) => self.start_maintenance(connection, work, now, effects),
            // It goes straight into the waiter's node. On the idle stack, a newcomer could take it before
            // the waiter's task had run.
            Destination::Waiter => {
                let ticket = self.order.next(&mut self.queue, now).expect("somebody is waiting");
                let (borrower, waited) = (self.queue[ticket].borrower.clone(), now - self.queue[ticket].since);
                self.begin_lease(id, borrower, Some(waited), now, effects);
                self.answer(ticket, Ok(connection), now, effects);
            }
            Destination::IdleStack => {
                let slot = &self.ledger[id];
                self.idle.put(connection, slot.last_used);
                self.tick_by(slot.expires.min(slot.ping_at).min(self.idle_expiry(id)), effects);
            }
        }
    }

    /// Matches the waiters with idle connections, and starts connects for the rest.
    #[inline]
    pub(super) fn dispatch(&mut self, now: Moment, effects: &mut Effects<C>) {
        // These two save the usual acquire and release from looking any further.
        let counts = self.ledger.counts();
        let is_all_leased = counts.leased >= self.semaphore.limit && counts.idle == 0;
        let is_content = self.order.waiting == 0 && counts.live() >= self.min_idle() && !self.owes_connect;
        if !is_all_leased && !is_content {
            self.dispatch_for(0, now, effects);
        }
    }

    /// The same, with `extra` callers who are expected but not waiting.
    pub fn dispatch_for(&mut self, extra: usize, now: Moment, effects: &mut Effects<C>) {
        let extra = if self.idle.top().is_some_and(|top| self.is_lendable(top, now)) { 0 } else { extra };
        while let Some(top) = self.idle.top() {
            let destination = self.destination(top, false, self.order.waiting + extra, now);
            if destination == Destination::IdleStack {
                break;
            }
            let connection = self.idle.pop().expect("it has a top");
            self.send(connection, destination, now, effects);
        }
        let callers = self.order.waiting + extra;
        while self.wants_connect(callers) && self.ledger.counts().connects_on_time < self.pacing.window() {
            // After a failure, the housekeeper comes back here when the pause is over.
            let next_attempt = self.pacing.next_attempt(callers > 0);
            if now < next_attempt {
                return self.tick_by(next_attempt, effects);
            }
            let Some(permit) = self.semaphore.try_take() else { return };
            self.owes_connect = false;
            self.tick_by(now + CONNECT_DUE, effects);
            effects.push(Effect::Spawn(Job::Connect(self.ledger.open(permit, now, now + CONNECT_DUE))));
        }
    }

    fn wants_connect(&self, callers: usize) -> bool {
        let counts = self.ledger.counts();
        // Leased connections count towards `min_idle` too. If only idle ones did, each borrow from a
        // quiet pool would open a connection for the idle timeout to close again.
        let is_below_min_idle = counts.live() + counts.connecting < self.min_idle();
        let is_short = callers > counts.connects_on_time + counts.pings_on_time + counts.cleans_on_time;
        !self.is_closed && (is_below_min_idle || is_short || self.owes_connect)
    }

    /// Asks of every idle connection where it should be by now.
    pub(super) fn sweep_idle(&mut self, now: Moment, effects: &mut Effects<C>) {
        // The least recently used come first, so that those are the ones to retire. Waiters get theirs
        // from the top of the stack afterwards, which is why no callers are counted here.
        for connection in self.idle.take_all() {
            let destination = self.destination(&connection, false, 0, now);
            self.send(connection, destination, now, effects);
        }
        self.dispatch(now, effects);
    }
}
