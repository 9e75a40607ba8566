//! Which failures make `TransactionBuilder::run` try again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pgweir::{Error, ErrorKind, IsolationLevel, Pool, TransactionBuilder, sqlstate};
use pgweir_rig::Cut;
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::support::{Database, eventually, value};

/// `fail(code, times)` raises the code on its first calls. A sequence counts them, since no rollback undoes that.
const SCHEMA: &str = "
    create table t (n int4); create sequence calls;
    create function fail(code text, times int4) returns void language plpgsql as
        $$ begin if nextval('calls') <= times then raise using errcode = code; end if; end $$;
    create table late (code text, times int4);
    create function check_late() returns trigger language plpgsql as
        $$ begin perform fail(new.code, new.times); return null; end $$;
    create constraint trigger at_commit after insert on late initially deferred
        for each row execute function check_late()";

fn serializable(pool: &Pool) -> TransactionBuilder<'static> {
    pool.build_transaction().isolation_level(IsolationLevel::Serializable)
}

#[tokio::test]
async fn only_a_conflict_is_retried_wherever_it_is_met_and_whatever_error_wraps_it() {
    let mut database = Database::with(SCHEMA).await;
    let pool = database.pool(1);
    for (script, attempts, failure) in [
        ("select fail('40001', 2)", 3, None),
        ("select fail('40P01', 1)", 2, None),
        ("insert into late values ('40001', 2)", 3, None),
        ("savepoint inner_part; select fail('40001', 1)", 2, None),
        ("select fail('40001', 99)", 20, Some("40001")),
        ("select fail('23505', 1)", 1, Some("23505")),
        ("insert into late values ('23505', 1)", 1, Some("23505")),
        ("select fail('40003', 1)", 1, Some("40003")),
    ] {
        database.run("truncate t; alter sequence calls restart").await;
        let mut made = 0;
        let run = serializable(&pool).setting("app.n", "7").run(|transaction| {
            made += 1;
            Box::pin(async move {
                let insert = "insert into t select current_setting('app.n')::int4 \
                              where current_setting('transaction_isolation') = 'serializable'";
                transaction.execute(insert, &[]).await?;
                anyhow::Ok(transaction.batch_execute(script).await?)
            })
        });
        let error = run.await.err().map(|error| error.downcast::<Error>().unwrap());
        assert_eq!((made, error.as_ref().and_then(Error::code)), (attempts, failure), "{script}");
        let kept = database.value::<Option<Vec<i32>>>("select array_agg(n) from t").await;
        assert_eq!(kept, failure.is_none().then(|| vec![7]), "{script}");
    }
}

#[tokio::test]
async fn two_tasks_that_really_conflict_both_get_through() {
    let write_skew = ["select from t where n <> $1", "insert into t select max(n) + 1 from t where n <> $1 - 9"];
    let deadlock = ["select pg_advisory_xact_lock($1::int4)", "select pg_advisory_xact_lock(1 - $1::int4)"];
    for ([first, second], most) in [(write_skew, 2), (deadlock, 0)] {
        let mut database = Database::with("create table t as select 0 as n").await;
        let pool = database.builder().setting("deadlock_timeout", "20ms").build().unwrap();
        let (halfway, attempts, mut tasks) = (Arc::new(Barrier::new(2)), Arc::new(AtomicU32::new(0)), JoinSet::new());
        for side in 0..2 {
            let (pool, halfway, attempts, first) = (pool.clone(), halfway.clone(), attempts.clone(), first.to_owned());
            tasks.spawn(async move {
                // The closure borrows these locals of the task.
                let (halfway, first) = (&halfway, &first);
                let run = serializable(&pool).run(|transaction| {
                    let is_first_try = attempts.fetch_add(1, Ordering::Relaxed) < 2;
                    Box::pin(async move {
                        transaction.execute(first, &[&side]).await?;
                        if is_first_try {
                            halfway.wait().await;
                        }
                        transaction.execute(second, &[&side]).await
                    })
                });
                run.await.unwrap();
            });
        }
        tasks.join_all().await;
        assert!(attempts.load(Ordering::Relaxed) > 2);
        assert_eq!(database.value::<i32>("select max(n) from t").await, most);
    }
}

#[tokio::test]
async fn a_commit_whose_outcome_is_unknown_is_not_repeated_even_after_a_conflict() {
    let mut database = Database::with(SCHEMA).await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    let mut made = 0;
    let run = serializable(&pool).run(|transaction| {
        made += 1;
        let proxy = &proxy;
        Box::pin(async move {
            transaction.transaction().await?.batch_execute("select fail('40001', 9)").await.unwrap_err();
            proxy.cut_on("COMMIT\0", Cut::AfterServer);
            transaction.execute("insert into t values (1)", &[]).await
        })
    });
    assert_eq!((run.await.unwrap_err().kind(), made), (ErrorKind::OutcomeUnknown, 1));
    eventually("the one commit", async || database.value::<i64>("select count(*) from t").await == 1).await;
}

#[tokio::test]
async fn the_users_own_refusal_rolls_back_and_a_savepoint_leaves_the_retry_to_its_transaction() {
    let pool = Database::with(SCHEMA).await.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut made = 0;
    let run = lease.build_transaction().run(|transaction| {
        made += 1;
        Box::pin(async move {
            transaction.execute("insert into t values (1)", &[]).await?;
            let inner = transaction.build_transaction().run(|it| Box::pin(it.batch_execute("select fail('40001', 1)")));
            inner.await.inspect_err(|error| assert_eq!(error.code(), Some(sqlstate::SERIALIZATION_FAILURE)))?;
            Err::<(), _>(Error::other("not enough money"))
        })
    });
    assert_eq!((run.await.unwrap_err().kind(), made), (ErrorKind::Other, 2));
    assert_eq!(value::<i64>(lease, "select count(*) from t").await, 0);
}
