//! What a program can learn from an error, and what printing one gives away.

use std::error::Error as _;
use std::io;

use pgweir::types::{FromSql, Type, WasNull, WrongType};
use pgweir::{BoxError, DbError, Error, ErrorKind, sqlstate};
use pgweir_rig::Cut;

use crate::support::{Database, eventually, millis};

#[derive(Debug, thiserror::Error)]
#[error("the user's own error")]
struct Own;

#[derive(Debug)]
struct Unreadable;

impl FromSql<'_> for Unreadable {
    fn from_sql(_: &Type, _: &[u8]) -> Result<Self, BoxError> {
        Err(Own.into())
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[track_caller]
fn assert_source<T: std::error::Error + 'static>(error: Error, kind: ErrorKind) {
    assert!(error.kind() == kind && error.source().is_some_and(|source| source.is::<T>()), "{error:?}");
}

#[tokio::test]
async fn one_downcast_of_the_source_finds_the_cause() {
    let (proxy, builder) = Database::new().await.proxied().await;
    let pool = builder.clone().build().unwrap();
    let row = pool.query_one("select null::int4, 'text'", &[]).await.unwrap();
    assert_source::<WasNull>(row.try_get::<_, i32>(0).unwrap_err(), ErrorKind::Conversion);
    assert_source::<WrongType>(row.try_get::<_, i32>(1).unwrap_err(), ErrorKind::Conversion);
    assert_source::<Own>(row.try_get::<_, Unreadable>(1).unwrap_err(), ErrorKind::Conversion);
    assert_source::<WrongType>(pool.execute("select $1::int4", &[&"a"]).await.unwrap_err(), ErrorKind::Conversion);
    assert_source::<DbError>(pool.execute("select 1 / 0", &[]).await.unwrap_err(), ErrorKind::Server);
    assert_source::<DbError>(pool.batched().query("select 1 / 0", &[]).await.unwrap_err(), ErrorKind::Server);
    proxy.cut_on("doomed", Cut::BeforeServer);
    assert_source::<io::Error>(pool.execute("select 'doomed'", &[]).await.unwrap_err(), ErrorKind::OutcomeUnknown);

    let wrong_password = builder.clone().static_password("wrong").build().unwrap();
    assert_source::<DbError>(wrong_password.ready().await.unwrap_err(), ErrorKind::Connect);
    let hooked = builder.clone().after_connect(|_| Box::pin(async { Err(Error::other(Own)) })).build().unwrap();
    // The pool cannot tell whether the user's error will pass, so it keeps trying and the caller times out.
    eventually("the hook's error to be reported", async || {
        let error = hooked.within(millis(50)).ready().await.unwrap_err();
        error.connect_error().and_then(Error::source).is_some_and(|source| source.is::<Own>())
    })
    .await;
    let no_socket = tempfile::tempdir().unwrap();
    let unreachable = builder.host(no_socket.path().to_str().unwrap());
    assert_source::<io::Error>(unreachable.connect().await.unwrap_err(), ErrorKind::Connect);
}

#[tokio::test]
async fn a_refusal_has_its_named_code_and_no_link_of_its_chain_prints_the_value() {
    let schema = "create table t (name text primary key check (name <> 'no hunter2'), size int4 not null default 0, \
                  parent text references t); insert into t values ('hunter2')";
    let pool = Database::with(schema).await.pool(1);
    for (sql, value, code) in [
        ("insert into t values ($1)", "hunter2", sqlstate::UNIQUE_VIOLATION),
        ("insert into t values ($1)", "no hunter2", sqlstate::CHECK_VIOLATION),
        ("insert into t values ($1, null)", "a hunter2", sqlstate::NOT_NULL_VIOLATION),
        ("insert into t values ('b', 0, $1)", "a hunter2", sqlstate::FOREIGN_KEY_VIOLATION),
        ("select $1::text::int4", "hunter2", sqlstate::INVALID_TEXT_REPRESENTATION),
        ("select 'hunter2'::int4, $1::text", "", sqlstate::INVALID_TEXT_REPRESENTATION),
        ("select $1::text::regclass", "hunter2", sqlstate::UNDEFINED_TABLE),
        ("select set_config('work_mem', $1, true)", "hunter2", sqlstate::INVALID_PARAMETER_VALUE),
        ("select $1::text 'hunter2'", "", sqlstate::SYNTAX_ERROR),
    ] {
        let error = pool.execute(sql, &[&value]).await.unwrap_err();
        let fields = error.as_db_error().unwrap();
        assert_eq!(error.code(), Some(code), "{sql}");
        assert!(format!("{} {:?}", fields.message(), fields.detail()).contains("hunter2"), "{sql}");
        let chain = anyhow::Error::from(error).context("a request failed");
        let printed = format!("{chain:#}\n{chain:?}\n{chain:#?}\n{:?}", chain.chain().collect::<Vec<_>>());
        assert!(chain.root_cause().is::<DbError>() && !printed.contains("hunter2"), "{printed}");
    }
}

#[tokio::test]
async fn the_wrong_number_of_rows_is_counted() {
    let pool = Database::new().await.pool(1);
    let sql = "select generate_series(1, $1::int4)";
    for count in [0, 2, 100_000] {
        assert_eq!(pool.query_one(sql, &[&count]).await.unwrap_err().row_count(), Some(count as u64));
    }
    assert_eq!(pool.batched().query_opt(sql, &[&3]).await.unwrap_err().row_count(), Some(3));
    assert_eq!(pool.query_one("select 1 / 0", &[]).await.unwrap_err().row_count(), None);
}

/// This is mostly a test of what compiles. A second `From` impl on `Error` would leave the block's error type open.
#[tokio::test]
async fn the_error_type_of_an_async_block_is_inferred_from_its_caller() -> Result<(), Error> {
    let pool = Database::new().await.pool(1);
    let task = tokio::spawn(async move {
        let row = pool.query_one("select 6", &[]).await?;
        Ok(row.try_get::<_, i32>(0)? + 1)
    });
    assert_eq!(task.await.unwrap()?, 7);
    Ok(())
}

#[tokio::test]
async fn a_chain_of_causes_has_the_servers_message_once() {
    let database = Database::new().await;
    let refused = database.builder().static_password("wrong").connect().await.unwrap_err();
    for error in [database.pool(1).execute("table absent", &[]).await.unwrap_err(), refused] {
        let (from_server, chain) = (error.as_db_error().unwrap().clone(), anyhow::Error::new(error));
        assert_eq!(chain.root_cause().downcast_ref::<pgweir::DbError>().unwrap().message(), from_server.message());
        for text in [format!("{chain}"), format!("{chain:#}"), format!("{chain:?}"), from_server.to_string()] {
            assert_eq!(text.matches(from_server.message()).count(), 1, "{text}");
        }
    }
}
