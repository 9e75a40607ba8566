//! diesel-async, through `pgweir-diesel`.

use std::sync::{Arc, Mutex};

use diesel::connection::{CacheSize, InstrumentationEvent};
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::result::{DatabaseErrorKind, Error};
use diesel::sql_types::{Integer, Text};
use diesel_async::{AsyncConnection, AsyncMigrationHarness, RunQueryDsl, SimpleAsyncConnection};
use diesel_migrations::{FileBasedMigrations, MigrationHarness};
use example::{Address, Order, Status, orders};
use futures_util::{StreamExt, TryStreamExt};
use pgweir_diesel::{Connection, PoolExt};
use pgweir_rig::Cut;
use tokio::time::timeout;

use crate::support::{self, *};

#[allow(dead_code)]
#[path = "../../examples/diesel.rs"]
mod example;

async fn place(connection: &mut Connection, customer: &str) -> QueryResult<i64> {
    let ship_to = Address { city: "b".into(), zip: 1 };
    let new = (orders::customer.eq(customer), orders::ship_to.eq(ship_to), orders::items.eq(vec!["c"]));
    new.insert_into(orders::table).returning(orders::id).get_result(connection).await
}

async fn customers(connection: &mut Connection) -> Vec<String> {
    orders::table.select(orders::customer).order(orders::id).load(connection).await.unwrap()
}

async fn text(connection: &mut Connection, expression: &str) -> QueryResult<String> {
    diesel::select(sql::<Text>(expression)).get_result(connection).await
}

fn kind(error: &Error) -> DatabaseErrorKind {
    let Error::DatabaseError(kind, _) = error else { panic!("{error:?}") };
    *kind
}

#[tokio::test]
async fn the_example_sends_and_reads_an_enum_a_composite_and_an_array() {
    let pool = pool(1).await;
    let order = tokio::spawn(async move { example::buy(&pool, "é", &["a,b", "\""]).await }).await.unwrap().unwrap();
    let (ship_to, items) = (Address { city: "Oslo".into(), zip: 150 }, vec!["a,b".into(), "\"".into()]);
    assert_eq!(order, Order { id: 1, customer: "é".into(), status: Status::Paid, ship_to, items });
}

#[tokio::test]
async fn an_array_of_a_custom_type_can_be_sent_from_postgresql_14() {
    let pool = pool(1).await;
    let order = example::buy(&pool, "a", &[]).await.unwrap();
    let wanted = orders::status.eq_any([Status::Open, Status::Paid]).and(orders::ship_to.eq_any([&order.ship_to]));
    let found = orders::table.filter(wanted).load::<Order>(&mut pool.get().await.unwrap()).await;
    match SERVER.major_version() {
        14.. => assert_eq!(found.unwrap(), [order]),
        _ => assert!(found.unwrap_err().to_string().contains("element type")),
    }
}

#[tokio::test]
async fn a_type_that_a_migration_has_made_again_is_found_again() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    place(&mut connection, "old").await.unwrap();
    connection.batch_execute(&format!("drop table orders; drop type status, address; {SCHEMA}")).await.unwrap();
    place(&mut connection, "new").await.unwrap();
    assert_eq!(customers(&mut connection).await, ["new"]);
}

#[tokio::test]
async fn a_leak_is_reported_at_the_line_that_called_get() {
    assert_leak_is_named(async |pool| (pool.get().await.unwrap(), here!())).await;
}

#[tokio::test]
async fn a_dropped_future_leaves_the_connection_usable_and_a_dropped_connection_cancels_its_statement() {
    let pool = pool(2).await;
    let mut connection = pool.get().await.unwrap();
    drop_while_sleeping(&pool, text(&mut connection, "pg_sleep(600)::text")).await;
    pool.execute("select pg_cancel_backend($1)", &[&connection.connection().await.backend_pid()]).await.unwrap();
    assert_eq!(text(&mut connection, "'next'").await.unwrap(), "next");

    drop_while_sleeping(&pool, text(&mut connection, "pg_sleep(600)::text")).await;
    drop(connection);
    await_sleepers(&pool, 0).await;
}

#[tokio::test]
async fn a_dropped_transaction_rolls_back_and_the_next_on_that_connection_commits() {
    let pool = pool(2).await;
    let mut connection = pool.get().await.unwrap();
    let (placed, was_placed) = tokio::sync::oneshot::channel();
    let stuck = connection.transaction(async |connection| {
        place(connection, "dropped").await?;
        let savepoint = connection.transaction(async |connection| {
            placed.send(place(connection, "dropped too").await?).unwrap();
            std::future::pending::<QueryResult<()>>().await
        });
        savepoint.await
    });
    tokio::select! {
        outcome = stuck => panic!("{outcome:?}"),
        _ = was_placed => {}
    }
    connection.transaction(async |connection| place(connection, "kept").await).await.unwrap();
    assert_eq!((customers(&mut connection).await, support::count(&pool).await), (vec!["kept".into()], 1));
}

#[tokio::test]
async fn a_savepoint_takes_back_only_its_own_work_and_an_ignored_error_fails_the_commit() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let outer = connection.transaction(async |connection| {
        let inner = connection.transaction(async |connection| {
            place(connection, "inner").await?;
            text(connection, "nonsense").await
        });
        inner.await.unwrap_err();
        place(connection, "outer").await
    });
    outer.await.unwrap();
    let careless = connection.transaction(async |connection| {
        place(connection, "careless").await?;
        QueryResult::Ok(text(connection, "nonsense").await.is_ok())
    });
    assert!(matches!(careless.await, Err(Error::TransactionRolledBackByDatabase)));
    assert_eq!(customers(&mut connection).await, ["outer"]);
}

#[tokio::test]
async fn a_transaction_has_its_options_and_a_test_transaction_ends_with_its_lease() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let builder = connection.build_transaction().serializable().read_only().setting("app.tenant", "7");
    let refused = builder.run(async |connection| {
        let settings = "current_setting('transaction_isolation') || current_setting('app.tenant')";
        assert_eq!(text(connection, settings).await?, "serializable7");
        place(connection, "a").await
    });
    assert_eq!(kind(&refused.await.unwrap_err()), DatabaseErrorKind::ReadOnlyTransaction);

    connection.begin_test_transaction().await.unwrap();
    connection.transaction(async |connection| place(connection, "a").await).await.unwrap();
    assert_eq!(customers(&mut connection).await, ["a"]);
    drop(connection);
    assert_eq!(support::count(&pool).await, 0);
}

#[tokio::test]
async fn rows_come_while_the_statement_still_runs_and_a_dropped_stream_ends_it() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let endless = timeout(PATIENCE, async {
        let query = diesel::select(sql::<Integer>("generate_series(1, 2000000000)"));
        query.load_stream::<i32>(&mut connection).await?.take(3).try_collect::<Vec<_>>().await
    });
    assert_eq!(endless.await.unwrap().unwrap(), [1, 2, 3]);
    drop(connection);
    assert_eq!(support::count(&pool).await, 0);
}

#[tokio::test]
async fn get_result_on_a_write_waits_for_its_commit_however_many_rows_it_has() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    connection
        .batch_execute("alter table orders add constraint once unique (customer) initially deferred")
        .await
        .unwrap();
    for customer in ["a", "b", "c"] {
        place(&mut connection, customer).await.unwrap();
    }
    let Err(Error::DatabaseError(DatabaseErrorKind::UniqueViolation, error)) = place(&mut connection, "a").await else {
        panic!("the commit should have failed")
    };
    assert_eq!((error.constraint_name(), error.table_name()), (Some("once"), Some("orders")));
    let all = diesel::update(orders::table).set(orders::customer.eq("z")).get_result::<Order>(&mut connection);
    assert_eq!(kind(&all.await.unwrap_err()), DatabaseErrorKind::UniqueViolation);
}

#[tokio::test]
async fn get_result_on_a_select_that_writes_several_rows_says_how_it_ended() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let schema = "create table notes (n int4 unique initially deferred);
                  create function note(int4) returns text language sql
                    as 'insert into notes values ($1) returning n::text'";
    connection.batch_execute(schema).await.unwrap();
    for rows in [2, 3, 1000] {
        let twice = format!("note(n % {}) from generate_series(1, {rows}) n", rows - 1);
        assert_eq!(kind(&text(&mut connection, &twice).await.unwrap_err()), DatabaseErrorKind::UniqueViolation);
        let last_fails = format!("note(n + 0 / ({rows} - n)) from generate_series(1, {rows}) n");
        assert!(text(&mut connection, &last_fails).await.unwrap_err().to_string().contains("22012"), "{rows}");
    }
    assert_eq!(text(&mut connection, "note(n) from generate_series(1, 1000) n").await.unwrap(), "1");
    assert_eq!(text(&mut connection, "count(*)::text from notes").await.unwrap(), "1000");
}

#[tokio::test]
async fn a_select_that_writes_is_not_cancelled_when_get_result_leaves_its_other_rows() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let schema = "create table notes (n int4);
                  create function note(int4) returns text language sql
                    as 'insert into notes values ($1) returning repeat(''x'', 20000) || pg_sleep(0.1)::text'";
    connection.batch_execute(schema).await.unwrap();
    text(&mut connection, "note(n) from generate_series(1, 9) n").await.unwrap();
    drop(connection);
    assert_eq!(pool.query("table notes", &[]).await.unwrap().len(), 9);
}

#[tokio::test]
async fn an_error_prints_no_parameter_and_bad_sql_leaves_the_connection_usable() {
    let pool = pool(1).await;
    let mut connection = pool.get().await.unwrap();
    let cast = diesel::sql_query("select $1::int4").bind::<Text, _>("s3cret");
    let error = cast.execute(&mut connection).await.unwrap_err();
    let printed = format!("{error} {error:?}");
    assert!(printed.contains("22P02") && !printed.contains("s3cret"), "{printed}");
    for bad in ["select '\0'", "select $1", "selec"] {
        diesel::sql_query(bad).execute(&mut connection).await.unwrap_err();
    }
    assert!(matches!(orders::table.first::<Order>(&mut connection).await, Err(Error::NotFound)));
}

#[tokio::test]
async fn a_lost_connection_is_called_closed_only_if_nothing_was_committed() {
    let (proxy, pool) = proxied_pool().await;
    proxy.cut_on("doomed", Cut::AfterServer);
    let error = place(&mut pool.get().await.unwrap(), "doomed").await.unwrap_err();
    assert_eq!(kind(&error), DatabaseErrorKind::Unknown, "{error}");

    proxy.cut_on("doomed", Cut::AfterServer);
    let mut connection = pool.get().await.unwrap();
    let error = connection.transaction(async |connection| place(connection, "doomed").await).await.unwrap_err();
    assert_eq!(kind(&error), DatabaseErrorKind::ClosedConnection, "{error}");
}

#[tokio::test]
async fn a_query_takes_one_round_trip_and_stays_prepared_only_if_diesel_would_keep_it() {
    let (proxy, pool) = proxied_pool().await;
    let mut connection = pool.get().await.unwrap();
    let kept = "(select count(*)::text from pg_prepared_statements where statement like '%\"orders\"%')";
    assert_eq!(text(&mut connection, kept).await.unwrap(), "0");
    let before = proxy.round_trips();
    orders::table.find(1).load::<Order>(&mut connection).await.unwrap();
    connection.set_prepared_statement_cache_size(CacheSize::Disabled);
    customers(&mut connection).await;
    assert_eq!((text(&mut connection, kept).await.unwrap(), proxy.round_trips() - before), ("1".into(), 3));
}

#[tokio::test]
async fn instrumentation_hears_of_each_query_and_transaction_on_a_connection_of_its_own() {
    let (mut connection, events) = (Connection::establish(&server_url()).await.unwrap(), Arc::new(Mutex::new(vec![])));
    let heard = events.clone();
    connection.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        heard.lock().unwrap().push(format!("{event:?}").split(' ').next().unwrap().to_owned());
    });
    let zone = connection.transaction(async |connection| text(connection, "current_setting('timezone')").await);
    assert_eq!(zone.await.unwrap(), "UTC");
    assert_eq!(*events.lock().unwrap(), ["BeginTransaction", "StartQuery", "FinishQuery", "CommitTransaction"]);
}

/// The other column of the page's table.
#[tokio::test]
async fn diesels_own_connection_reports_lost_writes_as_made_and_keeps_a_dropped_transaction() {
    let connection = &mut diesel_async::AsyncPgConnection::establish(&server_url()).await.unwrap();
    connection.batch_execute("create temp table t (n int4 unique initially deferred)").await.unwrap();
    #[derive(QueryableByName)]
    struct Inserted {
        #[diesel(sql_type = Integer)]
        n: i32,
    }
    let clash = diesel::sql_query("insert into t values (1), (1) returning n").get_result::<Inserted>(connection);
    assert_eq!(clash.await.unwrap().n, 1);
    let careless = connection.transaction(async |connection| {
        connection.batch_execute("insert into t values (2)").await?;
        QueryResult::Ok(connection.batch_execute("nonsense").await.is_ok())
    });
    careless.await.unwrap();
    assert_eq!(diesel::sql_query("table t").execute(connection).await.unwrap(), 0);

    let (began, has_begun) = tokio::sync::oneshot::channel();
    let stuck = connection.transaction(async |_| {
        began.send(()).unwrap();
        std::future::pending::<QueryResult<()>>().await
    });
    tokio::select! {
        outcome = stuck => panic!("{outcome:?}"),
        _ = has_begun => {}
    }
    connection.batch_execute("savepoint only_inside_a_transaction").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn diesels_migrations_run_once() {
    let (pool, folder) = (pool(1).await, tempfile::tempdir().unwrap());
    let migration = folder.path().join("0001_notes");
    std::fs::create_dir(&migration).unwrap();
    std::fs::write(migration.join("up.sql"), "create table notes (body text); insert into notes values ('a')").unwrap();
    for expected in [1, 0] {
        let mut harness = AsyncMigrationHarness::new(pool.get().await.unwrap());
        let migrations = FileBasedMigrations::from_path(folder.path()).unwrap();
        assert_eq!(harness.run_pending_migrations(migrations).unwrap().len(), expected);
    }
    assert_eq!(pool.query("select from notes", &[]).await.unwrap().len(), 1);
}
