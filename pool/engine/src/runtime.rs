//! Where the pool's own tasks run, and what tells them the time.
//!
//! A pool is often shared by runtimes that come and go, as a `static` is by parallel tests. A
//! runtime can end, sit idle between two calls of `block_on`, or be blocked by the very bug that
//! the pool should report. The pool's deadlines must hold in all three cases, so they are kept by
//! one background thread that every pool in the process shares.

use std::io;

use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::clock;
use crate::time::Moment;

/// A clock, a timer and a place for tasks. Tests supply their own, to control time and threads.
pub trait Runtime: Send + Sync + 'static {
    /// The time, on the same clock as a connection's [`Usage`](crate::Usage).
    fn now(&self) -> Moment;

    /// Ends at that time.
    fn sleep_until(&self, end: Moment) -> impl Future<Output = ()> + Send;

    /// Starts a task that must run whatever the program's own runtimes do.
    fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Starts a short task. It may be dropped unfinished, but it is never left hanging.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_background(task);
    }
}

/// The real [`Runtime`].
#[derive(Debug)]
pub struct Tokio {
    background: Handle,
}

impl Tokio {
    /// Starts the background thread, unless an earlier pool has.
    ///
    /// # Errors
    /// If the system refuses a thread or a file descriptor.
    pub fn start() -> io::Result<Self> {
        static BACKGROUND: std::sync::Mutex<Option<tokio::runtime::Runtime>> = std::sync::Mutex::new(None);
        let mut background = BACKGROUND.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let runtime = match background.take() {
            Some(running) => running,
            None => Builder::new_multi_thread().worker_threads(1).thread_name("pgweir").enable_all().build()?,
        };
        Ok(Self { background: background.insert(runtime).handle().clone() })
    }
}

impl Runtime for Tokio {
    #[inline]
    fn now(&self) -> Moment {
        clock::now()
    }

    async fn sleep_until(&self, end: Moment) {
        tokio::time::sleep((end - self.now()).duration()).await;
    }

    fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        spawn_on(&self.background, task);
    }

    /// The caller's runtime is preferred, because that saves a trip to another thread. One without
    /// worker threads will not do: it stops running tasks whenever `block_on` returns.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match Handle::try_current() {
            Ok(current) if current.runtime_flavor() == RuntimeFlavor::MultiThread => spawn_on(&current, task),
            _ => self.spawn_background(task),
        }
    }
}

/// The task logs to the same subscriber as the code that started it. If there is none yet, the task
/// is left free to use a global one that is installed later.
fn spawn_on(runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>) {
        runtime.spawn(task);
    } else {
        runtime.spawn(task.with_current_subscriber());
    }
}
