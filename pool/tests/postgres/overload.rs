//! Callers who give up, through a real server. How much is served is the business of the engine's tests and the lab.

use pgweir::{Cause, ErrorKind, Pool, QueueMode, QueueOrder};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Database, Log, borrow_all, eventually, millis};

/// Forty callers a second, who each wait 600 ms for a statement of 100 ms. It never ends.
async fn flood(pool: &Pool) {
    let mut callers = JoinSet::new();
    loop {
        let pool = pool.clone();
        callers.spawn(async move { timeout(millis(600), pool.execute("select pg_sleep(0.1)", &[])).await.map(drop) });
        sleep(millis(25)).await;
    }
}

async fn under_flood(pool: &Pool, test: impl Future<Output = ()>) {
    borrow_all(pool).await;
    tokio::select! {
        () = flood(pool) => unreachable!(),
        () = test => {}
    }
}

#[tokio::test]
async fn the_queue_switches_under_a_flood_and_still_serves_a_patient_caller() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    under_flood(&pool, async {
        eventually("the queue to switch", async || pool.status().queue_mode == QueueMode::NewestFirst).await;
        #[cfg(feature = "prometheus")]
        assert!(
            pgweir::prometheus::render(&pool)
                .lines()
                .any(|line| line.contains("newest_first{") && line.ends_with(" 1"))
        );
        pool.execute("select 1", &[]).await.unwrap();
    })
    .await;
    database.assert_whole(&pool).await;
    assert_eq!(pool.status().queue_mode, QueueMode::OldestFirst);
}

#[tokio::test]
async fn abandoned_waits_reach_the_log_the_diagnosis_and_the_metrics() {
    let (database, log) = (Database::new().await, Log::capture());
    let pool = database.builder().max_size(1).queue_order(QueueOrder::Fifo).build().unwrap();
    under_flood(&pool, async {
        eventually("a warning", async || log.text().contains("callers are giving up")).await;
        eventually("a diagnosis", async || pool.diagnose().cause == Cause::Overload).await;
        let (diagnosis, metrics) = (pool.diagnose(), pool.metrics());
        assert!(diagnosis.gave_up > 0 && diagnosis.to_string().contains("gave up waiting"), "{diagnosis}");
        assert!(metrics.cancelled > 0 && metrics.timed_out == 0);
        assert_eq!(diagnosis.status.queue_mode, QueueMode::OldestFirst);
    })
    .await;
}

#[tokio::test]
async fn a_full_limit_is_named_in_the_error_and_leaves_the_rest_of_the_pool_free() {
    let pool = Database::new().await.pool(4);
    let reports = pool.limited(2);
    let _held = [reports.acquire().await.unwrap(), reports.labelled("monthly").acquire().await.unwrap()];
    assert!(reports.try_acquire().is_none());
    let impatient = reports.within(millis(300));
    let batched = impatient.batched();
    let (refused, read, status) =
        tokio::join!(biased; impatient.acquire(), batched.query("select 1", &[]), async { pool.status() });
    for error in [refused.unwrap_err(), read.unwrap_err()] {
        assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("limited(2) was full"), "{error}");
    }
    assert_eq!((status.waiting, status.waiting_at_limits), (2, 2));
    pool.execute("select 1", &[]).await.unwrap();
}
