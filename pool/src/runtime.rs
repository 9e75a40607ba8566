//! The threads that the pools of a process share.
//!
//! A pool is often shared by runtimes that come and go, as a `static` is by parallel tests. A runtime can
//! end, sit idle between two calls of `block_on`, or be blocked by the very bug that the pool should
//! report. So the pools have two small runtimes of their own: one for deadlines, and one for jobs.

use std::future::poll_fn;
use std::io;
use std::pin::pin;

use parking_lot::Mutex;
use pgweir_engine::{Moment, Place, Runtime};
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::pg::clock;

#[inline]
pub(crate) fn now() -> Moment {
    Moment(clock::now())
}

pub(crate) struct Tokio {
    deadlines: Handle,
    background: Handle,
}

impl Tokio {
    /// Starts the threads, unless an earlier pool has.
    pub fn start() -> io::Result<Self> {
        static RUNTIMES: Mutex<Vec<tokio::runtime::Runtime>> = Mutex::new(Vec::new());
        let mut runtimes = RUNTIMES.lock();
        for name in ["pgweir-timer", "pgweir"].into_iter().skip(runtimes.len()) {
            runtimes.push(Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()?);
        }
        Ok(Self { deadlines: runtimes[0].handle().clone(), background: runtimes[1].handle().clone() })
    }
}

impl Runtime for Tokio {
    #[inline]
    fn now(&self) -> Moment {
        now()
    }

    async fn sleep_until(&self, end: Moment) {
        tokio::time::sleep((end - self.now()).duration()).await;
    }

    fn spawn(&self, place: Place, task: impl Future<Output = ()> + Send + 'static) {
        // A runtime without worker threads stops running tasks whenever `block_on` returns.
        let callers = Handle::try_current().ok().filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        let callers = callers.filter(|it| ![self.deadlines.id(), self.background.id()].contains(&it.id()));
        match (place, callers) {
            (Place::Deadlines, _) => spawn_on(&self.deadlines, task),
            (Place::Caller, Some(callers)) => spawn_on(&callers, task),
            // `block_in_place` hands the runtime's other tasks to a spare thread for as long as this poll takes.
            _ => spawn_on(&self.background, async {
                let mut task = pin!(task);
                poll_fn(|context| block_in_place(|| task.as_mut().poll(context))).await;
            }),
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
