//! `COPY`, where it is asked for and where it is not.

use futures_util::TryStreamExt;
use pgweir::ErrorKind;
use pgweir::types::Type;

use crate::support::{Database, value};

const TABLE: &str = "create table t (n int4, note text)";

#[tokio::test]
async fn data_comes_out_as_it_went_in_however_it_was_cut_up() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let data: String = (0..50_000).map(|number| format!("{number}\tnote {number}\n")).collect();
    let mut copy = lease.copy_in("copy t from stdin").await.unwrap();
    let (mut rest, mut sizes) = (data.as_bytes(), [0, 1, 7, 20_000, 3, 200_000].into_iter().cycle());
    while !rest.is_empty() {
        let piece = rest.split_off(..sizes.next().unwrap().min(rest.len())).unwrap();
        copy.send(piece).await.unwrap();
    }
    assert_eq!(copy.finish().await.unwrap(), 50_000);
    let out = lease.copy_out("copy (select * from t order by n) to stdout").await.unwrap().into_stream();
    assert!(out.try_collect::<Vec<_>>().await.unwrap().concat() == data.as_bytes());
}

#[tokio::test]
async fn typed_rows_go_in_binary() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let sql = "copy t from stdin (format binary)";
    assert_eq!(lease.copy_in(sql).await.unwrap().finish().await.unwrap(), 0);
    let mut copy = lease.copy_in(sql).await.unwrap();
    for (number, note) in [(1, Some("a\tb")), (2, None)] {
        copy.send_row(&[Type::INT4, Type::TEXT], &[&number, &note]).await.unwrap();
    }
    assert_eq!(copy.finish().await.unwrap(), 2);
    assert_eq!(value::<String>(lease, "select array_agg(t)::text from t").await, "{\"(1,\\\"a\tb\\\")\",\"(2,)\"}");
}

#[tokio::test]
async fn a_copy_that_fails_or_is_not_finished_stores_nothing() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    lease.copy_in("copy t from stdin").await.unwrap().send(&b"1\ta\n".repeat(50_000)).await.unwrap();
    // The server takes this for `stdin` too.
    drop(lease.copy_in("copy t from stdout").await.unwrap());

    let mut copy = lease.copy_in("copy t from stdin").await.unwrap();
    copy.send(b"1\ta\ns3cret\tb\n").await.unwrap();
    let error = loop {
        if let Err(error) = copy.send(&b"1\ta\n".repeat(50_000)).await {
            break error;
        }
    };
    assert!(error.code() == Some("22P02") && !error.to_string().contains("s3cret"), "{error}");
    assert_eq!(copy.finish().await.unwrap_err().kind(), ErrorKind::Usage);

    assert_eq!(lease.copy_in("copy nope from stdin").await.unwrap_err().code(), Some("42P01"));
    assert_eq!(lease.copy_in("select 1").await.unwrap_err().kind(), ErrorKind::WrongMethod);
    assert_eq!(value::<i64>(lease, "select count(*) from t").await, 0);
}

#[tokio::test]
async fn a_copy_sent_as_an_ordinary_statement_is_an_error_and_not_a_hang() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    for (sql, method, kind) in [
        ("copy t from stdin", "copy_in", ErrorKind::Usage),
        ("copy (select 1) to stdout", "copy_out", ErrorKind::WrongMethod),
    ] {
        for error in [pool.batch_execute(sql).await.unwrap_err(), pool.query(sql, &[]).await.unwrap_err()] {
            assert!(error.kind() == kind && error.to_string().contains(method), "{error:?}");
        }
        let mut lease = pool.acquire().await.unwrap();
        let mut pipeline = lease.pipeline().await.unwrap();
        pipeline.push(sql, &[]).await.unwrap();
        pipeline.push(sql, &[]).await.unwrap();
        assert_eq!(pipeline.finish().await.unwrap_err().kind(), kind);
    }
    let failing = "copy (select 1 / (2 - n) from generate_series(1, 2) n) to stdout";
    assert_eq!(pool.execute(failing, &[]).await.unwrap_err().code(), Some("22012"));
    database.assert_whole(&pool).await;
}
