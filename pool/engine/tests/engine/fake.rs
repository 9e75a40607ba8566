//! A server that exists only as a few numbers, and a pool on it.

use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pgweir_engine::{
    Borrower, Caller, Condition, Connector, Context, Event, Lease, Limit, Moment, Nanos, Observer, Outcome, Place,
    Poolable, Refusal, Report, RetireReason, Runtime, Settings, Shared, SlotId, Status, Usage, View, Watch, Work,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The test's own runtime, whose clock tokio moves on whenever all tasks are asleep.
#[derive(Clone, Copy)]
pub struct Paused(Instant);

impl Runtime for Paused {
    fn now(&self) -> Moment {
        Moment::START + Nanos::from(self.0.elapsed())
    }

    async fn sleep_until(&self, end: Moment) {
        sleep((end - self.now()).duration()).await;
    }

    fn spawn(&self, _: Place, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Down,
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
}

pub struct Connection {
    /// From 1, in order of opening.
    pub number: usize,
    pub condition: Condition,
    slot: SlotId,
    meter: Meter,
    /// When the statement that its borrower is waiting for will end.
    running_until: Mutex<Option<Instant>>,
    server: Fake,
}

impl Connection {
    async fn answer(&mut self) -> Result<(), RetireReason> {
        if let Some(end) = self.running_until.get_mut().unwrap().take() {
            let give_up = Instant::now() + millis(100);
            sleep_until(end.min(give_up)).await;
            return if end <= give_up { Ok(()) } else { Err(RetireReason::Cancelled) };
        }
        if self.number <= self.server.world().frozen_up_to {
            sleep(millis(1_000)).await;
            return Err(RetireReason::Unresponsive);
        }
        sleep(millis(1)).await;
        if self.probe() { Ok(()) } else { Err(RetireReason::Broken) }
    }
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

    async fn sever(self) {}
}

impl Connector for Fake {
    type Connection = Connection;
    type Error = Fault;
    type Runtime = Paused;
    type Observer = Tally;

    async fn connect(&self, slot: SlotId) -> Result<Connection, Fault> {
        self.world().attempts += 1;
        let takes = self.world().connect_takes;
        sleep(takes).await;
        let mut world = self.world();
        if let Some(fault) = world.fault {
            return Err(fault);
        }
        world.opened += 1;
        world.open += 1;
        world.most_open = world.most_open.max(world.open);
        let (meter, running_until) = Default::default();
        Ok(Connection {
            number: world.opened,
            condition: Condition::Ready,
            slot,
            meter,
            running_until,
            server: self.clone(),
        })
    }

    fn is_permanent(error: &Fault) -> bool {
        *error == Fault::WrongPassword
    }

    async fn maintain(&self, connection: &mut Connection, work: Work) -> Result<(), RetireReason> {
        self.world().pings += usize::from(!matches!(work, Work::Clean | Work::Drain));
        connection.answer().await
    }
}

impl Poolable for Connection {
    type Watch = Meter;

    fn slot(&self) -> SlotId {
        self.slot
    }

    fn watch(&self) -> Meter {
        self.meter.clone()
    }

    fn probe(&self) -> bool {
        self.number > self.server.world().closed_up_to
    }

    fn inspect(&mut self) -> Condition {
        let left = std::mem::replace(&mut self.condition, Condition::Ready);
        if self.running_until.get_mut().unwrap().is_some() { Condition::Abandoned } else { left }
    }

    async fn close(self) {
        let takes = self.server.world().close_takes;
        sleep(takes).await;
        self.server.world().closed_at.push(Instant::now());
    }
}

pub type Acquired = Result<Lease<Fake>, Refusal<Fake>>;

/// Remembers how each wait and each connection ended.
#[derive(Clone, Default)]
pub struct Tally {
    outcomes: Vec<Outcome>,
    retirements: Vec<RetireReason>,
}

impl Tally {
    pub fn ended(&self, outcome: Outcome) -> usize {
        self.outcomes.iter().filter(|&&other| other == outcome).count()
    }

    pub fn retired(&self, reason: RetireReason) -> usize {
        self.retirements.iter().filter(|&&other| other == reason).count()
    }
}

impl Observer<Fake> for Tally {
    type Snapshot = (Status, Option<Fault>);

    fn observe(&mut self, event: Event<'_, Meter>, _: Moment) -> Option<Report> {
        match event {
            Event::LentAtOnce => self.outcomes.push(Outcome::Acquired),
            Event::WaitEnded { outcome, .. } => self.outcomes.push(outcome),
            Event::Retired(reason) => self.retirements.push(reason),
            _ => {}
        }
        None
    }

    fn snapshot(&self, view: View<'_, '_, Fake>) -> Self::Snapshot {
        (view.status, view.connect_error.copied())
    }
}

#[track_caller]
pub fn borrower(label: Option<Arc<str>>, limit: Option<&Arc<Limit>>) -> Borrower {
    let context = Context { label, limit: limit.cloned(), span: tracing::Span::none() };
    Borrower {
        site: Location::caller(),
        caller: Caller::Thread(std::thread::current().id()),
        context: Some(Arc::new(context)),
        renamed: None,
        is_long_lived: false,
    }
}

/// Ends a wait on the server, whether or not the statement has ended.
struct Busy<'lease>(&'lease Meter, Paused);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let (mut usage, now) = (self.0.0.lock().unwrap(), self.1.now());
        let since = usage.busy_since.take().unwrap();
        usage.busy_total = usage.busy_total + (now - since);
        usage.last_active = now;
        usage.statements += 1;
    }
}

#[derive(Clone)]
pub struct Pool(pub Arc<Shared<Fake>>, Paused);

impl Pool {
    pub fn new(max_size: usize, adjust: impl FnOnce(&mut Settings)) -> Self {
        let (mut settings, runtime) = (crate::settings::settings(max_size), Paused(Instant::now()));
        adjust(&mut settings);
        Self(Shared::new(settings, runtime, |_| Default::default()), runtime)
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.connector.world()
    }

    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Active, idle, total and waiting.
    pub fn gauges(&self) -> [usize; 4] {
        let status = self.status();
        [status.active, status.idle, status.total, status.waiting]
    }

    pub fn metrics(&self) -> Tally {
        self.0.with_observer(|tally| tally.clone())
    }

    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Acquired> {
        self.0.acquire(borrower(None, None), self.0.settings.acquire_timeout)
    }

    pub fn try_acquire(&self) -> Option<Lease<Fake>> {
        let lease = self.0.try_acquire(borrower(None, None));
        if lease.is_none() {
            self.0.expect_caller();
        }
        lease
    }

    /// Acquires in a task of its own.
    #[track_caller]
    pub fn spawn_acquire(&self) -> JoinHandle<Acquired> {
        self.spawn_as(borrower(None, None))
    }

    pub fn spawn_as(&self, borrower: Borrower) -> JoinHandle<Acquired> {
        let shared = self.0.clone();
        tokio::spawn(async move { shared.acquire(borrower, shared.settings.acquire_timeout).await })
    }

    pub async fn borrow(&self, count: usize) -> Vec<Lease<Fake>> {
        let leases = futures_util::future::join_all((0..count).map(|_| self.spawn_acquire())).await;
        leases.into_iter().map(|lease| lease.unwrap().unwrap()).collect()
    }

    pub async fn run_sql(&self, lease: &Lease<Fake>, takes: Duration) {
        lease.meter.0.lock().unwrap().busy_since = Some(self.1.now());
        let _busy = Busy(&lease.meter, self.1);
        *lease.running_until.lock().unwrap() = Some(Instant::now() + takes);
        sleep(takes).await;
        *lease.running_until.lock().unwrap() = None;
    }

    /// Acquires, runs SQL for that long, and releases, all in a task of its own.
    pub fn spawn_job(&self, takes: Duration) -> JoinHandle<usize> {
        let pool = self.clone();
        tokio::spawn(async move {
            let lease = pool.acquire().await.unwrap();
            pool.run_sql(&lease, takes).await;
            lease.number
        })
    }

    pub fn resize(&self, max_size: usize) {
        self.0.resize(max_size);
    }
}
