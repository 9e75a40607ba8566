//! What time does to connections.

use futures_util::future::join_all;
use pgweir_engine::{Condition, Nanos, RetireReason};
use tokio::time::{Instant, sleep};

use crate::fake::{Pool, millis};

#[tokio::test(start_paused = true)]
async fn busy_connections_opened_together_retire_spread_out() {
    let pool = Pool::new(50, |settings| settings.max_lifetime = Nanos::seconds(10));
    let started = Instant::now();
    while started.elapsed() < millis(10_100) {
        join_all((0..50).map(|_| pool.spawn_job(millis(20)))).await;
    }
    let mut ages: Vec<_> = pool.world().closed_at.iter().map(|at| (*at - started).as_millis()).collect();
    assert!(ages.len() == 50 && ages.iter().all(|age| (9_000..10_050).contains(age)), "{ages:?}");
    ages.dedup_by_key(|age| *age / 100);
    assert!(ages.len() >= 5, "{ages:?}");
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_not_retired_under_its_borrower() {
    let pool = Pool::new(1, |settings| settings.max_lifetime = Nanos::seconds(2));
    let lease = pool.acquire().await.unwrap();
    sleep(millis(5_000)).await;
    assert_eq!(pool.metrics().retired(RetireReason::Lifetime), 0);
    drop(lease);
    assert_eq!((pool.metrics().retired(RetireReason::Lifetime), pool.status().idle), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn min_idle_is_filled_and_refilled_with_no_caller() {
    let pool = Pool::new(5, |settings| (settings.min_idle, settings.max_lifetime) = (3, Nanos::seconds(2)));
    sleep(millis(3_000)).await;
    assert_eq!((pool.gauges(), pool.world().opened), ([0, 3, 3, 0], 6));
}

#[tokio::test(start_paused = true)]
async fn after_a_burst_a_trickle_lets_the_pool_shrink_to_min_idle_with_no_churn() {
    let pool = Pool::new(10, |settings| {
        (settings.min_idle, settings.idle_timeout, settings.keepalive) = (2, Nanos::seconds(5), Nanos::seconds(1));
    });
    drop(pool.borrow(10).await);
    for _ in 0..300 {
        pool.spawn_job(millis(5)).await.unwrap();
        sleep(millis(100)).await;
    }
    assert_eq!((pool.status().total, pool.world().opened), (2, 10));
    assert_eq!(pool.metrics().retired(RetireReason::Idle), 8);
}

#[tokio::test(start_paused = true)]
async fn keepalive_finds_a_dead_connection_and_does_not_save_an_unused_one() {
    let pool = Pool::new(2, |settings| {
        (settings.keepalive, settings.idle_timeout) = (Nanos::seconds(1), Nanos::millis(4_500))
    });
    drop(pool.borrow(2).await);
    pool.world().closed_up_to = 1;
    sleep(millis(4_400)).await;
    assert!(pool.status().total == 1 && pool.world().pings >= 5);
    sleep(millis(200)).await;
    assert_eq!((pool.status().total, pool.metrics().retired(RetireReason::Idle)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_untidy_connection_is_tidied_once_within_a_second() {
    let pool = Pool::new(1, |_| {});
    pool.acquire().await.unwrap().condition = Condition::Untidy;
    sleep(millis(999)).await;
    assert_eq!(pool.world().pings, 1);
    sleep(millis(60_000)).await;
    assert_eq!(pool.world().pings, 1);
}

#[tokio::test(start_paused = true)]
async fn close_returns_as_soon_as_the_last_lease_is_back_or_at_the_end_of_its_grace() {
    for (job, abandoned, takes) in [(300, 0, 290..310), (60_000, 1, 1_000..1_010)] {
        let pool = Pool::new(2, |_| {});
        pool.spawn_job(millis(job));
        sleep(millis(5)).await;
        let started = Instant::now();
        assert_eq!(pool.0.close(Nanos::seconds(1)).await.map_or(0, |(status, _)| status.active), abandoned);
        assert!(takes.contains(&started.elapsed().as_millis()) && pool.gauges() == [0; 4], "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_reclaimed_only_once_it_has_stopped_running_sql() {
    let pool = Pool::new(1, |settings| settings.reclaim_after = Nanos::seconds(2));
    let lease = pool.acquire().await.unwrap();
    for runs in [10_000, 1, 1] {
        pool.run_sql(&lease, millis(runs)).await;
        sleep(millis(1_900)).await;
    }
    assert_eq!(pool.status().active, 1);
    sleep(millis(200)).await;
    assert_eq!(pool.status().active, 0);
}

#[tokio::test(start_paused = true)]
async fn retire_all_replaces_the_idle_now_and_the_leased_when_they_come_back() {
    let pool = Pool::new(3, |settings| settings.min_idle = 3);
    let mut leases = pool.borrow(3).await;
    leases.pop();
    pool.0.retire_all(RetireReason::Requested);
    sleep(millis(10)).await;
    assert_eq!((pool.gauges(), pool.world().opened), ([2, 1, 3, 0], 4));
    drop(leases);
    sleep(millis(10)).await;
    assert!(pool.borrow(3).await.iter().all(|lease| lease.number > 3));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_pool_can_be_made_smaller_and_larger_again() {
    let pool = Pool::new(5, |settings| settings.min_idle = 5);
    for size in [5, 2, 5] {
        pool.resize(size);
        sleep(millis(100)).await;
        assert_eq!((pool.status().total, pool.status().min_idle), (size, size));
    }
}
