//! A limit on the slow route's share of the pool.
//!
//! A timeout treats all routes alike, so when slow queries hold every connection the quick ones are
//! turned away too. If the slow route may never hold them all, the rest are always there for the others.

use std::num::NonZeroU32;

use tokio::sync::{Semaphore, SemaphorePermit, TryAcquireError};

use crate::Route;
use crate::reply::Failure;

pub(crate) struct Bulkhead(Option<Semaphore>);

impl Bulkhead {
    pub fn new(slow_limit: Option<NonZeroU32>) -> Self {
        Self(slow_limit.map(|limit| Semaphore::new(limit.get() as usize)))
    }

    /// The request keeps the permit until it ends. One that is over the limit is refused at once.
    pub fn enter(&self, route: &Route) -> Result<Option<SemaphorePermit<'_>>, Failure> {
        match (route, &self.0) {
            (Route::Slow { .. }, Some(places)) => {
                places.try_acquire().map(Some).map_err(|_: TryAcquireError| Failure::BulkheadFull)
            }
            _ => Ok(None),
        }
    }
}
