//! A pooler that shuts down tells its clients what a backend would, though their statements go on and commit.
//! Its word is no proof that a write never ran.

use pgweir::{Error, ErrorKind, Pool};

use crate::support::{Database, eventually};

/// The table has no key, so a write that ran twice is there twice. Its commit waits while the observer holds a lock.
const SCHEMA: &str = "
    create table written (n int4);
    create function wait() returns trigger language plpgsql as
      'begin perform pg_advisory_xact_lock_shared(1); return null; end';
    create constraint trigger gate after insert on written initially deferred for each row execute function wait()";
const INSERT: &str = "insert into written values ($1)";

/// Drains the pooler while `write`, which inserts its number, is committing.
async fn assert_unknown_and_never_doubled(write: impl AsyncFn(&Pool, i32) -> Result<(), Error>) {
    let mut database = Database::with(SCHEMA).await;
    let (pooler, builder) = database.proxied().await;
    pooler.pose_as_pooler();
    let pool = builder.max_size(1).build().unwrap();
    // A write that has run before can be sent all at once, with the reset.
    write(&pool, 0).await.unwrap();

    database.run("select pg_advisory_lock(1)").await;
    let shut_down = async {
        database.await_backends("wait_event = 'advisory'", 1).await;
        pooler.drain();
        database.run("select pg_advisory_unlock(1)").await;
    };
    let (told, ()) = tokio::join!(write(&pool, 1), shut_down);

    write(&pool, 2).await.unwrap();
    eventually("the drained backend to leave", async || database.backends("true").await == 1).await;
    let written: Vec<i32> = database.value("select array_agg(n order by n) from written").await;
    assert_eq!(told.map_err(|error| error.kind()), Err(ErrorKind::OutcomeUnknown));
    // The pool cancels the work of a connection that it has lost, and that races with the commit.
    assert!(matches!(written[..], [0, 1, 2] | [0, 2]), "{written:?}");
}

#[tokio::test]
async fn a_statement_is_not_sent_again_on_a_poolers_word() {
    assert_unknown_and_never_doubled(async |pool, n| pool.execute(INSERT, &[&n]).await.map(drop)).await;
}

#[tokio::test]
async fn a_script_is_not_sent_again_on_a_poolers_word() {
    assert_unknown_and_never_doubled(async |pool, n| pool.batch_execute(&INSERT.replace("$1", &n.to_string())).await)
        .await;
}

#[tokio::test]
async fn a_pipeline_is_not_sent_again_on_a_poolers_word() {
    assert_unknown_and_never_doubled(async |pool, n| {
        let mut lease = pool.acquire().await?;
        let mut pipeline = lease.pipeline().await?;
        pipeline.push(INSERT, &[&n]).await?;
        pipeline.finish().await.map(drop)
    })
    .await;
}

#[tokio::test]
async fn a_commit_is_not_called_failed_on_a_poolers_word() {
    assert_unknown_and_never_doubled(async |pool, n| {
        let mut lease = pool.acquire().await?;
        let mut transaction = lease.transaction().await?;
        transaction.execute(INSERT, &[&n]).await?;
        transaction.commit().await
    })
    .await;
}
