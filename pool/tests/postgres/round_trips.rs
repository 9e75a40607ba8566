//! What a statement costs in round trips, counted by a proxy.

use std::time::{Duration, UNIX_EPOCH};

use pgweir::types::{FromSqlOwned, ToSql};
use pgweir::{Error, Lease, Pool, Row};
use pgweir_rig::Proxy;

use crate::support::{Database, borrow_all};

/// A statement that gives its parameter back.
struct Echo {
    sql: String,
    param: Box<dyn ToSql + Sync>,
    check: Box<dyn Fn(Row)>,
}

impl Echo {
    fn of<T: ToSql + FromSqlOwned + PartialEq + Clone + Sync + 'static>(type_: &str, value: T) -> Echo {
        // The comment gives each value a text of its own.
        let sql = format!("select $1::{type_} -- {:?}", format!("{value:?}"));
        Echo { sql, param: Box::new(value.clone()), check: Box::new(move |row| assert_eq!(row.get::<_, T>(0), value)) }
    }

    async fn count(&self, proxy: &Proxy, call: impl Future<Output = Result<Row, Error>>) -> usize {
        let before = proxy.round_trips();
        (self.check)(call.await.unwrap());
        proxy.round_trips() - before
    }

    /// The middle of five counts. A connection that is idle between them may be pinged or cleaned on a busy machine,
    /// and the proxy counts that too.
    async fn usual_count(&self, proxy: &Proxy, mut call: impl AsyncFnMut() -> Result<Row, Error>) -> usize {
        let mut counts = [0; 5];
        for count in &mut counts {
            *count = self.count(proxy, call()).await;
        }
        counts.sort();
        counts[2]
    }
}

fn ordinary() -> Vec<Echo> {
    let instant = UNIX_EPOCH + Duration::from_micros(1_700_000_000_123_456);
    let json = serde_json::json!({"a": [1, null, "é\"\\"]});
    let awkward = ["", "NULL", "a,b", "{\"quoted\"}", "back\\slash", " é "].map(String::from);
    vec![
        Echo::of("int2", i16::MIN),
        Echo::of("int4", i32::MIN),
        Echo::of("int8", i64::MAX),
        Echo::of("float4", 0.1f32),
        Echo::of("float8", 0.1f64 + 0.2),
        Echo::of("bool", true),
        Echo::of("uuid", uuid::Uuid::from_u128(7)),
        Echo::of("text", "it's é\\".to_owned()),
        Echo::of("varchar", String::new()),
        Echo::of("json", json.clone()),
        Echo::of("jsonb", json),
        Echo::of("timestamp", instant),
        Echo::of("timestamptz", instant),
        Echo::of("timestamptz", UNIX_EPOCH - Duration::from_micros(1)),
        Echo::of("float8", f64::INFINITY),
        Echo::of("date", chrono::NaiveDate::default()),
        Echo::of("inet", std::net::IpAddr::from([127, 0, 0, 1])),
        Echo::of("text[]", vec![Some("NULL".to_owned()), None]),
        Echo::of("bytea", vec![0u8, b'\\', 255]),
        Echo::of("int4", None::<i32>),
        Echo::of("text", None::<String>),
        Echo::of("int4[]", vec![Some(1), None]),
        Echo::of("int8[]", Vec::<i64>::new()),
        Echo::of("text[]", awkward.to_vec()),
        Echo::of("varchar[]", vec![Some("a".to_owned())]),
    ]
}

async fn proxied_pool(max_size: usize) -> (Proxy, Pool) {
    let (proxy, builder) = Database::new().await.proxied().await;
    (proxy, builder.max_size(max_size).setting("TimeZone", "Asia/Tokyo").build().unwrap())
}

/// Holding the whole pool leaves nothing for it to do in the background.
async fn both(pool: &Pool) -> [Lease; 2] {
    borrow_all(pool).await.try_into().unwrap()
}

#[tokio::test]
async fn repeated_text_takes_one_round_trip_with_the_reset_and_in_a_batch() {
    let (proxy, pool) = proxied_pool(1).await;
    for echo in ordinary() {
        let (sql, params) = (&echo.sql, &[&*echo.param]);
        pool.query_one(sql, params).await.unwrap();
        assert_eq!(echo.usual_count(&proxy, async || pool.query_one(sql, params).await).await, 1, "{sql}");
        let batched = echo.usual_count(&proxy, async || pool.batched().query_one(sql, params).await).await;
        assert_eq!(batched, 1, "batched: {sql}");
    }
}

#[tokio::test]
async fn repeated_text_takes_one_round_trip_on_a_lease_and_with_the_begin_of_a_transaction() {
    let (proxy, pool) = proxied_pool(1).await;
    let mut lease = pool.acquire().await.unwrap();
    for echo in ordinary() {
        let (sql, params) = (&echo.sql, &[&*echo.param]);
        lease.query_one(sql, params).await.unwrap();
        assert_eq!(echo.count(&proxy, lease.query_one(sql, params)).await, 1, "{sql}");
        let mut transaction = lease.transaction().await.unwrap();
        assert_eq!(echo.count(&proxy, transaction.query_one(sql, params)).await, 1, "in a transaction: {sql}");
        transaction.commit().await.unwrap();
    }
}

#[tokio::test]
async fn text_that_the_pool_has_seen_takes_one_round_trip_on_a_connection_that_has_not() {
    let (proxy, pool) = proxied_pool(2).await;
    let [mut first, mut second] = both(&pool).await;
    for echo in ordinary() {
        let (sql, params) = (&echo.sql, &[&*echo.param]);
        first.query_one(sql, params).await.unwrap();
        assert_eq!(echo.count(&proxy, second.query_one(sql, params)).await, 1, "{sql}");
    }
}

#[tokio::test]
async fn a_statement_takes_one_round_trip_on_any_connection_of_its_pool() {
    let (proxy, pool) = proxied_pool(2).await;
    let [mut first, mut second] = both(&pool).await;
    for (number, echo) in ordinary().iter().enumerate() {
        let (sql, params) = (&echo.sql, &[&*echo.param]);
        let statement = if number % 2 == 0 { first.prepare(sql).await } else { first.prepare_cached(sql).await };
        let statement = statement.unwrap();
        assert_eq!(echo.count(&proxy, first.query_one(&statement, params)).await, 1, "where it was made: {sql}");
        assert_eq!(echo.count(&proxy, second.query_one(&statement, params)).await, 1, "elsewhere: {sql}");
        assert_eq!(echo.count(&proxy, second.query_one(&statement, params)).await, 1, "again: {sql}");
    }
}

#[tokio::test]
async fn a_statement_takes_one_round_trip_on_the_pool_and_in_a_batch() {
    let (proxy, pool) = proxied_pool(1).await;
    for echo in ordinary() {
        let (sql, params) = (&echo.sql, &[&*echo.param]);
        let statement = pool.acquire().await.unwrap().prepare(sql).await.unwrap();
        assert_eq!(echo.usual_count(&proxy, async || pool.query_one(&statement, params).await).await, 1, "{sql}");
        let batched = echo.usual_count(&proxy, async || pool.batched().query_one(&statement, params).await).await;
        assert_eq!(batched, 1, "batched: {sql}");
    }
}

#[tokio::test]
async fn preparing_a_cached_statement_again_takes_no_round_trip() {
    let (proxy, pool) = proxied_pool(1).await;
    let mut lease = pool.acquire().await.unwrap();
    lease.prepare_cached("select $1::int4").await.unwrap();
    let before = proxy.round_trips();
    lease.prepare_cached("select $1::int4").await.unwrap();
    assert_eq!(proxy.round_trips(), before);
}

#[tokio::test]
async fn a_read_takes_one_round_trip_however_it_starts_and_a_write_does_in_a_transaction() {
    let (proxy, builder) = Database::with("create table t (n int4, updated_at date)").await.proxied().await;
    let mut lease = builder.build().unwrap().acquire().await.unwrap();
    for (sql, alone) in [
        ("-- name: Find\n/* why */ (select n from t where n = $1)", 1),
        ("with found as (select updated_at from t where n = $1) table found", 1),
        ("select n from t where n = $1 for update", 1),
        ("insert into t values ($1)", 2),
        ("with gone as (delete from t where n = $1 returning n) table gone", 2),
    ] {
        let count = async |connection: &mut pgweir::Connection| {
            let before = proxy.round_trips();
            connection.execute(sql, &[&1]).await.unwrap();
            proxy.round_trips() - before
        };
        count(&mut lease).await;
        assert_eq!(count(&mut lease).await, alone, "{sql}");
        let mut transaction = lease.transaction().await.unwrap();
        assert_eq!(count(&mut transaction).await, 1, "in a transaction: {sql}");
        transaction.commit().await.unwrap();
    }
}
