//! The gates that keep each [`Limit`].
//!
//! A caller passes the gate of each of its limits, innermost first, and only then waits for a connection.
//! It keeps its place at the gates that it has passed until its lease or its wait ends. Each gate has an
//! [`Order`] of its own, so a limit is as fair, and sheds load as well, as the whole pool.

use std::sync::Arc;

use foldhash::HashMap;

use crate::borrower::{Borrower, Limit};
use crate::order::Order;
use crate::queue::{Queue, Ticket};
use crate::settings::Settings;
use crate::time::Moment;

pub(crate) struct Gate {
    /// How many callers have passed it.
    passed: usize,
    pub order: Order,
}

/// By the limit's address. A gate exists only while it is in use, and whoever uses it keeps the limit alive.
#[derive(Default)]
pub(crate) struct Gates(HashMap<usize, Gate>);

impl Gates {
    pub fn get(&mut self, limit: &Arc<Limit>, settings: &Settings) -> &mut Gate {
        self.0.entry(Arc::as_ptr(limit).addr()).or_insert_with(|| Gate { passed: 0, order: Order::new(settings) })
    }

    /// How many callers wait at this limit, if it is full.
    pub fn waiting_if_full(&self, limit: &Arc<Limit>) -> Option<usize> {
        let gate = self.0.get(&Arc::as_ptr(limit).addr());
        let (passed, waiting) = gate.map_or((0, 0), |gate| (gate.passed, gate.order.waiting));
        (passed >= limit.most).then_some(waiting)
    }

    /// Lets a borrower through a gate that is not full.
    pub fn pass(&mut self, limit: &Arc<Limit>, borrower: &Borrower, settings: &Settings) {
        let gate = self.get(limit, settings);
        gate.passed += 1;
        gate.order.hold(borrower);
    }

    /// Gives a borrower's place to the next waiter, if there is one, and returns that waiter.
    pub fn leave<A>(
        &mut self,
        limit: &Arc<Limit>,
        borrower: &Borrower,
        queue: &mut Queue<A>,
        now: Moment,
    ) -> Option<Ticket> {
        let key = Arc::as_ptr(limit).addr();
        let gate = self.0.get_mut(&key)?;
        gate.order.unhold(queue, borrower, now);
        let next = gate.order.next(queue, now);
        gate.passed -= usize::from(next.is_none());
        if gate.passed == 0 {
            self.0.remove(&key);
        }
        next
    }

    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.0.values().map(|gate| &gate.order)
    }
}
