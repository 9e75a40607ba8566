//! Faults in which there are more callers than connections.

use std::cell::Cell;
use std::panic::Location;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use pgweir_server::Gauges;
use tokio::time::{sleep, timeout, timeout_at};

use super::Outcome;
use super::scene::{POOL_SIZE, Scene, borrow_all, use_all};
use crate::pools::{Answer, Session, Subject};
use crate::report::units::number;

pub(super) async fn cancelled_acquires(scene: &mut Scene) -> Result<Outcome> {
    const CANCELS: usize = 5_000;
    let pool = scene.proxied_pool().await?;
    let cancelled = Cell::new(0);
    let callers = (0..50).map(async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while cancelled.get() < CANCELS {
            match timeout(Duration::from_micros(random.u64(..2000)), pool.acquire()).await {
                Ok(session) => drop((session?, sleep(Duration::from_millis(1)).await)),
                Err(_) => cancelled.set(cancelled.get() + 1),
            }
        }
        anyhow::Ok(())
    });
    try_join_all(callers).await?;

    sleep(scene.deadline(500)).await;
    let (Gauges { total, idle, .. }, backends) = (pool.gauges(), scene.backends("true").await?);
    let reopened = scene.proxy.opened() - POOL_SIZE;
    use_all(&*pool).await?;
    let observed = format!("{reopened} new connections; then total {total}, idle {idle}, on the server {backends}");
    Outcome::of(reopened <= POOL_SIZE && total == idle && total == backends, observed)
}

/// Starts to acquire, and gives the `file:line` that a pool should blame for it.
#[track_caller]
fn acquire_here(pool: &dyn Subject) -> (Answer<'_, Box<dyn Session>>, String) {
    let site = Location::caller();
    (pool.acquire(), format!("{}:{}", site.file(), site.line()))
}

/// Borrows the whole pool from one line.
async fn hoard(pool: &dyn Subject) -> Result<(Vec<Box<dyn Session>>, String)> {
    let (acquires, mut sites): (Vec<_>, Vec<_>) = (0..POOL_SIZE).map(|_| acquire_here(pool)).unzip();
    Ok((try_join_all(acquires).await?, sites.remove(0)))
}

pub(super) async fn leak(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.pool().await?;
    let (_leaked, site) = hoard(&*pool).await?;
    let Err(error) = pool.acquire().await else { return Outcome::of(false, "it lent more than its size") };
    if !error.to_string().contains(&site) {
        return Outcome::of(false, format!("\"{error}\""));
    }
    // A pool may well log just after it has woken the caller.
    sleep(Duration::from_millis(100)).await;
    let is_logged = scene.log()?.contains(&site);
    Outcome::of(is_logged, format!("\"{error}\"; the line is {} the log", if is_logged { "also in" } else { "not in" }))
}

pub(super) async fn nested_acquire(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.pool().await?;
    // Each holder is a task, as a request handler would be.
    let tasks = tokio::task::LocalSet::new();
    let all_hold_one = std::rc::Rc::new(tokio::sync::Barrier::new(POOL_SIZE));
    let holders = (0..POOL_SIZE).map(|_| {
        let (pool, all_hold_one) = (pool.clone(), all_hold_one.clone());
        tasks.spawn_local(async move {
            let (first, outer_site) = acquire_here(&*pool);
            let _first = first.await?;
            all_hold_one.wait().await;
            let (second, inner_site) = acquire_here(&*pool);
            anyhow::Ok(second.await.err().map(|error| (error.to_string(), [outer_site, inner_site])))
        })
    });
    // The first to give up frees a connection, so the others may then succeed.
    for ended in tasks.run_until(join_all(holders)).await {
        if let Some((error, sites)) = ended?? {
            return Outcome::of(sites.iter().all(|site| error.contains(site)), format!("\"{error}\""));
        }
    }
    Outcome::of(false, "it lent more than its size")
}

pub(super) async fn flood(scene: &mut Scene) -> Result<Outcome> {
    const CALLERS: usize = 20_000;
    let pool = scene.pool().await?;
    let held = borrow_all(&*pool).await?;
    let deadline = Instant::now() + scene.deadline(1000);
    let mut callers: FuturesUnordered<_> = (0..CALLERS).map(async |_| pool.acquire().await.map(drop)).collect();
    while let Ok(Some(answer)) = timeout_at(deadline.into(), callers.next()).await {
        ensure!(answer.is_err(), "a full pool lent a connection");
    }
    let queued = callers.len();
    if queued == CALLERS {
        return Outcome::of(false, format!("all {} were queued", number(CALLERS as f64)));
    }

    drop(held);
    while let Some(answer) = callers.next().await {
        answer?;
    }
    let (refused, served) = (number((CALLERS - queued) as f64), number(queued as f64));
    Outcome::of(queued > 0, format!("{refused} were refused, and {served} served later"))
}
