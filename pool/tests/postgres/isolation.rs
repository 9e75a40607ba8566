//! Nothing that one borrower does to a session reaches the next.

use pgweir::{ErrorKind, PreparedStatements, RetireReason};

use crate::support::{Database, eventually, millis, value};

/// What a borrower leaves, and a question that is true only in a clean session.
const LEFTOVERS: [(&str, &str); 10] = [
    ("set statement_timeout = '77s'", "select current_setting('statement_timeout') = '0'"),
    ("select set_config('app.tenant', '7', false)", "select coalesce(current_setting('app.tenant', true), '') = ''"),
    ("set role pg_monitor", "select current_user = 'postgres'"),
    ("set session authorization pg_monitor", "select session_user = 'postgres'"),
    ("set default_transaction_read_only = on", "select current_setting('transaction_read_only') = 'off'"),
    (
        "select pg_advisory_lock(1)",
        "select not exists (select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())",
    ),
    ("create temp table mine as select 1", "select to_regclass('mine') is null"),
    ("listen news", "select not exists (select pg_listening_channels())"),
    ("declare mine cursor with hold for select 1", "select not exists (select from pg_cursors where name = 'mine')"),
    ("prepare mine as select 1", "select not exists (select from pg_prepared_statements where from_sql)"),
];

#[tokio::test]
async fn the_next_borrower_finds_a_clean_session_on_the_same_backend() {
    for choice in [PreparedStatements::Named, PreparedStatements::Unnamed] {
        let database = Database::new().await;
        let pool = database.builder().max_size(1).prepared_statements(choice).build().unwrap();
        for (leftover, is_clean) in LEFTOVERS {
            let mut lease = pool.acquire().await.unwrap();
            lease.batch_execute(leftover).await.unwrap();
            assert!(!value::<bool>(lease, is_clean).await, "{leftover} left nothing to find");
            assert!(value::<bool>(&pool, is_clean).await, "{leftover} reached the next borrower");
        }
        assert_eq!(pool.metrics().opened, 1);
    }
}

#[tokio::test]
async fn a_failure_of_the_first_statement_does_not_undo_the_reset() {
    let database = Database::new().await;
    for choice in [PreparedStatements::Auto, PreparedStatements::Named] {
        let pool = database.builder().max_size(1).prepared_statements(choice).build().unwrap();
        pool.acquire().await.unwrap().batch_execute("set role pg_monitor").await.unwrap();
        let mut lease = pool.acquire().await.unwrap();
        lease.query("select 1 / 0", &[]).await.unwrap_err();
        assert_eq!(value::<String>(lease, "select current_user::text").await, "postgres");
    }
}

#[tokio::test]
async fn a_statement_that_refuses_a_transaction_can_follow_the_reset() {
    let database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    for _ in 0..2 {
        pool.execute("vacuum t", &[]).await.unwrap();
        pool.batch_execute("vacuum t").await.unwrap();
        pool.batch_execute("begin isolation level serializable; select 1; commit").await.unwrap();
    }
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
}

#[tokio::test]
async fn if_the_reset_fails_the_statement_does_not_run_in_the_old_session() {
    let mut database = Database::with(
        "create table seen (who name); grant all on seen to public;
         create function sabotage() returns void language plpgsql as 'begin execute ''deallocate all''; end'",
    )
    .await;
    for (validation, outcome) in [(pgweir::Validation::Off, None), (pgweir::Validation::default(), Some("postgres"))] {
        let pool = database.builder().max_size(1).validation(validation).build().unwrap();
        // With a prepared statement, the steps of the reset are prepared too.
        pool.prepare("select 1").await.unwrap();
        pool.batch_execute("set role pg_monitor; select sabotage()").await.unwrap();
        let inserted = pool.batch_execute("insert into seen values (current_user)").await;
        assert_eq!(inserted.err().map(|error| error.kind()), outcome.is_none().then_some(ErrorKind::Disconnected));
        assert_eq!(database.value::<Option<String>>("select max(who::text) from seen").await.as_deref(), outcome);
    }
}

#[tokio::test]
async fn an_open_transaction_is_rolled_back_with_no_further_borrow() {
    for (reset, sql) in [(true, "begin; lock table t"), (false, "begin; lock table t"), (false, "begin; select 1 / 0")]
    {
        let mut database = Database::with("create table t (n int4)").await;
        let pool = database.builder().max_size(1).reset_session(reset).build().unwrap();
        let mut lease = pool.acquire().await.unwrap();
        lease.batch_execute(sql).await.ok();
        database.await_backends("state like 'idle in transaction%'", 1).await;
        drop(lease);
        database.await_backends("state = 'idle'", 1).await;
        database.assert_whole(&pool).await;
        assert_eq!(pool.metrics().opened, 1);
    }
}

#[tokio::test]
async fn an_advisory_lock_is_freed_with_no_further_borrow() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    pool.execute("select pg_advisory_lock(1)", &[]).await.unwrap();
    eventually("the lock", async || database.value("select pg_try_advisory_lock(1)").await).await;
    assert_eq!(pool.status().total, 1);
}

#[tokio::test]
async fn a_notification_for_one_borrower_does_not_reach_the_next() {
    let mut database = Database::new().await;
    let pool = database.builder().max_size(1).validation(pgweir::Validation::Off).build().unwrap();
    pool.batch_execute("listen old; notify old").await.unwrap();
    database.run("notify old").await;
    tokio::time::sleep(millis(20)).await;
    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("listen new; notify new").await.unwrap();
    assert_eq!(lease.notification().await.unwrap().channel(), "new");
}

#[tokio::test]
async fn what_no_reset_can_undo_retires_the_connection() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    pool.batch_execute("load 'plpgsql'").await.unwrap();
    let error = pool.batch_execute("set client_encoding = 'LATIN1'").await.unwrap_err();
    assert!(error.to_string().contains("client_encoding"), "{error}");
    assert_eq!(pool.metrics().retired(RetireReason::Tainted), 2);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn the_pools_own_settings_and_hook_outlast_each_borrower() {
    let database = Database::new().await;
    let builder = database.builder().max_size(1).setting("app.name", "it's a \\ pool");
    let pool =
        builder.after_connect(|connection| Box::pin(connection.batch_execute("set role pg_monitor"))).build().unwrap();
    for _ in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        let seen: String = value(&mut lease, "select current_user || ': ' || current_setting('app.name')").await;
        assert_eq!(seen, "pg_monitor: it's a \\ pool");
        lease.batch_execute("reset role; set app.name = 'mine'").await.unwrap();
    }
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn with_the_reset_off_settings_stay() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).reset_session(false).build().unwrap();
    pool.batch_execute("set app.name = 'mine'").await.unwrap();
    assert_eq!(value::<String>(&pool, "show app.name").await, "mine");
}

#[tokio::test]
async fn a_borrower_who_turns_its_own_session_read_only_is_not_taken_for_a_failover() {
    let database = Database::new().await;
    let pool = database.pool(1);
    pool.execute("select set_config('default_transaction_read_only', 'on', false)", &[]).await.unwrap();
    pool.batch_execute("create table t ()").await.unwrap();
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_reported_setting_does_not_show_the_last_borrowers_value() {
    let database = Database::new().await;
    let pool = database.pool(1);
    pool.acquire().await.unwrap().batch_execute("set application_name = 'mine'").await.unwrap();
    let lease = pool.acquire().await.unwrap();
    assert!(lease.parameter("application_name") != Some("mine") && lease.parameter("server_version").is_some());
}

#[tokio::test]
async fn a_seed_that_a_borrower_names_does_not_decide_the_next_ones_random_numbers() {
    let database = Database::new().await;
    for choice in [PreparedStatements::Auto, PreparedStatements::Named] {
        let (pool, mut numbers) =
            (database.builder().max_size(1).prepared_statements(choice).build().unwrap(), Vec::new());
        for way in (0..6).flat_map(|way| [way, way]) {
            let script = async |sql| pool.acquire().await?.batch_execute(sql).await;
            match way {
                0 => script("select setseed(0.5)").await,
                1 => script("SET  SESSION SEED = 0.5").await,
                2 => script("select set_config('seed', '0.5', false)").await,
                3 => pool.execute("select set_config($1, $2, true)", &[&"Seed", &"0.5"]).await.map(drop),
                4 => pool.batched().query("select setseed(0.5)", &[]).await.map(drop),
                _ => {
                    pool.build_transaction().setting("seed", "0.5").start().await.unwrap().batch_execute("select").await
                }
            }
            .unwrap();
            let number: f64 = value(&pool, "select random()").await;
            assert!(!numbers.contains(&number), "{number} again after way {way}, with {choice:?}");
            numbers.push(number);
        }
        assert_eq!(pool.metrics().opened, 1);
    }
}
