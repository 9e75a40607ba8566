//! Opening connections, and finding dead ones.

use futures_util::future::join_all;
use pgweir_engine::{Condition, Nanos, Refusal, RetireReason};
use tokio::time::{Instant, sleep};

use crate::fake::{Fault, Pool, millis};

#[tokio::test(start_paused = true)]
async fn a_spike_is_served_by_the_warm_connections_and_barely_grows_the_pool() {
    let pool = Pool::new(50, |_| {});
    drop(pool.borrow(5).await);
    pool.world().connect_takes = millis(150);
    let started = Instant::now();
    let used = join_all((0..50).map(|_| pool.spawn_job(millis(2)))).await;
    assert!(used.into_iter().all(|number| number.unwrap() <= 5) && started.elapsed() < millis(40));
    sleep(millis(1_000)).await;
    assert_eq!(pool.status().total, 7);
}

#[tokio::test(start_paused = true)]
async fn lasting_demand_fills_a_large_pool_in_a_few_rounds() {
    let pool = Pool::new(100, |_| {});
    pool.world().connect_takes = millis(100);
    let started = Instant::now();
    let _leases = pool.borrow(100).await;
    assert!(started.elapsed() <= millis(800) && pool.world().attempts == 100, "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_outage_gets_few_attempts_and_service_resumes_soon_after_it() {
    let pool = Pool::new(10, |_| {});
    pool.world().fault = Some(Fault::Down);
    let Err(Refusal::TimedOut { pool: met, .. }) = pool.acquire().await else { panic!("it did not time out") };
    assert_eq!(met.1, Some(Fault::Down));

    let (attempts, jobs) = (pool.world().attempts, Vec::from_iter((0..500).map(|_| pool.spawn_job(millis(0)))));
    sleep(millis(3_000)).await;
    assert!(pool.world().attempts - attempts <= 32);
    pool.world().fault = None;
    let back = Instant::now();
    assert!(join_all(jobs).await.iter().all(Result::is_ok) && back.elapsed() <= millis(250));
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_fails_every_waiter_at_once_and_is_not_remembered_for_ever() {
    let pool = Pool::new(2, |_| {});
    pool.world().fault = Some(Fault::WrongPassword);
    let started = Instant::now();
    for waiter in join_all((0..10).map(|_| pool.spawn_acquire())).await {
        assert!(matches!(waiter.unwrap(), Err(Refusal::Connect(Fault::WrongPassword))));
    }
    assert!(started.elapsed() <= millis(1));
    pool.world().fault = None;
    assert!(pool.acquire().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_connect_that_hangs_does_not_stop_the_next() {
    let pool = Pool::new(2, |_| {});
    pool.world().connect_takes = millis(60_000);
    let waiter = pool.spawn_acquire();
    sleep(millis(1)).await;
    pool.world().connect_takes = millis(1);
    assert!(waiter.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_validation_pings_when_it_says() {
    for (trusted_for, pings) in [(Nanos::FOREVER, 0), (Nanos::millis(500), 1), (Nanos::ZERO, 2)] {
        let pool = Pool::new(1, |settings| settings.trusted_for = trusted_for);
        for pause in [100, 600, 0] {
            pool.spawn_job(millis(1)).await.unwrap();
            sleep(millis(pause)).await;
        }
        assert_eq!(pool.world().pings, pings, "{trusted_for:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_place_when_its_connection_fails_validation() {
    let pool = Pool::new(1, |_| {});
    drop(pool.acquire().await);
    pool.world().closed_up_to = 1;
    let (first, second) = (pool.spawn_acquire(), pool.spawn_acquire());
    let lease = first.await.unwrap().unwrap();
    assert!(lease.number == 2 && !second.is_finished());
}

#[tokio::test(start_paused = true)]
async fn ten_frozen_connections_cost_an_acquire_about_one_ping() {
    let pool = Pool::new(10, |_| {});
    drop(pool.borrow(10).await);
    pool.world().frozen_up_to = 10;
    sleep(millis(1_000)).await;
    let started = Instant::now();
    assert!(pool.acquire().await.unwrap().number > 10);
    assert!(started.elapsed() < millis(1_100), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_connection_keeps_its_place_until_it_has_closed() {
    let pool = Pool::new(2, |_| {});
    pool.world().close_takes = millis(300);
    for _ in 0..10 {
        pool.acquire().await.unwrap().condition = Condition::Unfit(RetireReason::Cancelled);
    }
    assert_eq!(pool.world().most_open, 2);
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_that_fails_gives_its_place_back() {
    let pool = Pool::new(1, |_| {});
    pool.acquire().await.unwrap().condition = Condition::Dirty;
    pool.world().frozen_up_to = 1;
    assert_eq!((pool.status().maintenance, pool.acquire().await.unwrap().number), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_try_that_misses_gets_a_connection_ready_for_the_next() {
    let pool = Pool::new(2, |_| {});
    for _ in 0..2 {
        assert!(pool.try_acquire().is_none() && pool.try_acquire().is_none());
        sleep(millis(5)).await;
        assert_eq!(pool.try_acquire().unwrap().number, 1);
        sleep(millis(1_000)).await;
    }
    assert_eq!(pool.world().attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failover_retires_the_idle_at_once_and_the_leased_on_their_return() {
    let pool = Pool::new(3, |settings| settings.acquire_timeout = Nanos::FOREVER);
    let mut leases = pool.borrow(3).await;
    leases.pop();
    leases.pop().unwrap().condition = Condition::Unfit(RetireReason::Failover);
    let fresh = pool.acquire().await.unwrap().number;
    drop(leases);
    assert_eq!((fresh, pool.metrics().retired(RetireReason::Failover), pool.status().idle), (4, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn after_a_password_changes_the_open_connections_still_serve_the_waiters() {
    let pool = Pool::new(10, |_| {});
    drop(pool.borrow(2).await);
    pool.world().fault = Some(Fault::WrongPassword);
    assert!(join_all((0..20).map(|_| pool.spawn_job(millis(5)))).await.iter().all(Result::is_ok));
    assert!(pool.world().attempts > 2);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_was_held_in_silence_is_pinged_for_a_waiter_although_a_slow_connect_is_on_its_way() {
    let pool = Pool::new(2, |settings| settings.acquire_timeout = Nanos::millis(500));
    let lease = pool.acquire().await.unwrap();
    pool.world().connect_takes = millis(900);
    sleep(millis(600)).await;
    let waiter = pool.spawn_acquire();
    sleep(millis(10)).await;
    drop(lease);
    assert_eq!((waiter.await.unwrap().unwrap().number, pool.world().pings), (1, 1));
}
