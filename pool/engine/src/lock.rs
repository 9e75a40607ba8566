//! The lock that guards the pool's state.
//!
//! It blocks the thread, although the pool is async. An async lock is for code that awaits while
//! holding it, and nothing here does: a usual hold is a few dozen instructions. Putting a task to
//! sleep and waking it again would take far longer than waiting for those.

use std::hint::spin_loop;
#[cfg(not(test))]
use std::sync as inner;
use std::sync::{PoisonError, TryLockError};

// In this crate's unit tests, the model checker may switch threads wherever the lock is touched.
#[cfg(test)]
use shuttle::sync as inner;

/// How many times to spin before each further try. The first is about as long as one hold. With 64
/// tasks on two cores, spinning takes an acquire and release from 262 ns down to 97.
const BACK_OFF: [u32; 3] = [8, 128, 512];

/// A blocking lock that spins briefly before it sleeps, and ignores poisoning. It shares no cache line with its neighbours.
#[repr(align(128))]
pub(crate) struct Mutex<T>(inner::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(inner::Mutex::new(value))
    }

    /// Takes the lock, even if a thread panicked while holding it. Refusing would turn one panic
    /// into a pool that can never be used again, not even to release a lease.
    pub fn lock(&self) -> inner::MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    fn try_lock(&self) -> Option<inner::MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Most collisions are over at once, so the first try comes quickly. If that fails, another core is
    /// taking the lock again and again. Taking strict turns with it would only move the data between the
    /// two caches, so we stay away for some microseconds and let it work on warm data.
    #[cold]
    fn lock_contended(&self) -> inner::MutexGuard<'_, T> {
        for pause in BACK_OFF {
            (0..pause).for_each(|_| spin_loop());
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
