//! The one lock around the [`State`], and the carrying out of effects after it.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connector::{Connector, Poolable};
use crate::effects::{Effect, Effects};
use crate::instruments::{Diagnosis, Examiner, Holder, LeaseView, Metrics, Shortage, Status, Trigger};
use crate::lock::Mutex;
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::state::State;
use crate::time::{Moment, Nanos};
use crate::{housekeeper, jobs};

/// How long `close` waits, after its grace period, for the connections that it then ends by force.
const LAST_GOODBYES: Nanos = Nanos::millis(200);

pub(crate) type ErrorOf<C> = <<C as Connector>::Connection as Poolable>::Error;

/// A pool. Its handles, leases and tasks all share this.
pub struct Shared<C: Connector> {
    state: Mutex<State<C::Connection>>,
    /// It has a lock of its own, so that a diagnosis never holds up an acquire.
    examiner: Mutex<Examiner<ErrorOf<C>>>,
    settings: Settings,
    pub(crate) connector: C,
    pub(crate) runtime: C::Runtime,
    pub(crate) deadline_moved: Notify,
    /// Cancelled when `close` begins. That stops the connects, which nobody needs any more.
    pub(crate) closing: CancellationToken,
    /// Cancelled when `close` runs out of time. That stops every job.
    pub(crate) abandoned: CancellationToken,
    /// Cancelled when the last connection of a closed pool has gone.
    pub(crate) drained: CancellationToken,
}

impl<C: Connector> Shared<C> {
    /// Makes a pool and starts its housekeeper, which opens `min_idle` connections.
    pub fn new(connector: C, settings: Settings, runtime: C::Runtime) -> Arc<Self> {
        let shared = Arc::new(Self {
            state: Mutex::new(State::new(settings.clone(), fastrand::Rng::new())),
            examiner: Mutex::new(Examiner::new()),
            settings,
            connector,
            runtime,
            deadline_moved: Notify::new(),
            closing: CancellationToken::new(),
            abandoned: CancellationToken::new(),
            drained: CancellationToken::new(),
        });
        shared.runtime.spawn_background(housekeeper::run(shared.clone()));
        shared
    }

    /// Runs one transition under the lock, and its effects after it.
    #[inline]
    pub(crate) fn update<T>(
        self: &Arc<Self>,
        transition: impl FnOnce(&mut State<C::Connection>, &mut Effects<C::Connection>) -> T,
    ) -> T {
        let mut effects = Effects::new();
        let mut state = self.state.lock();
        let result = transition(&mut state, &mut effects);
        state.assert_invariants();
        drop(state);
        if let Some(waker) = effects.only_wake {
            waker.wake();
        }
        if !effects.list.is_empty() {
            self.perform(effects.list);
        }
        result
    }

    /// The same for a transition that needs the time, which is read first to keep the lock short.
    #[inline]
    pub(crate) fn update_now<T>(
        self: &Arc<Self>,
        transition: impl FnOnce(&mut State<C::Connection>, Moment, &mut Effects<C::Connection>) -> T,
    ) -> T {
        let now = self.runtime.now();
        self.update(|state, effects| transition(state, now, effects))
    }

    pub(crate) fn read<T>(&self, reading: impl FnOnce(&State<C::Connection>, Moment) -> T) -> T {
        let now = self.runtime.now();
        reading(&self.state.lock(), now)
    }

    fn perform(self: &Arc<Self>, effects: Vec<Effect<C::Connection>>) {
        for effect in effects {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::DropWaker(waker) => drop(waker),
                Effect::DropConnection(connection) => drop(connection),
                Effect::Spawn(job) => jobs::spawn(self, job),
                Effect::Log(event) => event.log(&self.settings.name),
                Effect::Examine(snapshot) => drop(snapshot.examine(&self.examiner, &self.settings)),
                Effect::WakeHousekeeper => self.deadline_moved.notify_one(),
                Effect::Drained => self.drained.cancel(),
            }
        }
    }

    /// Starts a task of the pool's, which a `close` that runs out of time will stop.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.until_abandoned(task));
    }

    pub(crate) fn until_abandoned<F: Future<Output = ()>>(&self, task: F) -> impl Future<Output = ()> + use<C, F> {
        let task = self.abandoned.clone().run_until_cancelled_owned(task);
        async { task.await.unwrap_or_default() }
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

    /// The connector that it was given.
    pub fn connector(&self) -> &C {
        &self.connector
    }

    /// The settings that it was given. [`status`](Self::status) has `max_size` as it is now.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The gauges.
    pub fn status(&self) -> Status {
        self.read(|state, _| state.status())
    }

    /// The counters and histograms.
    pub fn metrics(&self) -> Metrics {
        let (totals, leases) = self.read(|state, now| (state.totals(), state.leases(now)));
        totals.with_leases(&leases)
    }

    /// Every lease that is out, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.read(|state, now| state.snapshot(Trigger::Question, now)).holders(&self.settings)
    }

    /// Why callers are waiting, if they are.
    pub fn diagnose(&self) -> Diagnosis {
        self.examine_now().diagnosis.clone()
    }

    /// What to tell a caller who has been turned away. Those who are turned away together share one.
    pub fn shortage(&self) -> Arc<Shortage<ErrorOf<C>>> {
        let latest = self.examiner.lock().latest_refusal(self.runtime.now());
        latest.unwrap_or_else(|| self.examine(Trigger::Refusal))
    }

    /// The diagnosis, with the last connect's error if it failed.
    pub fn examine_now(&self) -> Arc<Shortage<ErrorOf<C>>> {
        self.examine(Trigger::Question)
    }

    fn examine(&self, trigger: Trigger) -> Arc<Shortage<ErrorOf<C>>> {
        self.read(|state, now| state.snapshot(trigger, now)).examine(&self.examiner, &self.settings)
    }

    /// Changes `max_size`.
    pub fn resize(self: &Arc<Self>, max_size: usize) {
        self.update_now(|state, now, effects| state.resize(max_size, now, effects));
    }

    /// Refuses waiters and newcomers, and retires each connection as it becomes free.
    pub fn begin_close(self: &Arc<Self>) {
        self.update_now(State::close);
        self.closing.cancel();
    }

    /// A token that is cancelled when the pool begins to close.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    /// Closes the pool. Returns the leases that were still out when `grace` ran out.
    pub async fn close(self: &Arc<Self>, grace: Nanos) -> Vec<Holder> {
        self.begin_close();
        if self.within(grace, self.drained.cancelled()).await.is_some() {
            return Vec::new();
        }
        let still_out = self.update_now(State::take_back_all).iter().map(LeaseView::holder).collect();
        if self.within(LAST_GOODBYES, self.drained.cancelled()).await.is_none() {
            self.abandoned.cancel();
            // Each job frees its slot as it is dropped, which happens when its task next runs.
            self.within(LAST_GOODBYES, self.drained.cancelled()).await;
        }
        still_out
    }
}
