//! Closing the pool, and what else can end around it: a task, a runtime, the last handle.

use pgweir::ErrorKind;
use pgweir_rig::Stall;
use tokio::runtime::{Handle, Runtime};
use tokio::time::timeout;

use crate::support::{Database, PATIENCE, eventually, millis, value};

#[tokio::test]
async fn close_lets_work_finish_names_the_leak_and_leaves_nothing_behind() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(4).build().unwrap();
    let mut frozen = pool.acquire().await.unwrap();
    frozen.batch_execute("select 1").await.unwrap();
    proxy.freeze();
    let (leaked, line) = (pool.acquire().await.unwrap(), line!());
    let mut working = pool.acquire().await.unwrap();
    database.run("select pg_advisory_lock(1)").await;
    let work = tokio::spawn(async move { working.execute("select pg_advisory_lock(1)", &[]).await });
    let stuck = tokio::spawn(async move { frozen.batch_execute("select 1").await });
    proxy.stall_next(Stall::AfterAccept);
    let waiters = [(); 2].map(|()| {
        let pool = pool.clone();
        tokio::spawn(async move { pool.ready().await })
    });
    eventually("a pending connect", async || proxy.opened() == 4 && pool.status().waiting == 2).await;

    let (abandoned, ()) = tokio::join!(timeout(PATIENCE, pool.close(millis(2_000))), async {
        for waiter in waiters {
            assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
        }
        database.run("select pg_advisory_unlock(1)").await;
        assert_eq!(work.await.unwrap().unwrap(), 1);
    });
    let abandoned = abandoned.unwrap();
    assert!(abandoned.len() == 2 && abandoned.iter().any(|holder| holder.site.line() == line), "{abandoned:?}");
    assert_eq!(stuck.await.unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(pool.ready().await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(pool.is_closed() && leaked.is_closed() && pool.status().total == 0);
    proxy.thaw();
    database.await_backends("true", 0).await;
    eventually("no socket or task", async || proxy.open() == 0 && Handle::current().metrics().num_alive_tasks() == 0)
        .await;
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_pool_once_its_leases_are_back() {
    let mut database = Database::new().await;
    let pool = database.builder().min_idle(3).build().unwrap();
    let mut lease = pool.acquire().await.unwrap();
    database.await_backends("true", 3).await;
    drop(pool);
    database.await_backends("true", 1).await;
    assert_eq!(value::<i32>(&mut lease, "select 1").await, 1);
    drop(lease);
    database.await_backends("true", 0).await;
    eventually("no task", async || Handle::current().metrics().num_alive_tasks() == 0).await;
}

#[tokio::test]
async fn a_holder_that_panics_gives_its_connection_back() {
    let mut database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let holder = tokio::spawn(async move {
        let mut transaction = lease.transaction().await.unwrap();
        transaction.query_one("insert into t values (1) returning n", &[]).await.unwrap().get::<_, String>(0)
    });
    assert!(holder.await.unwrap_err().is_panic());
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_lease_dropped_outside_any_runtime_is_still_cleaned() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("begin").await.unwrap();
    std::thread::spawn(move || drop(lease)).join().unwrap();
    database.await_backends("state = 'idle'", 1).await;
    database.assert_whole(&pool).await;
}

/// As a static pool does when several `#[tokio::test]`s share it.
#[test]
fn a_pool_built_outside_a_runtime_outlives_one_runtime_after_another() {
    let database = Runtime::new().unwrap().block_on(Database::new());
    let pool = database.pool(2);
    for _ in 0..3 {
        let runtime = Runtime::new().unwrap();
        let kept = runtime.block_on(async {
            let mut kept = pool.acquire().await.unwrap();
            kept.batch_execute("begin").await.unwrap();
            assert_eq!(value::<i32>(&pool, "select 1").await, 1);
            kept
        });
        drop(runtime);
        drop(kept);
        assert_eq!(pool.status().active, 0);
    }
}
