//! Step 6: `max_lifetime`, and validation.

use super::callers::Line;
use crate::scene::{PING_AFTER, REPLY_TIMEOUT, SHOULD_WORK, Scene, WHICH_CLOCK, leap, run, seconds, skip, soon};
use crate::subject::AnyPool;
use crate::track::tests;

tests![
    a_connection_that_broke_in_use_is_not_lent_again,
    a_connection_that_died_while_idle_is_replaced,
    a_ping_is_sent_only_after_a_quiet_spell_and_has_a_deadline,
    callers_who_leave_during_a_ping_are_not_stuck_with_a_dead_connection,
    acquire_timeout_covers_the_ping,
    a_connection_is_replaced_at_max_lifetime_but_never_under_a_borrower,
    an_idle_connection_is_closed_at_max_lifetime,
    a_young_connection_is_kept_among_old_ones,
    a_replacement_that_fails_to_connect_loses_no_permit,
];

const KEEPS_ITS_PERMIT: &str = "A caller who retires a connection keeps its permit, so do not give that back as well.";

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
    lease.run("select 1").await.expect_err("the session has ended");
    let mut line = Line::of(2, &pool).await;
    drop(lease);
    let mut lease = line.expect(1, "A caller who is sent a broken connection keeps the permit, and connects.").await;
    let fault = "The last borrower had already found this connection broken, so is_closed() was true. Check that \
                 before you lend, even when a connection goes straight to a waiter.";
    run(&mut lease, "select 1", fault).await;
    pool.expect_gauges([1, 0, 1, 1], "A broken connection was replaced. Lower total when you retire one.").await;
    pool.expect_no_room(KEEPS_ITS_PERMIT).await;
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
         until the connection is used, so ping it before you lend it. timeout gives a Result inside a Result, and only \
         Ok(Ok(())) means that the ping was answered. {WHICH_CLOCK}"
    );
    run(&mut lease, "select 1", &fault).await;
    pool.expect_gauges([1, 0, 1, 0], "A dead connection was replaced. Lower total when you retire one.").await;
    pool.expect_no_room(KEEPS_ITS_PERMIT).await;
}

async fn a_ping_is_sent_only_after_a_quiet_spell_and_has_a_deadline(scene: Scene) {
    let pool = scene.pool(1);
    // From step 7 on, a lease that has run SQL comes back by another way than one that has not.
    for runs_sql in [false, true] {
        let mut lease = pool.borrow().await;
        if runs_sql {
            run(&mut lease, "select 1", SHOULD_WORK).await;
        }
        skip(2 * PING_AFTER).await;
        drop(lease);
        pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;
        scene.network.freeze();
        let fault = "The connection had only just been released, so it needed no ping. The test had silenced it to see \
                     whether you would send one. Measure ping_after from the last release, and note the time of every \
                     release, whether or not its borrower ran SQL.";
        let lease = pool.borrow_or(fault).await;
        scene.network.thaw();
        drop(lease);
        pool.expect_gauges([0, 1, 1, 0], "The only lease was dropped.").await;
    }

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
    pool.expect_no_room(KEEPS_ITS_PERMIT).await;
}

async fn a_connection_is_replaced_at_max_lifetime_but_never_under_a_borrower(scene: Scene) {
    let pool = scene.pool_with(1, |config| config.max_lifetime = seconds(100));
    let backend = leave_one_idle(&pool).await;
    // Longer than `ping_after`, so the connection is pinged before its second loan.
    skip(seconds(70)).await;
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
         connect, and neither a ping nor a release starts it again. A busy pool's connections are never idle, so check \
         the age each time you lend. {WHICH_CLOCK}"
    );
    pool.expect_gauges([1, 0, 1, 0], "An old connection was replaced. Lower total when you retire one.").await;
    pool.expect_no_room(KEEPS_ITS_PERMIT).await;
}

async fn an_idle_connection_is_closed_at_max_lifetime(scene: Scene) {
    let pool = scene.pool_with(2, |config| config.max_lifetime = seconds(100));
    drop((pool.borrow().await, pool.borrow().await));
    pool.expect_gauges([0, 2, 2, 0], "Both leases were dropped.").await;
    leap(seconds(101)).await;
    skip(seconds(104)).await;
    assert!(
        soon(async || scene.network.open() == 0).await,
        "max_lifetime is 100 s, and an idle connection is still open after twice that. Nobody has called the pool, so \
         this is work for the housekeeper. Have it wake often, however long leak_threshold is. {WHICH_CLOCK}"
    );
    pool.expect_gauges([0, 0, 0, 0], "Both connections were closed for their age. Lower total for each.").await;
    let fault = "Two idle connections were closed for their age. The permit of each should have become spare.";
    let _leases = (pool.borrow_or(fault).await, pool.borrow_or(fault).await);
    pool.expect_no_room("The housekeeper gives back one permit for each connection that it retires.").await;
}

async fn a_young_connection_is_kept_among_old_ones(scene: Scene) {
    let pool = scene.pool_with(3, |config| config.max_lifetime = seconds(200));
    let (old, also_old) = (pool.borrow().await, pool.borrow().await);
    skip(seconds(150)).await;
    let young = pool.borrow().await;
    drop((old, young, also_old));
    pool.expect_gauges([0, 3, 3, 0], "Three leases were dropped, and no connection had reached max_lifetime.").await;
    skip(seconds(155)).await;
    let fault = "max_lifetime is 200 s. Three idle connections are 305, 155 and 305 s old, in the order in which they \
                 came back. The idle list is not in order of age, so look at each, and retire only the old ones. \
                 Measure age from the connect, and not from the last release.";
    pool.expect_gauges([0, 1, 1, 0], fault).await;
}

async fn acquire_timeout_covers_the_ping(scene: Scene) {
    let pool =
        scene.pool_with(1, |config| (config.acquire_timeout, config.reply_timeout) = (seconds(60), seconds(600)));
    leave_one_idle(&pool).await;
    scene.network.freeze();
    skip(PING_AFTER + seconds(1)).await;
    let caller = pool.call().await;
    assert!(caller.is_waiting(), "A connection that had been idle for ping_after was lent without a ping.");
    pool.expect_gauges([0, 0, 1, 0], "The only connection is being pinged. It is open, and neither lent nor idle.")
        .await;
    skip(seconds(61)).await;
    caller.refused("Its ping has had no answer for all of acquire_timeout. Put the ping inside that deadline.").await;
}

async fn a_replacement_that_fails_to_connect_loses_no_permit(mut scene: Scene) {
    let pool = scene.pool(1);
    let backend = leave_one_idle(&pool).await;
    scene.terminate(backend).await;
    skip(PING_AFTER + seconds(1)).await;
    scene.fail_next_connect();
    pool.call().await.refused("The idle connection was dead, and the connect that was to replace it failed.").await;
    let fault = "A dead connection was retired, and the connect that was to replace it failed. Lower total once, and \
                 let step 3a's guard give back the permit, with no connection in it.";
    pool.expect_gauges([0, 0, 0, 0], fault).await;
    let _lease = pool.borrow_or(fault).await;
    pool.expect_no_room(fault).await;
}
