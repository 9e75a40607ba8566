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
use crate::connector::{Connector, RetireReason, SlotId};
use crate::lease::Lease;
use crate::observer::{Outcome, Snapshot};
use crate::queue::Ticket;
use crate::shared::Shared;
use crate::state::Answer;
use crate::time::Nanos;

/// Why a caller gets no connection. `limit` is the size of its own limit, if that was what was full.
#[expect(missing_docs, reason = "the fields are described above them")]
pub enum Refusal<C: Connector> {
    /// Its time ran out. `pool` is what the pool was doing at that moment.
    TimedOut { pool: Arc<Snapshot<C>>, limit: Option<usize> },
    /// `max_waiters` callers were already waiting.
    QueueFull { limit: Option<usize> },
    /// A connect failed in a way that waiting will not cure.
    Connect(C::Error),
    /// The pool has been closed.
    Closed,
}

impl<C: Connector> std::fmt::Debug for Refusal<C> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Refusal").finish_non_exhaustive()
    }
}

/// Waits for a [`Lease`].
pub struct Acquire<'pool, C: Connector> {
    shared: &'pool Arc<Shared<C>>,
    borrower: Borrower,
    timeout: Nanos,
    /// Set while it is in the queue.
    ticket: Option<Ticket>,
}

impl<C: Connector> Shared<C> {
    /// Borrows a connection, and waits for no longer than `timeout`.
    pub fn acquire(self: &Arc<Self>, borrower: Borrower, timeout: Nanos) -> Acquire<'_, C> {
        Acquire { shared: self, borrower, timeout, ticket: None }
    }

    /// Borrows a connection if one can be lent with no wait, no connect and no ping.
    pub fn try_acquire(self: &Arc<Self>, borrower: Borrower) -> Option<Lease<C>> {
        let connection = self.update(|state, now, effects| state.try_acquire(&borrower, now, effects))?;
        Some(Lease::new(self.clone(), connection, borrower.context))
    }

    /// Gets a connection ready for a caller who is expected, but will not wait.
    pub fn expect_caller(self: &Arc<Self>) {
        self.update(|state, now, effects| state.dispatch_for(1, now, effects));
    }

    /// Retires a leased connection that was found dead, and waits for another for the same borrower.
    ///
    /// # Errors
    /// If none comes within `timeout`, or the pool has closed or has already taken the lease back.
    pub async fn replace(
        self: &Arc<Self>,
        dead: SlotId,
        reason: RetireReason,
        timeout: Nanos,
    ) -> Result<Lease<C>, Refusal<C>> {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let place = self.update(|state, now, effects| state.replace(dead, reason, timeout, &waker, now, effects));
        let (ticket, borrower) = place.ok_or(Refusal::Closed)?;
        Acquire { shared: self, borrower, timeout, ticket: Some(ticket) }.await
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
            // What is left of the waiter is returned, so that it is dropped with the pool unlocked.
            self.shared.update(|state, now, effects| state.cancel(ticket, outcome, now, effects));
        }
    }

    /// The first poll. Trying and joining the queue share one hold of the lock. With two, a release in
    /// between would find nobody waiting, and the caller would then wait beside an idle connection.
    #[inline]
    fn arrive(&mut self, context: &mut Context<'_>) -> Poll<Answer<C>> {
        // On a first reading, skip to `update`.
        // A loop of acquires that never have to wait would never let its thread run another task. So each
        // spends some of the *budget* that tokio gives a task, and yields when that has run out. If none
        // is idle it takes its place first, or later callers would get ahead of it. tokio's own
        // semaphore had that bug: https://github.com/tokio-rs/tokio/issues/8365
        let budget = coop::poll_proceed(context);
        if budget.is_pending() && !self.shared.read(|state, _| state.would_queue()) {
            return Poll::Pending;
        }
        let answer = ready!(self.shared.update(|state, now, effects| {
            if let Some(connection) = state.try_acquire(&self.borrower, now, effects) {
                return Poll::Ready(Ok(connection));
            }
            self.ticket = Some(state.enqueue(&self.borrower, self.timeout, context.waker(), now, effects)?);
            Poll::Pending
        }));
        if let Poll::Ready(budget) = budget {
            budget.made_progress();
        }
        Poll::Ready(answer)
    }
}

impl<C: Connector> Future for Acquire<'_, C> {
    type Output = Result<Lease<C>, Refusal<C>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = match self.ticket {
            None => ready!(self.arrive(context)),
            Some(ticket) => {
                ready!(self.shared.update_untimed(|state, effects| state.collect(ticket, context.waker(), effects)))
            }
        };
        self.ticket = None;
        Poll::Ready(answer.map(|connection| Lease::new(self.shared.clone(), connection, self.borrower.context.take())))
    }
}

impl<C: Connector> Drop for Acquire<'_, C> {
    fn drop(&mut self) {
        self.leave(Outcome::Cancelled);
    }
}
