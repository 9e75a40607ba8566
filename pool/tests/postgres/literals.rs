//! Text is read afresh for each borrower: with its time, its time zone and its schema.

use crate::support::{Database, millis, value};

#[tokio::test]
async fn a_literal_now_is_read_on_each_call() {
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
            "create schema {name}; create type {name}.e as enum (); create table {name}.t as select null::{name}.e, '{name}' as name;"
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
