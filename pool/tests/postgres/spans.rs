//! The spans of a request, and the warnings that are logged inside them.

use pgweir::{Error, Pool};
use tracing::{Instrument, info_span};

use crate::support::{Database, Log, eventually, millis};

/// The spans that have closed inside `request`, each with its fields.
fn children(log: &Log) -> Vec<String> {
    let child = |line: &str| Some(line.split_once(" request:")?.1.split_once("}: pgweir::")?.0.to_owned());
    log.text().lines().filter(|line| line.contains(": close")).filter_map(child).collect()
}

#[track_caller]
fn assert_children(log: &Log, expected: &[&[&str]]) {
    let found = children(log);
    let has_all = |(span, parts): (&String, &&[&str])| parts.iter().all(|part| span.contains(part));
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(has_all), "{found:#?}");
    assert!(!log.text().contains("hunter2"), "{}", log.text());
}

async fn request(pool: &Pool) -> Result<(), Error> {
    let mut transaction = pool.build_transaction().setting("app.key", "hunter2").start().await?;
    transaction.execute("insert into t values ($1, 'hunter2', 7)", &[&"hunter2"]).await?;
    transaction.execute("/* hunter2 */ (select 1)", &[]).await?;
    let mut copy = transaction.copy_in("-- hunter2\ncopy t (a) from stdin").await?;
    copy.send(b"hunter2\n").await?;
    copy.finish().await?;
    transaction.commit().await?;
    let mut rows = pool.query_stream("table t", &[]).await?;
    while rows.try_next().await?.is_some() {}
    pool.execute("select $1::text::int4", &[&"hunter2"]).await.map(drop)
}

#[tokio::test]
async fn each_wait_and_statement_is_a_child_of_the_request_and_holds_no_value() {
    let database = Database::with("create table t (a text, b text, c int4)").await;
    let pool = database.builder().name("shop").max_size(1).build().unwrap();
    let log = Log::capture_with_spans();
    request(&pool.labelled("POST /t")).instrument(info_span!("request")).await.unwrap_err();
    let acquire = &["acquire{", r#"db.client.connection.pool.name="shop""#, r#"label="POST /t""#][..];
    let namespace = format!("db.namespace={:?}", database.name);
    let text = r#"db.query.text="insert into t values ($1, ?, ?)""#;
    let expected = [
        acquire,
        &["statement{", r#"otel.name="INSERT""#, r#"db.system.name="postgresql""#, &namespace, text, "server.address="],
        &[r#"otel.name="SELECT""#, r#"db.operation.name="SELECT""#],
        &[r#"otel.name="COPY""#],
        &[r#"otel.name="COMMIT""#],
        acquire,
        &[r#"otel.name="TABLE""#],
        acquire,
        &[r#"otel.status_code="ERROR""#, r#"error.type="22P02""#, r#"db.response.status_code="22P02""#],
    ];
    assert_children(&log, &expected);
}

#[tokio::test]
async fn a_wait_that_fails_and_one_for_a_batch_have_spans_too() {
    let pool = Database::new().await.pool(1);
    let log = Log::capture_with_spans();
    let lease = pool.acquire().await.unwrap();
    pool.within(millis(20)).ready().instrument(info_span!("request")).await.unwrap_err();
    assert_children(&log, &[&["acquire{", "error.type=TimedOut"]]);
    drop(lease);
    // A read goes alone until it is known to be quick.
    eventually("a read to wait for a batch", async || {
        let lease = pool.acquire().await.unwrap();
        let read = pool.batched().query("select 1", &[]).instrument(info_span!("request"));
        tokio::join!(biased; read, async { drop(lease) }).0.unwrap();
        children(&log).iter().any(|span| span.starts_with("batched read{"))
    })
    .await;
}

#[tokio::test]
async fn a_slow_statement_is_logged_masked_in_its_span_and_a_slow_reader_is_not() {
    let (database, log) = (Database::new().await, Log::capture());
    let pool = database.builder().slow_statement(millis(1_000)).build().unwrap();
    let slow = pool.execute("select pg_sleep(1.1), 'hunter2', $1::text", &[&"hunter2"]);
    let slowly_read = async {
        let mut rows = pool.query_stream("values (1), (2)", &[]).await.unwrap();
        // This ends over a second after the other, so the limit on the rate of warnings cannot hide it.
        while rows.try_next().await.unwrap().is_some() {
            tokio::time::sleep(millis(1_200)).await;
        }
    };
    tokio::join!(slow.instrument(info_span!("request")), slowly_read).0.unwrap();
    let text = log.text();
    let warnings: Vec<_> = text.lines().filter(|line| line.contains("a statement took")).collect();
    let is_right = |line: &str| line.contains("WARN request:statement{") && line.contains("pg_sleep(?), ?, $1::text");
    assert!(warnings.len() == 1 && is_right(warnings[0]) && !text.contains("hunter2"), "{text}");
    let times = pool.metrics().statement;
    assert!(times.count() == 2 && times.max() >= millis(1_000), "{times:?}");
}

#[tokio::test]
async fn a_leak_is_reported_in_the_span_of_the_request_that_borrowed() {
    let (database, log) = (Database::new().await, Log::capture());
    let pool = database.builder().leak_threshold(millis(50)).build().unwrap();
    let _leaked = pool.acquire().instrument(info_span!("request", id = 42)).await.unwrap();
    eventually("the leak to be reported", async || log.text().contains("possible leak")).await;
    assert!(log.text().contains("WARN request{id=42}: pgweir: possible leak"), "{}", log.text());
}
