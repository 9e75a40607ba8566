//! Step 5: a lease that stays out is reported.

use super::callers::served;
use super::scene::{Scene, WHICH_CLOCK, seconds, skip, soon};
use crate::subject::AnyPool;

tests![
    an_overdue_lease_is_reported_once,
    the_report_names_the_line_that_borrowed,
    a_lease_that_came_back_in_time_is_not_reported,
    the_timer_starts_when_the_connection_is_lent,
    the_timer_does_not_keep_a_dropped_pool_alive,
];

fn pool(scene: &Scene, max_size: usize) -> AnyPool {
    scene.pool_with(max_size, |config| config.leak_threshold = seconds(60))
}

/// Lets twice the threshold pass with one lease out, which leaves time for a pool that looks only now and then.
async fn expect_one_report(scene: &Scene) {
    skip(seconds(125)).await;
    let reports = scene.leaks().len();
    assert!(
        reports > 0,
        "leak_threshold is 60 s, a lease has been out for two minutes, and config.report_leak was not called. Nobody \
         called the pool in that time, so it takes a task of the pool's own to notice. {WHICH_CLOCK}"
    );
    assert!(
        reports == 1,
        "One lease is overdue, and there were {reports} reports. Report a lease only once, and forget a lease when it \
         is dropped."
    );
}

async fn an_overdue_lease_is_reported_once(scene: Scene) {
    let pool = pool(&scene, 1);
    let lease = pool.borrow().await;
    skip(seconds(50)).await;
    assert!(scene.leaks().is_empty(), "leak_threshold is 60 s, and a lease was reported within 50 s.");
    expect_one_report(&scene).await;
    pool.expect_gauges([1, 0, 1, 0], "A lease that has been reported is still out. A report only warns.").await;
    drop(lease);
    pool.borrow_or("A lease was reported and then dropped. Its connection should come back as any other does.").await;
}

async fn the_report_names_the_line_that_borrowed(scene: Scene) {
    let pool = pool(&scene, 1);
    let (acquire, line) = (pool.acquire(), line!());
    let _lease = served(acquire, "The pool was new.").await;
    expect_one_report(&scene).await;
    let site = scene.leaks()[0];
    assert!(
        (site.file(), site.line()) == (file!(), line),
        "The lease was borrowed at {}:{line}, and the report names {site}. Put #[track_caller] on acquire, and call \
         Location::caller() before the async block.",
        file!(),
    );
}

async fn a_lease_that_came_back_in_time_is_not_reported(scene: Scene) {
    let pool = pool(&scene, 3);
    let (first, _leaked, third) = (pool.borrow().await, pool.borrow().await, pool.borrow().await);
    drop((first, third));
    pool.expect_gauges([1, 2, 3, 0], "Two of three leases were dropped.").await;
    expect_one_report(&scene).await;
}

async fn the_timer_starts_when_the_connection_is_lent(scene: Scene) {
    let pool = pool(&scene, 1);
    let first = pool.borrow().await;
    let waiter = pool.call().await;
    skip(seconds(50)).await;
    drop(first);
    let _second = waiter.served("The lease ahead of it was dropped.").await;
    skip(seconds(50)).await;
    assert!(
        scene.leaks().is_empty(),
        "leak_threshold is 60 s. One caller held the connection for 50 s while another waited, who then held it for \
         50 s. Neither is overdue, yet there was a report. Time each lease from when it was lent."
    );
    expect_one_report(&scene).await;
}

async fn the_timer_does_not_keep_a_dropped_pool_alive(scene: Scene) {
    let pool = pool(&scene, 1);
    let lease = pool.borrow().await;
    expect_one_report(&scene).await;
    drop((lease, pool));
    assert!(
        soon(async || scene.network.open() == 0).await,
        "The pool and its leases were all dropped, and its connection is still open. A task that holds a Pool or an \
         Arc keeps the pool alive. Give the task a Weak, and hold what you upgrade it to only between sleeps."
    );
}
