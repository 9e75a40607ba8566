//! What a standby refuses, and what a primary does while it waits for one.

use std::time::Duration;

use pgweir::{Error, ErrorKind, IsolationLevel, Lease, Pool};
use pgweir_rig::Postgres;

use crate::{builder, text_of};

async fn level_inside(lease: &mut Lease, level: IsolationLevel) -> Result<String, Error> {
    let mut transaction = lease.build_transaction().isolation_level(level).start().await?;
    let level = transaction.query_one("select current_setting('transaction_isolation')", &[]).await?.get(0);
    transaction.commit().await.map(|()| level)
}

#[tokio::test]
async fn a_serializable_transaction_on_a_standby_gets_the_servers_refusal_and_keeps_its_connection() {
    let primary = Postgres::start().unwrap();
    let standby = primary.standby().unwrap();
    let pool = builder(&standby.url()).max_size(1).build().unwrap();
    let backend = text_of(&pool, "select pg_backend_pid()::text").await;
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        let error = level_inside(&mut lease, IsolationLevel::Serializable).await.unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Server, Some("0A000")), "{error}");
        assert_eq!(level_inside(&mut lease, IsolationLevel::RepeatableRead).await.unwrap(), "repeatable read");
    }
    assert_eq!(text_of(&pool, "select pg_backend_pid()::text").await, backend);
}

#[tokio::test]
async fn a_standby_whose_default_is_serializable_serves_repeatable_read_transactions() {
    let primary = Postgres::start().unwrap();
    primary.psql("alter database postgres set default_transaction_isolation = serializable").unwrap();
    let standby = primary.standby().unwrap();
    let pool = builder(&standby.url()).max_size(1).build().unwrap();
    for _ in 0..3 {
        let mut lease = pool.acquire().await.unwrap();
        assert_eq!(level_inside(&mut lease, IsolationLevel::RepeatableRead).await.unwrap(), "repeatable read");
    }
    assert_eq!(pool.metrics().opened, 1);
}

/// The cancel leaves the commit in place on the primary alone, where a failover would lose it. The server reports
/// success with a warning. Of the errors, only `OutcomeUnknown` allows that a write was committed.
#[tokio::test]
async fn a_commit_whose_wait_for_a_standby_was_cancelled_is_not_reported_as_done() {
    const INSERT: &str = "insert into written values (1)";
    async fn write(pool: &Pool, way: &str) -> Result<(), Error> {
        let mut lease = pool.acquire().await?;
        match way {
            "a statement" => lease.execute(INSERT, &[]).await.map(drop),
            "a script" => lease.batch_execute(INSERT).await,
            "with warnings off" => lease.batch_execute(&format!("set client_min_messages = error; {INSERT}")).await,
            "a pipeline" => {
                let mut pipeline = lease.pipeline().await?;
                pipeline.push(INSERT, &[]).await?;
                pipeline.finish().await.map(drop)
            }
            _ => {
                let mut transaction = lease.transaction().await?;
                transaction.execute(INSERT, &[]).await?;
                transaction.commit().await
            }
        }
    }

    let postgres = Postgres::builder().setting("synchronous_standby_names", "absent").start().unwrap();
    postgres.psql("set synchronous_commit = local; create table written (n int4)").unwrap();
    let pool = builder(&postgres.url()).query_timeout(Duration::from_secs(1)).build().unwrap();
    let ways = ["a statement", "a script", "a pipeline", "a transaction", "with warnings off"];
    let told = futures_util::future::join_all(ways.map(|way| write(&pool, way))).await;
    assert_eq!(postgres.psql("select count(*) from written").unwrap(), "5");
    for (way, told) in ways.into_iter().zip(told) {
        let error = told.expect_err(way);
        assert!(error.kind() == ErrorKind::OutcomeUnknown && error.to_string().contains("standby"), "{way}: {error}");
    }
}
