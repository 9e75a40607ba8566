//! The one lock around the [`State`], and the carrying out of effects after it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connector::{Connector, RetireReason};
use crate::effects::{Effect, Effects};
use crate::lock::Mutex;
use crate::observer::{Report, Snapshot};
use crate::runtime::{Place, Runtime};
use crate::settings::Settings;
use crate::state::State;
use crate::time::{Moment, Nanos};
use crate::view::Status;
use crate::{housekeeper, jobs};

/// How long `close` waits, after its grace period, for the connections that it then ends by force. That is
/// time for one cancel and a goodbye. It waits as long again, at most, for the jobs that it stops after that.
const LAST_GOODBYES: Nanos = Nanos::millis(200);

/// A pool. Its handles, leases and tasks all share this.
pub struct Shared<C: Connector> {
    state: Mutex<State<C>>,
    /// The settings that it was given. [`status`](Self::status) has the sizes as they are now.
    pub settings: Settings,
    /// The connector that it was given.
    pub connector: C,
    /// Notified after each connect that succeeds.
    pub opened: Notify,
    /// Cancelled when `close` begins. That stops the connects, which nobody needs any more.
    pub closing: CancellationToken,
    /// Cancelled when `close` runs out of time. That stops every job.
    out_of_time: CancellationToken,
    /// Cancelled when the last connection of a closed pool has gone.
    pub(crate) emptied: CancellationToken,
    pub(crate) deadline_moved: Notify,
    pub(crate) runtime: C::Runtime,
}

impl<C: Connector> Shared<C> {
    /// Makes a pool and starts its housekeeper, which opens `min_idle` connections. The connector and the
    /// observer are given a way back to the pool.
    pub fn new(
        settings: Settings,
        runtime: C::Runtime,
        parts: impl FnOnce(&Weak<Self>) -> (C, C::Observer),
    ) -> Arc<Self> {
        let shared = Arc::new_cyclic(|weak| {
            let (connector, observer) = parts(weak);
            let state = Mutex::new(State::new(settings.clone(), observer, fastrand::Rng::new()));
            let (opened, closing, out_of_time, emptied, deadline_moved) = Default::default();
            Self { state, settings, connector, opened, closing, out_of_time, emptied, deadline_moved, runtime }
        });
        shared.runtime.spawn(Place::Deadlines, housekeeper::run(shared.clone()));
        shared
    }

    /// Runs one transition. The time is read first, to keep the lock short.
    #[inline]
    pub(crate) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State<C>, Moment, &mut Effects<C>) -> T) -> T {
        let now = self.runtime.now();
        self.update_untimed(|state, effects| change(state, now, effects))
    }

    /// Changes the state under the lock, and then carries out the effects.
    #[inline]
    pub(crate) fn update_untimed<T>(self: &Arc<Self>, change: impl FnOnce(&mut State<C>, &mut Effects<C>) -> T) -> T {
        let mut effects = Effects::new();
        let mut state = self.state.lock();
        let result = change(&mut state, &mut effects);
        state.assert_invariants();
        drop(state);
        let Effects { first_wake, list, reports } = effects;
        if let Some(waker) = first_wake {
            waker.wake();
        }
        if !list.is_empty() || !reports.is_empty() {
            self.perform(list, reports);
        }
        result
    }

    #[cold]
    fn perform(self: &Arc<Self>, effects: Vec<Effect<C::Connection>>, reports: Vec<Report>) {
        for effect in effects {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::Spawn(job) => jobs::spawn(self, job),
                Effect::WakeHousekeeper => self.deadline_moved.notify_one(),
                Effect::Emptied => self.emptied.cancel(),
            }
        }
        // These come last, so that a slow or broken logger keeps nobody waiting.
        publish(reports);
    }

    pub(crate) fn read<T>(&self, reading: impl FnOnce(&mut State<C>, Moment) -> T) -> T {
        let now = self.runtime.now();
        reading(&mut self.state.lock(), now)
    }

    /// Starts a task of the pool's, which a `close` that runs out of time will stop.
    pub fn spawn(&self, place: Place, task: impl Future<Output = ()> + Send + 'static) {
        // A job is a large future. Unboxed, each wrapper would copy it on the stack of the borrower who started it.
        let task = self.out_of_time.clone().run_until_cancelled_owned(Box::pin(task));
        self.runtime.spawn(place, async { task.await.unwrap_or_default() });
    }

    /// `None` if the work does not end in time.
    pub(crate) async fn within<T>(&self, limit: Nanos, work: impl Future<Output = T>) -> Option<T> {
        self.until(self.runtime.now() + limit, work).await
    }

    pub(crate) async fn until<T>(&self, deadline: Moment, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.runtime.sleep_until(deadline) => None,
        }
    }

    /// The gauges.
    pub fn status(&self) -> Status {
        self.read(|state, now| state.status(now))
    }

    /// What the pool is doing.
    pub fn snapshot(&self) -> Snapshot<C> {
        self.read(|state, now| state.snapshot(now))
    }

    /// Gives access to the observer, under the pool's lock.
    pub fn with_observer<T>(&self, reading: impl FnOnce(&mut C::Observer) -> T) -> T {
        reading(&mut self.state.lock().observer)
    }

    /// Changes `max_size`.
    pub fn resize(self: &Arc<Self>, max_size: usize) {
        self.update(|state, now, effects| state.resize(max_size, now, effects));
    }

    /// Retires the idle connections now, and the others when they are next free.
    pub fn retire_all(self: &Arc<Self>, reason: RetireReason) {
        self.update(|state, now, effects| state.retire_all(reason, now, effects));
    }

    /// Refuses waiters and newcomers, and retires each connection as it becomes free.
    pub fn begin_close(self: &Arc<Self>) {
        self.update(State::close);
        self.closing.cancel();
    }

    /// Closes the pool. If leases were still out when `grace` ran out, returns the pool as it was then.
    pub async fn close(self: &Arc<Self>, grace: Nanos) -> Option<Snapshot<C>> {
        self.begin_close();
        if self.within(grace, self.emptied.cancelled()).await.is_some() {
            return None;
        }
        let still_out = self.update(State::take_back_all);
        if self.within(LAST_GOODBYES, self.emptied.cancelled()).await.is_none() {
            self.out_of_time.cancel();
            // Each job frees its slot as it is dropped, which happens when its task next runs.
            self.within(LAST_GOODBYES, self.emptied.cancelled()).await;
        }
        Some(still_out)
    }
}

/// A logger that panics has printed its message, and must harm nothing else.
pub(crate) fn publish(reports: Vec<Report>) {
    for report in reports {
        catch_unwind(AssertUnwindSafe(report)).ok();
    }
}
