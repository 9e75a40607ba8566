//! The clock and the lock: the two things that the engine takes from the machine.
//!
//! The engine's tests compile its source against another version of this file, with paused time
//! or with a lock that a model checker schedules.

use std::hint::spin_loop;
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

/// Spins before each further try, some microseconds in all. After the last, the thread sleeps.
const BACK_OFF: [u32; 2] = [256, 512];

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
        self.0.try_lock().unwrap_or_else(|_| self.lock_contended())
    }

    /// Threads that take the lock in strict turns spend their time moving its data between their
    /// caches. Staying away for a moment lets the holder do several operations on warm data.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        for pause in BACK_OFF {
            (0..pause).for_each(|_| spin_loop());
            if let Ok(guard) = self.0.try_lock() {
                return guard;
            }
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
