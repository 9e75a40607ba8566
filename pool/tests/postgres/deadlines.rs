//! `Pool::within`: one deadline over the wait and the SQL.
//!
//! A limit that must be reached is short, and its statement never ends. One that must not be is `PATIENCE`.

use std::time::Duration;

use pgweir::{Cause, Error, ErrorKind, Pool, RetireReason};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Database, PATIENCE, borrow_all, eventually, millis, value};

const FOREVER: &str = "select pg_sleep(600)";
const LIMIT: Duration = Duration::from_millis(500);

/// A pool whose connections are open, so that no limit is spent on a connect.
async fn warm(database: &Database, max_size: usize) -> Pool {
    let pool = database.pool(max_size);
    borrow_all(&pool).await;
    pool
}

/// The call ends with this kind of error, which carries the diagnosis.
async fn assert_fails<T>(kind: ErrorKind, call: impl Future<Output = Result<T, Error>>) -> Error {
    let error = timeout(PATIENCE / 2, call).await.expect("the deadline holds").err().expect("the call fails");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.diagnosis().is_some(), "{error}");
    error
}

#[tokio::test]
async fn a_deadline_in_the_queue_is_a_timeout_that_names_the_limit_and_the_holder() {
    let database = Database::new().await;
    let pool = warm(&database, 1).await;
    let (_held, line) = (pool.acquire().await.unwrap(), line!());
    let started = Instant::now();
    let error = assert_fails(ErrorKind::TimedOut, pool.within(LIMIT).execute("select 1", &[])).await;
    assert!(started.elapsed() >= LIMIT);
    let text = error.to_string();
    assert!(text.contains("within 500") && text.contains(&format!("deadlines.rs:{line}")), "{text}");
    assert_ne!(error.diagnosis().unwrap().cause, Cause::Healthy);
    assert_eq!((pool.metrics().timed_out, pool.status().waiting), (1, 0));
}

#[tokio::test]
async fn a_deadline_in_sql_stops_the_statement_and_commits_nothing() {
    let mut database = Database::with("create table t (n int4)").await;
    let pool = warm(&database, 1).await;
    let hurried = pool.within(LIMIT);
    let insert = hurried.execute("insert into t select 1 from pg_sleep(600)", &[]);
    let error = assert_fails(ErrorKind::QueryTimeout, insert).await;
    assert_eq!(error.code(), Some("57014"));
    assert_eq!(database.backends("wait_event = 'PgSleep'").await, 0);
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn the_wait_and_the_sql_share_the_deadline() {
    let database = Database::new().await;
    let pool = warm(&database, 1).await;
    let (held, hurried) = (pool.acquire().await.unwrap(), pool.within(millis(1_500)));
    // Either the wait or the statement would fit by itself.
    let release = async {
        sleep(millis(800)).await;
        drop(held);
    };
    tokio::join!(assert_fails(ErrorKind::QueryTimeout, hurried.execute("select pg_sleep(1.4)", &[])), release);
}

#[tokio::test]
async fn each_call_has_a_deadline_of_its_own_which_does_not_reach_the_next_borrower() {
    let database = Database::new().await;
    let pool = warm(&database, 1).await;
    let hurried = pool.within(LIMIT);
    sleep(LIMIT).await;
    assert_eq!(value::<i32>(&hurried, "select 1").await, 1);
    drop(hurried.acquire().await.unwrap());
    pool.execute("select pg_sleep(0.7)", &[]).await.unwrap();
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_lease_past_its_deadline_sends_nothing_and_so_keeps_its_connection() {
    let database = Database::with("create table t (n int4)").await;
    let pool = warm(&database, 1).await;
    let mut lease = pool.within(LIMIT).acquire().await.unwrap();
    assert_eq!(value::<i32>(&mut lease, "select 1").await, 1);
    sleep(LIMIT).await;
    const INSERT: &str = "insert into t values (1)";
    assert_fails(ErrorKind::QueryTimeout, lease.execute(INSERT, &[])).await;
    assert_fails(ErrorKind::QueryTimeout, lease.batch_execute(INSERT)).await;
    assert_fails(ErrorKind::QueryTimeout, lease.query_stream(INSERT, &[])).await;
    assert_fails(ErrorKind::QueryTimeout, lease.copy_in("copy t from stdin")).await;
    assert_fails(ErrorKind::QueryTimeout, lease.pipeline()).await;
    assert_fails(ErrorKind::QueryTimeout, lease.prepare(INSERT)).await;
    drop(lease);
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_transaction_that_reaches_its_deadline_before_its_commit_is_rolled_back() {
    let database = Database::with("create table t (n int4)").await;
    let pool = warm(&database, 1).await;
    for in_sql in [false, true] {
        let mut transaction = pool.within(LIMIT).begin().await.unwrap();
        transaction.execute("insert into t values (1)", &[]).await.unwrap();
        if in_sql {
            assert_fails(ErrorKind::QueryTimeout, transaction.execute(FOREVER, &[])).await;
            transaction.rollback().await.unwrap();
        } else {
            sleep(LIMIT).await;
            assert_fails(ErrorKind::QueryTimeout, transaction.commit()).await;
        }
        assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
        assert_eq!(pool.metrics().retired(RetireReason::Cancelled), u64::from(in_sql));
    }
}

#[tokio::test]
async fn a_stream_keeps_the_deadline_while_rows_keep_coming() {
    let mut database = Database::new().await;
    let pool = warm(&database, 1).await;
    let endless = "select generate_series(1, 2000000000), repeat('x', 9000), pg_sleep(0.01)";
    let mut rows = pool.within(LIMIT).query_stream(endless, &[]).await.unwrap();
    assert!(rows.try_next().await.unwrap().is_some());
    assert_fails(ErrorKind::QueryTimeout, async {
        while rows.try_next().await?.is_some() {}
        Ok(())
    })
    .await;
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_batched_read_has_its_deadline_in_the_queue_and_in_sql() {
    let mut database = Database::new().await;
    let pool = warm(&database, 1).await;
    let hurried = pool.within(LIMIT);
    // Only a text that has run before can join a batch.
    hurried.batched().query("select 1", &[]).await.unwrap();
    let held = pool.acquire().await.unwrap();
    assert_fails(ErrorKind::TimedOut, hurried.batched().query("select 1", &[])).await;
    drop(held);
    assert_fails(ErrorKind::QueryTimeout, hurried.batched().query(FOREVER, &[])).await;
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn one_reads_deadline_does_not_fail_the_others_in_its_batch() {
    const READ: &str = "select count(*) from t";
    let mut database = Database::with("create table t (n int4)").await;
    let pool = warm(&database, 1).await;
    pool.batched().query(READ, &[]).await.unwrap();
    let (held, hurried) = (pool.acquire().await.unwrap(), pool.within(LIMIT));
    database.run("begin; lock table t").await;
    let first = async {
        let error = hurried.batched().query(READ, &[]).await.unwrap_err();
        database.run("commit").await;
        error
    };
    let release = async {
        eventually("both to wait", async || pool.status().waiting == 2).await;
        drop(held);
    };
    let (error, patient, ()) = tokio::join!(first, pool.batched().query_one(READ, &[]), release);
    assert!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::QueryTimeout), "{error}");
    assert_eq!(patient.unwrap().get::<_, i64>(0), 0);
}

/// The tests above have a short deadline on a pool with long limits.
#[tokio::test]
async fn a_long_deadline_replaces_both_of_the_pools_short_limits() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).acquire_timeout(millis(100)).query_timeout(millis(100)).build().unwrap();
    for limit in [PATIENCE, Duration::MAX] {
        let patient = pool.within(limit);
        let slow = || patient.execute("select pg_sleep(0.3)", &[]);
        tokio::try_join!(slow(), slow()).unwrap();
    }
    let error = pool.execute(FOREVER, &[]).await.unwrap_err();
    assert!(error.to_string().contains("query_timeout"), "{error}");
}

#[tokio::test]
async fn a_short_deadline_replaces_a_long_query_timeout_and_one_of_zero_runs_nothing() {
    let database = Database::with("create table t (n int4)").await;
    let pool = database.builder().max_size(1).query_timeout(PATIENCE).build().unwrap();
    pool.ready().await.unwrap();
    let error = pool.within(Duration::ZERO).execute("insert into t values (1)", &[]).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::QueryTimeout), "{error}");
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    assert_fails(ErrorKind::QueryTimeout, pool.within(LIMIT).labelled("report").execute(FOREVER, &[])).await;
}

#[tokio::test]
async fn a_deadline_ends_a_wait_on_a_frozen_socket_with_the_outcome_unknown() {
    let database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    pool.ready().await.unwrap();
    let mut lease = pool.within(LIMIT).acquire().await.unwrap();
    lease.batch_execute("select 1").await.unwrap();
    proxy.freeze();
    let error = timeout(PATIENCE, lease.batch_execute("select 1")).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn a_deadlines_late_cancel_does_not_hit_the_next_borrower() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    borrow_all(&pool).await;
    proxy.delay_cancels(millis(400));
    // It ends by itself after its cancel is sent and before that arrives. On a busy machine it may be given up first.
    drop(pool.within(LIMIT).execute("select pg_sleep(0.55)", &[]).await);
    pool.execute("select pg_sleep(0.7)", &[]).await.unwrap();
    assert_eq!(pool.metrics().opened, 2);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn until_is_one_deadline_for_all_calls_and_no_view_can_put_it_off() {
    let pool = Database::new().await.pool(1);
    pool.ready().await.unwrap();
    let request = pool.until(std::time::Instant::now() + millis(2_000));
    request.execute("select pg_sleep(0.5)", &[]).await.unwrap();
    let later = request.until(tokio::time::Instant::now() + PATIENCE).within(PATIENCE);
    assert_eq!(later.execute("select pg_sleep(1.6)", &[]).await.unwrap_err().kind(), ErrorKind::QueryTimeout);

    pool.batch_execute("create table late (n int4)").await.unwrap();
    let error = request.execute("insert into late values (1)", &[]).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::QueryTimeout), "{error}");
    assert!(pool.query("table late", &[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_late_statements_error_describes_the_pool_while_it_was_still_running() {
    let pool = warm(&Database::new().await, 1).await;
    let error = assert_fails(ErrorKind::QueryTimeout, pool.within(millis(300)).query("select pg_sleep(60)", &[])).await;
    assert_eq!(error.diagnosis().unwrap().running_sql, 1, "{error}");
}

#[tokio::test]
async fn a_limit_of_zero_does_not_blame_max_waiters() {
    let pool = Database::new().await.pool(1);
    let shown = assert_fails(ErrorKind::QueueFull, pool.limited(0).acquire()).await.to_string();
    assert!(shown.contains("limited(0)") && !shown.contains("max_waiters"), "{shown}");
}
