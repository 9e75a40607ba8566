//! One server for the whole binary, and the checks that both adapters must pass.

use std::sync::LazyLock;
use std::time::Duration;

use pgweir::{Builder, Cause, Pool};
use pgweir_rig::{Postgres, Proxy};
use tokio::time::{Instant, sleep};

use crate::template::fresh_database;

pub const SCHEMA: &str = include_str!("../../schema.sql");
/// Long enough that only a hang reaches it, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub static SERVER: LazyLock<Postgres> = LazyLock::new(|| Postgres::start().expect("the tests need PostgreSQL"));

pub fn server_url() -> String {
    SERVER.url()
}

pub async fn builder() -> Builder {
    fresh_database(&server_url()).await.unwrap().ignore_environment().acquire_timeout(PATIENCE)
}

pub async fn pool(max_size: usize) -> Pool {
    builder().await.max_size(max_size).build().unwrap()
}

pub async fn proxied_pool() -> (Proxy, Pool) {
    let proxy = Proxy::start(SERVER.address()).await.unwrap();
    let pool = builder().await.port(proxy.address().port()).max_size(1).build().unwrap();
    (proxy, pool)
}

pub async fn count(pool: &Pool) -> i64 {
    pool.query_one("select count(*) from orders", &[]).await.unwrap().get(0)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

/// Waits until this many of the database's sessions are in `pg_sleep`.
pub async fn await_sleepers(pool: &Pool, expected: i64) {
    let sql = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    eventually("the sleepers", async || pool.query_one_as(sql, &[]).await.ok() == Some((expected,))).await;
}

/// Drops a future once the server is running its `pg_sleep`.
pub async fn drop_while_sleeping(pool: &Pool, future: impl Future) {
    tokio::select! {
        _ = future => panic!("it should still be running"),
        () = await_sleepers(pool, 1) => {}
    }
}

/// `leak` takes a connection and returns it with the place where it did so, as `file:line`.
pub async fn assert_leak_is_named<T>(leak: impl AsyncFnOnce(&Pool) -> (T, String)) {
    // With one subscriber in the process, `tracing` would cache other threads' lack of interest.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    let log = || std::fs::read_to_string(file.path()).unwrap();

    let pool = builder().await.max_size(1).max_waiters(0).leak_threshold(Duration::from_millis(100)).build().unwrap();
    let (_leaked, place) = leak(&pool).await;
    eventually("the report", async || log().contains("possible leak")).await;
    eventually("the diagnosis", async || pool.diagnose().cause == Cause::Leak).await;
    for text in [log(), pool.diagnose().to_string(), pool.ready().await.unwrap_err().to_string()] {
        assert!(text.contains(&place), "{place} is not in: {text}");
    }
}

macro_rules! here {
    () => {
        format!("{}:{}", file!(), line!())
    };
}

pub(crate) use here;
