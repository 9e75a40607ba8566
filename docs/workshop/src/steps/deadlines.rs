//! Step 4: `acquire_timeout` and `max_waiters`.

use super::callers::Line;
use crate::Error;
use crate::scene::{Scene, WHICH_CLOCK, seconds, skip};
use crate::track::tests;

tests![
    a_waiter_gets_an_error_at_the_deadline,
    one_deadline_covers_the_queue_and_the_connect,
    a_caller_who_finds_the_queue_full_is_refused_at_once,
    with_no_room_to_wait_a_free_connection_is_still_lent,
];

async fn a_waiter_gets_an_error_at_the_deadline(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.acquire_timeout = seconds(60));
    let lease = pool.borrow().await;
    let waiter = pool.call().await;
    skip(seconds(50)).await;
    assert!(waiter.is_waiting(), "acquire_timeout is 60 s, and a waiter's acquire ended within 50 s.");
    let mut later = Line::of(2, &pool).await;
    skip(seconds(11)).await;
    let fault = format!(
        "Before that, the test had skipped 61 s. acquire_timeout is 60 s, so Error::TimedOut is due. {WHICH_CLOCK}"
    );
    match waiter.refused(&fault).await {
        Error::TimedOut(gauges) => assert!(
            (gauges.active, gauges.total) == (1, 1) && gauges.waiting >= 2,
            "The error says {gauges}, while the only connection was lent out and two later callers were waiting. Read \
             the gauges at the deadline, and not before the wait."
        ),
        other => panic!("The caller got \"{other}\". {fault}"),
    }
    later.leave(1).await;
    later.leave(2).await;
    drop(lease);
    pool.expect_gauges([0, 1, 1, 0], "One waiter timed out and two left, and then the lease was dropped.").await;
}

async fn one_deadline_covers_the_queue_and_the_connect(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.acquire_timeout = seconds(60));
    scene.stall_next_connect();
    let first = pool.call().await;
    scene.connect_has_stalled().await;
    scene.stall_next_connect();
    skip(seconds(20)).await;
    let second = pool.call().await;
    skip(seconds(41)).await;
    first.refused("Its connect hung for all of acquire_timeout. The deadline must cover the connect too.").await;
    skip(seconds(20)).await;
    let fault = "acquire_timeout is 60 s. It spent 40 s in the queue, and then 20 s in a connect that hung. Put one \
                 timeout around all of acquire, and not one around each part.";
    second.refused(fault).await;
    let _lease =
        pool.borrow_or("Two callers timed out while connecting. Each should have given the permit back.").await;
    pool.expect_no_room("A timeout drops the guard, which gives the permit back. Do not do it by hand as well.").await;
}

async fn a_caller_who_finds_the_queue_full_is_refused_at_once(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.max_waiters = 2);
    let _lease = pool.borrow().await;
    let (first, second) = (pool.call().await, pool.call().await);
    assert!(first.is_waiting() && second.is_waiting(), "max_waiters is 2, so two callers should be allowed to wait.");
    let fault = "max_waiters is 2 and two were already waiting, so a third should get Error::QueueFull.";
    let error = pool.call().await.refused(fault).await;
    assert!(matches!(error, Error::QueueFull), "The caller got \"{error}\". {fault}");
    first.leave().await;
    assert!(pool.call().await.is_waiting(), "One of two waiters left, yet the next caller found no room to wait.");
}

async fn with_no_room_to_wait_a_free_connection_is_still_lent(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.max_waiters = 0);
    let lease = pool.borrow_or("A permit was free. Check max_waiters only when the caller would have to wait.").await;
    pool.call().await.refused("max_waiters is 0 and the only connection is out, so Error::QueueFull is due.").await;
    drop(lease);
    pool.expect_gauges([0, 1, 1, 0], "A caller was refused, and then the only lease was dropped.").await;
    pool.borrow_or("A connection was idle. Check max_waiters only when the caller would have to wait.").await;
}
