//! Statements that stay prepared: they heal, they are never read with the wrong columns, and they are bounded.

use pgweir::PreparedStatements;
use pgweir::types::Type;

use crate::support::{Database, borrow_all, value};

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
    let all = pool.prepare("select * from t").await.unwrap();
    database.run("alter table t add b int4").await;
    let mut lease = pool.acquire().await.unwrap();
    let error = lease.transaction().await.unwrap().query(&all, &[]).await.unwrap_err();
    assert_eq!(error.code(), Some("0A000"));
    assert_eq!(lease.transaction().await.unwrap().query_one(&all, &[]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_statement_that_fails_as_it_runs_is_not_run_again() {
    let mut database = Database::with("create sequence runs").await;
    let pool = database.pool(1);
    for _ in 0..3 {
        assert_eq!(pool.query("select nextval('runs') / $1", &[&0i64]).await.unwrap_err().code(), Some("22012"));
    }
    assert_eq!(database.value::<i64>("select last_value from runs").await, 3);
}

#[tokio::test]
async fn statements_that_the_server_has_dropped_are_prepared_again() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).prepared_statements(PreparedStatements::Named).build().unwrap();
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
        let pool = database
            .builder()
            .max_size(1)
            .prepared_statements(PreparedStatements::Named)
            .statement_cache(capacity)
            .build()
            .unwrap();
        for number in 0..100 {
            assert_eq!(value::<i32>(&pool, &format!("select {number}")).await, number);
        }
        let kept: i64 = value(&pool, "select count(*) from pg_prepared_statements").await;
        assert!((capacity as i64..=capacity as i64 + OF_THE_RESET).contains(&kept), "{kept} of {capacity}");
    }
}

#[tokio::test]
async fn a_statement_is_prepared_once_on_each_connection_and_text_on_none() {
    const KEPT: &str =
        "select coalesce(array_agg(statement), '{}') from pg_prepared_statements where name not like '%reset%'";
    let database = Database::new().await;
    let pool = database.pool(3);
    let statement = pool.prepare("select $1::int4 + 1").await.unwrap();
    for mut lease in borrow_all(&pool).await {
        for number in 0..3 {
            assert_eq!(lease.query_one(&statement, &[&number]).await.unwrap().get::<_, i32>(0), number + 1);
            assert_eq!(lease.query_one("select $1::int4 + 2", &[&number]).await.unwrap().get::<_, i32>(0), number + 2);
        }
        assert_eq!(value::<Vec<String>>(lease, KEPT).await, [&*statement]);
    }
}

#[tokio::test]
async fn a_statement_heals_on_every_connection_and_in_batches_when_its_types_change() {
    let mut database = Database::with("create table t (a int4); insert into t values (1)").await;
    let pool = database.pool(2);
    let statement = pool.prepare("select * from t where a = $1").await.unwrap();
    for mut lease in borrow_all(&pool).await {
        lease.query(&statement, &[&1i32]).await.unwrap();
    }
    database.run("alter table t alter a type text, add b int4 default 7").await;
    let reads = (0..20).map(|_| pool.batched().query_one(&statement, &[&"1"]));
    assert!(futures_util::future::join_all(reads).await.into_iter().all(|row| row.unwrap().get::<_, i32>("b") == 7));
    for mut lease in borrow_all(&pool).await {
        assert_eq!(lease.query_one(&statement, &[&"1"]).await.unwrap().get::<_, i32>("b"), 7);
    }
}

#[tokio::test]
async fn a_prepared_fetch_is_read_with_the_columns_of_the_cursor_that_it_finds() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).prepared_statements(PreparedStatements::Named).build().unwrap();
    for columns in ["7 as credit, 100 as debit", "100 as debit, 7 as credit", "'x' as note, 7 as credit, 1 as other"] {
        let mut transaction = pool.begin().await.unwrap();
        transaction.batch_execute(&format!("declare c cursor for select {columns}")).await.unwrap();
        assert_eq!(transaction.query_one("fetch 100 from c", &[]).await.unwrap().get::<_, i32>("credit"), 7);
    }
}

#[tokio::test]
async fn a_statement_whose_first_use_is_skipped_is_not_taken_for_prepared() {
    let database = Database::new().await;
    let pool = database.pool(2);
    let mut leases = borrow_all(&pool).await;
    let statement = leases[0].prepare("select 7").await.unwrap();
    let mut pipeline = leases[1].pipeline().await.unwrap();
    pipeline.push("insert into nowhere values (1)", &[]).await.unwrap();
    pipeline.push(&statement, &[]).await.unwrap();
    assert_eq!(pipeline.finish().await.unwrap_err().pipeline_index(), Some(0));
    assert_eq!(leases[1].transaction().await.unwrap().query_one(&statement, &[]).await.unwrap().get::<_, i32>(0), 7);
}

#[tokio::test]
async fn the_types_that_were_given_to_prepare_typed_hold_on_every_connection() {
    let database = Database::new().await;
    let pool = database.pool(2);
    let mut leases = borrow_all(&pool).await;
    let (wide, open) = (
        leases[0].prepare_typed("select $1", &[Type::INT8]).await.unwrap(),
        leases[0].prepare("select $1").await.unwrap(),
    );
    for lease in &mut leases {
        assert_eq!(lease.query_one(&wide, &[&7i64]).await.unwrap().get::<_, i64>(0), 7);
        assert_eq!(lease.query_one(&open, &[&"7"]).await.unwrap().get::<_, &str>(0), "7");
        assert_eq!(lease.query_one(&*wide, &[&"7"]).await.unwrap().get::<_, &str>(0), "7");
    }
}

#[tokio::test]
async fn the_server_keeps_no_more_than_4_mib_of_statement_text() {
    let mut connection = Database::new().await.observer;
    for number in 0..10 {
        connection.prepare(&format!("select {number} -- {}", "x".repeat(1_000_000))).await.unwrap();
    }
    let kept: i64 = value(&mut connection, "select sum(length(statement)) from pg_prepared_statements").await;
    assert_eq!(kept / 1_000_000, 4);
}

#[tokio::test]
async fn pipelines_that_fail_at_once_leave_no_more_statements_on_the_server_than_the_cache_holds() {
    let database = Database::new().await;
    let mut connection = database.builder().statement_cache(4).connect().await.unwrap();
    for round in 0..200 {
        let mut statements = Vec::new();
        for number in 0..8 {
            statements.push(connection.prepare(&format!("select {round}, {number}")).await.unwrap());
        }
        let mut pipeline = connection.pipeline().await.unwrap();
        pipeline.push("select 1 / 0", &[]).await.unwrap();
        for statement in &statements {
            pipeline.push(statement, &[]).await.unwrap();
        }
        pipeline.finish().await.unwrap_err();
    }
    assert!(value::<i64>(&mut connection, "select count(*) from pg_prepared_statements").await <= 4);
}
