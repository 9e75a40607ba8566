//! The future that a caller awaits.
//!
//! It owns nothing but a ticket. Its deadline, its place and any connection on its way are all in
//! the state, so dropping it at any point is one transition, and destroys nothing.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use crate::borrower::Borrower;
use crate::connector::{Connector, SlotId, Unfit};
use crate::instruments::{Outcome, Shortage};
use crate::lease::Lease;
use crate::queue::Ticket;
use crate::shared::{ErrorOf, Shared};
use crate::state::{Answer, Denial};
use crate::time::Nanos;

/// Why a caller gets no connection.
#[derive(Clone, Debug)]
pub enum Refusal<E> {
    /// Its time ran out, or too little of it was left for its work.
    TimedOut(Arc<Shortage<E>>),
    /// `max_waiters` callers were already waiting.
    QueueFull(Arc<Shortage<E>>),
    /// A connect failed in a way that waiting will not cure.
    Connect(E),
    /// The pool has been closed.
    Closed,
}

/// Waits for a [`Lease`].
pub struct Acquire<'pool, C: Connector> {
    shared: &'pool Arc<Shared<C>>,
    borrower: Borrower,
    budget: Option<Nanos>,
    ticket: Option<Ticket>,
}

impl<C: Connector> Shared<C> {
    /// Borrows a connection. `budget` is the caller's own limit on its wait and its work together.
    pub fn acquire(self: &Arc<Self>, borrower: Borrower, budget: Option<Nanos>) -> Acquire<'_, C> {
        Acquire { shared: self, borrower, budget, ticket: None }
    }

    /// Borrows a connection if one can be lent with no wait, no connect and no ping.
    pub fn acquire_at_once(self: &Arc<Self>, borrower: Borrower) -> Option<Lease<C>> {
        let connection = self.update_now(|state, now, effects| state.try_acquire(&borrower, now, effects))?;
        Some(Lease::new(self.clone(), connection, borrower.context))
    }

    /// The same for a caller who will not wait. After a miss it gets a connection ready for the next try.
    pub fn try_acquire(self: &Arc<Self>, borrower: Borrower) -> Option<Lease<C>> {
        let lease = self.acquire_at_once(borrower);
        if lease.is_none() {
            self.update_now(|state, now, effects| state.supply(1, now, effects));
        }
        lease
    }

    /// Retires a leased connection that was found dead, and waits for another for the same borrower.
    ///
    /// # Errors
    /// If none comes within `limit`, or the pool has closed or has already taken the lease back.
    pub async fn replace(
        self: &Arc<Self>,
        dead: SlotId,
        unfit: Unfit<ErrorOf<C>>,
        limit: Nanos,
    ) -> Result<Lease<C>, Refusal<ErrorOf<C>>> {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let place = self.update_now(|state, now, effects| state.replace(dead, unfit, limit, &waker, now, effects));
        let (ticket, borrower) = place.ok_or(Refusal::Closed)?;
        Acquire { shared: self, borrower, budget: None, ticket: Some(ticket) }.await
    }
}

impl<C: Connector> Acquire<'_, C> {
    /// Ends the wait of a caller whose work will be done on someone else's lease. It counts as served.
    pub fn withdraw(mut self) {
        self.leave(Outcome::Acquired);
    }

    #[inline]
    fn leave(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            self.shared.update_now(|state, now, effects| state.cancel(ticket, outcome, now, effects));
        }
    }

    /// Trying and joining the queue share one hold of the lock. With two, a release in between
    /// would find nobody waiting, and the caller would then wait beside an idle connection.
    #[inline]
    fn arrive(&mut self, context: &Context<'_>) -> Poll<Answer<C::Connection>> {
        self.shared.update_now(|state, now, effects| {
            if let Some(connection) = state.try_acquire(&self.borrower, now, effects) {
                return Poll::Ready(Ok(connection));
            }
            match state.enqueue(&self.borrower, self.budget, context.waker(), now, effects) {
                Ok(ticket) => {
                    self.ticket = Some(ticket);
                    Poll::Pending
                }
                Err(denial) => Poll::Ready(Err(denial)),
            }
        })
    }

    #[cold]
    fn explain(&self, denial: Denial<ErrorOf<C>>) -> Refusal<ErrorOf<C>> {
        match denial {
            Denial::TimedOut => Refusal::TimedOut(self.shared.shortage()),
            Denial::QueueFull => Refusal::QueueFull(self.shared.shortage()),
            Denial::Connect(error) => Refusal::Connect(error),
            Denial::Closed => Refusal::Closed,
        }
    }
}

impl<C: Connector> Future for Acquire<'_, C> {
    type Output = Result<Lease<C>, Refusal<ErrorOf<C>>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = match self.ticket {
            Some(ticket) => {
                let answer =
                    ready!(self.shared.update(|state, effects| state.collect(ticket, context.waker(), effects)));
                self.ticket = None;
                answer
            }
            None => {
                // A loop of acquires that never have to wait would never let its worker run anything
                // else. So each one spends some of the task's tokio budget, and yields when that has
                // run out. If there is a queue it takes its place first, or later callers would get
                // ahead of it.
                let budget = coop::poll_proceed(context);
                if budget.is_pending() && !self.shared.read(|state, _| state.would_queue()) {
                    return Poll::Pending;
                }
                let answer = ready!(self.arrive(context));
                if let Poll::Ready(budget) = budget {
                    budget.made_progress();
                }
                answer
            }
        };
        Poll::Ready(match answer {
            Ok(connection) => Ok(Lease::new(self.shared.clone(), connection, self.borrower.context.take())),
            Err(denial) => Err(self.explain(denial)),
        })
    }
}

impl<C: Connector> Drop for Acquire<'_, C> {
    fn drop(&mut self) {
        self.leave(Outcome::Cancelled);
    }
}
