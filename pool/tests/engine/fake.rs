//! A server that exists only as a few numbers, and a pool on it.

use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::engine::connector::{Condition, Connector, Description, Fitness, Usage, Watch};
use crate::engine::lease::Lease;
use crate::engine::metrics::{Metrics, RetireReason, Status};
use crate::engine::settings::Settings;
use crate::engine::shared::Shared;
use crate::engine::state::{Refusal, State};
use crate::platform::Clock;

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("connection refused")]
    Down,
    #[error("wrong password")]
    WrongPassword,
}

#[derive(Default)]
pub struct World {
    pub connect_takes: Duration,
    pub close_takes: Duration,
    pub fault: Option<Fault>,
    /// Connections up to this number have been closed by the server, or have gone silent.
    pub closed_up_to: usize,
    pub frozen_up_to: usize,

    pub attempts: usize,
    pub opened: usize,
    pub open: usize,
    pub most_open: usize,
    pub pings: usize,
    pub closed_at: Vec<Instant>,
}

#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<World>>);

impl Fake {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub fn open(&self) -> Connection {
        let mut world = self.world();
        world.opened += 1;
        world.open += 1;
        world.most_open = world.most_open.max(world.open);
        Connection { number: world.opened, condition: Condition::Ready, watch: Meter::default(), server: self.clone() }
    }
}

pub struct Connection {
    /// From 1, in order of opening.
    pub number: usize,
    pub condition: Condition,
    pub watch: Meter,
    server: Fake,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.world().open -= 1;
    }
}

#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Usage>>);

impl Watch for Meter {
    fn usage(&self) -> Usage {
        *self.0.lock().unwrap()
    }

    fn describe(&self) -> Description {
        Description::default()
    }

    async fn sever(self) {}
}

impl Connector for Fake {
    type Connection = Connection;
    type Watch = Meter;
    type Error = Fault;

    async fn connect(&self) -> Result<Connection, Fault> {
        self.world().attempts += 1;
        let takes = self.world().connect_takes;
        sleep(takes).await;
        let fault = self.world().fault;
        fault.map_or_else(|| Ok(self.open()), Err)
    }

    fn is_permanent(error: &Fault) -> bool {
        *error == Fault::WrongPassword
    }

    fn watch(connection: &Connection) -> Meter {
        connection.watch.clone()
    }

    fn probe(connection: &Connection) -> bool {
        connection.number > connection.server.world().closed_up_to
    }

    async fn ping(connection: &mut Connection) -> Fitness {
        connection.server.world().pings += 1;
        Self::clean(connection).await
    }

    fn inspect(connection: &mut Connection) -> Condition {
        std::mem::replace(&mut connection.condition, Condition::Ready)
    }

    async fn clean(connection: &mut Connection) -> Fitness {
        let frozen = connection.number <= connection.server.world().frozen_up_to;
        sleep(if frozen { Duration::MAX } else { millis(1) }).await;
        if Self::probe(connection) { Ok(()) } else { Err(RetireReason::Broken) }
    }

    async fn close(connection: Connection) {
        let takes = connection.server.world().close_takes;
        sleep(takes).await;
        connection.server.world().closed_at.push(Instant::now());
    }
}

pub type Acquired = Result<Lease<Fake>, Refusal<Fault>>;

#[derive(Clone)]
pub struct Pool(pub Arc<Shared<Fake>>);

impl Pool {
    pub fn new(max_size: usize, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings { max_size, ..Settings::default() };
        adjust(&mut settings);
        Self(Shared::new(Fake::default(), settings, Clock::start()))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.connector.world()
    }

    pub fn status(&self) -> Status {
        self.0.read(|state, _| state.status())
    }

    /// Active, idle, total and waiting.
    pub fn gauges(&self) -> [usize; 4] {
        let status = self.status();
        [status.active, status.idle, status.total, status.waiting]
    }

    pub fn metrics(&self) -> Metrics {
        self.0.read(State::metrics)
    }

    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Acquired> {
        self.0.acquire(Location::caller())
    }

    /// Acquires in a task of its own.
    #[track_caller]
    pub fn spawn_acquire(&self) -> JoinHandle<Acquired> {
        let (shared, site) = (self.0.clone(), Location::caller());
        tokio::spawn(async move { shared.acquire(site).await })
    }

    pub async fn borrow(&self, count: usize) -> Vec<Lease<Fake>> {
        let leases = futures_util::future::join_all((0..count).map(|_| self.spawn_acquire())).await;
        leases.into_iter().map(|lease| lease.unwrap().unwrap()).collect()
    }

    pub async fn run_sql(&self, lease: &Lease<Fake>, takes: Duration) {
        let (usage, started) = (&lease.connection().watch.0, self.0.clock.now());
        usage.lock().unwrap().busy_since = Some(started);
        sleep(takes).await;
        let (mut usage, now) = (usage.lock().unwrap(), self.0.clock.now());
        *usage = Usage { busy_since: None, busy_total: usage.busy_total + (now - started), last_active: now };
    }

    /// Acquires, runs SQL for that long, and releases, all in a task of its own.
    pub fn spawn_job(&self, takes: Duration) -> JoinHandle<usize> {
        let pool = self.clone();
        tokio::spawn(async move {
            let lease = pool.acquire().await.unwrap();
            pool.run_sql(&lease, takes).await;
            lease.connection().number
        })
    }

    pub fn resize(&self, max_size: usize) {
        self.0.update_now(|state, now, effects| state.resize(max_size, now, effects));
    }
}
