//! The generated crate, through `pgweir-clorinde`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};
use pgweir::{ErrorKind, IsolationLevel, sqlstate};
use pgweir_clorinde::PoolExt;
use shop_queries::client::{GenericClient, Params};
use shop_queries::queries::orders;
use shop_queries::types::{Address, AddressBorrowed, Status};
use tokio::time::timeout;

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/clorinde.rs"]
mod example;

async fn place(client: &impl GenericClient) -> Result<i64, pgweir::Error> {
    let order = orders::PlaceParams { customer: "a", ship_to: AddressBorrowed { city: "b", zip: 1 }, items: vec!["c"] };
    orders::place().params(client, &order).one().await
}

#[tokio::test]
async fn the_generated_crate_is_what_clorinde_writes_to_the_byte() {
    fn files(root: &Path) -> BTreeMap<PathBuf, String> {
        let paths = walkdir::WalkDir::new(root).into_iter().map(|entry| entry.unwrap().into_path());
        let read = |path: PathBuf| (path.strip_prefix(root).unwrap().into(), std::fs::read_to_string(&path).unwrap());
        paths.filter(|path| path.is_file()).map(read).collect()
    }
    let (name,): (String,) = pool(1).await.query_one_as("select current_database()", &[]).await.unwrap();
    let mut settings: tokio_postgres::Config = server_url().parse().unwrap();
    let (client, connection) = settings.dbname(name).connect(tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let (mut config, folder) =
        (clorinde::config::Config::from_file("clorinde.toml").unwrap(), tempfile::tempdir().unwrap());
    let committed = std::mem::replace(&mut config.destination, folder.path().into());
    tokio::task::spawn_blocking(move || clorinde::gen_live(&client, config).unwrap()).await.unwrap();
    assert!(files(folder.path()) == files(&committed), "generate it again, as docs/with-others.md says");
}

#[tokio::test]
async fn the_example_sends_and_reads_an_enum_a_composite_and_an_array() {
    let pool = pool(1).await;
    let spawned = pool.clone();
    let order = tokio::spawn(async move { example::buy(&spawned, "é", &["a,b", "\""]).await }).await.unwrap().unwrap();
    let (ship_to, items) = (Address { city: "Oslo".into(), zip: 150 }, vec!["a,b".into(), "\"".into()]);
    assert_eq!(order, orders::Order { id: 1, customer: "é".into(), status: Status::paid, ship_to, items });

    let client = pool.get().await.unwrap();
    let prepared = orders::with_status().prepare(&client).await.unwrap();
    assert_eq!(prepared.bind(&client, &vec![Status::open, Status::paid]).all().await.unwrap(), [order]);
    assert_eq!(prepared.bind(&client, &vec![Status::open]).all().await.unwrap(), []);
    assert_eq!(orders::by_id().bind(&client, &2).opt().await.unwrap(), None);
    assert_eq!(orders::by_id().bind(&client, &2).one().await.unwrap_err().kind(), ErrorKind::RowCount);
}

#[tokio::test]
async fn a_leak_is_reported_at_the_line_that_called_get() {
    assert_leak_is_named(async |pool| (pool.get().await.unwrap(), here!())).await;
}

#[tokio::test]
async fn a_dropped_future_leaves_the_client_usable_and_a_dropped_client_cancels_its_statement() {
    let pool = pool(2).await;
    let client = pool.get().await.unwrap();
    drop_while_sleeping(&pool, orders::sleep().bind(&client, &600.0).all()).await;
    pool.execute("select pg_cancel_backend($1)", &[&client.connection().await.backend_pid()]).await.unwrap();
    assert_eq!(orders::numbers().bind(&client, &2).all().await.unwrap(), [1, 2]);

    drop_while_sleeping(&pool, orders::sleep().bind(&client, &600.0).one()).await;
    drop(client);
    await_sleepers(&pool, 0).await;
}

#[tokio::test]
async fn a_dropped_transaction_or_savepoint_rolls_back_and_the_client_goes_on() {
    let pool = pool(2).await;
    let mut client = pool.get().await.unwrap();
    place(&client.transaction().await.unwrap()).await.unwrap();

    let mut transaction = client.transaction().await.unwrap();
    let kept = place(&transaction).await.unwrap();
    place(&transaction.transaction().await.unwrap()).await.unwrap();
    let savepoint = transaction.transaction().await.unwrap();
    place(&savepoint).await.unwrap();
    savepoint.rollback().await.unwrap();
    let ids = orders::summaries().bind(&transaction, &9).map(|order| order.id).all().await.unwrap();
    assert_eq!((ids, count(&pool).await), (vec![kept], 0));
    transaction.commit().await.unwrap();
    assert_eq!(count(&pool).await, 1);
}

#[tokio::test]
async fn a_transaction_has_its_options_and_does_not_commit_after_an_error() {
    let pool = pool(1).await;
    let mut client = pool.get().await.unwrap();
    let builder = client.build_transaction().isolation_level(IsolationLevel::Serializable);
    let transaction = builder.read_only(true).setting("app.tenant", "7").start().await.unwrap();
    let sql = "select current_setting('transaction_isolation') || current_setting('app.tenant')";
    assert_eq!(transaction.query_one(sql, &[]).await.unwrap().get::<_, &str>(0), "serializable7");
    assert_eq!(place(&transaction).await.unwrap_err().code(), Some(sqlstate::READ_ONLY_SQL_TRANSACTION));
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
}

#[tokio::test]
async fn rows_come_while_the_statement_still_runs_and_a_dropped_stream_ends_it() {
    let pool = pool(1).await;
    let client = pool.get().await.unwrap();
    let endless = timeout(PATIENCE, async {
        orders::numbers().bind(&client, &i32::MAX).iter().await?.take(3).try_collect::<Vec<_>>().await
    });
    assert_eq!(endless.await.unwrap().unwrap(), [1, 2, 3]);
    drop(client);
    assert_eq!(count(&pool).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn other_calls_can_run_beside_an_open_stream_and_it_loses_no_row() {
    const LAST: i32 = 100_000;
    let pool = pool(1).await;
    let (client, numbers) = (pool.get().await.unwrap(), orders::numbers());
    let work = async {
        let mut rows = pin!(numbers.bind(&client, &LAST).iter().await?);
        assert_eq!(rows.try_next().await?, Some(1));
        assert!(futures_util::FutureExt::now_or_never(place(&client)).is_none());
        place(&client).await?;
        assert_eq!(rows.try_collect::<Vec<_>>().await?, Vec::from_iter(2..=LAST));

        let all = async |last| numbers.bind(&client, &last).all().await.map(|rows| rows.len());
        tokio::try_join!(all(LAST), all(3), place(&client), all(LAST))
    };
    assert_eq!(timeout(PATIENCE, work).await.unwrap().unwrap(), (100_000, 3, 2, 100_000));
}

#[tokio::test]
async fn a_streams_parameter_that_does_not_convert_is_named() {
    let pool = pool(1).await;
    let client = pool.get().await.unwrap();
    let error = client.query_raw("select $1::text, $2::int4", ["a", "b"]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Conversion && error.to_string().contains("$2"), "{error}");
    assert_eq!(client.query_raw("select $1::int4", [1, 2]).await.unwrap_err().kind(), ErrorKind::Usage);
    let rows = client.query_raw("select $1::int4 is null", [None::<i32>]).await.unwrap();
    assert!(pin!(rows).try_next().await.unwrap().unwrap().get::<_, bool>(0));
}

#[tokio::test]
async fn a_call_takes_one_round_trip_on_a_new_lease_and_more_only_for_a_composite() {
    let (proxy, pool) = proxied_pool().await;
    example::buy(&pool, "a", &[]).await.unwrap();
    let round_trips = async || {
        let (client, before) = (pool.get().await.unwrap(), proxy.round_trips());
        assert_eq!(orders::summaries().bind(&client, &1).all().await.unwrap()[0].status, Status::paid);
        proxy.round_trips() - before
    };
    // An enum is looked up again after a second, which a busy machine may take.
    eventually("a call to take one round trip", async || round_trips().await == 1).await;

    let client = pool.get().await.unwrap();
    let before = proxy.round_trips();
    orders::by_id().bind(&client, &1).one().await.unwrap();
    let between = proxy.round_trips();
    orders::by_id().bind(&client, &1).all().await.unwrap();
    assert_eq!((between - before, proxy.round_trips() - between), (2, 3));
}

async fn calls_run_inside_a_loop_over_buffered_calls() {
    let pool = pool(1).await;
    let mut client = pool.get().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    let numbers = orders::numbers();
    let work = async {
        let call = async |last| match last % 3 {
            0 => numbers.bind(&transaction, &last).all().await.map(|rows| rows.len() as i32),
            1 => transaction.query_one("select $1::int4", &[&last]).await.map(|row| row.get(0)),
            _ => transaction.batch_execute("select").await.map(|()| last),
        };
        let (mut calls, mut seen) = (pin!(futures_util::stream::iter(1..=200).map(call).buffered(8)), Vec::new());
        while let Some(last) = calls.try_next().await.unwrap() {
            seen.push((last, place(&transaction).await.unwrap()));
        }
        seen
    };
    assert_eq!(timeout(PATIENCE, work).await.unwrap(), Vec::from_iter((1..=200).zip(1..)));
    transaction.commit().await.unwrap();
    drop(client);
    assert_eq!(count(&pool).await, 200);
}

#[tokio::test]
async fn a_call_that_is_no_longer_polled_holds_up_no_other() {
    calls_run_inside_a_loop_over_buffered_calls().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_it_on_several_threads() {
    calls_run_inside_a_loop_over_buffered_calls().await;
}

#[tokio::test]
async fn a_stream_that_outlives_its_transaction_holds_up_no_call_and_saves_no_write() {
    let pool = pool(1).await;
    let mut client = pool.get().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    place(&transaction).await.unwrap();
    let rows = transaction.query_raw("select generate_series(1, $1)", [50_000]).await.unwrap();
    drop(transaction);
    assert_eq!(timeout(PATIENCE, client.execute("table orders", &[])).await.unwrap().unwrap(), 0);
    assert_eq!(rows.try_collect::<Vec<_>>().await.unwrap().len(), 50_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn joined_calls_of_a_prepared_statement_run_in_the_order_in_which_they_began() {
    let pool = pool(1).await;
    let client = pool.get().await.unwrap();
    client.batch_execute("create sequence turns").await.unwrap();
    let statement = client.prepare("select nextval('turns')").await.unwrap();
    let turn = async |_| client.query_one(&statement, &[]).await.unwrap().get::<_, i64>(0);
    assert_eq!(futures_util::future::join_all((0..500).map(turn)).await, Vec::from_iter(1..=500));
}

#[tokio::test]
async fn a_call_outlasts_a_change_to_the_type_of_its_parameter() {
    let pool = pool(2).await;
    let client = pool.get().await.unwrap();
    let id = place(&client).await.unwrap();
    let old = orders::set_status().prepare(&client).await.unwrap();
    let change = "alter type status rename to old_status; create type status as enum ('open', 'paid');
                  alter table orders alter status drop default, alter status type status using status::text::status";
    pool.batch_execute(change).await.unwrap();
    assert_eq!(orders::set_status().bind(&client, &Status::paid, &id).await.unwrap(), 1);
    assert_eq!(old.bind(&client, &Status::open, &id).await.unwrap(), 1);
    let error = client.execute("select $1::int4", &[&"text"]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Conversion && error.to_string().contains("$1"), "{error}");
}
