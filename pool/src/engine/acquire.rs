//! The future that a caller awaits.
//!
//! It owns nothing but a ticket. Its deadline, its place and any connection on its way are all in
//! the state, so dropping it at any point is one transition, and destroys nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use super::connector::Connector;
use super::holder::{Borrower, Site};
use super::lease::Lease;
use super::metrics::Outcome;
use super::queue::Ticket;
use super::shared::Shared;
use super::state::{Answer, Refusal};

pub(crate) struct Acquire<'pool, C: Connector> {
    shared: &'pool Arc<Shared<C>>,
    site: Site,
    ticket: Option<Ticket>,
}

impl<C: Connector> Shared<C> {
    #[inline]
    pub fn acquire<'pool>(self: &'pool Arc<Self>, site: Site) -> Acquire<'pool, C> {
        Acquire { shared: self, site, ticket: None }
    }

    #[inline]
    pub fn try_acquire(self: &Arc<Self>, site: Site) -> Option<Lease<C>> {
        let borrower = Borrower::current(site);
        let pooled = self.update_now(|state, now, effects| state.try_acquire(borrower, now, effects))?;
        Some(Lease::new(self.clone(), pooled))
    }
}

impl<C: Connector> Acquire<'_, C> {
    /// Ends the wait of a caller whose work someone else's lease will do. It counts as served.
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
    fn arrive(&mut self, context: &Context<'_>) -> Poll<Answer<C>> {
        let borrower = Borrower::current(self.site);
        self.shared.update_now(|state, now, effects| {
            if let Some(pooled) = state.try_acquire(borrower, now, effects) {
                return Poll::Ready(Ok(pooled));
            }
            match state.enqueue(borrower, context.waker(), now, effects) {
                Ok(ticket) => {
                    self.ticket = Some(ticket);
                    Poll::Pending
                }
                Err(refusal) => Poll::Ready(Err(refusal)),
            }
        })
    }
}

impl<C: Connector> Future for Acquire<'_, C> {
    type Output = Result<Lease<C>, Refusal<C::Error>>;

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
                // An acquire that is always ready would never let its worker run anything else, so
                // it spends tokio's budget. A caller that is out of budget yields empty-handed,
                // unless there is a queue: then it takes its place first, or later callers would
                // get ahead of it.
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
        Poll::Ready(answer.map(|pooled| Lease::new(self.shared.clone(), pooled)))
    }
}

impl<C: Connector> Drop for Acquire<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.leave(Outcome::Cancelled);
    }
}
