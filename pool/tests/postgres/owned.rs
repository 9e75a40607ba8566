//! Transactions and streams that own their lease, a transaction's settings, and calls on the pool itself.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt};
use pgweir::{Client, Error, ErrorKind, Pool, Transaction, TransactionBuilder, sqlstate};

use crate::support::{Database, eventually, value};

const TABLE: &str = "create table t (n int4)";
const TENANT: &str = "select current_setting('app.tenant', true)";

fn as_tenant(pool: &Pool, tenant: &str) -> TransactionBuilder<'static> {
    pool.build_transaction().setting("app.tenant", tenant)
}

#[tokio::test]
async fn a_transaction_can_be_returned_and_moved_to_another_task() {
    async fn insert(pool: &Pool, number: i32) -> Result<Transaction<'static>, Error> {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into t values ($1)", &[&number]).await?;
        Ok(transaction)
    }
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let (waiting, line) = (tokio::spawn(pool.begin()), line!());
    let unused = waiting.await.unwrap().unwrap();
    assert_eq!(pool.holders()[0].site.line(), line);
    drop(unused);
    tokio::spawn(insert(&pool, 1).await.unwrap().commit()).await.unwrap().unwrap();
    tokio::spawn(insert(&pool, 2).await.unwrap().rollback()).await.unwrap().unwrap();
    drop(insert(&pool, 3).await.unwrap());
    assert_eq!(value::<Vec<i32>>(&pool, "select array_agg(n) from t").await, [1]);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_stream_outlives_its_arguments_and_gives_its_lease_back_when_it_ends() {
    async fn quotients(pool: &Pool, last: i32) -> impl Stream<Item = Result<i32, Error>> + Send + Unpin + use<> {
        let sql = String::from("select 6 / (4 - generate_series(1, $1::int4))");
        pool.query_stream(&sql, &[&last]).await.unwrap().map_ok(|row| row.get(0))
    }
    let mut database = Database::new().await;
    let pool = database.pool(1);
    assert_eq!(tokio::spawn(quotients(&pool, 3).await.try_collect::<Vec<_>>()).await.unwrap().unwrap(), [2, 3, 6]);

    let mut failing = quotients(&pool, 9).await;
    let results: Vec<_> = failing.by_ref().collect().await;
    assert_eq!((results.len(), results[3].as_ref().unwrap_err().code()), (4, Some(sqlstate::DIVISION_BY_ZERO)));
    assert_eq!(pool.status().active, 0);

    let mut endless = pool.query_stream("select generate_series(1, 2000000000)", &[]).await.unwrap();
    endless.next().await.unwrap().unwrap();
    drop(endless);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn row_level_security_follows_a_setting_whatever_its_value_and_the_setting_does_not_last() {
    let mut database = Database::with(
        "create table notes (tenant text default current_setting('app.tenant'), n int4); \
         alter table notes enable row level security; grant all on notes to public; \
         create policy own on notes using (tenant = current_setting('app.tenant', true))",
    )
    .await;
    let (_proxy, builder) = database.proxied_as_user().await;
    // With no reset, only the end of the transaction can remove the setting.
    let pool = builder.max_size(1).reset_session(false).build().unwrap();
    let tenants =
        ["a", "A", " a ", "a'; reset all; --", "\"a\"", "a\\", "$1", "default", "é\n😀", &"a".repeat(100_000)];
    for (number, tenant) in (0..).zip(tenants) {
        let mut transaction = as_tenant(&pool, tenant).start().await.unwrap();
        transaction.execute("insert into notes (n) values ($1)", &[&number]).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(value::<String>(&pool, TENANT).await, "");

        let rows = as_tenant(&pool, tenant).query_stream("select * from notes", &[]).await.unwrap();
        let seen: Vec<(String, i32)> = rows.map_ok(|row| (row.get(0), row.get(1))).try_collect().await.unwrap();
        assert_eq!(seen, [(tenant.to_owned(), number)]);
        assert_eq!(value::<i64>(&pool, "select count(*) from notes").await, 0);
    }
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_stream_in_a_transaction_refuses_a_write_since_it_would_be_rolled_back() {
    let pool = Database::with(TABLE).await.pool(1);
    let rows = pool.build_transaction().read_only(false).query_stream("insert into t values (1) returning n", &[]);
    let error = async { rows.await?.try_next().await }.await.unwrap_err();
    assert_eq!(error.code(), Some(sqlstate::READ_ONLY_SQL_TRANSACTION));
}

#[tokio::test]
async fn settings_cost_no_round_trip_and_move_with_a_transaction_whose_session_had_died() {
    let database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    let mut lease = pool.acquire().await.unwrap();
    let mut transaction =
        lease.build_transaction().setting("app.tenant", "a").setting("a.b", "c").start().await.unwrap();
    let before = proxy.round_trips();
    assert_eq!((value::<String>(&mut transaction, TENANT).await, proxy.round_trips() - before), ("a".into(), 1));
    let nested = transaction.build_transaction().setting("app.tenant", "b").start().await;
    assert_eq!(nested.unwrap_err().kind(), ErrorKind::Usage);
    drop(transaction);
    drop(lease);

    let transaction = as_tenant(&pool, "b").start().await.unwrap();
    database.terminate_backends();
    assert_eq!(value::<String>(transaction, TENANT).await, "b");
}

#[tokio::test]
async fn nothing_runs_in_a_transaction_whose_setting_was_refused() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    for (name, setting) in [("work_mem", "hunter2"), ("role", "hunter2"), ("nameless", "a"), ("a.b", "hunter2\0")] {
        for is_script in [false, true] {
            let mut transaction = pool.build_transaction().setting(name, setting).start().await.unwrap();
            for _ in 0..2 {
                let error = match is_script {
                    true => transaction.batch_execute("insert into t values (1)").await.unwrap_err(),
                    false => transaction.execute("insert into t values (1)", &[]).await.unwrap_err(),
                };
                assert!(error.kind() == ErrorKind::Server && !error.to_string().contains("hunter2"), "{error}");
            }
            assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
        }
    }
    assert_eq!(value::<i64>(&pool, "select count(*) from t").await, 0);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_call_on_the_pool_that_leaves_a_transaction_open_is_an_error_and_is_rolled_back() {
    async fn script(mut client: impl Client, sql: &str) -> Result<(), Error> {
        client.batch_execute(sql).await
    }
    let mut database = Database::with(TABLE).await;
    let pool = Arc::new(database.pool(1));
    for error in [
        pool.execute("begin", &[]).await.unwrap_err(),
        pool.query("start transaction", &[]).await.unwrap_err(),
        pool.query_stream("begin", &[]).await.unwrap().try_next().await.unwrap_err(),
        pool.batch_execute("begin; insert into t values (1)").await.unwrap_err(),
        script(&*pool, "begin; insert into t values (2)").await.unwrap_err(),
        script(&pool, "begin; insert into t values (3)").await.unwrap_err(),
        script(&mut &pool, "begin; insert into t values (4)").await.unwrap_err(),
    ] {
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("pool.begin()"), "{error}");
    }
    eventually("the last rollback", async || database.backends("xact_start is not null").await == 0).await;
    script(&pool, "begin; insert into t values (5); commit").await.unwrap();
    script(pool.acquire().await.unwrap(), "begin").await.unwrap();
    assert_eq!(value::<Vec<i32>>(&pool, "select array_agg(n) from t").await, [5]);
}
