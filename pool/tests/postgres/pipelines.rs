//! Many statements in flight, which succeed or fail together.

use pgweir::{ErrorKind, PreparedStatements};

use crate::support::{Database, value};

const TABLE: &str = "create table t (n int4 primary key)";
const INSERT: &str = "insert into t values ($1) returning n";

#[tokio::test]
async fn results_come_in_order_with_any_cache() {
    for (choice, capacity) in
        [(PreparedStatements::Named, 256), (PreparedStatements::Named, 1), (PreparedStatements::Unnamed, 256)]
    {
        let database = Database::with(TABLE).await;
        let pool = database.builder().prepared_statements(choice).statement_cache(capacity).build().unwrap();
        let mut lease = pool.acquire().await.unwrap();
        assert!(lease.pipeline().await.unwrap().finish().await.unwrap().is_empty());
        let mut pipeline = lease.pipeline().await.unwrap();
        for number in 0..20 {
            pipeline.push(INSERT, &[&number]).await.unwrap();
            pipeline.push("update t set n = n", &[]).await.unwrap();
            pipeline.push("", &[]).await.unwrap();
        }
        let results = pipeline.finish().await.unwrap();
        assert_eq!(results.len(), 60);
        for (number, results) in results.chunks(3).enumerate() {
            assert_eq!((results[0].rows[0].get(0), results[1].rows_affected), (number as i32, number as u64 + 1));
        }
    }
}

#[tokio::test]
async fn a_failure_names_its_statement_and_undoes_the_others() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut pipeline = lease.pipeline().await.unwrap();
    for number in [1, 2, 1, 3] {
        pipeline.push(INSERT, &[&number]).await.unwrap();
    }
    let error = pipeline.finish().await.unwrap_err();
    assert_eq!((error.code(), error.pipeline_index()), (Some("23505"), Some(2)));

    for (sql, kind) in [("select from missing", ErrorKind::Server), (INSERT, ErrorKind::Usage)] {
        let mut pipeline = lease.pipeline().await.unwrap();
        pipeline.push(INSERT, &[&1]).await.unwrap();
        let error = pipeline.push(sql, &[]).await.unwrap_err();
        assert_eq!((error.kind(), error.pipeline_index()), (kind, Some(1)));
        assert_eq!(pipeline.finish().await.unwrap_err().kind(), ErrorKind::Usage);
    }
    assert_eq!(value::<i64>(lease, "select count(*) from t").await, 0);
}

#[tokio::test]
async fn a_pipeline_that_is_dropped_fails_the_transaction_around_it() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut transaction = lease.transaction().await.unwrap();
    transaction.pipeline().await.unwrap().push(INSERT, &[&1]).await.unwrap();
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(value::<i64>(lease, "select count(*) from t").await, 0);
}

#[tokio::test]
async fn a_hundred_thousand_large_statements_do_not_deadlock() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let (mut pipeline, large) = (lease.pipeline().await.unwrap(), vec![7u8; 4096]);
    for number in 0..100_000 {
        pipeline.push("select $1::int4, $2::bytea", &[&number, &large]).await.unwrap();
    }
    let results = pipeline.finish().await.unwrap();
    assert_eq!(results.len(), 100_000);
    for (number, result) in results.iter().enumerate() {
        assert!((result.rows[0].get(0), result.rows[0].get(1)) == (number as i32, &large[..]));
    }
}
