//! Shows what a pool of 100 lines is good for, and then breaks it, with pgweir beside it each time.
//!
//! `cargo run --example tiny_pool` starts a PostgreSQL of its own.

mod pool;

use std::ops::DerefMut;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use pgweir::{BoxError, Builder, Connection, Error, Pool};
use pgweir_rig::Postgres;
use pool::TinyPool;
use tokio::time::{sleep, timeout};

/// When a caller is taken to be stuck for good.
const PATIENCE: Duration = Duration::from_secs(3);

/// A pool of one connection, of either kind.
trait Lends: Clone + Send + Sync + 'static {
    fn new(settings: Builder) -> Self;
    #[track_caller]
    fn lend(&self)
    -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send + use<Self>, Error>> + Send;
}

impl Lends for TinyPool {
    fn new(settings: Builder) -> Self {
        Self::new(settings, 1)
    }

    fn lend(&self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send + use<>, Error>> + Send {
        self.acquire()
    }
}

impl Lends for Pool {
    fn new(settings: Builder) -> Self {
        settings.max_size(1).acquire_timeout(Duration::from_secs(2)).build().expect("the settings are valid")
    }

    fn lend(&self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send + use<>, Error>> + Send {
        self.acquire()
    }
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    WaiterLeavesJustAfterItsTurn,
    CallerLeavesDuringTheConnect,
    LeaseIsLeaked,
    ServerEndsTheSession,
    RoleIsLeftBehind,
    SlowQueryIsDropped,
}

impl Mishap {
    const ALL: [Self; 6] = [
        Self::WaiterLeavesJustAfterItsTurn,
        Self::CallerLeavesDuringTheConnect,
        Self::LeaseIsLeaked,
        Self::ServerEndsTheSession,
        Self::RoleIsLeftBehind,
        Self::SlowQueryIsDropped,
    ];

    async fn befall(self, pool: &impl Lends, server: &Postgres) -> Result<(), BoxError> {
        match self {
            Self::WaiterLeavesJustAfterItsTurn => {
                let (lease, mut waiter) = (pool.lend().await?, Box::pin(pool.lend()));
                waiter.as_mut().now_or_never();
                drop(lease);
            }
            Self::CallerLeavesDuringTheConnect => drop(pool.lend().now_or_never()),
            Self::LeaseIsLeaked => {
                let pool = pool.clone();
                tokio::spawn(async move { pool.lend().await.map(std::mem::forget) }).await??;
            }
            Self::ServerEndsTheSession => {
                let backend = pool.lend().await?.backend_pid();
                server.psql(&format!("select pg_terminate_backend({backend}, 10000)"))?;
            }
            Self::RoleIsLeftBehind => pool.lend().await?.batch_execute("set role pg_monitor").await?,
            Self::SlowQueryIsDropped => {
                let mut lease = pool.lend().await?;
                tokio::select! {
                    _ = lease.batch_execute("select pg_sleep(10)") => {}
                    () = sleep(Duration::from_millis(100)) => {}
                }
            }
        }
        Ok(())
    }

    /// What the next borrower gets for `select current_user`.
    async fn aftermath<P: Lends>(self, settings: &Builder, server: &Postgres) -> Result<String, BoxError> {
        let pool = P::new(settings.clone());
        self.befall(&pool, server).await?;
        let ask = async { pool.lend().await?.query_one("select current_user", &[]).await?.try_get::<_, String>(0) };
        Ok(match timeout(PATIENCE, ask).await {
            Ok(Ok(user)) => format!("served, as {user}"),
            Ok(Err(error)) => format!("error: {error}"),
            Err(_) => format!("still waiting after {PATIENCE:?}"),
        })
    }
}

async fn show_why_to_pool(settings: &Builder) -> Result<(), Error> {
    const QUERIES: u32 = 100;
    let started = Instant::now();
    for _ in 0..QUERIES {
        settings.clone().connect().await?.query("select 1", &[]).await?;
    }
    println!("A query on a new connection: {:.0?}", started.elapsed() / QUERIES);
    let (pool, started) = (TinyPool::new(settings.clone(), 1), Instant::now());
    for _ in 0..QUERIES {
        pool.acquire().await?.query("select 1", &[]).await?;
    }
    println!("A query through the tiny pool: {:.0?}", started.elapsed() / QUERIES);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server = Postgres::start()?;
    let settings = Pool::builder(server.url()).ignore_environment();
    show_why_to_pool(&settings).await?;
    for (number, mishap) in (1..).zip(Mishap::ALL) {
        println!("\n{number}. {mishap:?}. The next borrower is:");
        println!("   tiny    {}", mishap.aftermath::<TinyPool>(&settings, &server).await?);
        println!("   pgweir  {}", mishap.aftermath::<Pool>(&settings, &server).await?);
    }
    Ok(())
}

#[tokio::test]
async fn each_mishap_breaks_the_tiny_pool_and_pgweir_survives_it_or_says_why() {
    const UNHARMED: &str = "served, as postgres";
    let server = Postgres::start().unwrap();
    let settings = Pool::builder(server.url()).ignore_environment();
    let check = async |mishap: Mishap| {
        assert_ne!(mishap.aftermath::<TinyPool>(&settings, &server).await.unwrap(), UNHARMED, "{mishap:?}");
        let ours = mishap.aftermath::<Pool>(&settings, &server).await.unwrap();
        let expected = if matches!(mishap, Mishap::LeaseIsLeaked) { "probably a leak" } else { UNHARMED };
        assert!(ours.contains(expected), "{mishap:?}: {ours}");
    };
    futures_util::future::join_all(Mishap::ALL.map(check)).await;
}
