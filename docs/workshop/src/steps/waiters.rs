//! Step 3: no permit is lost, wherever `acquire` ends.

use futures_util::FutureExt;
use tokio::task::yield_now;

use super::scene::{Scene, a_moment};
use crate::Error;
use crate::subject::AnyPool;

tests![
    a_failed_connect_gives_its_permit_back,
    the_permit_of_a_failed_connect_goes_to_a_waiter,
    a_caller_who_leaves_during_the_connect_gives_its_permit_back,
    a_waiter_who_leaves_is_no_longer_counted,
    a_waiter_who_leaves_just_after_its_turn_passes_the_connection_on,
    nothing_is_lost_when_callers_leave_on_many_threads,
];

const PASS_THE_ERROR_ON: &str = "The connect failed, so acquire should return the error from config.connect().";

async fn a_failed_connect_gives_its_permit_back(scene: Scene) {
    let pool = scene.pool(1);
    scene.fail_next_connect();
    let error = pool.call().await.refused(PASS_THE_ERROR_ON).await;
    assert!(matches!(error, Error::Database(_)), "The caller got \"{error}\". {PASS_THE_ERROR_ON}");
    let fault = "The pool has one permit. An earlier caller took it, its connect failed, and `?` returned from \
                 acquire without giving the permit back.";
    let _lease = pool.borrow_or(fault).await;
    pool.expect_gauges([1, 0, 1, 0], "One connect failed and one succeeded.").await;
}

async fn the_permit_of_a_failed_connect_goes_to_a_waiter(scene: Scene) {
    let pool = scene.pool(1);
    scene.fail_next_connect();
    let (first, second) = tokio::join!(biased; pool.call(), pool.call());
    first.refused(PASS_THE_ERROR_ON).await;
    let fault = "It was in the queue when the caller ahead of it failed to connect. No lease is out, so no release \
                 will ever wake it. Hand it the permit without a connection, so that it opens one.";
    second.served(fault).await;
}

async fn a_caller_who_leaves_during_the_connect_gives_its_permit_back(scene: Scene) {
    let pool = scene.pool(1);
    scene.stall_next_connect();
    let connecting = pool.call().await;
    scene.connect_has_stalled().await;
    let waiter = pool.call().await;
    connecting.leave().await;
    let fault = "The caller ahead of it had the only permit, and was dropped while it awaited the connect. The code \
                 after that await never ran. Only a Drop can give that permit back.";
    waiter.served(fault).await;
}

async fn a_waiter_who_leaves_is_no_longer_counted(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    let (first, second, third) = (pool.call().await, pool.call().await, pool.call().await);
    second.leave().await;
    let fault =
        "Three callers were waiting, and the second was dropped. Take a waiter out of the queue when it leaves.";
    pool.expect_gauges([1, 0, 1, 2], fault).await;
    first.leave().await;
    drop(lease);
    third.served("The two waiters ahead of it had left, and then the connection was released.").await;
}

async fn a_waiter_who_leaves_just_after_its_turn_passes_the_connection_on(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    // Polled once, so it joins the queue, and never again.
    let mut unlucky = pool.acquire();
    assert!((&mut unlucky).now_or_never().is_none(), "The only connection was out, and a caller did not wait.");
    let next = pool.call().await;
    drop(lease);
    a_moment().await;
    drop(unlucky);
    let fault = "The connection was sent to the waiter ahead of it, who was dropped before it could run. The send \
                 succeeded, so the connection was dropped with the channel, and its permit was lost. A waiter who \
                 leaves must look in its channel, and pass on what it finds.";
    let _lease = next.served(fault).await;
    pool.expect_gauges([1, 0, 1, 0], "The connection was passed on by a waiter who left, and is now lent out.").await;
}

async fn nothing_is_lost_when_callers_leave_on_many_threads(scene: Scene) {
    let pool = scene.pool(2);
    drop((pool.borrow().await, pool.borrow().await));
    pool.expect_gauges([0, 2, 2, 0], "Two leases were dropped.").await;
    let come_and_go = |pool: AnyPool, task: usize| async move {
        for round in 0..4_000 {
            let mut acquire = pool.acquire();
            let _lease_if_one_was_free = (&mut acquire).now_or_never();
            for _ in 0..=(task + round) % 3 {
                yield_now().await;
            }
        }
    };
    pool.on_many_threads(come_and_go, "None of them waits for the pool, so a lock must have stopped them.").await;
    let fault = "Callers came and left on four threads, and now all are gone. If this is the only test that fails, a \
                 permit is sent by another thread just after a leaving waiter has looked in its channel. Close the \
                 channel first, and then look.";
    pool.expect_gauges([0, 2, 2, 0], fault).await;
}
