//! Leak reports, reclaim and the diagnosis in a timeout.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pgweir_engine::{Cause, Nanos, Refusal};
use tokio::time::{Instant, sleep, sleep_until};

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

/// The share of 100 readings that have this cause, with random arrivals at this share of the pool's capacity.
async fn share_called(cause: Cause, load: f64, size: usize, mean_ms: u64, is_exponential: bool) -> f64 {
    let (pool, mut random) = (Pool::new(size, |_| {}), fastrand::Rng::with_seed(1));
    let mut around = |mean: f64| -(1.0 - random.f64()).ln() * mean;
    let (mut next, mut matches) = (Instant::now(), 0);
    for arrival in 0..2_000 {
        next += Duration::from_secs_f64(around(mean_ms as f64 / 1e3 / size as f64 / load));
        sleep_until(next).await;
        let length = if is_exponential { around(mean_ms as f64).round() as u64 } else { mean_ms };
        let caller = pool.clone();
        tokio::spawn(async move {
            if let Ok(lease) = caller.acquire().await {
                caller.run_sql(&lease, millis(length)).await;
            }
        });
        matches += usize::from(arrival >= 1_000 && arrival % 10 == 0 && pool.0.diagnose().cause == cause);
    }
    matches as f64 / 100.0
}

#[tokio::test(start_paused = true)]
async fn a_pool_at_four_fifths_of_its_capacity_is_healthy_and_one_at_six_fifths_is_not() {
    for (size, mean_ms, is_exponential) in [(1, 20, true), (3, 400, false), (10, 50, true), (30, 1_000, false)] {
        let healthy = share_called(Cause::Healthy, 0.8, size, mean_ms, is_exponential).await;
        let overloaded = share_called(Cause::Overload, 1.2, size, mean_ms, is_exponential).await;
        assert!(healthy >= 0.9 && overloaded >= 0.9, "{size} at {mean_ms} ms: {healthy} and {overloaded}");
    }
}
