//! Futures that are dropped, statements that are cancelled, and who is hit by it.

use std::pin::pin;
use std::task::Poll;

use pgweir::types::Type;
use pgweir::{Connection, Error, ErrorKind, Pool, RetireReason};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Database, PATIENCE, millis, value};

/// Drops `future` at its `nth` wait. True if it ended before that.
async fn drop_at(nth: usize, future: impl Future<Output = Result<(), Error>>) -> bool {
    let (mut future, mut polls) = (pin!(future), 0);
    let polled = std::future::poll_fn(|context| {
        polls += 1;
        match future.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| true)),
            Poll::Pending if polls > nth => Poll::Ready(Ok(false)),
            Poll::Pending => Poll::Pending,
        }
    });
    polled.await.unwrap()
}

const OPERATIONS: usize = 12;
const POOL_OPERATIONS: usize = 6;
const INSERT: &str = "insert into t values ($1)";

/// Each stores pairs of rows or nothing, so half of one shows as an odd count.
async fn operation(which: usize, round: usize, connection: &mut Connection) -> Result<(), Error> {
    match which {
        0 => drop(connection.query(&format!("select {round}"), &[]).await?),
        1 => drop(connection.query_one("select $1::int4", &[&1]).await?),
        2 => connection.batch_execute("insert into t values (1); insert into t values (2)").await?,
        3 => {
            let mut transaction = connection.transaction().await?;
            transaction.execute(INSERT, &[&1]).await?;
            transaction.execute(INSERT, &[&2]).await?;
            transaction.commit().await?;
        }
        4 => {
            let mut transaction = connection.transaction().await?;
            let mut savepoint = transaction.transaction().await?;
            savepoint.execute(INSERT, &[&1]).await?;
            savepoint.rollback().await?;
            transaction.commit().await?;
        }
        5 => {
            let mut pipeline = connection.pipeline().await?;
            pipeline.push(INSERT, &[&1]).await?;
            pipeline.push(&format!("insert into t values ({round})"), &[]).await?;
            pipeline.finish().await?;
        }
        6 => {
            let mut rows = connection.query_stream("select generate_series(1, 2)", &[]).await?;
            while rows.try_next().await?.is_some() {}
        }
        7 => {
            let mut copy = connection.copy_in("copy t from stdin").await?;
            copy.send(b"1\n").await?;
            tokio::task::yield_now().await;
            copy.send(b"2\n").await?;
            copy.finish().await?;
        }
        8 => drop(connection.query_as::<(i32,)>("select 1", &[]).await?),
        9 => drop(connection.prepare_typed(&format!("select $1, {round}"), &[Type::INT8]).await?),
        10 => {
            let mut copy = connection.copy_out("copy (values (1), (2)) to stdout (format binary)").await?;
            while copy.try_next_row(&[Type::INT4]).await?.is_some() {}
        }
        _ => {
            let mut copy = connection.copy_out("copy (values (1), (2)) to stdout").await?;
            while copy.try_next().await?.is_some() {}
        }
    }
    Ok(())
}

async fn drop_at_every_await(which: usize) {
    let mut database = Database::with("create table t (n int4)").await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    for nth in 0.. {
        let mut lease = pool.acquire().await.unwrap();
        // Every tenth round starts with the reset, whose replies would make the others slow.
        if nth % 10 != 0 {
            lease.batch_execute("").await.unwrap();
        }
        proxy.trickle_replies(true);
        let ended = drop_at(nth, operation(which, nth, &mut lease)).await;
        proxy.trickle_replies(false);
        // Even rounds go on with the same lease, and odd ones leave it to the pool.
        if nth % 2 == 1 {
            drop(lease);
            lease = pool.acquire().await.unwrap();
        }
        let sql = "select $1::int8, count(*) % 2, txid_current_if_assigned() from t";
        let row = lease.query_one(sql, &[&(nth as i64)]).await.unwrap();
        assert_eq!((row.get(0), row.get(1), row.get(2)), (nth as i64, 0i64, None::<i64>), "{which} at {nth}");
        assert_eq!(pool.holders()[0].activity, pgweir::Activity::Idle, "{which} at {nth}");
        if ended {
            break;
        }
    }
    database.assert_whole(&pool).await;
}

/// The calls that borrow for themselves, under the same rule.
async fn pool_operation(which: usize, pool: &Pool) -> Result<(), Error> {
    let as_tenant = pool.build_transaction().setting("app.tenant", "a");
    match which {
        0 => {
            let mut transaction = pool.begin().await?;
            transaction.execute(INSERT, &[&1]).await?;
            transaction.execute(INSERT, &[&2]).await?;
            transaction.commit().await?;
        }
        1 => {
            let mut endings = ["select", "do $$ begin raise serialization_failure; end $$"].into_iter();
            let run = as_tenant.run(|transaction| {
                let ending = endings.next_back().unwrap();
                Box::pin(async move {
                    transaction.execute(INSERT, &[&1]).await?;
                    transaction.execute(ending, &[]).await?;
                    transaction.execute(INSERT, &[&2]).await
                })
            });
            run.await?;
        }
        2 | 3 => {
            let sql = "select generate_series(1, 2)";
            let mut rows =
                if which == 2 { pool.query_stream(sql, &[]).await? } else { as_tenant.query_stream(sql, &[]).await? };
            while rows.try_next().await?.is_some() {}
        }
        4 => drop(pool.prepare("select 1").await?),
        _ => drop(pool.listen(["orders"]).await?),
    }
    Ok(())
}

async fn drop_pool_call_at_every_await(which: usize) {
    let mut database = Database::with("create table t (n int4)").await;
    let (proxy, builder) = database.proxied().await;
    // With no reset, it is the dropped call alone that must leave nothing behind.
    let pool = builder.max_size(1).reset_session(false).build().unwrap();
    // Latency makes each exchange a wait of its own. Each byte is one in the test above.
    proxy.set_latency(millis(2));
    for nth in 0.. {
        let ended = drop_at(nth, pool_operation(which, &pool)).await;
        let sql =
            "select count(*) % 2, txid_current_if_assigned(), nullif(current_setting('app.tenant', true), '') from t";
        let seen: Vec<(i64, Option<i64>, Option<String>)> = pool.query_as(sql, &[]).await.unwrap();
        assert_eq!(seen, [(0, None, None)], "{which} at {nth}");
        if ended {
            break;
        }
    }
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn every_call_can_be_dropped_at_every_await() {
    futures_util::future::join_all((0..OPERATIONS).map(drop_at_every_await)).await;
}

/// One at a time, so that a call is polled only when its own wait ends.
#[tokio::test]
async fn every_call_on_the_pool_can_be_dropped_at_every_await() {
    for which in 0..POOL_OPERATIONS {
        drop_pool_call_at_every_await(which).await;
    }
}

#[tokio::test]
async fn a_dropped_slow_statement_is_stopped_on_the_server() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    tokio::select! {
        _ = pool.execute("select pg_sleep(600)", &[]) => unreachable!(),
        () = database.await_backends("wait_event = 'PgSleep'", 1) => {}
    }
    database.await_backends("wait_event = 'PgSleep'", 0).await;
    database.assert_whole(&pool).await;
    assert_eq!(pool.metrics().retired(RetireReason::Cancelled), 1);
}

#[tokio::test]
async fn a_dropped_stream_that_has_filled_the_socket_is_stopped_too() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let rows = lease.query_stream("select generate_series(1, 2000000000), repeat('x', 1000)", &[]).await.unwrap();
    database.await_backends("wait_event = 'ClientWrite'", 1).await;
    drop(rows);
    drop(lease);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_late_cancel_does_not_hit_the_next_borrower() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    proxy.delay_cancels(millis(200));
    // It ends by itself after its cancel is sent and before that arrives.
    tokio::select! {
        _ = pool.execute("select pg_sleep(0.25)", &[]) => {}
        () = database.await_backends("wait_event = 'PgSleep'", 1) => {}
    }
    pool.execute("select pg_sleep(0.5)", &[]).await.unwrap();

    let mut lease = pool.acquire().await.unwrap();
    let token = lease.cancel_token();
    timeout(millis(50), token.cancel_query()).await.unwrap_err();
    drop(lease);
    pool.execute("select pg_sleep(0.5)", &[]).await.unwrap();
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn dropping_slow_statements_never_puts_more_backends_on_the_server_than_the_pools_size() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(4).build().unwrap();
    proxy.delay_cancels(millis(100));
    let end = Instant::now() + millis(10_000);
    let mut tasks = JoinSet::new();
    for task in 0..50 {
        let pool = pool.clone();
        tasks.spawn(async move {
            while Instant::now() < end {
                timeout(millis(50 + 3 * task), pool.batch_execute("select pg_sleep(600)")).await.unwrap_err();
            }
        });
    }
    while Instant::now() < end {
        assert!(database.backends("true").await <= 4);
        sleep(millis(5)).await;
    }
    tasks.join_all().await;
    assert!(pool.metrics().retired(RetireReason::Cancelled) > 8);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_cancel_token_works_during_its_lease_and_not_after() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let expired = pool.acquire().await.unwrap().cancel_token();
    let mut lease = pool.acquire().await.unwrap();
    let token = lease.cancel_token();
    let (outcome, ()) = tokio::join!(lease.execute("select pg_sleep(600)", &[]), async {
        database.await_backends("wait_event = 'PgSleep'", 1).await;
        expired.cancel_query().await.unwrap();
        sleep(millis(50)).await;
        assert_eq!(database.backends("wait_event = 'PgSleep'").await, 1);
        token.cancel_query().await.unwrap();
    });
    assert_eq!(outcome.unwrap_err().code(), Some("57014"));
    drop(lease);
    assert_eq!((pool.metrics().opened, pool.metrics().retired(RetireReason::Cancelled)), (1, 1));
}

#[tokio::test]
async fn query_timeout_stops_the_statement_whether_it_is_silent_or_sending() {
    let mut database = Database::with("create table t (n int4)").await;
    let pool = database.builder().max_size(1).query_timeout(millis(500)).build().unwrap();
    for sql in ["insert into t select 1 from pg_sleep(600)", "select generate_series(1, 2000000000)"] {
        assert_eq!(pool.execute(sql, &[]).await.unwrap_err().kind(), ErrorKind::QueryTimeout);
    }
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn query_timeout_ends_a_wait_on_a_frozen_socket_with_the_outcome_unknown() {
    let database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).query_timeout(millis(500)).build().unwrap();
    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("select 1").await.unwrap();
    proxy.freeze();
    let error = timeout(PATIENCE, lease.batch_execute("select 1")).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    drop(lease);
    assert_eq!(value::<i32>(&pool, "select 1").await, 1);
}

#[tokio::test]
async fn a_copy_dropped_with_its_transaction_before_the_server_has_answered_harms_nothing() {
    let database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut transaction = lease.transaction().await.unwrap();
    drop_at(0, async { transaction.copy_in("copy t from stdin").await.map(drop) }).await;
    drop(transaction);
    assert_eq!(value::<i64>(lease, "select count(*) from t").await, 0);
}

#[tokio::test]
async fn a_guard_that_is_forgotten_is_as_good_as_dropped() {
    let database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    for release in [false, true] {
        for copy in [false, true] {
            let mut lease = pool.acquire().await.unwrap();
            if copy {
                let mut copy = lease.copy_in("copy t from stdin").await.unwrap();
                copy.send(&b"1\n".repeat(40_000)).await.unwrap();
                std::mem::forget(copy);
            } else {
                let mut pipeline = lease.pipeline().await.unwrap();
                pipeline.push("insert into t values (1)", &[]).await.unwrap();
                std::mem::forget(pipeline);
            }
            if release {
                drop(lease);
                lease = pool.acquire().await.unwrap();
            }
            assert_eq!(timeout(PATIENCE, value::<i64>(lease, "select count(*) from t")).await.unwrap(), 0);
        }
    }
}
