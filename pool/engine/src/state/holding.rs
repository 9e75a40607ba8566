//! The transitions of a lease: it begins, and then it is released, detached, replaced or taken back.

use std::task::Waker;

use super::{Effects, State};
use crate::borrower::Borrower;
use crate::connector::{Condition, Connector, Poolable, RetireReason, SlotId, Usage, Watch, Work};
use crate::ledger::{Holding, Stage};
use crate::observer::{Event, Observer};
use crate::queue::{Lane, Ticket};
use crate::time::{Moment, Nanos};

/// How long an untidy connection may sit idle before a ping tidies it. That frees its locks within a second,
/// and a pool with any steady traffic lends it again sooner.
const TIDY_AFTER: Nanos = Nanos::millis(600);

impl<C: Connector> State<C> {
    /// `waited` is `None` for a caller who did not wait, and so has its connection in hand already.
    #[inline]
    pub(super) fn begin_lease(
        &mut self,
        id: SlotId,
        borrower: Borrower,
        waited: Option<Nanos>,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        self.tick_by(now + self.settings.reclaim_after, effects);
        let (Usage { busy_total: busy_before, statements: statements_before, .. }, is_collected) =
            (self.ledger[id].watch().usage(), waited.is_none());
        let waited = waited.unwrap_or_default();
        let holding = Holding { borrower, since: now, waited, busy_before, statements_before, is_collected };
        self.ledger.set_stage(id, Stage::Leased(holding));
    }

    /// `None` if the pool has already taken the lease back. That keeps a slot from being freed twice.
    #[inline]
    fn take_holding(&mut self, id: SlotId, now: Moment) -> Option<Holding> {
        self.ledger.holding_mut(id)?;
        let Stage::Leased(holding) = self.ledger.set_stage(id, Stage::Idle) else { return None };
        self.order.unhold(&mut self.queue, &holding.borrower, now);
        Some(holding)
    }

    /// The same, and it leaves the gates too.
    pub(super) fn end_lease(&mut self, id: SlotId, now: Moment) -> Option<Holding> {
        let holding = self.take_holding(id, now)?;
        self.leave_gates(&holding.borrower, usize::MAX, now);
        Some(holding)
    }

    /// A lease has been dropped.
    #[inline]
    pub fn release(&mut self, connection: C::Connection, condition: Condition, now: Moment, effects: &mut Effects<C>) {
        let id = connection.slot();
        let is_finished = !matches!(condition, Condition::Abandoned | Condition::Unfit(RetireReason::Cancelled));
        if !self.end_and_record(id, is_finished, now, effects) {
            return effects.drop_later(connection);
        }
        match condition {
            Condition::Ready | Condition::Untidy => {
                if condition == Condition::Untidy {
                    self.ledger[id].ping_at = self.ledger[id].ping_at.min(now + TIDY_AFTER);
                }
                self.place(connection, now, effects);
            }
            Condition::Dirty => self.start_maintenance(connection, Work::Clean, now, effects),
            Condition::Suspect => {
                self.start_maintenance(connection, Work::Clean, now, effects);
                self.verify_idle(now, effects);
            }
            Condition::Abandoned => self.start_maintenance(connection, Work::Drain, now, effects),
            Condition::Unfit(reason) => self.reject(connection, reason, now, effects),
        }
        self.dispatch(now, effects);
    }

    /// False if the pool had already taken the lease back.
    #[inline]
    fn end_and_record(&mut self, id: SlotId, is_finished: bool, now: Moment, effects: &mut Effects<C>) -> bool {
        let Some(holding) = self.take_holding(id, now) else { return false };
        self.order.judge(&mut self.queue, &holding, is_finished, now);
        for limit in holding.borrower.limits() {
            self.gates.get(limit, &self.settings).order.judge(&mut self.queue, &holding, is_finished, now);
        }
        self.leave_gates(&holding.borrower, usize::MAX, now);
        let slot = &mut self.ledger[id];
        let usage = slot.watch().usage();
        slot.last_used = now;
        // Only an answer from the server shows that the connection is alive. Being held shows nothing.
        if usage.last_active >= holding.since {
            slot.trusted_until = usage.last_active + self.settings.trusted_for;
            slot.ping_at = usage.last_active + self.settings.keepalive;
        }
        let event = Event::Released { slot: id, holding: &holding, watch: slot.watch(), is_finished };
        effects.report(self.observer.observe(event, now));
        true
    }

    /// The holder keeps the connection for good, and the pool is free to replace it.
    pub fn detach(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        if self.end_and_record(id, true, now, effects) {
            self.tell(Event::Retired(RetireReason::Detached), now, effects);
            self.free(id, now, effects);
        }
    }

    /// A holder's connection turned out to be dead before it had run anything. The pool writes that one off,
    /// and the same borrower waits for another, ahead of the queue and still past its gates.
    pub fn replace(
        &mut self,
        id: SlotId,
        reason: RetireReason,
        timeout: Nanos,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Option<(Ticket, Borrower)> {
        if self.is_closed {
            return None;
        }
        let Holding { borrower, .. } = self.take_holding(id, now)?;
        self.sever(id, reason, now, effects);
        self.learn_from(reason, now, effects);
        let ticket = self.add_waiter(borrower.clone(), timeout, waker, now, effects);
        self.queue[ticket].limits_passed = borrower.limits().count();
        self.order.join(&mut self.queue, ticket, Lane::Replacing, now);
        self.dispatch(now, effects);
        Some((ticket, borrower))
    }

    /// Ends a connection while its holder still has it.
    pub(super) fn take_back(&mut self, id: SlotId, reason: RetireReason, now: Moment, effects: &mut Effects<C>) {
        let Some(holding) = self.end_lease(id, now) else { return };
        let event = Event::TakenBack { slot: id, holding: &holding, watch: self.ledger[id].watch(), reason };
        effects.report(self.observer.observe(event, now));
        self.sever(id, reason, now, effects);
        // The holder may have dropped its own reference to the span just now.
        effects.drop_later(holding);
    }
}
