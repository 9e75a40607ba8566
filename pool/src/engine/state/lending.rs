//! The transitions that callers cause: acquire, wait, give up, release.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Answer, Refusal, State};
use crate::engine::connector::{Condition, Connector, Watch};
use crate::engine::effects::{Effect, Effects, Job};
use crate::engine::events::Event;
use crate::engine::holder::Borrower;
use crate::engine::ledger::{Loan, Pooled, SlotId, Stage, Suspicion};
use crate::engine::metrics::{Outcome, RetireReason};
use crate::engine::queue::{Ticket, Waiter};
use crate::engine::settings::TIDY_AFTER;
use crate::time::{Moment, Span};

impl<C: Connector> State<C> {
    /// The fast path: the top idle connection, if it is fit to lend and nobody is ahead.
    #[inline]
    pub fn try_acquire(
        &mut self,
        borrower: Borrower,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Option<Pooled<C::Connection>> {
        if !self.queue.is_empty() || !self.is_lendable(self.idle.top()?, now) {
            return None;
        }
        let pooled = self.idle.pop()?;
        self.begin_loan(pooled.id, borrower, now, effects);
        self.recorder.acquired_at_once();
        Some(pooled)
    }

    /// Whether a caller would get a place in the queue, as opposed to an answer at once.
    pub fn would_queue(&self) -> bool {
        self.idle.top().is_none() && !self.closed && !self.is_queue_full()
    }

    /// However low the cap, a caller for whom there is room may wait for a connect or a ping.
    #[inline]
    fn is_queue_full(&self) -> bool {
        let room = self.semaphore.limit().saturating_sub(self.ledger.count(Stage::Leased));
        self.queue.len() >= self.settings.max_waiters.max(room)
    }

    /// The slow path: a place at the back of the queue.
    #[inline]
    pub fn enqueue(
        &mut self,
        borrower: Borrower,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Result<Ticket, Refusal<C::Error>> {
        if self.closed {
            self.recorder.wait_ended(Outcome::Failed, Span::ZERO, now);
            return Err(Refusal::Closed);
        }
        if self.is_queue_full() {
            self.recorder.wait_ended(Outcome::Refused, Span::ZERO, now);
            return Err(Refusal::QueueFull(self.shortage(now, effects)));
        }
        let ticket = self.queue.join(Waiter { borrower, since: now }, waker.clone());
        self.ensure_housekeeper(effects);
        self.tick_by(now + self.settings.acquire_timeout, effects);
        // A pool whose every connection is leased has nothing to start.
        if self.ledger.count(Stage::Leased) < self.semaphore.limit() {
            self.dispatch(now, effects);
        }
        Ok(ticket)
    }

    /// A waiter's task has been polled. `Ready` uses up the ticket.
    #[inline]
    pub fn collect(&mut self, ticket: Ticket, waker: &Waker, effects: &mut Effects<C>) -> Poll<Answer<C>> {
        if let Some(stored) = self.queue.waker_mut(ticket) {
            if !stored.will_wake(waker) {
                effects.push(Effect::DropWaker(std::mem::replace(stored, waker.clone())));
            }
            self.ensure_housekeeper(effects);
            return Poll::Pending;
        }
        let (waiter, Ok((answer, at))) = self.queue.leave(ticket) else {
            unreachable!("a waiter without a waker has an answer");
        };
        let outcome = match &answer {
            Ok(_) => Outcome::Acquired,
            Err(Refusal::TimedOut(_)) => Outcome::TimedOut,
            Err(_) => Outcome::Failed,
        };
        self.recorder.wait_ended(outcome, at - waiter.since, at);
        Poll::Ready(answer)
    }

    /// A waiter's future has been dropped.
    pub fn cancel(&mut self, ticket: Ticket, outcome: Outcome, now: Moment, effects: &mut Effects<C>) {
        let (waiter, answer) = self.queue.leave(ticket);
        self.recorder.wait_ended(outcome, now - waiter.since, now);
        match answer {
            // It was served but never ran again. Nobody else knows of this connection, so unless
            // it is passed on here the next waiter sleeps beside a free slot.
            Ok((Ok(pooled), _)) => match self.take_loan(pooled.id) {
                Some(_) => self.offer(pooled, false, now, effects),
                None => effects.push(Effect::DropConnection(pooled.connection)),
            },
            Ok((Err(_), _)) => {}
            Err(waker) => effects.push(Effect::DropWaker(waker)),
        }
    }

    #[inline]
    pub fn release(
        &mut self,
        pooled: Pooled<C::Connection>,
        condition: Condition,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        if !self.end_loan(pooled.id, now, effects) {
            return effects.push(Effect::DropConnection(pooled.connection));
        }
        match condition {
            Condition::Ready => self.offer(pooled, false, now, effects),
            Condition::Untidy => {
                let slot = &mut self.ledger[pooled.id];
                slot.ping_at = slot.ping_at.min(now + TIDY_AFTER);
                self.offer(pooled, false, now, effects);
            }
            Condition::Dirty => self.start_maintenance(Job::Clean(pooled), now, effects),
            Condition::Unfit(reason) => self.reject(pooled, reason, now, effects),
        }
    }

    /// The borrower keeps the connection for good, and the pool is free to replace it.
    pub fn detach(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        if self.end_loan(id, now, effects) {
            self.note_retirement(id, RetireReason::Detached, effects);
            self.free(id, now, effects);
        }
    }

    /// Returns the label that this one replaces, to be dropped outside the lock.
    pub fn label(&mut self, id: SlotId, label: Arc<str>) -> Option<Arc<str>> {
        self.ledger.get_mut(id)?.loan.as_mut()?.label.replace(label)
    }

    /// Whether a connection can be lent with no ping.
    #[inline]
    pub(super) fn is_lendable(&self, pooled: &Pooled<C::Connection>, now: Moment) -> bool {
        let slot = &self.ledger[pooled.id];
        now < slot.expires
            && (self.settings.trusted_for.is_none() || (now < slot.trusted_until && C::probe(&pooled.connection)))
    }

    /// Hands a connection straight to the oldest waiter. It never touches the idle stack, where a
    /// newcomer could take it before the waiter's task has run.
    #[inline]
    pub(super) fn grant(
        &mut self,
        pooled: Pooled<C::Connection>,
        oldest: Waiter,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        self.begin_loan(pooled.id, oldest.borrower, now, effects);
        if let Some(waker) = self.queue.answer_front((Ok(pooled), now)) {
            effects.wake(waker);
        }
    }

    /// Refuses waiters from the front for as long as `applies` says so.
    pub(super) fn refuse_while(
        &mut self,
        applies: impl Fn(Waiter) -> bool,
        refusal: &Refusal<C::Error>,
        now: Moment,
        effects: &mut Effects<C>,
    ) {
        while self.queue.front().is_some_and(&applies) {
            if let Some(waker) = self.queue.answer_front((Err(refusal.clone()), now)) {
                effects.wake(waker);
            }
        }
    }

    #[inline]
    fn begin_loan(&mut self, id: SlotId, borrower: Borrower, now: Moment, effects: &mut Effects<C>) {
        self.ledger.set_stage(id, Stage::Leased);
        let slot = &mut self.ledger[id];
        let busy_before = slot.watch.as_ref().map_or(Span::ZERO, |watch| watch.usage().busy_total);
        slot.loan = Some(Loan { borrower, since: now, busy_before, label: None, suspicion: Suspicion::None });
        self.tick_by(now + self.settings.leak_threshold.min(self.settings.reclaim_after), effects);
    }

    /// `None` if the pool has already taken the slot back, so that it is never freed twice.
    #[inline]
    pub(super) fn take_loan(&mut self, id: SlotId) -> Option<Loan> {
        let loan = self.ledger.get_mut(id)?.loan.take()?;
        if loan.suspicion != Suspicion::None {
            self.sites.no_longer_overdue(loan.borrower.site);
        }
        Some(loan)
    }

    /// Closes the books on a lease that has come back. False if it had been written off.
    #[inline]
    fn end_loan(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) -> bool {
        let Some(loan) = self.take_loan(id) else { return false };
        let slot = &mut self.ledger[id];
        let usage = slot.watch.as_ref().map(Watch::usage).unwrap_or_default();
        let (held, busy) = (now - loan.since, usage.busy_total - loan.busy_before);
        slot.last_used = now;
        // Only an answer from the server shows that it is there. Merely being held shows nothing.
        if usage.last_active >= loan.since {
            slot.trusted_until = usage.last_active + self.settings.trusted_for.unwrap_or_default();
            slot.ping_at = usage.last_active + self.settings.keepalive;
        }
        self.recorder.lease_ended(held, busy, now);
        self.sites.returned(loan.borrower.site, held - busy, now);
        if loan.suspicion == Suspicion::Reported {
            effects.push(Event::LeakReturned { site: loan.borrower.site, held }.into());
        }
        true
    }
}
