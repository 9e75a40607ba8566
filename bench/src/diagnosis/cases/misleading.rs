//! Loads in which what a task does, or what the deadlines do, points to the wrong cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use pgweir::{Error, Pool};
use tokio::runtime;
use tokio::time::sleep;

use super::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, filled, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(keep_alive_leak_with_reclaim, Leak, 5.0..11.0,
            "An error path loses its lease, and the same task asks for another for its client's next request."),
        case!(steady_crowd_behind_held_leases, HeldAcrossWork, 2.0..8.0,
            "Leases are held across a slow call, and eighteen callers wait most of a second, though none times out."),
        case!(migration_under_deadlines, Stuck, 4.5..10.0,
            "A migration waits behind an open reader, and every caller behind it is cancelled at its deadline."),
        case!(migration_under_impatient_clients, Stuck, 4.5..10.0,
            "The same, with callers who drop their requests."),
        case!(threads_under_block_on, HeldAcrossWork, 2.5..8.0,
            "Threads with no task take turns with one connection, and hold it while they work."),
        case!(one_statement_slows, Overload, 4.0..9.0,
            "One statement among several slows to 200 ms, and fills the pool.")
            .citing(&["from orders where id > ?"]),
    ]
}

async fn keep_alive_leak_with_reclaim(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(10).acquire_timeout(ms(1000)).reclaim_after(ms(3000)).build()?;
    let served = Arc::new(AtomicUsize::new(0));
    scene.closed_loop(&pool, 16, ms(20), move |pool| {
        let fails = served.fetch_add(1, Ordering::Relaxed) % 10 == 9;
        async move {
            let mut lease = pool.acquire().await?;
            lease.batch_execute(&work(5)).await?;
            if fails {
                tokio::spawn(async move { (sleep(NEVER).await, lease) });
            }
            Ok(())
        }
    });
    Ok(pool)
}

async fn hold_across(pool: Pool, milliseconds: u64) -> Result<(), Error> {
    let mut lease = pool.acquire().await?;
    lease.batch_execute(&work(2)).await?;
    sleep(ms(milliseconds)).await;
    Ok(())
}

async fn steady_crowd_behind_held_leases(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(10), 10).await?;
    scene.closed_loop(&pool, 28, ms(1), |pool| hold_across(pool, fastrand::u64(450..550)));
    Ok(pool)
}

/// From 2 s nobody can read `orders`.
fn block_orders(scene: &Scene) {
    scene.at(1.8, async |scene| scene.admin("begin; table orders").await);
    scene.at(2.0, async |scene| scene.admin("alter table orders add note text").await);
}

async fn migration_under_deadlines(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(8), 8).await?;
    block_orders(&scene);
    scene.open_loop(&pool, || 40.0, NEVER, async |pool| pool.within(ms(400)).batch_execute("table orders").await);
    Ok(pool)
}

async fn migration_under_impatient_clients(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(8), 8).await?;
    block_orders(&scene);
    scene.open_loop(&pool, || 40.0, ms(500), async |pool| pool.batch_execute("table orders").await);
    Ok(pool)
}

async fn threads_under_block_on(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(1).acquire_timeout(ms(300)), 1).await?;
    for _ in 0..3 {
        // The load's own runtime would shut down under a thread that is still in `block_on`.
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (pool, clock) = (pool.clone(), scene.clock());
        std::thread::spawn(move || {
            while clock.seconds() < 8.0 {
                runtime.block_on(hold_across(pool.clone(), 400)).ok();
            }
        });
    }
    Ok(pool)
}

async fn one_statement_slows(scene: Scene) -> Result<Pool> {
    let (pool, clock) = (scene.pool(8).acquire_timeout(ms(1000)).build()?, scene.clock());
    scene.open_loop(&pool, || 60.0, NEVER, |pool| read(pool, 3));
    scene.open_loop(
        &pool,
        || 55.0,
        NEVER,
        move |pool| async move {
            let seconds = if clock.seconds() < 2.0 { 0.005 } else { 0.2 };
            pool.execute("select count(*), pg_sleep($1) from orders where id > 1234", &[&seconds]).await.map(drop)
        },
    );
    Ok(pool)
}
