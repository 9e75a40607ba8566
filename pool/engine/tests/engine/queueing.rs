//! Who is served, in what order, and who is turned away.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::join_all;
use pgweir_engine::{Nanos, Outcome, Refusal};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use crate::fake::{Pool, borrower, millis};

#[tokio::test(start_paused = true)]
async fn the_gauges_follow_each_step() {
    let pool = Pool::new(2, |_| {});
    assert_eq!(pool.gauges(), [0, 0, 0, 0]);
    let mut leases = pool.borrow(2).await;
    let waiter = pool.spawn_acquire();
    yield_now().await;
    assert_eq!(pool.gauges(), [2, 0, 2, 1]);
    leases.pop();
    assert_eq!(pool.gauges(), [2, 0, 2, 0]);
    drop((leases, waiter.await));
    assert_eq!(pool.gauges(), [0, 2, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_arrival_order_even_beside_a_task_that_never_lets_go() {
    let (pool, served) = (Pool::new(1, |_| {}), Arc::new(Mutex::new(Vec::new())));
    let first = pool.acquire().await.unwrap();
    for number in 0..100 {
        let (pool, served) = (pool.clone(), served.clone());
        tokio::spawn(async move { pool.acquire().await.map(|_lease| served.lock().unwrap().push(number)) });
    }
    sleep(millis(1)).await;
    drop(first);
    let _again = pool.acquire().await.unwrap();
    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_dropped_after_its_grant_passes_it_on() {
    let pool = Pool::new(1, |_| {});
    let lease = pool.acquire().await.unwrap();
    let mut first = Box::pin(pool.acquire());
    assert!(first.as_mut().now_or_never().is_none());
    let second = pool.spawn_acquire();
    yield_now().await;
    let started = Instant::now();
    drop(lease);
    drop(first);
    assert_eq!(second.await.unwrap().unwrap().number, 1);
    assert_eq!(started.elapsed(), millis(0));
}

#[tokio::test(start_paused = true)]
async fn each_waiter_times_out_at_its_own_deadline_with_the_gauges() {
    let pool = Pool::new(1, |settings| settings.acquire_timeout = Nanos::millis(300));
    let _lease = pool.borrow(1).await;
    let (started, first) = (Instant::now(), pool.spawn_acquire());
    sleep(millis(100)).await;
    let second = pool.spawn_acquire();
    let Err(Refusal::TimedOut { pool: met, .. }) = first.await.unwrap() else { panic!("it was served") };
    assert_eq!(started.elapsed(), millis(300));
    assert_eq!(met.0.to_string(), "active 1, idle 0, total 1, waiting 2");
    assert!(second.await.unwrap().is_err() && started.elapsed() == millis(400));
    assert_eq!(pool.metrics().ended(Outcome::TimedOut), 2);
}

#[tokio::test(start_paused = true)]
async fn a_caller_past_the_cap_is_refused_at_once() {
    for cap in [0, 3] {
        let pool = Pool::new(2, |settings| settings.max_waiters = cap);
        let _leases = pool.borrow(2).await;
        let _waiters: Vec<_> = (0..cap).map(|_| pool.spawn_acquire()).collect();
        sleep(millis(1)).await;
        assert!(matches!(pool.acquire().now_or_never(), Some(Err(Refusal::QueueFull { limit: None }))));
        assert_eq!((pool.status().waiting, pool.metrics().ended(Outcome::Refused)), (cap, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn cancelled_acquires_destroy_no_connection() {
    let pool = Pool::new(4, |_| {});
    pool.world().connect_takes = millis(5);
    let callers = (0..5_000).map(|number| {
        let pool = pool.clone();
        tokio::spawn(async move {
            sleep(millis(number / 50)).await;
            if let Ok(lease) = timeout(millis(number % 3), pool.acquire()).await {
                pool.run_sql(&lease.unwrap(), millis(1)).await;
            }
        })
    });
    join_all(callers).await;
    let [cancelled, acquired] = [Outcome::Cancelled, Outcome::Acquired].map(|outcome| pool.metrics().ended(outcome));
    assert!(cancelled > 0 && cancelled + acquired == 5_000, "{cancelled} and {acquired}");
    assert_eq!((pool.gauges(), pool.world().attempts), ([0, 4, 4, 0], 4));
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_acquires_that_never_wait_lets_other_tasks_run() {
    let pool = Pool::new(1, |_| {});
    drop(pool.acquire().await);
    let (other, mut acquires) = (tokio::spawn(async {}), 0);
    while !other.is_finished() {
        drop(pool.acquire().await);
        acquires += 1;
        assert!(acquires < 10_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_out_of_budget_still_takes_its_place() {
    let pool = Pool::new(1, |_| {});
    let _lease = pool.acquire().await.unwrap();
    while tokio::task::coop::consume_budget().now_or_never().is_some() {}
    let mut acquire = pin!(pool.acquire());
    assert!(acquire.as_mut().now_or_never().is_none());
    assert_eq!(pool.status().waiting, 1);
}

#[tokio::test(start_paused = true)]
async fn an_empty_pool_shrunk_from_ten_to_two_lends_two() {
    let pool = Pool::new(10, |_| {});
    pool.resize(2);
    let _leases = pool.borrow(2).await;
    let third = pool.spawn_acquire();
    sleep(millis(1_000)).await;
    assert_eq!(pool.gauges(), [2, 0, 2, 1]);
    pool.resize(3);
    assert!(third.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn random_resizes_under_load_serve_everyone_and_end_at_the_last_size() {
    let (pool, mut random) = (Pool::new(4, |_| {}), fastrand::Rng::with_seed(1));
    let mut jobs = Vec::new();
    for _ in 0..300 {
        pool.resize(random.usize(1..12));
        jobs.extend((0..3).map(|_| pool.spawn_job(millis(random.u64(0..8)))));
        sleep(millis(2)).await;
    }
    pool.resize(1);
    assert!(join_all(jobs).await.iter().all(Result::is_ok));
    sleep(millis(10)).await;
    assert_eq!((pool.gauges(), pool.world().open), ([0, 1, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn the_next_connection_goes_to_the_line_that_holds_the_fewest_and_then_to_the_oldest() {
    let pool = Pool::new(3, |_| {});
    let ask = |label: &str| pool.spawn_as(borrower(Some(label.into()), None));
    let mut slow = join_all(["slow"; 3].map(ask)).await;
    let waiters = ["slow", "quick", "quick", "other"].map(ask);
    sleep(millis(1)).await;
    for served in [[false, true, false, false], [false, true, false, true], [true, true, false, true]] {
        slow.pop();
        sleep(millis(1)).await;
        assert_eq!(waiters.each_ref().map(|waiter| waiter.is_finished()), served);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_without_wasting_a_grant_start_no_spell() {
    let pool = Pool::new(1, |_| {});
    let jobs: Vec<_> = (0..50).map(|_| pool.spawn_job(millis(20))).collect();
    let _held = pool.acquire().await;
    for _ in 0..20 {
        assert!(timeout(millis(30), pool.acquire()).await.is_err());
        assert_eq!(pool.status().queue_mode, pgweir_engine::QueueMode::OldestFirst);
    }
    jobs.iter().for_each(|job| job.abort());
}
