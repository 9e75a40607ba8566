//! Transactions, savepoints, and what is said when their outcome is in doubt.

use pgweir::{ErrorKind, IsolationLevel};
use pgweir_rig::Cut;

use crate::support::{Database, eventually, value};

const TABLE: &str = "create table t (n int4 primary key)";
const CONTENTS: &str = "select coalesce(array_agg(n order by n), '{}') from t";

#[tokio::test]
async fn only_what_is_committed_is_kept() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    for number in 1..=3 {
        let mut transaction = lease.transaction().await.unwrap();
        transaction.execute("insert into t values ($1)", &[&number]).await.unwrap();
        match number {
            1 => drop(transaction),
            2 => transaction.commit().await.unwrap(),
            _ => transaction.rollback().await.unwrap(),
        }
    }
    lease.transaction().await.unwrap().commit().await.unwrap();
    drop(lease.transaction().await.unwrap());
    lease.execute("insert into t values (4)", &[]).await.unwrap();
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [2, 4]);
}

#[tokio::test]
async fn a_dropped_transaction_frees_its_locks_while_the_lease_is_still_held() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    lease.transaction().await.unwrap().batch_execute("lock table t").await.unwrap();
    database.run("set lock_timeout = '20s'; insert into t values (1)").await;
    assert_eq!(value::<Vec<i32>>(lease, CONTENTS).await, [1]);
}

#[tokio::test]
async fn commit_after_an_ignored_error_says_that_it_rolled_back() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut transaction = lease.transaction().await.unwrap();
    transaction.execute("insert into t values (1)", &[]).await.unwrap();
    transaction.execute("insert into t values (1)", &[]).await.unwrap_err();
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(value::<Vec<i32>>(lease, CONTENTS).await, [0; 0]);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn a_savepoint_undoes_only_its_own_part() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut outer = lease.transaction().await.unwrap();
    let mut kept = outer.savepoint("odd \"name\"; --").await.unwrap();
    kept.execute("insert into t values (1)", &[]).await.unwrap();
    kept.transaction().await.unwrap().execute("insert into t values (2)", &[]).await.unwrap();
    kept.commit().await.unwrap();
    let mut failed = outer.transaction().await.unwrap();
    failed.batch_execute("insert into t values (3); insert into t values (1)").await.unwrap_err();
    assert_eq!(failed.commit().await.unwrap_err().kind(), ErrorKind::RolledBack);
    assert_eq!(outer.build_transaction().read_only(true).start().await.unwrap_err().kind(), ErrorKind::Usage);
    outer.execute("insert into t values (4)", &[]).await.unwrap();
    outer.commit().await.unwrap();
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [1, 4]);
}

#[tokio::test]
async fn isolation_and_read_only_apply_even_behind_a_reset() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let backend: i32 = value(&pool, "select pg_backend_pid()").await;
    for _ in 0..2 {
        let mut lease = pool.acquire().await.unwrap();
        let builder = lease.build_transaction().isolation_level(IsolationLevel::RepeatableRead).read_only(true);
        let mut transaction = builder.start().await.unwrap();
        assert_eq!(value::<String>(&mut transaction, "show transaction_isolation").await, "repeatable read");
        assert_eq!(transaction.execute("insert into t values (1)", &[]).await.unwrap_err().code(), Some("25006"));
    }
    assert_eq!(value::<i32>(&pool, "select pg_backend_pid()").await, backend);
}

#[tokio::test]
async fn a_connection_lost_during_commit_says_that_the_outcome_is_unknown() {
    for (cut, stored) in [(Cut::BeforeServer, vec![]), (Cut::AfterServer, vec![1])] {
        let mut database = Database::with(TABLE).await;
        let (proxy, builder) = database.proxied().await;
        let pool = builder.max_size(1).build().unwrap();
        let mut lease = pool.acquire().await.unwrap();
        let mut transaction = lease.transaction().await.unwrap();
        transaction.execute("insert into t values (1)", &[]).await.unwrap();
        proxy.cut_on("COMMIT", cut);
        let error = transaction.commit().await.unwrap_err();
        assert!(error.kind() == ErrorKind::OutcomeUnknown && error.to_string().contains("unknown"), "{error:?}");
        assert_eq!(lease.execute("select 1", &[]).await.unwrap_err().kind(), ErrorKind::Disconnected);
        database.await_backends("true", 0).await;
        drop(lease);
        assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, stored);
        database.assert_whole(&pool).await;
    }
}

#[tokio::test]
async fn a_lone_write_whose_reply_is_lost_is_not_sent_again() {
    let mut database = Database::with("create table t (note text)").await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).build().unwrap();
    proxy.cut_on("cut here", Cut::AfterServer);
    let error = pool.execute("insert into t values ($1)", &[&"cut here"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    eventually("the write", async || database.value::<i64>("select count(*) from t").await > 0).await;
    database.assert_whole(&pool).await;
    assert_eq!(database.value::<i64>("select count(*) from t").await, 1);
}

#[tokio::test]
async fn a_transaction_never_goes_on_in_another_session() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut transaction = lease.transaction().await.unwrap();
    transaction.execute("insert into t values ($1)", &[&1]).await.unwrap();
    database.terminate_backends();
    let error = transaction.execute("insert into t values ($1)", &[&2]).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Disconnected, Some("57P01")));
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [0; 0]);
}

#[tokio::test]
async fn commit_says_what_became_of_a_transaction_that_its_own_sql_has_ended() {
    let mut database = Database::with("create table once (n int4 unique initially deferred)").await;
    let mut lease = database.pool(1).acquire().await.unwrap();
    let undone = Err(ErrorKind::RolledBack);
    for (sql, told) in [("commit", Ok(())), ("rollback", undone), ("insert into once values (1); commit", undone)] {
        database.run("truncate once").await;
        let mut transaction = lease.transaction().await.unwrap();
        transaction.execute("insert into once values (1)", &[]).await.unwrap();
        transaction.batch_execute(sql).await.ok();
        assert_eq!(transaction.commit().await.map_err(|error| error.kind()), told, "{sql}");
        assert_eq!(database.value::<bool>("select exists (table once)").await, told.is_ok(), "{sql}");
    }
}
