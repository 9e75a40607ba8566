//! Where the pool's own tasks run, and what tells them the time.

use crate::time::Moment;

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the thread that keeps deadlines. Only housekeepers run there.
    Deadlines,
    /// On the pools' own threads, whatever the program's runtimes do. It may block without delaying others.
    Background,
    /// On the caller's runtime if that can be relied on, which saves a trip to another thread. It may be
    /// dropped unfinished if that runtime ends.
    Caller,
}

/// A clock, a timer and a place for tasks. Tests supply their own, to control time and threads.
pub trait Runtime: Send + Sync + 'static {
    /// The time, on the same clock as a connection's [`Usage`](crate::Usage).
    fn now(&self) -> Moment;

    /// Ends at that time.
    fn sleep_until(&self, end: Moment) -> impl Future<Output = ()> + Send;

    /// Starts a task.
    fn spawn(&self, place: Place, task: impl Future<Output = ()> + Send + 'static);
}
