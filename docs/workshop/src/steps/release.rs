//! Step 7: what a borrower leaves behind.

use crate::scene::{REPLY_TIMEOUT, SHOULD_WORK, Scene, a_moment, run, skip, soon};
use crate::subject::{AnyLease, AnyPool};
use crate::track::tests;

tests![
    an_open_transaction_is_rolled_back,
    a_failed_transaction_is_rolled_back,
    a_role_and_a_setting_do_not_reach_the_next_borrower,
    a_rollback_is_followed_by_the_reset,
    a_lock_is_freed_even_if_nobody_borrows_again,
    an_abandoned_statement_is_stopped_on_the_server,
    cleaning_keeps_the_permit_and_has_a_deadline,
    a_connection_whose_cleaning_fails_is_retired,
    closing_keeps_the_permit_and_has_a_deadline,
];

/// Releases the pool's only connection to a waiter, and returns that waiter's lease.
async fn pass_on(pool: &AnyPool, lease: AnyLease) -> AnyLease {
    let (backend, waiter) = (lease.backend_pid(), pool.call().await);
    drop(lease);
    let lease = waiter.served("The last borrower had finished. Give the connection back once it is clean.").await;
    assert!(
        lease.backend_pid() == backend,
        "The next borrower got a new connection, though the old one could have been cleaned. If your cleaning failed, \
         print its error. The server refuses `discard all` in a transaction, or in one string with other SQL."
    );
    lease
}

async fn current_user(lease: &mut AnyLease) -> String {
    run(lease, "select current_user", SHOULD_WORK).await.unwrap_or_default()
}

async fn an_open_transaction_is_rolled_back(scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    let table = format!("half_done_{}", lease.backend_pid());
    run(&mut lease, &format!("begin; create table {table} ()"), SHOULD_WORK).await;
    let mut next = pass_on(&pool, lease).await;
    assert!(
        !next.in_transaction(),
        "A borrower began a transaction and dropped its lease. The next borrower is now inside that transaction, and \
         its commit would save the first one's half-done work. Roll back before you lend the connection again."
    );
    let found = run(&mut next, &format!("select to_regclass('{table}')"), SHOULD_WORK).await;
    assert!(found.is_none(), "A borrower left a transaction open, and the pool committed it. Roll it back.");
}

async fn a_failed_transaction_is_rolled_back(scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    lease.run("begin; select 1 / 0").await.expect_err("nothing divides by zero");
    let fault = "The borrower before it had an error inside a transaction. The server now refuses every statement \
                 until a rollback.";
    run(&mut pass_on(&pool, lease).await, "select 1", fault).await;
}

async fn a_role_and_a_setting_do_not_reach_the_next_borrower(scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    run(&mut lease, "create temp table basket (); set role pg_monitor", SHOULD_WORK).await;
    run(&mut lease, "select set_config('app.tenant', 'acme', false)", SHOULD_WORK).await;
    let mut next = pass_on(&pool, lease).await;
    let user = current_user(&mut next).await;
    assert!(
        user == "postgres",
        "A borrower ran `set role`, and the next borrower runs as {user}, with that role's rights. Reset the session \
         with `discard all`."
    );
    let tenant = run(&mut next, "select current_setting('app.tenant', true)", SHOULD_WORK).await.unwrap_or_default();
    assert!(tenant.is_empty(), "The last borrower's setting app.tenant is still {tenant:?}. `discard all` resets it.");
    let table = run(&mut next, "select to_regclass('pg_temp.basket')", SHOULD_WORK).await;
    assert!(table.is_none(), "The last borrower's temporary table is still there. `discard all` drops it.");
}

async fn a_lock_is_freed_even_if_nobody_borrows_again(mut scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    let key = lease.backend_pid();
    run(&mut lease, &format!("select pg_advisory_lock({key})"), SHOULD_WORK).await;
    drop(lease);
    assert!(
        soon(async || scene.ask(&format!("select pg_try_advisory_lock({key})")).await).await,
        "A borrower took a lock and dropped its lease. The idle connection still holds the lock, so every other client \
         that needs it must wait. Clean a connection when it is released, and not when it is next borrowed."
    );
    let fault = "The lock is free, and the connection should now be clean and idle. If total is 0, it was retired. If \
                 that is because your cleaning failed, print its error.";
    pool.expect_gauges([0, 1, 1, 0], fault).await;
}

async fn an_abandoned_statement_is_stopped_on_the_server(mut scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    let backend = lease.backend_pid();
    run(&mut lease, "begin", SHOULD_WORK).await;
    scene.give_up_on_slow_statement(&mut lease).await;
    drop(lease);
    let fault = "The borrower before it gave up on a statement that takes an hour, and anything else on that \
                 connection waits behind it, even a rollback. Ask is_busy() first. If it is true, close the connection \
                 and pass on its permit.";
    let mut next = pool.borrow_or(fault).await;
    run(&mut next, "select 1", fault).await;
    assert!(
        !scene.is_in_slow_statement(backend).await,
        "The next borrower was served while the abandoned statement still ran, so a pool of 1 had two backends at \
         work. Dropping a connection does not stop its statement. Await its close(), and only then pass on the permit."
    );
    assert!(
        next.backend_pid() != backend,
        "A connection was lent again after a cancel. A cancel that arrives late would stop the next borrower's \
         statement, so retire the connection."
    );
    pool.expect_gauges([1, 0, 1, 0], "A busy connection was replaced. Lower total when you retire one.").await;
    pool.expect_no_room("A busy connection was closed. Give its permit back once.").await;
}

async fn cleaning_keeps_the_permit_and_has_a_deadline(scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    run(&mut lease, "begin", SHOULD_WORK).await;
    scene.network.freeze();
    drop(lease);
    let waiter = pool.call().await;
    a_moment().await;
    assert!(
        waiter.is_waiting() && scene.network.opened() == 1,
        "The pool's only connection needs a rollback, and the server has not answered one. Until it does, the next \
         caller should wait. Keep both the connection and its permit while you clean."
    );
    let fault = "The only connection is being cleaned. Its lease has been dropped, so it is not active, and it is not \
                 idle yet. It is open, so it counts in total, which is here more than active plus idle.";
    pool.expect_gauges([0, 0, 1, 1], fault).await;
    skip(3 * REPLY_TIMEOUT).await;
    let fault = "The network stopped carrying the connection just before it was released, so its cleaning will never \
                 end. Give the cleaning, and any close(), a deadline of reply_timeout. Then pass on the permit, \
                 even if both timed out.";
    let mut next = waiter.served(fault).await;
    run(&mut next, "select 1", "A connection whose cleaning failed must be retired.").await;
    pool.expect_gauges([1, 0, 1, 0], "A connection whose cleaning timed out was replaced. Lower total for it.").await;
}

async fn a_rollback_is_followed_by_the_reset(scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    run(&mut lease, "set role pg_monitor", SHOULD_WORK).await;
    run(&mut lease, "begin", SHOULD_WORK).await;
    let user = current_user(&mut pass_on(&pool, lease).await).await;
    assert!(
        user == "postgres",
        "A borrower ran `set role` and then `begin`, and the next borrower runs as {user}. A rollback undoes only what \
         came after `begin`. Do both: roll back, and then send `discard all`."
    );
}

async fn a_connection_whose_cleaning_fails_is_retired(mut scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    let backend = lease.backend_pid();
    let sql = "create temp table basket (); set role pg_monitor; select pg_my_temp_schema()::regnamespace";
    let schema = run(&mut lease, sql, SHOULD_WORK).await.unwrap_or_default();
    // `discard all` must drop the table, so this lock holds it up until the test can make it fail.
    scene.arrange(&format!("begin; lock table {schema}.basket")).await;
    let waiter = pool.call().await;
    drop(lease);
    let is_held_up = format!("select cardinality(pg_blocking_pids({backend})) > 0");
    assert!(soon(async || scene.ask(&is_held_up).await).await, "A lease was dropped, and no `discard all` followed.");
    scene.arrange(&format!("select pg_cancel_backend({backend}); rollback")).await;

    let fault = "The server answered `discard all` with an error. Retire the connection, and pass on its permit.";
    let user = current_user(&mut waiter.served(fault).await).await;
    assert!(
        user == "postgres",
        "The server answered `discard all` with an error, and the connection was lent again, still as {user}. timeout \
         gives a Result inside a Result, and only Ok(Ok(())) means that the connection is clean. Retire any other."
    );
    pool.expect_gauges([0, 1, 1, 0], "A connection whose cleaning failed was replaced. Lower total for it.").await;
}

async fn closing_keeps_the_permit_and_has_a_deadline(mut scene: Scene) {
    let pool = scene.pool(1);
    let mut lease = pool.borrow().await;
    scene.give_up_on_slow_statement(&mut lease).await;
    scene.network.freeze();
    let waiter = pool.call().await;
    drop(lease);
    a_moment().await;
    assert!(
        waiter.is_waiting() && pool.gauges().waiting == 1,
        "The pool's only connection has a statement running, and the server has not yet confirmed its close. The next \
         caller already has the permit, so a pool of 1 can have two backends. Await close(), and only then give the \
         permit back."
    );
    let fault = "The only connection is being closed, and its backend is still there. Lower total after close(), and \
                 not before.";
    pool.expect_gauges([0, 0, 1, 1], fault).await;
    skip(3 * REPLY_TIMEOUT).await;
    let fault = "The network stopped carrying a busy connection, so its close() will never end, and it keeps the only \
                 permit. Give close() a deadline of reply_timeout. Then pass on the permit, whatever the result.";
    let _lease = waiter.served(fault).await;
    pool.expect_gauges([1, 0, 1, 0], "A connection whose close timed out was replaced. Lower total for it.").await;
}
