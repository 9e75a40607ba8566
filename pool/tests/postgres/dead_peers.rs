//! Connections that die, loudly or in silence.

use pgweir::{ErrorKind, RetireReason, Validation};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Database, PATIENCE, borrow_all, eventually, millis, value};

#[tokio::test]
async fn a_first_statement_that_meets_a_goodbye_runs_once_on_a_new_session() {
    let mut database = Database::with("create table t (n int4)").await;
    let pool = database.builder().max_size(1).validation(Validation::PingAfter(millis(60_000))).build().unwrap();
    pool.execute("insert into t values (0)", &[]).await.unwrap();

    database.terminate_backends();
    pool.execute("insert into t values (0)", &[]).await.unwrap();
    database.terminate_backends();
    pool.batch_execute("insert into t values (0)").await.unwrap();
    database.terminate_backends();
    let mut lease = pool.acquire().await.unwrap();
    lease.transaction().await.unwrap().execute("insert into t values ($1)", &[&1]).await.unwrap();
    assert_eq!(pool.holders()[0].backend_pid, value::<i32>(lease, "select pg_backend_pid()").await);

    assert_eq!(database.value::<Vec<i32>>("select array_agg(n) from t").await, [0, 0, 0]);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_first_statement_that_meets_a_shutdown_waits_for_the_restart() {
    let server = std::sync::Arc::new(pgweir_rig::Postgres::start().unwrap());
    let pool = pgweir::Pool::builder(server.url()).ignore_environment().acquire_timeout(PATIENCE).build().unwrap();
    let mut lease = pool.acquire().await.unwrap();
    server.stop().unwrap();
    let stopped = server.clone();
    let restart = async {
        sleep(millis(200)).await;
        tokio::task::spawn_blocking(move || stopped.resume()).await.unwrap().unwrap();
    };
    assert_eq!(tokio::join!(value::<i32>(&mut lease, "select 1"), restart).0, 1);
}

#[tokio::test]
async fn a_statement_that_was_running_when_its_backend_ended_is_not_sent_again() {
    let mut database = Database::with("create sequence runs").await;
    let pool = database.pool(1);
    let error = pool.execute("select nextval('runs'), pg_terminate_backend(pg_backend_pid())", &[]).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::OutcomeUnknown, Some("57P01")));
    assert_eq!(database.value::<i64>("select last_value from runs").await, 1);
}

#[tokio::test]
async fn the_probe_finds_a_closed_socket_without_a_round_trip() {
    let database = Database::new().await;
    let builder = database.builder().max_size(1).reset_session(false);
    let pool = builder.validation(Validation::PingAfter(millis(60_000))).build().unwrap();
    let first: i32 = value(&pool, "select pg_backend_pid()").await;
    assert!(pool.try_acquire().is_some());
    database.terminate_backends();
    sleep(millis(10)).await;
    assert!(pool.try_acquire().is_none());
    assert_ne!(pool.acquire().await.unwrap().backend_pid(), first);
    assert_eq!(pool.metrics().retired(RetireReason::Broken), 1);
}

#[tokio::test]
async fn harmless_bytes_on_an_idle_socket_do_not_cost_the_connection() {
    let mut database = Database::new().await;
    let pool = database.builder().max_size(1).reset_session(false).build().unwrap();
    pool.acquire().await.unwrap().batch_execute("listen news").await.unwrap();
    database.run("notify news").await;
    sleep(millis(50)).await;
    assert_eq!(value::<i32>(&pool, "select 1").await, 1);
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn capacity_returns_after_sockets_freeze_under_dropped_statements() {
    let database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(3).build().unwrap();
    let leases = borrow_all(&pool).await;
    proxy.freeze();
    for mut lease in leases {
        timeout(millis(10), lease.execute("select 1", &[])).await.unwrap_err();
    }
    assert_eq!(borrow_all(&pool).await.len(), 3);
}

#[tokio::test]
async fn ten_frozen_idle_sockets_do_not_use_up_an_acquires_five_seconds() {
    let database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(10).reset_session(false).acquire_timeout(millis(5_000)).build().unwrap();
    drop(borrow_all(&pool).await);
    proxy.freeze();
    sleep(millis(600)).await;
    assert_eq!(value::<i32>(&pool, "select 1").await, 1);
    eventually("all ten to be found", async || pool.metrics().retired(RetireReason::Unresponsive) == 10).await;
}

#[tokio::test]
async fn every_waiter_is_served_though_every_borrower_breaks_its_connection() {
    let mut database = Database::new().await;
    let pool = database.pool(2);
    let mut tasks = JoinSet::new();
    for _ in 0..20 {
        let pool = pool.clone();
        tasks.spawn(async move {
            let mut lease = pool.acquire().await.unwrap();
            lease.execute("select pg_terminate_backend(pg_backend_pid())", &[]).await.unwrap_err();
        });
    }
    tasks.join_all().await;
    assert_eq!(pool.metrics().retired(RetireReason::Broken), 20);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn the_pool_fills_though_each_connect_takes_longer_than_an_acquire_may() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    proxy.delay_connects(millis(200));
    let pool = builder.max_size(4).acquire_timeout(millis(50)).build().unwrap();
    let mut leases = Vec::new();
    eventually("four leases", async || {
        leases.extend(pool.acquire().await);
        leases.len() == 4
    })
    .await;
    assert!(pool.metrics().timed_out > 0);
    assert_eq!((proxy.opened(), database.backends("true").await), (4, 4));
}
