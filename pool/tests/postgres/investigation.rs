//! `investigate()`: who blocks the holders, as the server sees it.

use pgweir::{Activity, Caveat, ErrorKind, Investigation, Lock, Pool};
use tokio::task::JoinSet;

use crate::support::{Database, PATIENCE, millis};

const ACCOUNTS: &str = "create table accounts (id int4 primary key, note text); \
    insert into accounts values (1, ''), (2, ''); grant all on accounts to public";

/// Runs each statement on a lease of its own, until the set is dropped.
fn send(pool: &Pool, statements: &[&'static str]) -> JoinSet<()> {
    let run = |pool: Pool, sql| async move { pool.batch_execute(sql).await.unwrap() };
    statements.iter().map(|sql| run(pool.clone(), *sql)).collect()
}

async fn investigate_when(database: &mut Database, blocked: usize, pool: &Pool) -> Investigation {
    database.await_backends("wait_event_type = 'Lock'", blocked).await;
    pool.within(PATIENCE).investigate().await.unwrap()
}

/// The lines after the diagnosis, with `_` for each duration.
fn findings(report: &Investigation) -> Vec<String> {
    let is_duration = |word: &str| {
        word.trim_end_matches([',', '.', ':', ';', ')'])
            .strip_suffix('s')
            .is_some_and(|number| number.trim_end_matches(['m', 'µ']).parse::<f64>().is_ok())
    };
    let masked = |line: &str| {
        let words = line.split(' ').map(|word| {
            if is_duration(word) { format!("_{}", &word[word.rfind('s').unwrap() + 1..]) } else { word.into() }
        });
        words.collect::<Vec<_>>().join(" ")
    };
    report.to_string().lines().skip(1).map(masked).collect()
}

#[tokio::test]
async fn all_who_wait_for_a_row_are_traced_to_our_own_idle_transaction_and_no_literal_shows() {
    let mut database = Database::with(ACCOUNTS).await;
    let pool = database.pool(4);
    let (mut idle, line) = (pool.labelled("POST /pay").begin().await.unwrap(), line!());
    idle.execute("update accounts\n  set note = 's3cret' /* s3cret */ where id = 1", &[]).await.unwrap();
    let _waiters = send(
        &pool,
        &[
            "update accounts set note = $$s3cret$$ where id = 1",
            "select from accounts where id = 1 for update",
            "delete from accounts where id = 1",
        ],
    );
    let report = investigate_when(&mut database, 3, &pool).await;
    let expected = format!(
        "3 wait for a row lock held by the lease from {}:{line} (\"POST /pay\"), idle in a transaction for _ after \
         `update accounts set note = ? where id = ?`",
        file!()
    );
    assert_eq!(findings(&report), [expected]);
    assert_eq!((report.blockages[0].holders.len(), pool.status().total), (3, 4));
    assert!(!format!("{report} {report:?}").contains("s3cret"), "{report:?}");
    database.await_backends("true", 4).await;
}

#[tokio::test]
async fn a_lease_that_holds_one_row_and_waits_for_another_is_a_link_in_the_chain() {
    let mut database = Database::with(ACCOUNTS).await;
    let pool = database.pool(3);
    let update = "update accounts set note = note where id = $1";
    let [mut first, mut second] = [pool.begin().await.unwrap(), pool.begin().await.unwrap()];
    first.execute(update, &[&1]).await.unwrap();
    second.execute(update, &[&2]).await.unwrap();
    let pids = [second.backend_pid(), first.backend_pid()];
    let report = tokio::select! {
        _ = second.execute(update, &[&1]) => unreachable!(),
        _ = pool.execute(update, &[&2]) => unreachable!(),
        report = investigate_when(&mut database, 2, &pool) => report,
    };
    let chains = report.blockages.iter().map(|blockage| blockage.blockers.iter().map(|blocker| blocker.backend_pid));
    assert!(chains.into_iter().any(|chain| chain.eq(pids)), "{report}");
}

#[tokio::test]
async fn reads_are_traced_through_a_migration_to_the_transaction_that_it_waits_for() {
    let mut database = Database::with(ACCOUNTS).await;
    let pool = database.pool(3);
    let (mut idle, line) = (pool.begin().await.unwrap(), line!());
    idle.execute("select from accounts", &[]).await.unwrap();
    let mut migration = database.builder().setting("application_name", "migrate").connect().await.unwrap();
    let pid = migration.backend_pid();
    tokio::spawn(async move { migration.batch_execute("alter table accounts add pin text default 's3cret'").await });
    database.await_backends("wait_event_type = 'Lock'", 1).await;
    let _readers = send(&pool, &["select id from accounts", "select note from accounts"]);
    let expected = format!(
        "2 wait for a lock on the table accounts behind session {pid} (\"migrate\"), running SQL for _: `alter table \
         accounts add pin text default ?`, which waits for the lease from {}:{line}, idle in a transaction for _ after \
         `select from accounts`",
        file!()
    );
    assert_eq!(findings(&investigate_when(&mut database, 3, &pool).await), [expected]);
}

#[tokio::test]
async fn an_advisory_lock_is_traced_to_its_idle_holder_and_a_slow_statement_to_nobody() {
    let mut database = Database::new().await;
    let pool = database.pool(4);
    assert_eq!(findings(&investigate_when(&mut database, 0, &pool).await), ["no holder waits for a lock"]);
    let mut leader = pool.acquire().await.unwrap();
    leader.execute("select pg_advisory_lock(7)", &[]).await.unwrap();
    let _others =
        send(&pool, &["select pg_advisory_lock(7)", "select pg_advisory_xact_lock(7)", "select pg_sleep(600)"]);
    database.await_backends("wait_event = 'PgSleep'", 1).await;
    let report = investigate_when(&mut database, 2, &pool).await;
    let [blockage] = &report.blockages[..] else { panic!("{report}") };
    let [blocker] = &blockage.blockers[..] else { panic!("{report}") };
    assert_eq!((blockage.waiting, &blockage.lock), (2, &Lock::Advisory));
    assert_eq!((blocker.backend_pid, blocker.activity), (leader.backend_pid(), Some(Activity::Idle)));
    assert_eq!(findings(&report)[1..], ["1 running SQL, waiting on Timeout: PgSleep"]);
}

#[tokio::test]
async fn a_role_that_may_not_see_the_blocker_still_gets_its_pid_and_is_told_what_to_grant() {
    let mut database = Database::with(ACCOUNTS).await;
    let (_proxy, builder) = database.proxied_as_user().await;
    let pool = builder.build().unwrap();
    let mut other = database.builder().connect().await.unwrap();
    other.batch_execute("begin; lock table accounts").await.unwrap();
    let _reader = send(&pool, &["select from accounts"]);
    let report = investigate_when(&mut database, 1, &pool).await;
    let blocker = &report.blockages[0].blockers[0];
    assert_eq!((blocker.backend_pid, blocker.activity, &blocker.statement), (other.backend_pid(), None, &None));
    assert!(report.caveats == [Caveat::LacksRights] && report.to_string().contains("pg_read_all_stats"), "{report}");

    database.run(&format!("grant pg_read_all_stats to {}", database.user())).await;
    let report = investigate_when(&mut database, 1, &pool).await;
    assert_eq!((report.blockages[0].blockers[0].activity, report.caveats), (Some(Activity::IdleInTransaction), vec![]));
}

#[tokio::test]
async fn a_dead_network_ends_it_at_the_deadline_and_a_lost_session_is_counted() {
    let mut database = Database::new().await;
    let (network, builder) = database.proxied().await;
    let pool = builder.connect_timeout(10 * PATIENCE).build().unwrap();
    let _lease = pool.acquire().await.unwrap();
    network.freeze();
    database.terminate_backends();
    assert_eq!(investigate_when(&mut database, 0, &pool).await.caveats, [Caveat::NotFound(1)]);

    network.delay_connects(10 * PATIENCE);
    let error = tokio::time::timeout(PATIENCE, pool.within(millis(200)).investigate()).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("the network"), "{error}");
    assert_eq!(error.diagnosis().unwrap().status.active, 1);
}
