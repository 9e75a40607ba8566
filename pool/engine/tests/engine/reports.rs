//! Leak reports, reclaim and the diagnosis in a timeout.

use std::sync::Arc;

use futures_util::future::join_all;
use pgweir_engine::{Cause, Nanos, Refusal};
use tokio::time::sleep;

use crate::fake::{Pool, millis};

#[tokio::test(start_paused = true)]
async fn three_hundred_long_holds_from_one_line_are_a_handful_of_warnings() {
    let pool = Pool::new(15, |settings| settings.leak_threshold = Nanos::seconds(2));
    for _ in 0..20 {
        let _leases = pool.borrow(15).await;
        sleep(millis(2_500)).await;
        assert_eq!(pool.metrics().overdue, 15);
    }
    let metrics = pool.metrics();
    assert!((1..=5).contains(&metrics.leak_reports) && metrics.overdue == 0, "{metrics:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_keeps_running_sql_is_neither_reported_nor_reclaimed() {
    let pool = Pool::new(1, |settings| {
        (settings.leak_threshold, settings.reclaim_after) = (Nanos::seconds(1), Nanos::seconds(2))
    });
    let lease = pool.acquire().await.unwrap();
    for (runs, pauses) in [(10_000, 900), (1, 900), (1, 900)] {
        pool.run_sql(&lease, millis(runs)).await;
        sleep(millis(pauses)).await;
    }
    assert_eq!((pool.metrics().leak_reports, pool.status().active), (0, 1));
    sleep(millis(200)).await;
    assert_eq!((pool.metrics().leak_reports, pool.status().active), (1, 1));
    sleep(millis(1_000)).await;
    assert_eq!(pool.status().active, 0);
}

#[tokio::test(start_paused = true)]
async fn holders_who_wait_for_a_second_connection_are_told_so_with_both_lines() {
    let pool = Pool::new(4, |_| {});
    let nest = async |pool: Pool| {
        let (_outer, outer_line) = (pool.acquire().await.unwrap(), line!());
        sleep(millis(50)).await;
        (pool.acquire().await.err(), outer_line, line!())
    };
    let outcomes = join_all((0..4).map(|_| tokio::spawn(nest(pool.clone())))).await;
    let Some(Ok((Some(Refusal::TimedOut(shortage)), outer, inner))) = outcomes.first() else { panic!("no timeout") };
    let text = shortage.to_string();
    assert_eq!(shortage.diagnosis.cause, Cause::NestedAcquire, "{text}");
    assert!([outer, inner].iter().all(|line| text.contains(&format!("{}:{line}", file!()))), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_timeouts_shares_one_diagnosis() {
    let pool = Pool::new(1, |settings| settings.max_waiters = 20_000);
    let _lease = pool.borrow(1).await;
    assert_eq!(pool.0.diagnose().cause, Cause::Healthy);
    let diagnoses: Vec<_> = join_all((0..30_000).map(|_| pool.spawn_acquire()))
        .await
        .into_iter()
        .map(|refusal| match refusal.unwrap() {
            Err(Refusal::TimedOut(shortage) | Refusal::QueueFull(shortage)) => shortage,
            _ => panic!("it was served"),
        })
        .collect();
    let made = 1 + diagnoses.windows(2).filter(|pair| !Arc::ptr_eq(&pair[0], &pair[1])).count();
    assert_eq!((made, diagnoses[0].diagnosis.cause), (2, Cause::Leak));
}
