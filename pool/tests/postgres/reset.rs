//! The reset takes away what a borrower left and nothing else, does so in time, and says when it cannot.

use std::time::Duration;

use pgweir::{Pool, PreparedStatements};
use tokio::time::{sleep, timeout};

use crate::support::{Database, Log, eventually, millis, value};

/// The promise is a second, and tests share their machine.
const SOON: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_reset_that_can_never_work_is_an_error_that_names_the_cause() {
    let mut database = Database::with("revoke execute on function pg_advisory_unlock_all from public").await;
    let (log, (proxy, builder)) = (Log::capture(), database.proxied_as_user().await);
    // Only the reset that keeps plans calls that function.
    let pool =
        builder.prepared_statements(PreparedStatements::Named).max_size(1).acquire_timeout(SOON).build().unwrap();

    let mut outcome = Ok(0);
    for _ in 0..5 {
        outcome = pool.execute("select 1", &[]).await;
        if outcome.is_err() {
            break;
        }
    }
    let error = outcome.expect_err("every query hid the failed reset behind a new connection");
    assert!(error.to_string().contains("pg_advisory_unlock_all"), "{error}");
    assert!(log.text().contains("pg_advisory_unlock_all"), "{}", log.text());
    eventually("every connect to be counted", async || {
        let metrics = pool.metrics();
        metrics.opened + metrics.connect_failures == proxy.opened() as u64
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_replaces_a_leases_dead_one_is_counted() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    database.terminate_backends();
    assert_eq!(value::<i32>(&mut lease, "select 1").await, 1);
    assert_eq!(pool.metrics().opened, 2);
}

#[tokio::test]
async fn an_advisory_lock_is_freed_though_the_next_borrower_runs_nothing() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let held = "select exists (select from pg_locks join pg_database on oid = database
        where locktype = 'advisory' and datname = current_database())";
    let ways = ["select pg_advisory_lock(1)", "SELECT PG_TRY_ADVISORY_LOCK(1, 2)", "select pg_advisory_lock_shared(1)"];
    for (sql, is_awaited) in ways.into_iter().flat_map(|sql| [(sql, false), (sql, true)]) {
        let mut first = pool.acquire().await.unwrap();
        first.execute(sql, &[]).await.unwrap();
        assert!(database.value::<bool>(held).await);
        let _second = if is_awaited {
            let release = async {
                eventually("the second borrower to wait", async || pool.status().waiting == 1).await;
                drop(first);
            };
            tokio::join!(pool.acquire(), release).0.unwrap()
        } else {
            drop(first);
            pool.acquire().await.unwrap()
        };
        let freed = timeout(SOON, eventually("the lock to be freed", async || !database.value::<bool>(held).await));
        assert!(freed.await.is_ok(), "still held after {sql}; the next borrower was waiting: {is_awaited}");
    }
}

/// Hosted databases do this when a disk fills. The setting is read once, as a session starts.
#[tokio::test]
async fn writes_resume_when_the_read_only_spell_in_which_a_connection_opened_is_over() {
    let mut database = Database::with("create table written (n int4)").await;
    let alter = format!("alter database {}", database.name);
    database.run(&format!("{alter} set default_transaction_read_only = on")).await;
    let pool = database.pool(1);
    let write = async |pool: &Pool| pool.execute("insert into written values (1)", &[]).await;
    assert_eq!(write(&pool).await.unwrap_err().code(), Some("25006"));

    database.run(&format!("{alter} reset default_transaction_read_only")).await;
    let resumed = timeout(SOON, async {
        while write(&pool).await.is_err() {
            sleep(millis(50)).await;
        }
    });
    resumed.await.expect("writes still fail");
    write(&pool).await.unwrap();
}

#[tokio::test]
async fn a_write_to_a_pool_that_is_meant_to_be_read_only_costs_no_connection() {
    let (proxy, builder) = Database::with("create table written (n int4)").await.proxied().await;
    let pool = builder.max_size(1).setting("default_transaction_read_only", "on").build().unwrap();
    for _ in 0..5 {
        assert_eq!(pool.execute("insert into written values (1)", &[]).await.unwrap_err().code(), Some("25006"));
    }
    assert_eq!(proxy.opened(), 1);
}
