//! The clock and the lock: the two things that the engine takes from the machine.
//!
//! The engine's tests compile its source against another version of this file, with paused time
//! or with a lock that a model checker schedules.

use std::sync::{MutexGuard, PoisonError};

use crate::time::Moment;

/// Reads the processor's cycle counter where it is reliable, and the system's clock elsewhere.
#[derive(Clone, Debug)]
pub(crate) struct Clock {
    source: quanta::Clock,
    start: u64,
}

impl Clock {
    pub fn start() -> Self {
        let source = quanta::Clock::new();
        let start = source.raw();
        Self { source, start }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment(self.source.delta_as_nanos(self.start, self.source.raw()))
    }
}

/// A blocking lock. Nothing awaits while it is held, so an async one would only cost more.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    /// No borrower's code runs under these locks, so poison never means half-changed data.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
