//! The pool and what goes with it, which the live page can replace as a restart would.
//!
//! Freeing leaked leases would not put a pool back. It would remember that leases from their line do return, and
//! take the next leak there for a slow handler.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pgweir::{Builder, Error, Pool};

use crate::admin::Investigator;
use crate::routes::OpenJobs;

pub(crate) struct Instance {
    pub pool: Pool,
    pub open_jobs: OpenJobs,
    pub investigator: Investigator,
}

impl Instance {
    fn new(builder: &Builder) -> Result<Arc<Self>, Error> {
        let pool = builder.clone().build()?;
        Ok(Arc::new(Self { pool, open_jobs: OpenJobs::default(), investigator: Investigator::default() }))
    }
}

/// The instance that new requests use.
pub(crate) struct Current {
    builder: Builder,
    instance: Mutex<Arc<Instance>>,
}

impl Current {
    pub fn new(builder: Builder) -> Result<Self, Error> {
        Ok(Self { instance: Instance::new(&builder)?.into(), builder })
    }

    pub fn get(&self) -> Arc<Instance> {
        self.instance.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Starts a new pool, and ends the old one's connections and the requests that hold or wait for them.
    pub async fn replace(&self) -> Result<(), Error> {
        let new = Instance::new(&self.builder)?;
        let old = std::mem::replace(&mut *self.instance.lock().unwrap_or_else(PoisonError::into_inner), new);
        old.pool.close(Duration::ZERO).await;
        Ok(())
    }
}
