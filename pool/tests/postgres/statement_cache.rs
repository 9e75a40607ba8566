//! The cache must never show: not after a migration, not with time, and not by its size.

use pgweir::PreparedStatements;

use crate::support::{Database, millis, value};

const BOTH: [PreparedStatements; 2] = [PreparedStatements::Named, PreparedStatements::Unnamed];

#[tokio::test]
async fn a_cached_statement_follows_a_migration() {
    for choice in BOTH {
        let mut database = Database::with("create table t (a int4); insert into t values (1)").await;
        let pool = database.builder().max_size(1).prepared_statements(choice).build().unwrap();
        let sql = "select * from t where a = $1";
        assert_eq!(pool.query_one(sql, &[&1i32]).await.unwrap().len(), 1);
        database.run("alter table t add b text default 'new'").await;
        assert_eq!(pool.query_one(sql, &[&1i32]).await.unwrap().get::<_, &str>("b"), "new");
        database.run("alter table t alter a type int8").await;
        assert_eq!(pool.query_one(sql, &[&1i64]).await.unwrap().get::<_, i64>("a"), 1);
        database.run("alter table t alter a type text").await;
        assert_eq!(pool.query_one(sql, &[&"1"]).await.unwrap().get::<_, &str>("a"), "1");
    }
}

#[tokio::test]
async fn inside_a_transaction_a_stale_statement_fails_once() {
    let mut database = Database::with("create table t (a int4); insert into t values (1)").await;
    let pool = database.pool(1);
    pool.query("select * from t", &[]).await.unwrap();
    database.run("alter table t add b int4").await;
    let mut lease = pool.acquire().await.unwrap();
    let error = lease.transaction().await.unwrap().query("select * from t", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some("0A000"));
    assert_eq!(lease.transaction().await.unwrap().query_one("select * from t", &[]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_statement_that_fails_as_it_runs_is_not_run_again() {
    let mut database = Database::with("create sequence runs").await;
    let pool = database.pool(1);
    for _ in 0..3 {
        assert_eq!(pool.query("select nextval('runs') / 0", &[]).await.unwrap_err().code(), Some("22012"));
    }
    assert_eq!(database.value::<i64>("select last_value from runs").await, 3);
}

#[tokio::test]
async fn statements_that_the_server_has_dropped_are_prepared_again() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let unseen = "create function pg_temp.f() returns void language plpgsql as 'begin execute ''deallocate all''; end'; select pg_temp.f()";
    for sql in ["deallocate all", "discard all", unseen] {
        let mut lease = pool.acquire().await.unwrap();
        assert_eq!(value::<i32>(&mut lease, "select 7").await, 7);
        lease.batch_execute(sql).await.unwrap();
        assert_eq!(value::<i32>(lease, "select 7").await, 7);
        assert_eq!(value::<i32>(&pool, "select 7").await, 7);
    }
}

#[tokio::test]
async fn the_server_keeps_no_more_statements_than_the_cache_does() {
    const OF_THE_RESET: i64 = 9;
    for capacity in [0, 1, 8] {
        let database = Database::new().await;
        let pool = database.builder().max_size(1).statement_cache(capacity).build().unwrap();
        for number in 0..100 {
            assert_eq!(value::<i32>(&pool, &format!("select {number}")).await, number);
        }
        let kept: i64 = value(&pool, "select count(*) from pg_prepared_statements").await;
        assert!((capacity as i64..=capacity as i64 + OF_THE_RESET).contains(&kept), "{kept} of {capacity}");
    }
}

#[tokio::test]
async fn a_literal_now_is_not_frozen_by_the_cache() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let sql = "select 'NOW'::timestamptz";
    let first: std::time::SystemTime = value(&pool, sql).await;
    tokio::time::sleep(millis(5)).await;
    assert!(value::<std::time::SystemTime>(&pool, sql).await > first);
}

#[tokio::test]
async fn a_literal_read_in_one_borrowers_time_zone_is_not_served_to_the_next() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).setting("TimeZone", "UTC").build().unwrap();
    let sql = "select extract(epoch from '1970-01-02 00:00'::timestamptz)::int4";
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        lease.execute("select set_config('TimeZone', 'Etc/GMT-1', false)", &[]).await.unwrap();
        assert_eq!(value::<i32>(lease, sql).await, 23 * 3600);
        assert_eq!(value::<i32>(&pool, sql).await, 24 * 3600);
    }
}

#[tokio::test]
async fn a_literal_read_in_the_middle_of_a_pipeline_is_not_served_to_the_next_borrower() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).setting("TimeZone", "UTC").build().unwrap();
    let sql = "select extract(epoch from '1970-01-02 00:00'::timestamptz)::int4";
    let mut lease = pool.acquire().await.unwrap();
    let mut pipeline = lease.pipeline().await.unwrap();
    pipeline.push("select set_config('TimeZone', 'Etc/GMT-1', true)", &[]).await.unwrap();
    pipeline.push(sql, &[]).await.unwrap();
    assert_eq!(pipeline.finish().await.unwrap()[1].rows[0].get::<_, i32>(0), 23 * 3600);
    drop(lease);
    assert_eq!(value::<i32>(&pool, sql).await, 24 * 3600);
}

#[tokio::test]
async fn tenants_with_a_schema_each_can_take_turns_with_one_statement() {
    let schema = |name| {
        format!(
            "create schema {name}; create type {name}.e as enum (); create table {name}.t as select null::{name}.e, '{name}' name;"
        )
    };
    let database = Database::with(&["a", "b"].map(schema).concat()).await;
    let pool = database.pool(1);
    for tenant in ["a", "b", "a", "b"] {
        let mut lease = pool.acquire().await.unwrap();
        let mut transaction = lease.transaction().await.unwrap();
        transaction.execute("select set_config('search_path', $1, true)", &[&tenant]).await.unwrap();
        let row = transaction.query_one("select * from t", &[]).await.unwrap();
        assert_eq!((row.columns()[0].type_().schema(), row.get(1)), (tenant, tenant));
        assert_eq!(value::<String>(&mut transaction, "select name from t").await, tenant);
    }
}
