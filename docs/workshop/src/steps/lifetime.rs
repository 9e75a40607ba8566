//! Step 6: `max_lifetime`, and validation.

use super::scene::{PING_AFTER, REPLY_TIMEOUT, SHOULD_WORK, Scene, WHICH_CLOCK, run, seconds, skip, soon};
use crate::subject::AnyPool;

tests![
    a_connection_that_broke_in_use_is_not_lent_again,
    a_connection_that_died_while_idle_is_replaced,
    a_ping_is_sent_only_after_a_quiet_spell_and_has_a_deadline,
    callers_who_leave_during_a_ping_are_not_stuck_with_a_dead_connection,
    a_connection_is_replaced_at_max_lifetime_but_never_under_a_borrower,
    an_idle_connection_is_closed_at_max_lifetime,
];

/// Leaves the pool with one idle connection, and returns the id of its backend.
async fn leave_one_idle(pool: &AnyPool) -> i32 {
    let backend = pool.borrow().await.backend_pid();
    pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;
    backend
}

async fn a_connection_that_broke_in_use_is_not_lent_again(mut scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    scene.terminate(lease.backend_pid()).await;
    lease.batch_execute("select 1").await.expect_err("the session has ended");
    let waiter = pool.call().await;
    drop(lease);
    let mut lease = waiter.served("The only connection broke. Its permit should go to the waiter.").await;
    let fault = "The last borrower had already found this connection broken, so is_closed() was true. Check that \
                 before you lend, even when a connection goes straight to a waiter.";
    run(&mut lease, "select 1", fault).await;
    pool.expect_gauges([1, 0, 1, 0], "A broken connection was replaced. Lower total when you retire one.").await;
}

async fn a_connection_that_died_while_idle_is_replaced(mut scene: Scene) {
    let pool = scene.pool(1);
    let backend = leave_one_idle(&pool).await;
    skip(PING_AFTER + seconds(1)).await;
    let mut lease = pool.borrow().await;
    assert!(lease.backend_pid() == backend, "A connection that would have answered a ping was replaced. Lend it.");
    run(&mut lease, "select 1", SHOULD_WORK).await;
    drop(lease);
    pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;

    scene.terminate(backend).await;
    skip(PING_AFTER + seconds(1)).await;
    let mut lease = pool.borrow_or("When a ping fails, open a new connection with the same permit.").await;
    let fault = format!(
        "The server had ended this session while it sat idle for longer than ping_after. is_closed() cannot know that \
         until the connection is used, so ping it before you lend it. {WHICH_CLOCK}"
    );
    run(&mut lease, "select 1", &fault).await;
    pool.expect_gauges([1, 0, 1, 0], "A dead connection was replaced. Lower total when you retire one.").await;
}

async fn a_ping_is_sent_only_after_a_quiet_spell_and_has_a_deadline(scene: Scene) {
    let pool = scene.pool(1);
    let lease = pool.borrow().await;
    skip(2 * PING_AFTER).await;
    drop(lease);
    pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;
    scene.network.freeze();
    let fault = "The connection had only just been released, so it needed no ping. The test had silenced it to see \
                 whether you would send one. Measure ping_after from the last release.";
    let lease = pool.borrow_or(fault).await;
    scene.network.thaw();
    drop(lease);
    pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;

    scene.network.freeze();
    skip(PING_AFTER + seconds(1)).await;
    let caller = pool.call().await;
    skip(3 * REPLY_TIMEOUT).await;
    let fault = "The network had silently stopped carrying the idle connection, so no answer will ever come. Give the \
                 ping a deadline of reply_timeout, and then drop the connection. Its close() would wait as well.";
    run(&mut caller.served(fault).await, "select 1", fault).await;
}

async fn callers_who_leave_during_a_ping_are_not_stuck_with_a_dead_connection(scene: Scene) {
    let pool = scene.pool(1);
    leave_one_idle(&pool).await;
    scene.network.freeze();
    skip(PING_AFTER + seconds(1)).await;
    let impatient = pool.call().await;
    assert!(impatient.is_waiting(), "A connection that had been idle for ping_after was lent without a ping.");
    impatient.leave().await;
    let fault = "The caller before it left during a ping that got no answer. If each caller starts a new ping and \
                 leaves before its deadline, the dead connection stays for ever. Retire a connection whose ping was \
                 abandoned, which is_busy() tells you, and keep its permit.";
    let mut lease = pool.borrow_or(fault).await;
    run(&mut lease, "select 1", fault).await;
    let fault = "A caller left during a ping, and that connection was replaced. Lower total when you retire one, even \
                 in a guard.";
    pool.expect_gauges([1, 0, 1, 0], fault).await;
}

async fn a_connection_is_replaced_at_max_lifetime_but_never_under_a_borrower(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.max_lifetime = seconds(100));
    let lease = pool.borrow().await;
    let backend = lease.backend_pid();
    skip(seconds(70)).await;
    drop(lease);
    let mut lease = pool.borrow().await;
    assert!(lease.backend_pid() == backend, "max_lifetime is 100 s, and a connection was replaced after 70 s.");
    skip(seconds(40)).await;
    run(&mut lease, "select 1", "It passed max_lifetime while it was lent out. Wait until it comes back.").await;
    let waiter = pool.call().await;
    drop(lease);
    let lease = waiter.served("An old connection came back. Its permit should go to the waiter.").await;
    assert!(
        lease.backend_pid() != backend,
        "max_lifetime is 100 s, and a connection that was opened 110 s ago went to a waiter. Age runs from the \
         connect, and a busy pool's connections are never idle, so check it each time you lend. {WHICH_CLOCK}"
    );
    pool.expect_gauges([1, 0, 1, 0], "An old connection was replaced. Lower total when you retire one.").await;
}

async fn an_idle_connection_is_closed_at_max_lifetime(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.max_lifetime = seconds(100));
    leave_one_idle(&pool).await;
    skip(seconds(205)).await;
    assert!(
        soon(async || scene.network.open() == 0).await,
        "max_lifetime is 100 s, and an idle connection is still open after twice that. Nobody has called the pool, so \
         this is work for a task of the pool's own. {WHICH_CLOCK}"
    );
    pool.expect_gauges([0, 0, 0, 0], "The only connection was closed for its age.").await;
    pool.borrow_or("The only connection was closed for its age. Its permit should have become spare.").await;
}
