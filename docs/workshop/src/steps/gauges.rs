//! Step 2: active, idle, total and waiting.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::yield_now;

use super::callers::Line;
use crate::scene::{Scene, a_moment};
use crate::subject::AnyPool;
use crate::track::tests;

tests![
    the_gauges_follow_each_acquire_and_release,
    waiting_counts_the_queue,
    a_connect_in_progress_is_not_yet_a_connection,
    a_connection_on_its_way_to_a_waiter_is_still_open,
    the_gauges_add_up_while_other_threads_use_the_pool,
];

async fn the_gauges_follow_each_acquire_and_release(scene: Scene) {
    let pool = scene.pool(5);
    pool.expect_gauges([0, 0, 0, 0], "A new pool has no connection. Total counts those that are open, not max_size.")
        .await;
    let (first, second) = (pool.borrow().await, pool.borrow().await);
    pool.expect_gauges([2, 0, 2, 0], "Two connections were opened, and both are lent out.").await;
    drop(first);
    pool.expect_gauges([1, 1, 2, 0], "One of two leases was dropped. Its connection is idle, and still open.").await;
    let third = pool.borrow().await;
    pool.expect_gauges([2, 0, 2, 0], "The idle connection was lent again, so nothing new was opened.").await;
    drop((second, third));
    pool.expect_gauges([0, 2, 2, 0], "Both leases were dropped. Keep every connection that comes back as idle.").await;
}

async fn waiting_counts_the_queue(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    let mut line = Line::of(3, &pool).await;
    pool.expect_gauges([1, 0, 1, 3], "The only connection is out, and three callers are waiting for it.").await;
    drop(lease);
    let _lease = line.expect(1, "The oldest waiter goes first.").await;
    pool.expect_gauges([1, 0, 1, 2], "The connection went straight to the first of three waiters, so it is active.")
        .await;
}

async fn a_connect_in_progress_is_not_yet_a_connection(scene: Scene) {
    let pool = scene.pool(2);
    let _lease = pool.borrow().await;
    scene.stall_next_connect();
    let _connecting = pool.call().await;
    scene.connect_has_stalled().await;
    let fault = "One connection is out, and a second caller is still connecting. That caller has a permit and no \
                 connection, and is not in the queue. Count a connection once the connect has succeeded.";
    pool.expect_gauges([1, 0, 1, 0], fault).await;
}

async fn the_gauges_add_up_while_other_threads_use_the_pool(scene: Scene) {
    let pool = scene.pool(3);
    // The connects come first, so that they take none of the time.
    drop((pool.borrow().await, pool.borrow().await, pool.borrow().await));
    let started = Instant::now();
    // Four borrowers are few enough that a connection is sometimes idle, and enough that one is sometimes handed off.
    let borrow_or_look = |pool: AnyPool, task: usize| async move {
        loop {
            if task < 4 {
                let _lease = pool.acquire().await;
                yield_now().await;
            }
            for _ in 0..if task < 4 { 1 } else { 100 } {
                let gauges = pool.gauges();
                assert!(
                    gauges.active + gauges.idle <= gauges.total && gauges.total <= 3,
                    "A pool with a max_size of 3 reported {gauges}, which cannot be true of any one moment. Read all \
                     four under one hold of the lock, and lower active before the connection goes anywhere else."
                );
            }
            if started.elapsed() > Duration::from_millis(500) {
                return;
            }
            yield_now().await;
        }
    };
    pool.on_many_threads(borrow_or_look, "Does reading the gauges change the pool?").await;
}

async fn a_connection_on_its_way_to_a_waiter_is_still_open(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    // Polled once, so it joins the queue, and never again.
    let mut waiter = pool.acquire();
    assert!((&mut waiter).now_or_never().is_none(), "The only connection was out, and a caller did not wait.");
    drop(lease);
    a_moment().await;
    let gauges = pool.gauges();
    assert!(
        (gauges.idle, gauges.total) == (0, 1),
        "The only connection has been sent to a waiter who has not woken yet, and the gauges read {gauges}. It is not \
         idle, and it is still open. Keep a count of its own for total, which is not always active plus idle."
    );
}
