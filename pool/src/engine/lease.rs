//! A borrowed connection, which goes back when it is dropped.
//!
//! `Drop` cannot await, so it only looks at the connection and reports. Any I/O that the connection
//! needs is then a job of the pool's, which keeps the slot until it is done.

use std::sync::Arc;

use super::connector::Connector;
use super::ledger::Pooled;
use super::shared::Shared;

const PRESENT: &str = "a lease has its connection until it is consumed";

pub(crate) struct Lease<C: Connector> {
    shared: Arc<Shared<C>>,
    pooled: Option<Pooled<C::Connection>>,
}

impl<C: Connector> Lease<C> {
    #[inline]
    pub fn new(shared: Arc<Shared<C>>, pooled: Pooled<C::Connection>) -> Self {
        Self { shared, pooled: Some(pooled) }
    }

    #[inline]
    pub fn connection(&self) -> &C::Connection {
        &self.pooled.as_ref().expect(PRESENT).connection
    }

    #[inline]
    pub fn connection_mut(&mut self) -> &mut C::Connection {
        &mut self.pooled.as_mut().expect(PRESENT).connection
    }

    pub fn label(&self, label: Arc<str>) {
        let id = self.pooled.as_ref().expect(PRESENT).id;
        self.shared.update(|state, _| state.label(id, label));
    }

    pub fn detach(mut self) -> C::Connection {
        let Pooled { id, connection } = self.pooled.take().expect(PRESENT);
        self.shared.update_now(|state, now, effects| state.detach(id, now, effects));
        connection
    }
}

impl<C: Connector> Drop for Lease<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut pooled) = self.pooled.take() {
            let condition = C::inspect(&mut pooled.connection);
            self.shared.update_now(|state, now, effects| state.release(pooled, condition, now, effects));
        }
    }
}
