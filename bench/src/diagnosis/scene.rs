//! What a load is written with: a database and a role of its own, a network, a clock, and callers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use pgweir::{Builder, Connection, Diagnosis, Error, Pool};
use pgweir_rig::{Postgres, Proxy};
use tokio::runtime::{self, Runtime};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// Longer than any load lasts.
pub(super) const NEVER: Duration = Duration::from_secs(24 * 60 * 60);

const TABLES: &str = "
    create table orders (id serial primary key);
    create table counters (id int primary key, value int);
    insert into counters values (1, 0);
    grant all on orders, orders_id_seq, counters to public";

pub(super) fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A statement that takes this many milliseconds, give or take a quarter.
pub(super) fn work(milliseconds: u64) -> String {
    format!("select pg_sleep({:.4})", milliseconds as f64 / 1e3 * (0.75 + fastrand::f64() / 2.0))
}

/// A request that is one statement on the pool.
pub(super) async fn read(pool: Pool, milliseconds: u64) -> Result<(), Error> {
    pool.batch_execute(&work(milliseconds)).await
}

/// Builds the pool, and returns once all its connections are open.
pub(super) async fn filled(builder: Builder, size: usize) -> Result<Pool> {
    let pool = builder.min_idle(size).build()?;
    let filling = async {
        while pool.status().idle < size {
            sleep(ms(10)).await;
        }
    };
    timeout(Duration::from_secs(60), filling).await.context("the pool did not fill")?;
    Ok(pool)
}

pub(super) async fn start_server(max_connections: usize) -> Result<Arc<Postgres>> {
    let server = Postgres::builder().setting("max_connections", max_connections);
    Ok(spawn_blocking(|| server.start()).await??.into())
}

pub(super) trait Request: Future<Output = Result<(), Error>> + Send + 'static {}

impl<R: Future<Output = Result<(), Error>> + Send + 'static> Request for R {}

#[derive(Clone, Copy)]
pub(super) struct Clock(Instant);

impl Clock {
    pub fn seconds(self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    pub fn instant(self, second: f64) -> Instant {
        self.0 + Duration::from_secs_f64(second)
    }

    /// Goes from `from` to `to` between two seconds of the load, and then stays there.
    pub fn ramp(self, (start, end): (f64, f64), from: f64, to: f64) -> f64 {
        from + (to - from) * ((self.seconds() - start) / (end - start)).clamp(0.0, 1.0)
    }
}

/// A scene with the runtime that its load runs on. Dropping it ends the load.
///
/// Each load has two worker threads of its own, so that one that blocks them delays no other load and no reading.
pub(super) struct Stage {
    pub scene: Scene,
    runtime: Option<Runtime>,
}

impl Stage {
    pub async fn new(postgres: Arc<Postgres>, seed: u64) -> Result<Self> {
        let name = format!("app_{:012x}", fastrand::u64(..1 << 48));
        let mut admin = Pool::builder(postgres.url()).ignore_environment().slow_statement(None).connect().await?;
        admin.batch_execute(&format!("create role {name} login password 'secret'")).await?;
        admin.batch_execute(&format!("create database {name}")).await?;
        let scene = Scene {
            network: Proxy::start(postgres.address()).await?.into(),
            postgres,
            name: name.into(),
            next_seed: Arc::new(seed.into()),
            clock: Arc::default(),
            record: Arc::default(),
        };
        scene.admin(TABLES).await?;
        Ok(Self { scene, runtime: Some(runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?) })
    }

    pub async fn run<T: Send + 'static>(&self, start: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.runtime.as_ref().expect("it is there until the drop").spawn(start).await?
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[derive(Clone)]
pub(super) struct Scene {
    pub postgres: Arc<Postgres>,
    /// Only a pool from [`proxied_pool`](Self::proxied_pool) goes through it.
    pub network: Arc<Proxy>,
    /// The name of its database, its role and its pool.
    pub name: Arc<str>,
    next_seed: Arc<AtomicU64>,
    clock: Arc<OnceLock<Clock>>,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
pub(super) struct Record {
    /// The diagnosis in each error that a caller got.
    pub errors: Vec<Diagnosis>,
    /// A step of the load itself has failed, so it is not the load that it claims to be.
    pub mishap: Option<anyhow::Error>,
}

impl Scene {
    /// It starts when it is first asked for, so that setting up takes none of the load's time.
    pub fn clock(&self) -> Clock {
        *self.clock.get_or_init(|| Clock(Instant::now()))
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pool(&self, size: usize) -> Builder {
        let url = format!("postgres://{0}:secret@{1}/{0}", self.name, self.postgres.address());
        Pool::builder(url).ignore_environment().name(&self.name).max_size(size)
    }

    pub fn proxied_pool(&self, size: usize) -> Builder {
        self.pool(size).port(self.network.address().port())
    }

    /// Runs SQL as the superuser, and returns that session.
    pub async fn admin(&self, sql: &str) -> Result<Connection> {
        let mut admin = Pool::builder(self.postgres.url()).ignore_environment().dbname(&*self.name).connect().await?;
        admin.batch_execute(sql).await?;
        Ok(admin)
    }

    pub async fn alter_role(&self, change: &str) -> Result<()> {
        self.admin(&format!("alter role {} {change}", self.name)).await.map(drop)
    }

    /// Does something at that second of the load. What it returns, such as a lease, is kept until the load ends.
    pub fn at<T: Send, F>(&self, second: f64, event: impl FnOnce(Self) -> F + Send + 'static)
    where
        F: Future<Output = Result<T>> + Send,
    {
        let (scene, when) = (self.clone(), self.clock().instant(second));
        tokio::spawn(async move {
            sleep_until(when).await;
            match event(scene.clone()).await {
                Ok(_kept) => sleep(NEVER).await,
                Err(error) => scene.record().mishap = Some(error),
            }
        });
    }

    /// The same for a change to the network.
    pub fn network_at(&self, second: f64, change: impl FnOnce(&Proxy) + Send + 'static) {
        self.at(second, async |scene| {
            change(&scene.network);
            Ok(())
        });
    }

    /// Requests arrive at random, at `rate()` a second, however the earlier ones fare. Each is dropped after `patience`.
    pub fn open_loop<R: Request>(
        &self,
        pool: &Pool,
        rate: impl Fn() -> f64 + Send + 'static,
        patience: Duration,
        handler: impl Fn(Pool) -> R + Send + 'static,
    ) {
        let (scene, pool, mut next) = (self.clone(), pool.clone(), self.clock().instant(0.0));
        let mut random = fastrand::Rng::with_seed(self.next_seed.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(async move {
            loop {
                next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate());
                sleep_until(next).await;
                tokio::spawn(timeout(patience, scene.clone().send(handler(pool.clone()))));
            }
        });
    }

    /// Each client makes a request, pauses, and makes another.
    pub fn closed_loop<R: Request>(
        &self,
        pool: &Pool,
        clients: usize,
        pause: Duration,
        handler: impl Fn(Pool) -> R + Clone + Send + 'static,
    ) {
        self.clock();
        for _ in 0..clients {
            let (scene, pool, handler) = (self.clone(), pool.clone(), handler.clone());
            tokio::spawn(async move {
                loop {
                    scene.clone().send(handler(pool.clone())).await;
                    sleep(pause).await;
                }
            });
        }
    }

    /// Requests are meant to fail here. What matters is what their errors say.
    async fn send(self, request: impl Request) {
        if let Err(error) = request.await {
            self.record().errors.extend(error.diagnosis().cloned());
        }
    }
}
