//! The count that bounds the pool.
//!
//! A permit is the right to have one connection. It is taken before the connect starts and given
//! back after the close ends, so the server has no more of our connections than there are permits,
//! apart from those that have stopped answering. There is no waiting here: callers wait for a connection, in the [queue](crate::queue).

/// Proof of a place in the pool. It cannot be copied, so it cannot be given back twice.
#[derive(Debug)]
#[must_use]
pub(crate) struct Permit(());

#[derive(Debug)]
pub(crate) struct Semaphore {
    pub limit: usize,
    /// A resize can put the limit below this. Counting the permits that are left instead would then
    /// need a negative number.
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

    pub fn taken(&self) -> usize {
        self.taken
    }
}
