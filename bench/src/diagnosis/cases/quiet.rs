//! Pools with nothing wrong. The first four were written without sight of the rules.

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::{Cause, Pool};
use tokio::time::{Instant, sleep};

use super::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, filled, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(batch_workers_fill_the_pool, Healthy, 2.0..7.0,
            "Every connection is busy, but there is one for each worker and nobody waits."),
        case!(bursts_on_the_tick, Healthy, 2.0..7.5,
            "Each burst queues for some milliseconds and is gone."),
        case!(report_and_slow_calls_with_room, Healthy, 3.0..9.0,
            "A long report and some leases held across calls leave room for everyone."),
        case!(typeahead_with_churn, Healthy, 2.0..8.0,
            "Abandoned searches, SQL errors and short lifetimes are untidy, but callers get connections promptly."),
        case!(slow_stream_and_copy, Healthy, 2.0..6.0,
            "A stream and a COPY are read slowly and steadily, for far longer than reclaim_after."),
        case!(leader_election, Healthy, 2.0..6.0,
            "A lease keeps an advisory lock for far longer than reclaim_after, and is marked as long-lived."),
        at_four_fifths(1, 50, Lengths::Alike),
        at_four_fifths(2, 100, Lengths::Alike),
        at_four_fifths(3, 400, Lengths::Alike),
        at_four_fifths(5, 30, Lengths::Alike),
        at_four_fifths(5, 100, Lengths::Exponential),
        at_four_fifths(10, 500, Lengths::Alike),
        at_four_fifths(20, 200, Lengths::Exponential),
    ]
}

async fn batch_workers_fill_the_pool(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(2).build()?;
    scene.closed_loop(&pool, 2, ms(0), |pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.batch_execute(&work(1300)).await?;
        transaction.commit().await
    });
    Ok(pool)
}

/// A dashboard asks for thirty panels at once, twice a second.
async fn bursts_on_the_tick(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).build()?;
    scene.closed_loop(&pool, 1, ms(500), |pool| async move {
        try_join_all((0..30).map(|_| read(pool.clone(), 4))).await.map(drop)
    });
    Ok(pool)
}

async fn report_and_slow_calls_with_room(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(18).min_idle(10).build()?;
    scene.closed_loop(&pool, 1, ms(0), |pool| async move { pool.batch_execute("select pg_sleep(10)").await });
    scene.open_loop(&pool, || 50.0, NEVER, |pool| read(pool, 10));
    scene.closed_loop(&pool, 3, ms(200), |pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        sleep(ms(700)).await;
        read(pool.clone(), 3).await?;
        transaction.commit().await
    });
    Ok(pool)
}

/// The next keystroke abandons about half of the searches, and some writes break a constraint.
async fn typeahead_with_churn(scene: Scene) -> Result<Pool> {
    let pool = scene.proxied_pool(15).min_idle(8).max_lifetime(ms(3000)).build()?;
    scene.network.set_latency(ms(3));
    scene.open_loop(&pool, || 20.0, ms(150), |pool| read(pool, fastrand::u64(20..280)));
    let handler = |pool: Pool| async move { pool.batch_execute("insert into counters values (1, 0)").await };
    scene.open_loop(&pool, || 10.0, NEVER, handler);
    Ok(pool)
}

/// If a lease were reclaimed, its next read would fail, and with it the case.
async fn slow_stream_and_copy(scene: Scene) -> Result<Pool> {
    const ROWS: &str = "select generate_series(1, 2000)";
    let pool = scene.pool(3).leak_threshold(ms(1000)).reclaim_after(ms(1500)).build()?;
    let (mut rows, mut lease) = (pool.query_stream(ROWS, &[]).await?, pool.acquire().await?);
    scene.at(0.0, async move |_| {
        let mut copy = lease.copy_out(&format!("copy ({ROWS}) to stdout")).await?;
        while rows.try_next().await?.is_some() && copy.try_next().await?.is_some() {
            sleep(ms(100)).await;
        }
        Ok(())
    });
    scene.open_loop(&pool, || 20.0, NEVER, |pool| read(pool, 5));
    Ok(pool)
}

async fn leader_election(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(3).leak_threshold(ms(1000)).reclaim_after(ms(1500)).build()?;
    let mut lease = pool.acquire().await?;
    lease.mark_long_lived();
    lease.batch_execute("select pg_advisory_lock(1)").await?;
    scene.at(5.0, async move |_| Ok(lease.batch_execute("select pg_advisory_unlock(1)").await?));
    scene.open_loop(&pool, || 20.0, NEVER, |pool| read(pool, 5));
    Ok(pool)
}

#[derive(Clone, Copy, Debug)]
enum Lengths {
    Alike,
    Exponential,
}

/// Such a pool is often full and often has a queue, but the queue always clears.
fn at_four_fifths(size: usize, mean_ms: u64, lengths: Lengths) -> Case {
    let name = format!("busy-{size}-at-{mean_ms}ms-{lengths:?}").to_lowercase();
    let story = "Random arrivals keep the connections busy for 80% of the time.";
    Case::new(&name, Cause::Healthy, 2.0..9.0, story, move |scene| async move {
        let pool = filled(scene.pool(size), size).await?;
        // A lease lasts a round trip longer than its statement, which at 30 ms is several points of load.
        let started = Instant::now();
        for _ in 0..10 {
            read(pool.clone(), 1).await?;
        }
        let hold = ms(mean_ms - 1) + started.elapsed() / 10;
        let length = move || match lengths {
            Lengths::Alike => mean_ms,
            Lengths::Exponential => (-(1.0 - fastrand::f64()).ln() * mean_ms as f64).round() as u64,
        };
        scene.open_loop(&pool, move || 0.8 * size as f64 / hold.as_secs_f64(), NEVER, move |pool| read(pool, length()));
        Ok(pool)
    })
}
