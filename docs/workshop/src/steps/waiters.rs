//! Step 3b: no permit is lost or made when a waiter leaves.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::yield_now;

use super::callers::Line;
use crate::examiner::suspect;
use crate::scene::{Scene, a_moment, seconds, skip};
use crate::subject::{AnyLease, AnyPool};
use crate::track::tests;

tests![
    a_waiter_who_leaves_is_no_longer_counted,
    a_waiter_who_leaves_just_after_its_turn_passes_the_connection_on,
    a_waiter_who_leaves_just_after_its_turn_passes_a_bare_permit_on,
    a_release_passes_over_a_waiter_who_is_just_leaving,
    nothing_is_lost_when_callers_leave_on_many_threads,
];

async fn a_waiter_who_leaves_is_no_longer_counted(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    let mut line = Line::of(5, &pool).await;
    line.leave(2).await;
    let fault = "Five callers were waiting, and the second was dropped. Take a waiter out of the queue when it leaves. \
                 It was sent nothing, so it has no permit to give back.";
    pool.expect_gauges([1, 0, 1, 4], fault).await;
    line.leave(1).await;
    drop(lease);
    for due in 3..=5 {
        line.expect(due, "Take out only the waiter who left, and keep the others in their order.").await;
    }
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
    pool.expect_no_room("A waiter who left passed on a connection, which has its permit with it.").await;
}

async fn a_waiter_who_leaves_just_after_its_turn_passes_a_bare_permit_on(scene: Scene) {
    let pool = scene.pool(1);
    scene.stall_next_connect();
    let connecting = pool.call().await;
    scene.connect_has_stalled().await;
    let mut unlucky = pool.acquire();
    assert!((&mut unlucky).now_or_never().is_none(), "The only permit was taken, and a caller did not wait.");
    let next = pool.call().await;
    connecting.leave().await;
    drop(unlucky);
    let fault = "A connect was abandoned, and its bare permit was sent to the waiter ahead of this one, who was \
                 dropped before it could run. A permit with no connection must be passed on just as a connection is.";
    next.served(fault).await;
}

/// A waker that has another thread drop a lease. A channel drops its waker as it closes, so the release comes when a
/// waiter has closed its channel and is still in the queue.
struct ReleaseOnDrop(Mutex<Option<AnyLease>>);

impl Wake for ReleaseOnDrop {
    fn wake(self: Arc<Self>) {}
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        let lease = self.0.get_mut().expect("it is never locked").take();
        let (runtime, (done, is_done)) = (Handle::current(), mpsc::channel());
        thread::spawn(move || {
            let _in_runtime = runtime.enter();
            drop(lease);
            done.send(())
        });
        // A waiter may fairly hold the lock as it closes its channel. The release then has to come after it has left.
        is_done.recv_timeout(Duration::from_secs(1)).ok();
    }
}

async fn a_release_passes_over_a_waiter_who_is_just_leaving(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.acquire_timeout = seconds(60));
    let waker = Waker::from(Arc::new(ReleaseOnDrop(Mutex::new(Some(pool.borrow().await)))));
    let mut leaving = pool.acquire();
    let polled = leaving.poll_unpin(&mut Context::from_waker(&waker));
    assert!(polled.is_pending(), "The only connection was out, and a caller did not wait.");
    // From step 4 on, a timer has a copy of the waker until it goes off. The channel's must be the last.
    skip(seconds(61)).await;
    let mut line = Line::of(2, &pool).await;
    line.leave(2).await;
    pool.expect_gauges([1, 0, 1, 2], "One of three waiters was dropped. Take it out of the queue.").await;

    let fault = "Another thread dropped the lease when the first of two waiters had closed its channel, and had not \
                 yet left the queue. If `send` fails, take the permit out of its error and try the next waiter, until \
                 one takes it or none is left.";
    suspect(fault);
    drop((waker, leaving));
    pool.expect_gauges([1, 0, 1, 0], fault).await;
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
