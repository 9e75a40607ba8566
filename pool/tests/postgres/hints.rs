//! A hint saves a round trip, and never changes what a statement stores or returns.

use std::sync::Mutex;

use bytes::BytesMut;
use chrono::NaiveDateTime;
use pgweir::types::{IsNull, ToSql, Type, to_sql_checked};
use pgweir::{BoxError, Error, ErrorKind, Params, Pool};

use crate::support::{Database, value};

/// Takes any type, and writes whatever its function chooses for it.
struct Dynamic<F>(F);

impl<F: Fn(&Type) -> Box<dyn ToSql>> ToSql for Dynamic<F> {
    fn to_sql(&self, type_: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        self.0(type_).to_sql_checked(type_, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<F> std::fmt::Debug for Dynamic<F> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Dynamic")
    }
}

type Choice = fn(&Type) -> Box<dyn ToSql>;

/// Cents in an integer column, and units in any other.
const MONEY: Dynamic<Choice> =
    Dynamic(|type_| if *type_ == Type::INT8 { Box::new(1234i64) } else { Box::new(12.34f64) });
const INSERT: &str = "insert into t values ($1)";
const CONTENTS: &str = "select coalesce(string_agg(v::text, ' '), '') from t";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Alone,
    InTransaction,
    InPipeline,
    InPipelineInTransaction,
}

impl Way {
    pub const ALL: [Way; 4] = [Way::Alone, Way::InTransaction, Way::InPipeline, Way::InPipelineInTransaction];

    /// Gives the first column. It tries to commit even after an error, as a careless program would.
    pub async fn run(self, pool: &Pool, sql: &str, params: Params<'_>) -> Result<Vec<Option<String>>, Error> {
        let call = async |connection: &mut pgweir::Connection| {
            if matches!(self, Way::Alone | Way::InTransaction) {
                return connection.query(sql, params).await;
            }
            let mut pipeline = connection.pipeline().await?;
            pipeline.push(sql, params).await?;
            Ok(pipeline.finish().await?.remove(0).rows)
        };
        let mut lease = pool.acquire().await?;
        let rows = if matches!(self, Way::Alone | Way::InPipeline) {
            call(&mut lease).await?
        } else {
            let mut transaction = lease.transaction().await?;
            let (rows, committed) = (call(&mut transaction).await, transaction.commit().await);
            rows.and_then(|rows| committed.map(|()| rows))?
        };
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}

pub fn is_wrong_hint(error: &Error) -> bool {
    error.to_string().contains("the types of the statement's parameters have changed")
}

/// A pool that has run `sql` while `t.v` had the type `from`, which is now `to`.
async fn migrated(from: &str, to: &str, sql: &str, params: Params<'_>) -> (Database, Pool) {
    let mut database = Database::with(&format!("create table t (v {from})")).await;
    let pool = database.builder().max_size(1).setting("TimeZone", "Asia/Tokyo").build().unwrap();
    pool.execute(sql, params).await.unwrap();
    database.run(&format!("delete from t; alter table t alter v type {to} using null")).await;
    (database, pool)
}

#[tokio::test]
async fn a_value_is_only_ever_asked_for_the_type_that_the_server_named() {
    #[derive(Debug, ToSql)]
    #[postgres(name = "positive")]
    struct Positive(i32);
    let pool = Database::with("create domain positive as int4; create table t (v positive)").await.pool(1);
    let asked = Mutex::new(Vec::new());
    let spy = Dynamic(|type_: &Type| -> Box<dyn ToSql> {
        asked.lock().unwrap().push(type_.name().to_owned());
        Box::new(Positive(7))
    });
    for way in Way::ALL.repeat(2) {
        way.run(&pool, INSERT, &[&spy]).await.unwrap();
    }
    assert_eq!(*asked.lock().unwrap(), ["positive"; 8]);
}

#[tokio::test]
async fn each_call_finds_the_same_operator() {
    let operator = |right| {
        format!(
            "create function with_{right}(int4, {right}) returns text language sql as $$ select '{right}' $$;
             create operator ### (leftarg = int4, rightarg = {right}, function = with_{right});"
        )
    };
    let pool = Database::with(&["text", "int4"].map(operator).concat()).await.pool(1);
    for way in Way::ALL.repeat(2) {
        assert_eq!(way.run(&pool, "select $1 ### $2", &[&1, &"2"]).await.unwrap(), [Some("text".into())]);
    }
}

#[tokio::test]
async fn a_value_that_means_something_else_in_the_new_type_is_never_stored_by_the_old() {
    for way in Way::ALL {
        let (mut database, pool) = migrated("int8", "float8", INSERT, &[&MONEY]).await;
        if let Err(error) = way.run(&pool, INSERT, &[&MONEY]).await {
            assert!(way != Way::Alone && error.kind() == ErrorKind::Conversion && is_wrong_hint(&error), "{error}");
            way.run(&pool, INSERT, &[&MONEY]).await.unwrap();
        }
        assert_eq!(database.value::<String>(CONTENTS).await, "12.34", "{way:?}");
    }
}

#[tokio::test]
async fn a_value_that_a_first_call_would_refuse_is_refused() {
    let (naive, bytes) = (NaiveDateTime::default(), b"abc".to_vec());
    let cases: [(_, _, &(dyn ToSql + Sync)); 2] = [("timestamp", "timestamptz", &naive), ("bytea", "text", &bytes)];
    for (from, to, param) in cases {
        for (way, sql) in
            [INSERT, "select v::text from t where v = $1"].into_iter().flat_map(|sql| Way::ALL.map(|way| (way, sql)))
        {
            let (mut database, pool) = migrated(from, to, sql, &[param]).await;
            way.run(&pool, sql, &[param]).await.expect_err(sql);
            let again = way.run(&pool, sql, &[param]).await.unwrap_err();
            assert!(again.to_string().contains(&format!("cannot send parameter $1 as {to}")), "{again}");
            assert_eq!(database.value::<String>(CONTENTS).await, "");
        }
    }
}

#[tokio::test]
async fn a_pipeline_heals_and_is_then_described_once_and_not_for_each_row() {
    let id = uuid::Uuid::from_u128(7);
    let either = Dynamic(|type_: &Type| -> Box<dyn ToSql> {
        if *type_ == Type::UUID { Box::new(id) } else { Box::new(b"seven".to_vec()) }
    });
    let mut database = Database::with("create table t (v bytea)").await;
    let (proxy, builder) = database.proxied().await;
    let mut lease = builder.build().unwrap().acquire().await.unwrap();
    let mut insert_fifty = async || {
        let (before, mut pipeline) = (proxy.round_trips(), lease.pipeline().await?);
        for _ in 0..50 {
            pipeline.push(INSERT, &[&either]).await?;
        }
        pipeline.finish().await.map(|_| proxy.round_trips() - before)
    };
    insert_fifty().await.unwrap();
    assert_eq!(insert_fifty().await.unwrap(), 2);
    database.run("delete from t; alter table t alter v type uuid using null").await;
    assert_eq!(insert_fifty().await.unwrap_err().pipeline_index(), Some(0));
    insert_fifty().await.unwrap();
    assert_eq!(insert_fifty().await.unwrap(), 3);
    assert_eq!(database.value::<i64>("select count(*) from t").await, 100);
}

#[tokio::test]
async fn a_commit_inside_a_pipeline_waits_for_the_check() {
    let (mut database, pool) = migrated("int8", "float8", INSERT, &[&MONEY]).await;
    let mut transaction = pool.begin().await.unwrap();
    let mut pipeline = transaction.pipeline().await.unwrap();
    pipeline.push(INSERT, &[&MONEY]).await.unwrap();
    assert!(is_wrong_hint(&pipeline.push("commit", &[]).await.unwrap_err()));
    drop(pipeline);
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(database.value::<String>(CONTENTS).await, "");
}

#[tokio::test]
async fn a_dropped_call_whose_hint_was_wrong_cannot_be_committed() {
    for (to, stored) in [("int8", "1234"), ("float8", "")] {
        let (mut database, pool) = migrated("int8", to, INSERT, &[&MONEY]).await;
        database.run("begin; lock table t").await;
        let mut transaction = pool.begin().await.unwrap();
        let waits = "select exists (select from pg_locks where not granted and relation = 't'::regclass)";
        tokio::select! {
            outcome = transaction.execute(INSERT, &[&MONEY]) => panic!("it did not wait: {outcome:?}"),
            () = crate::support::eventually("it to wait", async || database.value(waits).await) => {}
        }
        database.run("commit").await;
        assert_eq!(transaction.commit().await.is_ok(), to == "int8");
        assert_eq!(database.value::<String>(CONTENTS).await, stored);
    }
}

#[tokio::test]
async fn a_savepoint_contains_a_wrong_hint() {
    let (mut database, pool) = migrated("int8", "float8", INSERT, &[&MONEY]).await;
    let mut transaction = pool.begin().await.unwrap();
    assert!(is_wrong_hint(&transaction.transaction().await.unwrap().execute(INSERT, &[&MONEY]).await.unwrap_err()));
    transaction.execute(INSERT, &[&MONEY]).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(database.value::<String>(CONTENTS).await, "12.34");
}

#[tokio::test]
async fn a_lone_select_that_ran_by_a_wrong_hint_says_that_it_ran() {
    let put = |type_| format!("create function put({type_}) returns void language sql as 'insert into t values ($1)'");
    let mut database = Database::with(&format!("create table t (v numeric); {}", put("int8"))).await;
    let pool = database.pool(1);
    pool.execute("select put($1)", &[&MONEY]).await.unwrap();
    database.run(&format!("drop function put; {}", put("float8"))).await;
    let error = pool.execute("select put($1)", &[&MONEY]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::OutcomeUnknown && error.to_string().contains("It ran"), "{error}");
}

#[tokio::test]
async fn a_write_that_is_dressed_as_a_query_is_described_first() {
    for sql in [
        "with new as (insert into t values ($1) returning v) select v::text from new",
        "/* select */ insert into t values ($1)",
        "-- select\n(with new as (insert into t values ($1) returning v) select v::text from new)",
    ] {
        let (mut database, pool) = migrated("int8", "float8", sql, &[&MONEY]).await;
        pool.execute(sql, &[&MONEY]).await.unwrap();
        assert_eq!(database.value::<String>(CONTENTS).await, "12.34", "{sql}");
    }
}

#[tokio::test]
async fn tenants_with_an_enum_each_take_turns_with_a_parameter_and_never_fail() {
    #[derive(Debug, ToSql)]
    #[postgres(name = "state", rename_all = "lowercase")]
    enum State {
        Open,
    }
    let schema = |name| format!("create schema {name}; create type {name}.state as enum ('open');");
    let pool = Database::with(&["a", "b"].map(schema).concat()).await.pool(1);
    for (round, tenant) in ["a", "b"].repeat(3).into_iter().enumerate() {
        let mut transaction = pool.build_transaction().setting("search_path", tenant).start().await.unwrap();
        transaction.execute("select $1::state", &[&State::Open]).await.unwrap();
        let mut pipeline = transaction.pipeline().await.unwrap();
        pipeline.push("select $1::state, 2", &[&State::Open]).await.unwrap();
        pipeline.finish().await.unwrap_or_else(|error| panic!("round {round}: {error}"));
        assert_eq!(value::<String>(&mut transaction, "select current_schema::text").await, tenant);
        transaction.commit().await.unwrap();
    }
}
