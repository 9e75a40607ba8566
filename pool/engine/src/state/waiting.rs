//! The transitions of an acquire: take an idle connection, or wait, and then collect the answer or give up.

use std::task::{Poll, Waker};

use super::{Answer, Effects, State};
use crate::acquire::Refusal;
use crate::borrower::Borrower;
use crate::connector::{Connector, Poolable};
use crate::observer::{Event, Outcome};
use crate::queue::{Lane, Link, Progress, Ticket, Waiter};
use crate::time::{Moment, Nanos};

impl<C: Connector> State<C> {
    /// The fast path: the top idle connection, if it is fit to lend, nobody is ahead, and no limit is full.
    #[inline]
    pub fn try_acquire(&mut self, borrower: &Borrower, now: Moment, effects: &mut Effects<C>) -> Option<C::Connection> {
        let is_held_back =
            self.order.waiting > 0 || borrower.limits().any(|it| self.gates.waiting_if_full(it).is_some());
        if is_held_back || !self.is_lendable(self.idle.top()?, now) {
            return None;
        }
        for limit in borrower.limits() {
            self.gates.pass(limit, borrower, &self.settings);
        }
        self.order.hold(borrower);
        let connection = self.idle.pop()?;
        self.begin_lease(connection.slot(), borrower.clone(), None, now, effects);
        self.tell(Event::LentAtOnce, now, effects);
        Some(connection)
    }

    /// Whether a caller would get a place in the queue, as opposed to an answer at once.
    pub fn would_queue(&self) -> bool {
        self.idle.top().is_none() && !self.is_closed && !self.is_queue_full()
    }

    /// However low `max_waiters` is, a caller for whom the pool has room may wait for a connect or a ping.
    fn is_queue_full(&self) -> bool {
        let room = self.semaphore.limit.saturating_sub(self.ledger.counts().leased);
        self.order.waiting >= self.settings.max_waiters.max(room)
    }

    /// The slow path: a place in the queue.
    #[inline]
    pub fn enqueue(
        &mut self,
        borrower: &Borrower,
        timeout: Nanos,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Result<Ticket, Refusal<C>> {
        // Each limit has `max_waiters` to itself, or a flood behind one would have everybody else refused.
        let full_limit = borrower.limits().find_map(|limit| Some((limit.most, self.gates.waiting_if_full(limit)?)));
        let (refusal, outcome) = match full_limit {
            _ if self.is_closed => (Refusal::Closed, Outcome::Failed),
            Some((most, waiting)) if most == 0 || waiting >= self.settings.max_waiters => {
                (Refusal::QueueFull { limit: Some(most) }, Outcome::Refused)
            }
            None if self.is_queue_full() => (Refusal::QueueFull { limit: None }, Outcome::Refused),
            _ => {
                let ticket = self.add_waiter(borrower.clone(), timeout, waker, now, effects);
                self.advance(ticket, now);
                self.dispatch(now, effects);
                return Ok(ticket);
            }
        };
        self.tell(Event::WaitEnded { outcome, waited: Nanos::ZERO }, now, effects);
        Err(refusal)
    }

    #[inline]
    pub(super) fn add_waiter(
        &mut self,
        borrower: Borrower,
        timeout: Nanos,
        waker: &Waker,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Ticket {
        let (deadline, progress) = (now + timeout, Progress::Waiting(waker.clone()));
        self.tick_by(deadline, effects);
        self.tell(Event::WaitBegan, now, effects);
        self.queue.insert(Waiter { borrower, since: now, deadline, limits_passed: 0, progress, link: Link::default() })
    }

    /// Takes a waiter through the gates of its limits, as far as it can go. After the last it waits for a connection.
    #[inline]
    pub(super) fn advance(&mut self, ticket: Ticket, now: Moment) {
        while let Some(limit) = self.queue[ticket].next_limit().cloned() {
            if self.gates.waiting_if_full(&limit).is_some() {
                return self.gates.get(&limit, &self.settings).order.join(&mut self.queue, ticket, Lane::Fresh, now);
            }
            self.gates.pass(&limit, &self.queue[ticket].borrower, &self.settings);
            self.queue[ticket].limits_passed += 1;
        }
        self.order.join(&mut self.queue, ticket, Lane::Fresh, now);
    }

    /// Gives back a borrower's places at its first `passed` gates, each to the next who waits there.
    #[inline]
    pub(super) fn leave_gates(&mut self, borrower: &Borrower, passed: usize, now: Moment) {
        for limit in borrower.limits().take(passed) {
            if let Some(next) = self.gates.leave(limit, borrower, &mut self.queue, now) {
                self.queue[next].limits_passed += 1;
                self.advance(next, now);
            }
        }
    }

    /// Takes a waiter out of its order unserved.
    fn give_up_place(&mut self, ticket: Ticket, now: Moment) {
        let (borrower, passed) = (self.queue[ticket].borrower.clone(), self.queue[ticket].limits_passed);
        let order = match borrower.limits().nth(passed) {
            Some(limit) => &mut self.gates.get(limit, &self.settings).order,
            None => &mut self.order,
        };
        order.leave(&mut self.queue, ticket, false, now);
        self.leave_gates(&borrower, passed, now);
    }

    /// Leaves an answer in a waiter's node, and wakes its task to collect it.
    #[inline]
    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer<C>, now: Moment, effects: &mut Effects<C>) {
        let outcome = match &answer {
            Ok(_) => Outcome::Acquired,
            Err(refusal) if matches!(**refusal, Refusal::TimedOut { .. }) => Outcome::TimedOut,
            Err(_) => Outcome::Failed,
        };
        self.tell(Event::WaitEnded { outcome, waited: now - self.queue[ticket].since }, now, effects);
        if let Progress::Waiting(waker) =
            std::mem::replace(&mut self.queue[ticket].progress, Progress::Answered(answer))
        {
            effects.wake(waker);
        }
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, refusal: Refusal<C>, now: Moment, effects: &mut Effects<C>) {
        self.give_up_place(ticket, now);
        self.answer(ticket, Err(refusal.into()), now, effects);
    }

    pub(super) fn refuse_all(&mut self, refusal: impl Fn() -> Refusal<C>, now: Moment, effects: &mut Effects<C>) {
        for ticket in Vec::from_iter(self.queue.waiting().map(|(ticket, _)| ticket)) {
            self.refuse(ticket, refusal(), now, effects);
        }
    }

    /// A waiter's task has been polled. `Ready` uses up the ticket.
    #[inline]
    pub fn collect(&mut self, ticket: Ticket, waker: &Waker, effects: &mut Effects<C>) -> Poll<Answer<C>> {
        if let Progress::Waiting(stored) = &mut self.queue[ticket].progress {
            // A future can move from one task to another, and must then be woken in the new one.
            if !stored.will_wake(waker) {
                effects.drop_later(std::mem::replace(stored, waker.clone()));
            }
            return Poll::Pending;
        }
        let Progress::Answered(answer) = self.queue.remove(ticket).progress else { unreachable!("it was not waiting") };
        if let Some((holding, _)) = answer.as_ref().ok().and_then(|connection| self.ledger.lease(connection.slot())) {
            holding.is_collected = true;
        }
        Poll::Ready(answer)
    }

    /// A waiter's future has been dropped. Returns what is left of it, to be dropped with the pool unlocked.
    pub fn cancel(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        now: Moment,
        effects: &mut Effects<C>,
    ) -> Option<Progress<Answer<C>>> {
        if let Progress::Waiting(_) = self.queue[ticket].progress {
            self.give_up_place(ticket, now);
            self.tell(Event::WaitEnded { outcome, waited: now - self.queue[ticket].since }, now, effects);
        }
        let remains = match self.queue.remove(ticket).progress {
            // It was served, but its task never ran again. Nobody else knows of this connection, so
            // unless it is passed on here, the next waiter sleeps beside a free slot.
            Progress::Answered(Ok(connection)) if self.end_lease(connection.slot(), usize::MAX, now) => {
                self.place(connection, now, effects);
                None
            }
            other => Some(other),
        };
        self.dispatch(now, effects);
        remains
    }
}
