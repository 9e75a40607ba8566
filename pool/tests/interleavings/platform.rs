//! A clock that stands still, and a lock at which shuttle may switch threads.

use crate::time::Moment;

#[derive(Clone, Debug)]
pub struct Clock;

impl Clock {
    pub fn now(&self) -> Moment {
        Moment(1)
    }
}

pub struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}
