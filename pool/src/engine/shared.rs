//! The one lock around the [`State`], and the carrying out of effects after it.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connector::Connector;
use super::effects::{Effect, Effects};
use super::holder::Holder;
use super::settings::Settings;
use super::state::State;
use super::{housekeeper, jobs};
use crate::platform::{Clock, Mutex};
use crate::time::Moment;

/// How long `close` waits, after its grace period, for the connections that it then ends by force.
const LAST_GOODBYES: Duration = Duration::from_millis(200);

pub(crate) struct Shared<C: Connector> {
    state: Mutex<State<C>>,
    pub clock: Clock,
    pub connector: C,
    name: Arc<str>,
    /// Where the pool's tasks run. It is kept because a lease may be dropped on any thread.
    runtime: Mutex<Option<Handle>>,
    pub deadline_moved: Notify,
    /// Cancelled when `close` begins. It stops connects, which nobody needs any more.
    pub closing: CancellationToken,
    /// Cancelled when a closed pool has drained or run out of time. It stops every task.
    pub finished: CancellationToken,
}

impl<C: Connector> Shared<C> {
    /// Outside a runtime, the pool's tasks start with the first acquire.
    pub fn new(connector: C, settings: Settings, clock: Clock) -> Arc<Self> {
        let shared = Arc::new(Self {
            name: settings.name.clone(),
            state: Mutex::new(State::new(settings, fastrand::Rng::new())),
            clock,
            connector,
            runtime: Mutex::new(None),
            deadline_moved: Notify::new(),
            closing: CancellationToken::new(),
            finished: CancellationToken::new(),
        });
        if Handle::try_current().is_ok() {
            shared.update(State::ensure_housekeeper);
        }
        shared
    }

    /// Runs one transition under the lock, and its effects after it.
    #[inline]
    pub fn update<T>(self: &Arc<Self>, transition: impl FnOnce(&mut State<C>, &mut Effects<C>) -> T) -> T {
        let mut effects = Effects::new();
        let result = transition(&mut self.state.lock(), &mut effects);
        if let Some(waker) = effects.first_wake {
            waker.wake();
        }
        if !effects.others.is_empty() {
            self.perform(effects.others);
        }
        result
    }

    /// The same for a transition that needs the time, which is read first to keep the lock short.
    #[inline]
    pub fn update_now<T>(self: &Arc<Self>, transition: impl FnOnce(&mut State<C>, Moment, &mut Effects<C>) -> T) -> T {
        let now = self.clock.now();
        self.update(|state, effects| transition(state, now, effects))
    }

    pub fn read<T>(&self, reading: impl FnOnce(&State<C>, Moment) -> T) -> T {
        let now = self.clock.now();
        reading(&self.state.lock(), now)
    }

    fn perform(self: &Arc<Self>, effects: Vec<Effect<C>>) {
        for effect in effects {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::DropWaker(waker) => drop(waker),
                Effect::DropConnection(connection) => drop(connection),
                Effect::Spawn(job) => jobs::spawn(self, job),
                Effect::Log(event) => event.log(&self.name),
                Effect::StartHousekeeper => {
                    let task = housekeeper::run(self);
                    *self.runtime.lock() = Some(Handle::current());
                    self.spawn(task);
                }
                Effect::WakeHousekeeper => self.deadline_moved.notify_one(),
                Effect::Drained => self.finished.cancel(),
            }
        }
    }

    /// A runtime that has shut down drops the task inside this call, so no lock may be held here.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = self.runtime.lock().clone();
        if let Some(runtime) = runtime {
            runtime.spawn(self.finished.clone().run_until_cancelled_owned(task));
        }
    }

    /// Refuses waiters and newcomers, and retires each connection as it becomes free.
    pub fn begin_close(self: &Arc<Self>) {
        self.update_now(State::close);
        self.closing.cancel();
    }

    /// Returns the leases that were still out when `grace` ran out.
    pub async fn close(self: &Arc<Self>, grace: Duration) -> Vec<Holder> {
        self.begin_close();
        if timeout(grace, self.finished.cancelled()).await.is_ok() {
            return Vec::new();
        }
        let abandoned = self.update_now(State::take_back_all);
        if timeout(LAST_GOODBYES, self.finished.cancelled()).await.is_err() {
            self.finished.cancel();
            // The stopped jobs free their slots as they are dropped, which takes a poll each.
            let drained = async {
                while !self.read(|state, _| state.is_drained()) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            timeout(LAST_GOODBYES, drained).await.ok();
        }
        abandoned
    }
}
