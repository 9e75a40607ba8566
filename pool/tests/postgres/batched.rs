//! Reads that share a round trip must not share anything else.

use futures_util::future::join_all;
use pgweir::{Error, ErrorKind, Pool, Row};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::support::{Database, PATIENCE, eventually, millis, value};

/// One statement that does whatever it is told, so that every caller is fit for the same batch.
const SCHEMA: &str = "
    create table t (n int4);
    create function run(sql text) returns text language plpgsql as
      'declare answer text; begin execute sql into answer; return answer; end'";
const RUN: &str = "select run($1), now()::text";

async fn pool_of_one(database: &Database) -> Pool {
    pool_of_one_with(database, RUN, "select 1").await
}

async fn pool_of_one_with(database: &Database, sql: &str, value: &str) -> Pool {
    let pool = database.pool(1);
    // A statement that has lately been slow goes alone. So this runs until the first run, and any that a busy
    // machine has held up, are forgotten at the pool's own pace.
    let (mut lately, give_up) = (millis(1_000), Instant::now() + PATIENCE);
    while lately > millis(2) && Instant::now() < give_up {
        let start = Instant::now();
        pool.batched().query(sql, &[&value]).await.unwrap();
        lately = start.elapsed().max(lately * 15 / 16);
    }
    pool
}

/// Queues all the statements behind a held lease, so that they go out together.
async fn together(pool: &Pool, statements: &[&str]) -> Vec<Result<Row, Error>> {
    let lease = pool.acquire().await.unwrap();
    let reads = join_all(statements.iter().map(async |sql| pool.batched().query_one(RUN, &[sql]).await));
    let release = async {
        eventually("all to wait", async || pool.status().waiting == statements.len()).await;
        drop(lease);
    };
    tokio::join!(reads, release).0
}

fn answer(read: &Result<Row, Error>) -> &str {
    read.as_ref().unwrap().get(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_gets_its_own_rows_from_fewer_leases() {
    let mut database = Database::new().await;
    let pool = database.pool(2);
    let mut tasks = JoinSet::new();
    for task in 0..200 {
        let pool = pool.clone();
        tasks.spawn(async move {
            for round in 0..25 {
                let rows =
                    pool.batched().query("select $1::int4 from generate_series(1, $2)", &[&task, &(round % 4)]).await;
                let values: Vec<i32> = rows.unwrap().iter().map(|row| row.get(0)).collect();
                assert_eq!(values, vec![task; round as usize % 4]);
            }
        });
    }
    tasks.join_all().await;
    let metrics = pool.metrics();
    assert!(metrics.hold.count() < 2_500 && metrics.cancelled == 0, "{metrics:?}");
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_read_that_fails_writes_or_sets_affects_nobody_else() {
    let mut database = Database::with(SCHEMA).await;
    let pool = pool_of_one(&database).await;
    let reads = together(
        &pool,
        &[
            "select set_config('role', 'pg_monitor', false)",
            "select current_user",
            "insert into t values (1) returning n",
            "select 1 / 0",
            "select set_config('transaction_read_only', 'off', true)",
            "select pg_try_advisory_lock(1)",
            "select count(*) from t",
        ],
    )
    .await;
    assert_eq!(reads[0].as_ref().unwrap().get::<_, &str>(1), reads[1].as_ref().unwrap().get::<_, &str>(1));
    assert_eq!([0, 1, 5, 6].map(|index| answer(&reads[index])), ["pg_monitor", "postgres", "true", "0"]);
    let codes = [2, 3, 4].map(|index| reads[index].as_ref().unwrap_err().code().unwrap());
    assert_eq!(codes, ["25006", "22012", "25001"]);
    assert!(database.value::<bool>("select pg_try_advisory_lock(1)").await);
    assert_eq!(value::<String>(&pool, "select current_user::text").await, "postgres");
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_lone_read_is_read_only_too_and_neither_finds_nor_leaves_state() {
    let mut database = Database::with(SCHEMA).await;
    let pool = database.pool(1);
    assert_eq!(pool.batched().query("insert into t values (1)", &[]).await.unwrap_err().code(), Some("25006"));
    assert_eq!(pool.batched().query("select $1::int4", &[]).await.unwrap_err().kind(), ErrorKind::Usage);
    pool.acquire().await.unwrap().batch_execute("set role pg_monitor").await.unwrap();
    for sql in ["select current_user", "select set_config('role', 'pg_monitor', false), pg_advisory_lock(1)", "commit"]
    {
        pool.batched().query(sql, &[]).await.unwrap();
        assert_eq!(pool.batched().query_one("select current_user", &[]).await.unwrap().get::<_, &str>(0), "postgres");
    }
    assert!(database.value::<bool>("select pg_try_advisory_lock(1)").await);
    // A rollback does not undo these.
    for sql in ["prepare mine as select 1", "do 'begin prepare mine as select 1; end'"] {
        pool.batched().query(sql, &[]).await.unwrap();
        assert!(
            pool.query("select from pg_prepared_statements where from_sql", &[]).await.unwrap().is_empty(),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_read_that_is_stuck_does_not_hold_up_the_rest() {
    let mut database = Database::with(SCHEMA).await;
    let pool = pool_of_one(&database).await;
    database.run("begin; lock table t").await;
    let first = pool.acquire().await.unwrap();
    let read = |sql: &'static str| {
        let pool = pool.clone();
        tokio::spawn(async move { pool.batched().query_one(RUN, &[&sql]).await })
    };
    let (before, stuck, after) = (read("select 1"), read("select count(*) from t"), read("select 3"));
    eventually("all to wait", async || pool.status().waiting == 3).await;
    drop(first);
    eventually("the batch to leave", async || pool.status().waiting == 0 || before.is_finished()).await;
    pool.resize(2).unwrap();
    assert_eq!((answer(&before.await.unwrap()), answer(&after.await.unwrap())), ("1", "3"));
    assert!(!stuck.is_finished());
    database.run("commit").await;
    assert_eq!(answer(&stuck.await.unwrap()), "0");
}

#[tokio::test]
async fn a_read_that_kills_the_connection_fails_alone() {
    let database = Database::with(SCHEMA).await;
    let pool = pool_of_one(&database).await;
    let reads = together(&pool, &["select 1", "select pg_terminate_backend(pg_backend_pid())", "select 3"]).await;
    assert_eq!((answer(&reads[0]), answer(&reads[2])), ("1", "3"));
    assert_eq!(reads[1].as_ref().unwrap_err().kind(), ErrorKind::Disconnected);
}

#[tokio::test]
async fn callers_that_are_dropped_do_not_take_the_batch_with_them() {
    let mut database = Database::with(SCHEMA).await;
    let pool = pool_of_one(&database).await;
    for polls in 0..4 {
        let lease = pool.acquire().await.unwrap();
        let mut leader = Box::pin(pool.batched().query_one(RUN, &[&"select 1"]));
        timeout(millis(1), &mut leader).await.unwrap_err();
        let (follower, ()) = tokio::join!(pool.batched().query_one(RUN, &[&"select 2"]), async {
            drop(lease);
            for _ in 0..polls {
                if futures_util::FutureExt::now_or_never(&mut leader).is_some() {
                    break;
                }
                tokio::task::yield_now().await;
            }
            drop(leader);
        });
        assert_eq!(answer(&follower), "2");
    }
    database.assert_whole(&pool).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_sees_every_commit_that_was_acknowledged_before_it() {
    let mut database = Database::with("create table t (n int4); insert into t values (0)").await;
    let pool =
        database.builder().max_size(1).setting("default_transaction_isolation", "repeatable read").build().unwrap();
    let mut others = JoinSet::new();
    for _ in 0..20 {
        let pool = pool.clone();
        others.spawn(async move { while pool.batched().query("select n from t", &[]).await.is_ok() {} });
    }
    for number in 1..=200 {
        database.run("update t set n = n + 1").await;
        assert_eq!(pool.batched().query_one("select n from t", &[]).await.unwrap().get::<_, i32>(0), number);
    }
    others.shutdown().await;
}

#[tokio::test]
async fn reads_follow_a_migration() {
    let mut database = Database::with("create table t (n int4); insert into t values (1)").await;
    let pool = database.pool(1);
    for width in 1..4 {
        let reads = join_all((0..20).map(|_| pool.batched().query_one("select * from t", &[]))).await;
        assert!(reads.iter().all(|row| row.as_ref().unwrap().len() == width));
        database.run(&format!("alter table t add c{width} int4")).await;
    }
}

#[tokio::test]
async fn waiting_reads_are_under_the_pools_deadline_and_cap() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).max_waiters(2).acquire_timeout(millis(1_000)).build().unwrap();
    eventually("a connection", async || pool.batched().query("select 1", &[]).await.is_ok()).await;
    let _lease = pool.acquire().await.unwrap();
    let reads = join_all((0..3).map(|_| pool.batched().query("select 1", &[]))).await;
    let kinds: Vec<_> = reads.into_iter().map(|read| read.unwrap_err().kind()).collect();
    assert_eq!(kinds, [ErrorKind::TimedOut, ErrorKind::TimedOut, ErrorKind::QueueFull]);
}

#[tokio::test]
async fn a_read_that_a_full_limit_holds_back_is_not_taken_along_by_other_callers() {
    let database = Database::new().await;
    let pool = pool_of_one_with(&database, "select $1::text", "").await;
    pool.resize(2).unwrap();
    let limited = pool.limited(1);
    let (only, other) = (limited.acquire().await.unwrap(), pool.acquire().await.unwrap());
    let read = |pool: Pool| tokio::spawn(async move { pool.batched().query("select $1::text", &[&""]).await });
    let (held_back, free) = (read(limited), read(pool.clone()));
    eventually("both to wait", async || pool.status().waiting == 2).await;
    drop(other);
    free.await.unwrap().unwrap();
    assert_eq!(pool.status().waiting_at_limits, 1);
    drop(only);
    held_back.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_read_never_finds_an_advisory_lock_that_another_has_named() {
    let sql = "select pg_advisory_unlock(7), pg_try_advisory_lock(7), $1::text";
    let pool = pool_of_one_with(&Database::new().await, sql, "").await;
    let lease = pool.acquire().await.unwrap();
    let reads = join_all((0..3).map(async |_| pool.batched().query_one(sql, &[&""]).await.unwrap().get::<_, bool>(0)));
    let release = async {
        eventually("all to wait", async || pool.status().waiting == 3).await;
        drop(lease);
    };
    assert_eq!(tokio::join!(reads, release).0, [false; 3]);
}

#[tokio::test]
async fn a_read_never_finds_an_advisory_lock_that_another_took_inside_a_function() {
    let pool = pool_of_one(&Database::with(SCHEMA).await).await;
    let is_held = "select pg_advisory_unlock(7)";
    let takes_and_fails = "select 1 / (pg_try_advisory_lock(7)::int4 - 1)";
    let reads = together(&pool, &["select pg_try_advisory_lock(7)", is_held, takes_and_fails, is_held]).await;
    assert_eq!(reads[0].as_ref().unwrap().get::<_, &str>(1), reads[1].as_ref().unwrap().get::<_, &str>(1));
    assert_eq!(reads[2].as_ref().unwrap_err().code(), Some("22012"));
    assert_eq!([0, 1, 3].map(|index| answer(&reads[index])), ["true", "false", "false"]);
}
