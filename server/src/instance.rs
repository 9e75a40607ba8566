//! The pool and what goes with it, which the live page can replace as a restart would.
//!
//! Freeing leaked leases would not put a pool back. It would remember that leases from their line do return, and
//! take the next leak there for a slow handler.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pgweir::{Builder, Error, Pool};

use crate::admin::Investigator;
use crate::routes::OpenJobs;

pub(crate) struct Instance {
    pub pool: Pool,
    /// The same pool, behind the bulkhead if there is one.
    pub slow_pool: Pool,
    pub open_jobs: OpenJobs,
    pub investigator: Investigator,
}

impl Instance {
    fn new(builder: &Builder, slow_limit: Option<NonZeroU32>) -> Result<Arc<Self>, Error> {
        let pool = builder.clone().build()?;
        let slow_pool = slow_limit.map_or_else(|| pool.clone(), |most| pool.limited(most.get() as usize));
        Ok(Arc::new(Self { pool, slow_pool, open_jobs: OpenJobs::default(), investigator: Investigator::default() }))
    }
}

/// The instance that new requests use.
pub(crate) struct Current {
    builder: Builder,
    slow_limit: Option<NonZeroU32>,
    instance: Mutex<Arc<Instance>>,
}

impl Current {
    pub fn new(builder: Builder, slow_limit: Option<NonZeroU32>) -> Result<Self, Error> {
        Ok(Self { instance: Instance::new(&builder, slow_limit)?.into(), builder, slow_limit })
    }

    pub fn get(&self) -> Arc<Instance> {
        self.instance.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Starts a new pool, and ends the old one's connections and the requests that hold or wait for them.
    pub async fn replace(&self) -> Result<(), Error> {
        let new = Instance::new(&self.builder, self.slow_limit)?;
        let old = std::mem::replace(&mut *self.instance.lock().unwrap_or_else(PoisonError::into_inner), new);
        old.pool.close(Duration::ZERO).await;
        Ok(())
    }
}
