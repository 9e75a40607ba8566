//! Step 5: a lease that stays out is reported.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tokio::time::Instant;

use super::callers::served;
use crate::scene::{PATIENCE, Scene, WHICH_CLOCK, leap, seconds, skip, soon};
use crate::subject::AnyPool;
use crate::track::tests;

tests![
    an_overdue_lease_is_reported_once,
    the_report_names_the_line_that_borrowed,
    every_overdue_lease_gets_a_report_of_its_own,
    a_lease_that_came_back_in_time_is_not_reported,
    a_threshold_need_not_be_whole_seconds,
    the_timer_starts_when_the_connection_is_lent,
    the_report_is_made_with_the_lock_released,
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
    // The connection has had another borrower, whose line is not the one to blame.
    drop(pool.borrow().await);
    let (acquire, line) = (pool.acquire(), line!());
    let _lease = served(acquire, "The only lease had been dropped.").await;
    expect_one_report(&scene).await;
    let site = scene.leaks()[0];
    assert!(
        (site.file(), site.line()) == (file!(), line),
        "The lease was borrowed at {}:{line}, and the report names {site}. Put #[track_caller] on acquire, and call \
         Location::caller() before the async block. Keep the line with the lease, and \
         not with the connection.",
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

async fn a_threshold_need_not_be_whole_seconds(scene: Scene) {
    let threshold = Duration::from_millis(60_999);
    let pool = scene.pool_with(1, |config| config.leak_threshold = threshold);
    // So that no connect comes between asking and being served.
    drop(pool.borrow().await);
    let (asked_at, _lease) = (Instant::now(), pool.borrow().await);
    skip(Duration::from_millis(60_200)).await;
    // On a busy machine, real time may have made up the difference.
    assert!(
        scene.leaks().is_empty() || asked_at.elapsed() >= threshold,
        "leak_threshold is 60.999 s, and a lease was reported within 60.2 s. Compare the Durations themselves. \
         as_secs() rounds down, so a threshold of half a second would report every lease."
    );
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

async fn every_overdue_lease_gets_a_report_of_its_own(scene: Scene) {
    let pool = pool(&scene, 3);
    let (first, _second) = (pool.borrow().await, pool.borrow().await);
    drop(first);
    let _third = pool.borrow().await;
    leap(seconds(61)).await;
    skip(seconds(125)).await;
    let reports = scene.leaks().len();
    assert!(
        reports == 2,
        "Two leases from one line are overdue, and there were {reports} reports. Keep a record of each lease, under a \
         number that no other has had. Neither the line nor the count of records will do for that. When several are \
         overdue at one look, report them all. {WHICH_CLOCK}"
    );
    let _fourth = pool.borrow().await;
    skip(seconds(125)).await;
    assert!(scene.leaks().len() == 3, "A third lease leaked later, and was not reported once. Go on looking.");
}

async fn the_report_is_made_with_the_lock_released(scene: Scene) {
    let (shared, was_free) = (Arc::new(OnceLock::<AnyPool>::new()), Arc::new(OnceLock::new()));
    let (pool, verdict) = (shared.clone(), was_free.clone());
    // On another thread, since this one would wait for ever for a lock that it holds.
    let read_the_gauges = move |_| {
        let (pool, (sender, receiver)) = (pool.clone(), mpsc::channel());
        thread::spawn(move || sender.send(pool.wait().gauges()));
        verdict.get_or_init(|| receiver.recv_timeout(PATIENCE).is_ok());
    };
    let pool = shared.get_or_init(|| {
        scene.pool_with(1, |config| (config.leak_threshold, config.on_leak) = (seconds(60), Arc::new(read_the_gauges)))
    });
    let _lease = pool.borrow().await;
    skip(seconds(125)).await;
    assert!(was_free.get().is_some(), "A lease has been out for twice leak_threshold, and was not reported.");
    assert!(
        was_free.get() == Some(&true),
        "config.report_leak was called while the pool's mutex was locked. It runs the user's code, which here reads \
         the gauges, and so deadlocks. Collect the overdue leases in a statement of their own, and report them \
         afterwards. A lock that is taken in the head of a `for` is held for the whole loop."
    );
}
