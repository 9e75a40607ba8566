//! What a connect costs, and six mishaps that break a simple pool. In each, it is the next borrower who suffers.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use pgweir::BoxError;
use pgweir_rig::Postgres;
use tokio::time::{sleep, timeout};

use crate::subject::AnyPool;
use crate::wire::Target;
use crate::{Config, Connection, Error, Subject};

/// When the next borrower is taken to be stuck for good.
const PATIENCE: Duration = Duration::from_secs(3);
const QUERIES: u32 = 100;

#[derive(Clone, Copy)]
enum Mishap {
    WaiterLeaves,
    CallerLeaves,
    Leak,
    SessionEnds,
    RoleIsLeft,
    QueryIsDropped,
}

/// Each mishap, its description, and the step that deals with it.
const MISHAPS: [(Mishap, &str, &str); 6] = [
    (Mishap::WaiterLeaves, "A waiter leaves just after its turn", "step 3b"),
    (Mishap::CallerLeaves, "A caller leaves during the connect", "step 3a"),
    (Mishap::Leak, "A lease is leaked", "steps 4 and 5"),
    (Mishap::SessionEnds, "The server ends an idle session", "step 6"),
    (Mishap::RoleIsLeft, "A role is left behind", "step 7"),
    (Mishap::QueryIsDropped, "A slow query is dropped", "step 7"),
];

impl Mishap {
    async fn happen(self, pool: &AnyPool, config: &Config) -> Result<(), BoxError> {
        match self {
            Self::WaiterLeaves => {
                let (lease, mut waiter) = (pool.acquire().await?, pool.acquire());
                (&mut waiter).now_or_never();
                drop(lease);
            }
            Self::CallerLeaves => drop(pool.acquire().now_or_never()),
            Self::Leak => {
                // In a task of its own, or pgweir would rightly see one task asking for a second connection.
                let pool = pool.clone();
                tokio::spawn(async move { pool.acquire().await.map(std::mem::forget) }).await??;
            }
            Self::SessionEnds => {
                let backend = pool.acquire().await?.backend_pid();
                sleep(config.ping_after).await;
                let Connection(mut administrator) = config.connect().await?;
                let terminate = format!("select pg_terminate_backend(pid) from pg_stat_activity where pid = {backend}");
                while administrator.run(&terminate).await?.is_some() {
                    sleep(Duration::from_millis(50)).await;
                }
            }
            Self::RoleIsLeft => drop(pool.acquire().await?.run("set role pg_monitor").await?),
            Self::QueryIsDropped => {
                let mut lease = pool.acquire().await?;
                tokio::select! {
                    ended = lease.run("select pg_sleep(10)") => drop(ended?),
                    () = sleep(Duration::from_millis(100)) => {}
                }
            }
        }
        Ok(())
    }

    /// What the next borrower of a pool of one gets for `select current_user`.
    async fn next_borrower(self, subject: Subject, target: &Target) -> Result<String> {
        let leak = Arc::new(OnceLock::new());
        let reported = leak.clone();
        let config = Config {
            acquire_timeout: Duration::from_secs(2),
            leak_threshold: Duration::from_secs(1),
            on_leak: Arc::new(move |site| _ = reported.get_or_init(|| site)),
            ..subject.config(target.clone(), 1)
        };
        let pool = (subject.new_pool)(config.clone());
        self.happen(&pool, &config).await.map_err(Error::Database)?;
        let ask = async { pool.acquire().await?.run("select current_user").await };
        let fate = match timeout(PATIENCE, ask).await {
            Ok(Ok(user)) => format!("is served, as {}", user.unwrap_or_default()),
            Ok(Err(error)) => format!("gets an error: {error}"),
            Err(_) => format!("is still waiting after {PATIENCE:?}"),
        };
        Ok(leak.get().iter().fold(fate, |fate, site| format!("{fate}; a leak was reported at {site}")))
    }
}

pub(crate) async fn show(name: &str, subject: Subject, server: &Postgres) -> Result<()> {
    let target = Target::of(server);
    show_cost_of_connecting(subject, subject.config(target.clone(), 1)).await?;

    println!("\nAfter each mishap, the next borrower asks the server who it is. The right answer is postgres.");
    let both = async |mishap: Mishap| {
        tokio::try_join!(mishap.next_borrower(subject, &target), mishap.next_borrower(Subject::PGWEIR, &target))
    };
    let fates = try_join_all(MISHAPS.map(|(mishap, ..)| both(mishap))).await?;
    for (number, ((_, what, step), (ours, pgweir))) in (1..).zip(MISHAPS.into_iter().zip(fates)) {
        println!("\n{number}. {what} ({step}). The next borrower:\n   {name:<9} {ours}\n   {:<9} {pgweir}", "pgweir");
    }
    Ok(())
}

async fn show_cost_of_connecting(subject: Subject, config: Config) -> Result<()> {
    let started = Instant::now();
    for _ in 0..QUERIES {
        config.connect().await?.batch_execute("select 1").await?;
    }
    println!("A query on a new connection: {:.1?}", started.elapsed() / QUERIES);

    let pool = (subject.new_pool)(config);
    drop(pool.acquire().await?);
    let started = Instant::now();
    for _ in 0..QUERIES {
        pool.acquire().await?.run("select 1").await.map_err(Error::Database)?;
    }
    println!("A query through the pool:    {:.1?}", started.elapsed() / QUERIES);
    Ok(())
}
