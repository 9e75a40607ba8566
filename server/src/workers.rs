//! The limit on requests in flight.
//!
//! An async server has no threads to run out of, so without a limit a starved pool would only cost
//! memory. Real services set one, and it is how a full pool takes down routes that need no database.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) struct Workers {
    free: Semaphore,
    limit: usize,
    queued: AtomicUsize,
}

impl Workers {
    pub fn new(limit: NonZeroU32) -> Self {
        let limit = limit.get() as usize;
        Self { free: Semaphore::new(limit), limit, queued: AtomicUsize::new(0) }
    }

    /// Waits for a worker, in arrival order. Dropping the future gives up the place in the queue.
    pub async fn take(&self) -> SemaphorePermit<'_> {
        self.queued.fetch_add(1, Ordering::Relaxed);
        let _queued = LeaveQueue(&self.queued);
        self.free.acquire().await.expect("the semaphore is never closed")
    }

    pub fn busy(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }
}

/// A guard, because hyper drops a handler at any await when its client leaves.
struct LeaveQueue<'workers>(&'workers AtomicUsize);

impl Drop for LeaveQueue<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
