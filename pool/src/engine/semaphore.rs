//! The count that bounds the pool.
//!
//! A permit is the right to have one connection. It is taken before the connect starts and given
//! back after the close ends, so the server never sees more connections than there are permits.
//! There is no waiting here: callers wait for a connection, in the [queue](super::queue).

/// Proof of a place in the pool. It cannot be copied, so it cannot be given back twice.
#[derive(Debug)]
#[must_use]
pub(crate) struct Permit(());

#[derive(Debug)]
pub(crate) struct Semaphore {
    limit: usize,
    /// Counting what is taken, not what is left, lets the limit drop below it with no debt to track.
    taken: usize,
}

impl Semaphore {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: 0 }
    }

    pub fn try_take(&mut self) -> Option<Permit> {
        (self.taken < self.limit).then(|| {
            self.taken += 1;
            Permit(())
        })
    }

    pub fn give_back(&mut self, _permit: Permit) {
        self.taken -= 1;
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }
}
