//! `tcp_user_timeout` does not end a transfer that waits because a healthy server is not reading.

use std::time::Duration;

use pgweir_rig::{Authority, Postgres};

use crate::builder;

const TIMEOUT: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_large_copy_or_parameter_outlasts_a_lock_that_is_held_past_the_timeout() {
    let identity = Authority::new("root").unwrap().issue("db", &[]).unwrap();
    let postgres = Postgres::builder().tls(&identity).start().unwrap();
    postgres.psql("create table t (note text)").unwrap();
    let line = "x".repeat(9_999) + "\n";
    let mut holder = builder(&postgres.url()).connect().await.unwrap();
    let mut transfers = tokio::task::JoinSet::new();
    let waiters = "select count(*) from pg_locks where not granted";

    // The trigger makes each statement wait at its first row, with the rest of its data still unread.
    let wait_for_lock = "
        create function wait() returns trigger language plpgsql
            as 'begin perform pg_advisory_xact_lock_shared(1); return null; end';
        create trigger wait before insert on t for each row execute function wait();
        select pg_advisory_lock(1)";
    holder.batch_execute(wait_for_lock).await.unwrap();
    for mode in ["disable", "prefer"] {
        let url = format!("{}?sslmode={mode}&tcp_user_timeout={}", postgres.url(), TIMEOUT.as_millis());
        let (mut connection, data) = (builder(&url).connect().await.unwrap(), line.repeat(2_000));
        transfers.spawn(async move {
            let mut copy = connection.copy_in("copy t from stdin").await?;
            copy.send(data.as_bytes()).await?;
            copy.finish().await.map(drop)
        });
        // This much fits the client's send buffer, so no write ever has to wait.
        let (mut connection, data) = (builder(&url).connect().await.unwrap(), line.repeat(100));
        transfers.spawn(async move {
            let insert = "insert into t values ($1)";
            connection.prepare(insert).await?;
            let mut pipeline = connection.pipeline().await?;
            pipeline.push(insert, &[&"first"]).await?;
            pipeline.push(insert, &[&data]).await?;
            pipeline.finish().await.map(drop)
        });
    }
    crate::eventually("all four wait", async || holder.query_one(waiters, &[]).await.unwrap().get::<_, i64>(0) == 4)
        .await;
    tokio::time::sleep(4 * TIMEOUT).await;
    holder.batch_execute("select pg_advisory_unlock(1)").await.unwrap();
    let failures: Vec<_> = transfers.join_all().await.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{failures:?}");
}
