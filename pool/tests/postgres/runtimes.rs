//! One pool serves any number of runtimes while they start, stand idle and end, as a static pool does under
//! `#[tokio::test]`. It also serves a caller who never waits.

use std::thread;

use pgweir::{Builder, ErrorKind, Pool};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::support::{Database, PATIENCE, eventually, millis, value};

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `work` on a runtime that ends with it. The deadline is that runtime's, so it holds even if the pool's do not.
fn on_new_runtime<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(async { timeout(PATIENCE, work).await.expect("the pool hangs") })
}

/// A pool with one open connection, and the runtime that made both. Nothing drives that runtime any more.
fn pool_and_its_runtime(configure: impl FnOnce(Builder) -> Builder) -> (Pool, Runtime) {
    let first = runtime();
    let pool = first.block_on(async {
        let pool = configure(Database::with("create table t (n int4)").await.builder()).build().unwrap();
        pool.execute("select 1", &[]).await.unwrap();
        pool
    });
    (pool, first)
}

async fn echo(pool: &Pool, number: i32) {
    assert_eq!(pool.query_one("select $1::int4", &[&number]).await.unwrap().get::<_, i32>(0), number);
}

#[test]
fn a_pool_serves_many_short_lived_runtimes_at_once_after_its_own_has_ended() {
    let (pool, first) = pool_and_its_runtime(|builder| builder.max_size(3));
    drop(first);
    let test = |number| {
        on_new_runtime(async {
            echo(&pool, number).await;
            let mut lease = pool.acquire().await.unwrap();
            let mut transaction = lease.transaction().await.unwrap();
            transaction.execute("insert into t select $1 from pg_sleep(0.002)", &[&number]).await.unwrap();
            transaction.commit().await.unwrap();
            // The runtime ends before the pool can have rolled this back.
            lease.batch_execute("begin; insert into t values (-1)").await.unwrap();
        })
    };
    thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..10).for_each(|round| test(10 * thread + round)));
        }
    });
    let written: Vec<i32> = on_new_runtime(value(&pool, "select array_agg(n order by n) from t"));
    assert_eq!(written, Vec::from_iter(0..80));
}

#[test]
fn a_pool_serves_while_the_runtime_that_built_it_stands_idle() {
    let (pool, _idle) = pool_and_its_runtime(|builder| builder.max_size(2));
    on_new_runtime(async {
        // One is the connection of the idle runtime, and the other has to be opened.
        let (mut old, mut new) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
        for lease in [&mut old, &mut new] {
            lease.batch_execute("begin; select pg_sleep(0.01)").await.unwrap();
        }
        drop((old, new));
        echo(&pool, 7).await;
    });
}

#[test]
fn a_connection_serves_other_runtimes_while_its_last_borrowers_stands_idle() {
    let (pool, first) = pool_and_its_runtime(|builder| builder.max_size(1));
    drop(first);
    let second = runtime();
    // The rollback that this calls for must not wait for the second runtime.
    second.block_on(async {
        let mut lease = timeout(PATIENCE, pool.acquire()).await.unwrap().unwrap();
        lease.batch_execute("begin; lock table t").await.unwrap();
    });
    assert_eq!(on_new_runtime(value::<i64>(&pool, "select count(*) from t")), 0);
}

#[test]
fn an_acquire_ends_by_its_timeout_while_the_pools_runtime_stands_idle() {
    let (pool, first) = pool_and_its_runtime(|builder| builder.max_size(1).acquire_timeout(millis(2_000)));
    let _held = first.block_on(pool.acquire()).unwrap();
    assert_eq!(on_new_runtime(pool.ready()).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_lease_can_outlive_its_runtime_and_be_dropped_outside_any() {
    let (pool, first) = pool_and_its_runtime(|builder| builder.max_size(1));
    let mut lease = first.block_on(pool.acquire()).unwrap();
    first.block_on(lease.batch_execute("begin; insert into t values (1)")).unwrap();
    drop(first);
    drop(lease);
    assert_eq!(on_new_runtime(value::<i64>(&pool, "select count(*) from t")), 0);
}

#[tokio::test]
async fn try_acquire_soon_succeeds_on_a_pool_that_has_been_idle() {
    let pool = Database::new().await.pool(1);
    echo(&pool, 1).await;
    // Long enough for the connection to be cleaned, and then to need a ping before it is lent.
    sleep(millis(2_000)).await;
    eventually("try_acquire to succeed", async || pool.try_acquire().is_some()).await;
}

/// The pool starts its short tasks on such a runtime, and loses them when it ends. A statement must still be stopped.
#[test]
fn a_pool_serves_runtimes_with_worker_threads_that_end_under_its_tasks() {
    let (pool, _first) = pool_and_its_runtime(|builder| builder.max_size(2));
    let test = |number| {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.block_on(async {
            echo(&pool, number).await;
            let pool = pool.clone();
            tokio::spawn(async move { pool.execute("insert into t select 1 from pg_sleep(600)", &[]).await });
            sleep(millis(10 * number as u64)).await;
        });
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..4).for_each(test));
        }
    });
    on_new_runtime(pool.batch_execute("begin; lock table t; commit")).unwrap();
}
