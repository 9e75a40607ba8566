//! A borrowed connection, which goes back when it is dropped.
//!
//! `Drop` cannot await, so it only looks at the connection and reports how it was left. If that
//! calls for I/O, such as a rollback, the pool does it in a job, which keeps the slot meanwhile.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::borrower::{Borrower, Context};
use crate::connector::{Connector, Poolable};
use crate::shared::Shared;

const PRESENT: &str = "a lease has its connection until it is consumed";

/// The guard around a borrowed connection.
pub struct Lease<C: Connector> {
    shared: Arc<Shared<C>>,
    connection: Option<C::Connection>,
    /// Kept so that the pool's copy is never the last, and so is never dropped under the lock.
    _context: Option<Arc<Context>>,
}

impl<C: Connector> Lease<C> {
    pub(crate) fn new(shared: Arc<Shared<C>>, connection: C::Connection, context: Option<Arc<Context>>) -> Self {
        Self { shared, connection: Some(connection), _context: context }
    }

    /// Changes what the pool knows of this lease's borrower, unless it has taken the lease back.
    pub fn amend(&self, change: impl FnOnce(&mut Borrower)) {
        self.shared
            .update(|state, _, _| state.ledger.holding_mut(self.slot()).map(|holding| change(&mut holding.borrower)));
    }

    /// Takes the connection out of the pool for good.
    pub fn detach(self) -> C::Connection {
        self.shared.update(|state, now, effects| state.detach(self.slot(), now, effects));
        self.into_connection()
    }

    /// Gives up the guard while the lease goes on. The connection must be put into another guard.
    pub fn into_connection(mut self) -> C::Connection {
        self.connection.take().expect(PRESENT)
    }
}

impl<C: Connector> Deref for Lease<C> {
    type Target = C::Connection;

    fn deref(&self) -> &C::Connection {
        self.connection.as_ref().expect(PRESENT)
    }
}

impl<C: Connector> DerefMut for Lease<C> {
    fn deref_mut(&mut self) -> &mut C::Connection {
        self.connection.as_mut().expect(PRESENT)
    }
}

impl<C: Connector> Drop for Lease<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take() {
            let condition = connection.inspect();
            self.shared.update(|state, now, effects| state.release(connection, condition, now, effects));
        }
    }
}
