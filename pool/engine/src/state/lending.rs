//! The transitions that callers cause: acquire, wait, give up, release.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Answer, Denial, State};
use crate::borrower::{Borrower, Context};
use crate::connector::{Condition, Poolable, RetireReason, SlotId, Unfit, Watch};
use crate::effects::{Effect, Effects, Maintenance};
use crate::instruments::{Event, Outcome, Trigger};
use crate::ledger::{Loan, Stage, Standing};
use crate::queue::{Lane, Needs, Progress, Ticket, Waiter};
use crate::settings::Validation;
use crate::time::{Moment, Nanos};

/// How long an untidy connection may sit idle before a ping tidies it.
const TIDY_AFTER: Nanos = Nanos::millis(600);

impl<T: Poolable> State<T> {
    /// The fast path: the top idle connection, if it is fit to lend and nobody is ahead.
    #[inline]
    pub fn try_acquire(&mut self, borrower: &Borrower, now: Moment, effects: &mut Effects<T>) -> Option<T> {
        if !self.queue.is_empty() || !self.is_lendable(self.idle.top()?, now) {
            return None;
        }
        let connection = self.idle.pop()?;
        self.begin_loan(connection.slot(), borrower.clone(), now, effects);
        self.recorder.acquired_at_once();
        Some(connection)
    }

    /// Whether a caller would get a place in the queue, as opposed to an answer at once.
    pub fn would_queue(&self) -> bool {
        self.idle.top().is_none() && !self.closed && !self.is_queue_full()
    }

    /// However low `max_waiters` is, a caller for whom the pool has room may wait for a connect or a ping.
    fn is_queue_full(&self) -> bool {
        let room = self.semaphore.limit().saturating_sub(self.ledger.count(Stage::Leased));
        self.queue.len() >= self.settings.max_waiters.max(room)
    }

    /// The slow path: a place in the queue. `budget` is the caller's own limit on its wait and its
    /// work together, which takes the place of `acquire_timeout`.
    pub fn enqueue(
        &mut self,
        borrower: &Borrower,
        budget: Option<Nanos>,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<T>,
    ) -> Result<Ticket, Denial<T::Error>> {
        if self.closed {
            self.recorder.wait_ended(Outcome::Failed, Nanos::ZERO, now);
            return Err(Denial::Closed);
        }
        if self.is_queue_full() {
            self.recorder.wait_ended(Outcome::Refused, Nanos::ZERO, now);
            self.examine(Trigger::Refusal, now, effects);
            return Err(Denial::QueueFull);
        }
        if self.queue.is_empty() {
            self.order.queue_formed(now);
        }
        let waiter = Waiter {
            borrower: borrower.clone(),
            since: now,
            deadline: now + budget.unwrap_or(self.settings.acquire_timeout),
            needs: budget.map(|budget| {
                // A caller always gets a fifth of its budget to wait in. If all were passed over at once, no
                // lease would ever show that the work has become quicker.
                let (history, most) = (self.recorder.history(borrower), budget - budget.over(5));
                Needs { at_best: history.shortest_hold.min(most), at_worst: history.longest_hold.min(most) }
            }),
            request_since: self.order.arrived(borrower.task, now),
        };
        let lane = if waiter.request_since.is_some() { Lane::FollowUp } else { Lane::Newcomer };
        Ok(self.join(lane, waiter, waker, effects))
    }

    /// A borrower's connection turned out to be dead before it had run anything. The pool writes that
    /// one off, and the borrower waits for another ahead of the queue, since it has had its turn.
    pub fn replace(
        &mut self,
        id: SlotId,
        unfit: Unfit<T::Error>,
        limit: Nanos,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<T>,
    ) -> Option<(Ticket, Borrower)> {
        if self.closed {
            return None;
        }
        let Loan { borrower, .. } = self.take_loan(id)?;
        let reason = self.note_unfit(unfit, now, effects);
        self.sever(id, reason, effects);
        self.verify_idle(now, effects);
        let waiter =
            Waiter { borrower: borrower.clone(), since: now, deadline: now + limit, needs: None, request_since: None };
        Some((self.join(Lane::Replacing, waiter, waker, effects), borrower))
    }

    fn join(&mut self, lane: Lane, waiter: Waiter, waker: &Waker, effects: &mut Effects<T>) -> Ticket {
        let now = waiter.since;
        if self.queue.is_empty() {
            self.recorder.queue_formed(now);
        }
        self.tick_by(waiter.deadline.min(self.recorder.next_sample()), effects);
        let ticket = self.queue.join(lane, waiter, waker.clone());
        // If every connection is leased there is nothing to ping, and no room to connect.
        if self.ledger.count(Stage::Leased) < self.semaphore.limit() {
            self.dispatch(now, effects);
        }
        ticket
    }

    /// A waiter's task has been polled. `Ready` uses up the ticket.
    pub fn collect(&mut self, ticket: Ticket, waker: &Waker, effects: &mut Effects<T>) -> Poll<Answer<T>> {
        if let Some(stored) = self.queue.waker_mut(ticket) {
            // A future can move from one task to another, and must then be woken in the new one.
            if !stored.will_wake(waker) {
                effects.push(Effect::DropWaker(std::mem::replace(stored, waker.clone())));
            }
            return Poll::Pending;
        }
        let (_, Progress::Answered(answer)) = self.queue.leave(ticket) else {
            unreachable!("a waiter without a waker has an answer");
        };
        if let Some(loan) = answer.as_ref().ok().and_then(|connection| self.loan_mut(connection.slot()))
            && loan.standing == Standing::Uncollected
        {
            loan.standing = Standing::Normal;
        }
        Poll::Ready(answer)
    }

    /// A waiter's future has been dropped.
    pub fn cancel(&mut self, ticket: Ticket, outcome: Outcome, now: Moment, effects: &mut Effects<T>) {
        match self.queue.leave(ticket) {
            (waiter, Progress::Waiting(waker)) => {
                effects.push(Effect::DropWaker(waker));
                self.recorder.wait_ended(outcome, now - waiter.since, now);
                if outcome == Outcome::Cancelled {
                    self.order.gave_up(&waiter, now);
                }
                if self.queue.is_empty() {
                    self.order.queue_emptied(now);
                }
            }
            // It was served, but its task never ran again. Nobody else knows of this connection, so
            // unless it is passed on here, the next waiter sleeps beside a free slot.
            (_, Progress::Answered(Ok(connection))) => match self.take_loan(connection.slot()) {
                Some(_) => self.offer(connection, now, effects),
                None => effects.push(Effect::DropConnection(connection)),
            },
            (_, Progress::Answered(Err(_))) => {}
        }
    }

    #[inline]
    pub fn release(&mut self, connection: T, condition: Condition, now: Moment, effects: &mut Effects<T>) {
        let id = connection.slot();
        let Some(expected_in) = self.end_loan(id, condition, now, effects) else {
            return effects.push(Effect::DropConnection(connection));
        };
        match condition {
            Condition::Ready => self.offer(connection, now, effects),
            Condition::Untidy => {
                let slot = &mut self.ledger[id];
                slot.ping_at = slot.ping_at.min(now + TIDY_AFTER);
                self.offer(connection, now, effects);
            }
            Condition::Dirty => self.start_maintenance(connection, Maintenance::Clean(expected_in), now, effects),
            Condition::Abandoned => self.start_maintenance(connection, Maintenance::Drain(expected_in), now, effects),
            Condition::Suspect => {
                self.start_maintenance(connection, Maintenance::Clean(expected_in), now, effects);
                self.verify_idle(now, effects);
                self.dispatch(now, effects);
            }
            Condition::Unfit(reason) => self.reject(connection, reason, now, effects),
        }
    }

    /// The borrower keeps the connection for good, and the pool is free to replace it.
    pub fn detach(&mut self, id: SlotId, now: Moment, effects: &mut Effects<T>) {
        if self.end_loan(id, Condition::Ready, now, effects).is_some() {
            self.note_retirement(id, RetireReason::Detached, effects);
            self.free(id, now, effects);
        }
    }

    /// Returns the context that this one replaces, to be dropped outside the lock.
    pub fn set_context(&mut self, id: SlotId, context: Arc<Context>) -> Option<Arc<Context>> {
        self.loan_mut(id)?.borrower.context.replace(context)
    }

    pub fn mark_long_lived(&mut self, id: SlotId) {
        if let Some(loan) = self.loan_mut(id) {
            loan.standing = Standing::LongLived;
        }
    }

    /// Whether a connection can be lent with no ping.
    pub(super) fn is_lendable(&self, connection: &T, now: Moment) -> bool {
        let slot = &self.ledger[connection.slot()];
        let unchecked = self.settings.validation == Validation::Off;
        now < slot.expires && (unchecked || (now < slot.trusted_until && connection.probe()))
    }

    /// Hands a connection straight to the next waiter who can use it. It never touches
    /// the idle stack, where a newcomer could take it before the waiter's task has run.
    pub(super) fn grant(&mut self, connection: T, now: Moment, effects: &mut Effects<T>) {
        let ticket = loop {
            let Some(ticket) = self.order.next(&self.queue, now) else { return self.offer(connection, now, effects) };
            let waiter = self.queue.waiter(ticket);
            if !self.order.is_too_late(waiter, self.queue.len() == 1, now) {
                break ticket;
            }
            self.order.wasted(waiter.deadline - waiter.since, now);
            self.examine(Trigger::Refusal, now, effects);
            self.answer(ticket, Err(Denial::TimedOut), now, effects);
        };
        let Waiter { borrower, since, request_since, .. } = self.queue.waiter(ticket).clone();
        let loan = self.begin_loan(connection.slot(), borrower, now, effects);
        loan.waited = now - since;
        loan.request_since = request_since;
        loan.standing = Standing::Uncollected;
        self.order.granted(now);
        self.answer(ticket, Ok(connection), now, effects);
    }

    /// Ends a wait, and wakes the waiter to collect the answer.
    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer<T>, now: Moment, effects: &mut Effects<T>) {
        let outcome = match &answer {
            Ok(_) => Outcome::Acquired,
            Err(Denial::TimedOut) => Outcome::TimedOut,
            Err(_) => Outcome::Failed,
        };
        self.recorder.wait_ended(outcome, now - self.queue.waiter(ticket).since, now);
        effects.wake(self.queue.answer(ticket, answer));
        if self.queue.is_empty() {
            self.order.queue_emptied(now);
        }
    }

    pub(super) fn deny_all(&mut self, denial: &Denial<T::Error>, now: Moment, effects: &mut Effects<T>) {
        while let Some(ticket) = self.order.next(&self.queue, now) {
            self.answer(ticket, Err(denial.clone()), now, effects);
        }
    }

    #[inline]
    fn begin_loan(&mut self, id: SlotId, borrower: Borrower, now: Moment, effects: &mut Effects<T>) -> &mut Loan {
        self.tick_by(now + self.settings.leak_threshold.min(self.settings.reclaim_after), effects);
        self.ledger.set_stage(id, Stage::Leased);
        let slot = &mut self.ledger[id];
        let usage = slot.watch.as_ref().map(Watch::usage).unwrap_or_default();
        slot.loan.insert(Loan {
            borrower,
            since: now,
            waited: Nanos::ZERO,
            request_since: None,
            busy_before: usage.busy_total,
            statements_before: usage.statements,
            standing: Standing::Normal,
        })
    }

    fn loan_mut(&mut self, id: SlotId) -> Option<&mut Loan> {
        self.ledger.get_mut(id)?.loan.as_mut()
    }

    /// `None` if the pool has already taken the slot back. That keeps a slot from being freed twice.
    pub(super) fn take_loan(&mut self, id: SlotId) -> Option<Loan> {
        self.ledger.get_mut(id)?.loan.take()
    }

    /// Records that a lease has come back. Returns how much longer such leases usually last, or
    /// `None` if the pool had already taken this one back.
    #[inline]
    fn end_loan(&mut self, id: SlotId, condition: Condition, now: Moment, effects: &mut Effects<T>) -> Option<Nanos> {
        let loan = self.take_loan(id)?;
        let slot = &mut self.ledger[id];
        let usage = slot.watch.as_ref().map(Watch::usage).unwrap_or_default();
        let held = now - loan.since;
        slot.last_used = now;
        // Only an answer from the server shows that the connection is alive. Being held shows nothing.
        if usage.last_active >= loan.since {
            slot.trusted_until = usage.last_active + self.trusted_for;
            slot.ping_at = usage.last_active + self.settings.keepalive;
        }
        if loan.standing == Standing::Reported {
            effects.log(Event::LeakReturned { borrower: loan.borrower.clone(), held });
        }
        let finished = !matches!(condition, Condition::Abandoned | Condition::Unfit(RetireReason::Cancelled));
        self.recorder.lease_ended(&loan, &usage, finished, now);
        if finished {
            self.order.released(&loan, now);
            return Some(Nanos::ZERO);
        }
        self.order.abandoned(&loan, now);
        let usual = self.recorder.history(&loan.borrower).longest_hold;
        Some(usual + usual.over(4) - held)
    }
}
