//! Step 1: the limit, the queue and the guard.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};
use std::{hint, thread};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::yield_now;

use super::callers::{Line, served};
use crate::scene::{Scene, a_moment, run};
use crate::subject::AnyPool;
use crate::track::tests;

tests![
    a_lease_is_a_working_connection,
    a_released_connection_is_lent_again,
    a_caller_waits_while_max_size_connections_are_out,
    waiters_are_served_in_the_order_in_which_they_came,
    a_newcomer_cannot_overtake_a_waiter,
    a_slow_connect_counts_towards_the_limit_and_holds_up_nobody_else,
    many_threads_can_share_the_pool,
    a_caller_who_comes_just_as_another_thread_releases_is_served,
];

const TO_A_WAITER: &str = "A lease was dropped while a caller waited. Its connection should go to that caller.";

async fn a_lease_is_a_working_connection(scene: Scene) {
    let pool = scene.pool(2);
    let (mut first, second) = (pool.borrow().await, pool.borrow().await);
    run(&mut first, "select 1", "A lease should dereference to a connection from config.connect().").await;
    assert!(first.backend_pid() != second.backend_pid(), "Two leases that were out at once had the same connection.");
}

async fn a_released_connection_is_lent_again(scene: Scene) {
    let pool = scene.pool(10);
    for _ in 0..6 {
        drop(pool.borrow().await);
        a_moment().await;
    }
    // One is enough. A pool that is still cleaning the last connection, as in step 7, may fairly open a second.
    let opened = scene.network.opened();
    assert!(
        opened <= 2,
        "Six callers borrowed one after another, and the pool opened {opened} connections. One would do. Keep a \
         connection when its lease is dropped, and open a new one only when none is idle. If you are on step 6 or 7, \
         your new code may be retiring connections that work."
    );
}

async fn a_caller_waits_while_max_size_connections_are_out(scene: Scene) {
    let pool = scene.pool(2);
    let (first, _second) = (pool.borrow().await, pool.borrow().await);
    let third = pool.call().await;
    a_moment().await;
    assert!(
        scene.network.opened() == 2,
        "max_size is 2 and both connections were out, yet the pool opened another. Count the permits, and make a \
         caller wait when none is left."
    );
    assert!(third.is_waiting(), "Both connections were out, and a third caller's acquire returned. It should wait.");
    drop(first);
    third.served(TO_A_WAITER).await;
}

async fn waiters_are_served_in_the_order_in_which_they_came(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    let mut line = Line::of(6, &pool).await;
    drop(lease);
    for due in 1..=6 {
        line.expect(due, "Add waiters at one end of the queue, and serve them from the other.").await;
    }
}

async fn a_newcomer_cannot_overtake_a_waiter(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    let waiter = pool.call().await;
    drop(lease);
    // The waiter's task has been woken, and has not run yet.
    let mut newcomer = pool.acquire();
    assert!(
        (&mut newcomer).now_or_never().is_none(),
        "A lease was dropped while a caller waited, and a newcomer took the connection before that caller could run. \
         Send the connection itself to the waiter. Do not make it idle and wake the waiter to fetch it."
    );
    drop(waiter.served(TO_A_WAITER).await);
    served(newcomer, TO_A_WAITER).await;
}

async fn a_slow_connect_counts_towards_the_limit_and_holds_up_nobody_else(scene: Scene) {
    let pool = scene.pool(2);
    scene.stall_next_connect();
    let _slow = pool.call().await;
    scene.connect_has_stalled().await;
    let fault = "Another caller's connect was hanging, and there was room for a second. Do not hold a lock while you \
                 connect.";
    let _second = pool.borrow_or(fault).await;
    let _third = pool.call().await;
    a_moment().await;
    assert!(
        scene.network.opened() == 2,
        "max_size is 2. One connection was out and one was being opened, yet the pool began a third. Take the permit \
         before you connect, and not after."
    );
}

async fn many_threads_can_share_the_pool(scene: Scene) {
    let pool = scene.pool(3);
    let borrow_often = |pool: AnyPool, _| async move {
        for _ in 0..100 {
            let _lease = pool.acquire().await.unwrap_or_else(|error| panic!("A caller got the error \"{error}\"."));
            yield_now().await;
        }
    };
    let under_one_lock = "Look for a connection, take a permit or join the queue under one hold of the lock. If you \
                          unlock in between, another thread can change what you saw.";
    pool.on_many_threads(borrow_often, under_one_lock).await;
    let opened = scene.network.opened();
    assert!(opened <= 3, "max_size is 3, and the pool opened {opened} connections. {under_one_lock}");
}

/// Among many callers, a later release would rescue one who had missed this one. So here there is only one.
async fn a_caller_who_comes_just_as_another_thread_releases_is_served(scene: Scene) {
    let spin = |times: usize| (0..times).for_each(|_| hint::spin_loop());
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    let (runtime, (releaser, leases)) = (Handle::current(), mpsc::channel());
    // It never sleeps, since waking a thread takes far longer than the gap that the release must fall into.
    thread::spawn(move || {
        let _in_runtime = runtime.enter();
        loop {
            match leases.try_recv() {
                Ok((_lease, delay)) => spin(delay),
                Err(TryRecvError::Empty) => hint::spin_loop(),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    });
    let fault = "Another thread dropped the only lease just as this caller came, and the two missed each other. See \
                 that nothing is free and join the queue under one hold of the lock. Likewise, see that nobody waits \
                 and make the connection idle under one hold.";
    let started = Instant::now();
    for round in (0..).take_while(|_| started.elapsed() < Duration::from_millis(500)) {
        // The two delays move the release to and fro across the acquire.
        releaser.send((lease, round % 401)).expect("the thread runs until the test ends");
        spin(round % 97);
        lease = pool.borrow_or(fault).await;
    }
}
