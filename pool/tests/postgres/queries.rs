//! Statements, their results and their errors.

use futures_util::TryStreamExt;
use pgweir::types::{ToSql, Type};
use pgweir::{Client, ErrorKind};

use crate::support::{Database, Log, value};

#[tokio::test]
async fn rows_are_read_by_position_or_name_and_null_is_none() {
    let database = Database::new().await;
    let sql = "select $1::int4 + 1 as next, $2::text as \"Name\", null::int8 as nothing";
    let row = database.pool(1).query_one(sql, &[&41i32, &"é'; --"]).await.unwrap();
    assert_eq!(row.get::<_, i32>(0), 42);
    assert_eq!(row.get::<_, &str>("Name"), "é'; --");
    assert_eq!(row.get::<_, i32>("NEXT"), 42);
    assert_eq!(row.get::<_, Option<i64>>("nothing"), None);
    assert_eq!(row.try_get::<_, i64>("nothing").unwrap_err().kind(), ErrorKind::Conversion);
    let wrong_type = row.try_get::<_, String>(0).unwrap_err().to_string();
    assert!(wrong_type.contains("\"next\"") && wrong_type.contains("int4"), "{wrong_type}");
    let missing = row.try_get::<_, i32>("nxt").unwrap_err().to_string();
    assert!(missing.contains("nxt") && missing.contains("next"), "{missing}");
    assert_eq!(row.try_get::<_, i32>(3).unwrap_err().kind(), ErrorKind::Usage);
}

#[tokio::test]
async fn each_method_gives_the_rows_or_the_count_that_it_promises() {
    let database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    assert_eq!(pool.execute("insert into t select generate_series(1, $1)", &[&3i32]).await.unwrap(), 3);
    assert_eq!(pool.query("select n from t", &[]).await.unwrap().len(), 3);
    assert!(pool.query_opt("select n from t where n = 9", &[]).await.unwrap().is_none());
    for sql in ["select n from t", "select n from t where n = 9"] {
        assert_eq!(pool.query_one(sql, &[]).await.unwrap_err().kind(), ErrorKind::RowCount);
    }
    assert_eq!(pool.query_opt("select n from t", &[]).await.unwrap_err().kind(), ErrorKind::RowCount);
    assert_eq!(pool.execute("", &[]).await.unwrap(), 0);
    assert!(pool.query_one("select", &[]).await.unwrap().is_empty());
    pool.batch_execute("delete from t where n = 1; delete from t where n = 2;").await.unwrap();

    let mut lease = pool.acquire().await.unwrap();
    let rows = lease.simple_query("select n, null from t; select 1.50::numeric").await.unwrap();
    assert_eq!((rows[0].get("n"), rows[0].get(1), rows[1].get(0)), ("3", None::<&str>, "1.50"));
    let statement = lease.prepare_cached("select n from t where n = $1").await.unwrap();
    assert_eq!((statement.params(), statement.columns()[0].name()), (&[Type::INT4][..], "n"));
    assert_eq!(lease.query(&statement, &[&3i32]).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_wrong_call_is_a_plain_error_and_the_connection_goes_on() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let many = vec![&1i32 as &(dyn ToSql + Sync); 65_536];
    let mistakes: [(&str, pgweir::Params<'_>, ErrorKind, &str); 7] = [
        ("select $1::int4", &[], ErrorKind::Usage, "takes 1 parameter(s) but was given 0"),
        ("select $1::int4", &[&"text"], ErrorKind::Conversion, "parameter $1 as int4"),
        ("select $1::int4", &many, ErrorKind::Usage, "pass an array"),
        ("select '\0'", &[], ErrorKind::Usage, "NUL"),
        ("select $1::text", &[&"a\0b"], ErrorKind::Server, "0x00"),
        ("select 1; select 2", &[], ErrorKind::Server, "multiple commands"),
        ("selec 1", &[], ErrorKind::Server, "syntax error"),
    ];
    let backend: i32 = value(&pool, "select pg_backend_pid()").await;
    // The second time round the statements are cached, and each is a lease's first.
    for (sql, params, kind, words) in mistakes.iter().chain(&mistakes) {
        let mut lease = pool.acquire().await.unwrap();
        let error = lease.query(sql, params).await.unwrap_err();
        assert!(error.kind() == *kind && error.to_string().contains(words), "{sql}: {error:?}");
        assert_eq!(value::<i32>(lease, "select pg_backend_pid()").await, backend);
    }
}

#[tokio::test]
async fn a_statement_takes_the_most_parameters_that_the_server_allows() {
    let database = Database::new().await;
    let places: Vec<_> = (1..=65_535).map(|number| format!("${number}::int4")).collect();
    let sql = format!("select cardinality(array[{}])", places.join(","));
    let row = database.pool(1).query_one(&sql, &vec![&1i32 as &(dyn ToSql + Sync); 65_535]).await.unwrap();
    assert_eq!(row.get::<_, i32>(0), 65_535);
}

#[tokio::test]
async fn a_server_error_has_all_its_fields_and_prints_no_parameter() {
    let database =
        Database::with("create table users (email text primary key); insert into users values ('s3cret')").await;
    let (log, pool) = (Log::capture(), database.pool(1));
    let error = pool.execute("insert into users values ($1)", &[&"s3cret"]).await.unwrap_err();
    let fields = error.as_db_error().unwrap();
    assert_eq!((error.code(), fields.severity()), (Some("23505"), "ERROR"));
    assert_eq!(
        (fields.schema(), fields.table(), fields.constraint()),
        (Some("public"), Some("users"), Some("users_pkey"))
    );
    assert!(fields.detail().unwrap().contains("s3cret") && fields.line().is_some());

    let cast = pool.query("select $1::text::int4", &[&"s3cret"]).await.unwrap_err();
    assert!(cast.as_db_error().unwrap().message().contains("s3cret"));
    let search = pool.query("select to_tsquery($1)", &[&"my s3cret"]).await.unwrap_err();
    let printed = format!("{search} {error} {error:?} {fields:?} {cast} {cast:?} {}", log.text());
    assert!(!printed.contains("s3cret") && printed.contains("invalid input syntax"), "{printed}");
    assert_eq!(pool.query("select nope", &[]).await.unwrap_err().as_db_error().unwrap().position(), Some(8));
}

#[tokio::test]
async fn a_failure_at_commit_is_reported_even_after_the_row_has_arrived() {
    let database =
        Database::with("create table t (n int4 unique deferrable initially deferred); insert into t values (1)").await;
    let error = database.pool(1).query_one("insert into t values (1) returning n", &[]).await.unwrap_err();
    assert_eq!(error.code(), Some("23505"));
}

#[tokio::test]
async fn notices_go_to_tracing() {
    let (database, log) = (Database::new().await, Log::capture());
    database.pool(1).batch_execute("do $$ begin raise warning 'mind the gap'; end $$").await.unwrap();
    assert!(log.text().lines().any(|line| line.contains("WARN") && line.contains("mind the gap")), "{}", log.text());
}

#[tokio::test]
async fn a_stream_gives_its_rows_before_its_error_and_can_be_left_early() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut rows = lease.query_stream("select 6 / (3 - n) from generate_series(1, 5) n", &[]).await.unwrap();
    assert_eq!(rows.try_next().await.unwrap().unwrap().get::<_, i32>(0), 3);
    assert_eq!(rows.try_next().await.unwrap().unwrap().get::<_, i32>(0), 6);
    for _ in 0..2 {
        assert_eq!(rows.try_next().await.unwrap_err().code(), Some("22012"));
    }

    let sql = "select generate_series(1, 50000)";
    lease.query_stream(sql, &[]).await.unwrap().try_next().await.unwrap();
    let rows = lease.query_stream(sql, &[]).await.unwrap().into_stream();
    let sum = rows.try_fold(0, async |sum, row| Ok(sum + i64::from(row.get::<_, i32>(0)))).await.unwrap();
    assert_eq!(sum, 50_000 * 50_001 / 2);
}

#[tokio::test]
async fn one_function_takes_a_pool_a_lease_or_a_transaction() {
    async fn insert(mut client: impl Client) {
        assert_eq!(client.execute("insert into t values (1)", &[]).await.unwrap(), 1);
    }

    let mut database = Database::with("create table t (n int4)").await;
    let pool = database.pool(1);
    let task = tokio::spawn(async move {
        insert(&pool).await;
        let mut lease = pool.acquire().await.unwrap();
        insert(&mut lease).await;
        insert(&mut lease.transaction().await.unwrap()).await;
    });
    task.await.unwrap();
    assert_eq!(database.value::<i64>("select count(*) from t").await, 2);
}

#[tokio::test]
async fn a_detached_connection_listens_and_the_pool_replaces_it() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let mut listener = pool.acquire().await.unwrap().detach();
    listener.batch_execute("listen news; notify news, 'own'").await.unwrap();
    pool.execute("select pg_notify('news', $1)", &[&"pooled"]).await.unwrap();
    assert_eq!(listener.notification().await.unwrap().payload(), "own");
    let second = listener.notification().await.unwrap();
    assert_eq!((second.channel(), second.payload()), ("news", "pooled"));

    let (third, ()) = tokio::join!(listener.notification(), database.run("notify news, 'later'"));
    assert_eq!(third.unwrap().payload(), "later");
    database.terminate_backends();
    assert_eq!(listener.notification().await.unwrap_err().code(), Some("57P01"));
}

#[tokio::test]
async fn a_parameter_that_the_server_would_hang_up_on_is_refused_before_it_is_sent() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let error = lease.execute("select $1::bytea", &[&vec![0u8; 1 << 30]]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("1 GiB"), "{error:?}");
    assert_eq!(value::<i32>(lease, "select 1").await, 1);
}
