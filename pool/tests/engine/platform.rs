//! The engine's clock and lock, for tests with paused time.

use tokio::time::Instant;

use crate::time::{Moment, Span};

#[derive(Clone, Debug)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(&self) -> Moment {
        Moment::START + Span::from(self.0.elapsed())
    }
}

/// These tests have one thread, so a lock that is taken twice would hang. This panics.
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> std::sync::MutexGuard<'_, T> {
        match self.0.try_lock() {
            Ok(guard) => guard,
            Err(std::sync::TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(std::sync::TryLockError::WouldBlock) => panic!("the lock was taken under the lock"),
        }
    }
}
