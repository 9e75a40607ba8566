//! PgBouncer in transaction mode, where each transaction may reach a different backend.

use std::env;
use std::process::{Command, Stdio};

use pgweir::{ErrorKind, Pool, PreparedStatements};
use pgweir_rig::{PgBouncer, Postgres};
use tokio::task::JoinSet;

use crate::{builder, eventually};

/// Set in a child process, which then acts as a client.
const CLIENT_URL: &str = "PGWEIR_TEST_CLIENT_URL";
const CLIENT_NAMES_STATEMENTS: &str = "PGWEIR_TEST_CLIENT_NAMES_STATEMENTS";

/// Two backends. From version 1.21 PgBouncer can track named statements, and does so here only if asked to.
fn two_backends(postgres: &Postgres, tracks_statements: bool) -> PgBouncer {
    let mut settings = vec![("default_pool_size", "2")];
    if can_track_statements() {
        settings.push(("max_prepared_statements", if tracks_statements { "10" } else { "0" }));
    }
    PgBouncer::start(postgres, &settings).unwrap()
}

fn can_track_statements() -> bool {
    PgBouncer::version().unwrap() >= (1, 21)
}

/// Every statement's text and every parameter holds something of this process, so a crossed one cannot go unseen.
async fn run_client(pool: Pool) {
    let process = i64::from(std::process::id());
    let mut tasks = JoinSet::new();
    for task in 0..8i64 {
        let pool = pool.clone();
        tasks.spawn(async move {
            for round in 0..150 {
                let (token, variant) = (process * 1_000_000 + task * 1_000 + round, round % 20);
                let sum = format!("select $1::int8 + {variant}, {process}::int8");
                let row = pool.query_one(&sum, &[&token]).await.unwrap();
                assert_eq!((row.get(0), row.get(1)), (token + variant, process));
                let row = pool.batched().query_one(&sum, &[&token]).await.unwrap();
                assert_eq!((row.get(0), row.get(1)), (token + variant, process));

                let text = format!("é{token}");
                let rows = pool.query("select $1::text || n from unnest($2::int4[]) n", &[&text, &vec![1, 2]]).await;
                let rows: Vec<String> = rows.unwrap().iter().map(|row| row.get(0)).collect();
                assert_eq!(rows, [format!("{text}1"), format!("{text}2")]);

                let error = pool.execute("select 1 / $1::int4", &[&0]).await.unwrap_err();
                assert_eq!(error.code(), Some("22012"), "{error}");

                let mut lease = pool.acquire().await.unwrap();
                let mut transaction = lease.transaction().await.unwrap();
                transaction.execute("insert into seen values ($1, pg_backend_pid())", &[&token]).await.unwrap();
                let own = "select count(*) from seen where token = $1 and pid = pg_backend_pid()";
                assert_eq!(transaction.query_one(own, &[&token]).await.unwrap().get::<_, i64>(0), 1);
                if round % 2 == 0 {
                    transaction.commit().await.unwrap();
                }
            }
        });
    }
    tasks.join_all().await;
    // To exit before the last rollback is sent would make PgBouncer replace that backend.
    pool.close(std::time::Duration::from_secs(20)).await;
}

/// The test runs itself twice over as the two processes.
#[tokio::test]
async fn two_processes_share_two_backends_with_no_error_and_no_crossed_result() {
    if let Ok(url) = env::var(CLIENT_URL) {
        let named = env::var(CLIENT_NAMES_STATEMENTS).unwrap() == "true";
        let statements = if named { PreparedStatements::Named } else { PreparedStatements::Auto };
        return run_client(builder(&url).max_size(4).prepared_statements(statements).build().unwrap()).await;
    }

    let postgres = Postgres::start().unwrap();
    let set_ups = [(false, false), (true, false), (true, true)];
    for (tracks, named) in set_ups.into_iter().filter(|&(tracks, _)| !tracks || can_track_statements()) {
        postgres.psql("drop table if exists seen; create table seen (token int8 primary key, pid int4)").unwrap();
        let pgbouncer = two_backends(&postgres, tracks);
        let clients = [(); 2].map(|()| {
            let mut client = Command::new(env::current_exe().unwrap());
            client.arg("two_processes_share_two_backends").env(CLIENT_NAMES_STATEMENTS, named.to_string());
            client.env(CLIENT_URL, postgres.url_via(pgbouncer.address())).stdout(Stdio::piped()).spawn().unwrap()
        });
        for output in clients.map(|client| client.wait_with_output().unwrap()) {
            let printed = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success(), "tracked: {tracks}, named: {named}\n{printed}");
        }
        assert_eq!(postgres.psql("select count(*), count(distinct pid) from seen").unwrap(), "1200|2");
    }
}

#[tokio::test]
async fn a_dropped_query_is_cancelled_through_pgbouncer() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = two_backends(&postgres, false);
    let pool = builder(&postgres.url_via(pgbouncer.address())).max_size(1).build().unwrap();
    let sleepers = || postgres.psql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").unwrap();

    tokio::select! {
        outcome = pool.execute("select pg_sleep(600)", &[]) => panic!("the query ended: {outcome:?}"),
        () = eventually("the query runs", async || sleepers() == "1") => {}
    }
    eventually("the query is cancelled", async || sleepers() == "0").await;
    pool.execute("select 1", &[]).await.unwrap();
}

#[tokio::test]
async fn a_setting_that_pgbouncer_cannot_carry_is_an_error_that_names_it() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = two_backends(&postgres, false);
    let pool = builder(&postgres.url_via(pgbouncer.address())).setting("work_mem", "8MB").build().unwrap();
    let error = pool.ready().await.unwrap_err();
    assert!(error.to_string().contains("work_mem"), "{error}");
}

#[tokio::test]
async fn a_column_added_behind_pgbouncer_is_seen() {
    let postgres = Postgres::start().unwrap();
    postgres.psql("create table grown as select 1 as a").unwrap();
    let pgbouncer = two_backends(&postgres, false);
    let pool = builder(&postgres.url_via(pgbouncer.address())).max_size(1).build().unwrap();
    assert_eq!(pool.query_one("select * from grown", &[]).await.unwrap().len(), 1);
    postgres.psql("alter table grown add b text default 'new'").unwrap();
    assert_eq!(pool.query_one("select * from grown", &[]).await.unwrap().get::<_, &str>("b"), "new");
}

#[tokio::test]
async fn a_login_that_pgbouncer_refuses_fails_callers_at_once() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = two_backends(&postgres, false);
    let url = postgres.url_via(pgbouncer.address());
    for (url, cause) in [(url.replace(postgres.password(), "wrong"), "authentication"), (url + "_absent", "database")] {
        let error = builder(&url).build().unwrap().execute("select 1", &[]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Connect && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn in_session_mode_state_lasts_for_a_lease_and_no_longer() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[("pool_mode", "session")]).unwrap();
    let url = postgres.url_via(pgbouncer.address()) + "?application_name=shop";
    let pool = builder(&url).max_size(1).build().unwrap();
    let look = "select current_setting('work_mem') || ' ' || current_setting('application_name')";

    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("set work_mem = '7MB'; set application_name = 'changed'").await.unwrap();
    assert_eq!(lease.query_one(look, &[]).await.unwrap().get::<_, &str>(0), "7MB changed");
    drop(lease);
    assert_eq!(pool.query_one(look, &[]).await.unwrap().get::<_, &str>(0), "4MB shop");
}
