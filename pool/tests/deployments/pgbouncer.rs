//! What only PgBouncer has: settings that it makes for its clients, a queue of its own, and a console.

use std::time::Duration;

use pgweir::{Connection, ErrorKind, RetireReason};
use pgweir_rig::{PgBouncer, Postgres};
use tokio::time::sleep;

use crate::{PATIENCE, builder, text_of};

const ONE_BACKEND: (&str, &str) = ("default_pool_size", "1");

#[tokio::test]
async fn a_setting_that_pgbouncer_cannot_carry_is_an_error_that_names_it() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[]).unwrap();
    let pool = builder(&postgres.url_via(pgbouncer.address())).setting("work_mem", "8MB").build().unwrap();
    let error = pool.ready().await.unwrap_err();
    assert!(error.to_string().contains("work_mem"), "{error}");
}

#[tokio::test]
async fn what_connect_query_set_is_kept_for_every_borrower_and_for_other_clients() {
    let postgres = Postgres::start().unwrap();
    let connect_query = ("connect_query", "set statement_timeout = 5000; set search_path = north");
    let pgbouncer = PgBouncer::start(&postgres, &[ONE_BACKEND, connect_query]).unwrap();
    let url = postgres.url_via(pgbouncer.address());
    let (pool, mut other) = (builder(&url).max_size(1).build().unwrap(), builder(&url).connect().await.unwrap());
    let look = "select current_setting('statement_timeout') || ' ' || current_setting('search_path')";
    for _ in 0..3 {
        assert_eq!(text_of(&pool, look).await, "5s north");
        assert_eq!(pool.batched().query_one(look, &[]).await.unwrap().get::<_, &str>(0), "5s north");
    }
    // An idle connection is cleaned within a second.
    sleep(Duration::from_millis(1_200)).await;
    assert_eq!(text_of(&mut other, look).await, "5s north");
}

#[tokio::test]
async fn in_session_mode_the_reset_returns_to_what_connect_query_set() {
    let postgres = Postgres::start().unwrap();
    let settings = [("pool_mode", "session"), ("connect_query", "set statement_timeout = 5000; set role pg_monitor")];
    let pgbouncer = PgBouncer::start(&postgres, &settings).unwrap();
    let pool = builder(&postgres.url_via(pgbouncer.address())).max_size(1).build().unwrap();
    let look = "select concat_ws(' ', current_setting('statement_timeout'), current_user, current_setting('work_mem'))";
    for _ in 0..3 {
        assert_eq!(text_of(&pool, look).await, "5s pg_monitor 4MB");
        pool.acquire()
            .await
            .unwrap()
            .batch_execute("set statement_timeout = 0; set role none; set work_mem = '7MB'")
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_read_only_default_that_pgbouncer_tracks_protects_every_borrower() {
    let postgres = Postgres::start().unwrap();
    postgres.psql("create table written (n int4)").unwrap();
    // An older PgBouncer cannot track it, nor can any before PostgreSQL 14 reports it. Then the login is refused.
    let tracks = PgBouncer::version().unwrap() >= (1, 20) && postgres.major_version() >= 14;
    for mode in ["transaction", "session"] {
        let mut settings = vec![("pool_mode", mode)];
        settings.extend(tracks.then_some(("track_extra_parameters", "default_transaction_read_only")));
        let pgbouncer = PgBouncer::start(&postgres, &settings).unwrap();
        let url = postgres.url_via(pgbouncer.address()) + "?options=-c%20default_transaction_read_only%3Don";
        let pool = builder(&url).max_size(1).build().unwrap();
        for _ in 0..3 {
            if tracks {
                pool.execute("select 1", &[]).await.unwrap();
            }
            let error = pool.execute("insert into written values (1)", &[]).await.expect_err(mode);
            assert!(if tracks { error.code() == Some("25006") } else { error.kind() == ErrorKind::Connect }, "{error}");
        }
    }
}

#[tokio::test]
async fn a_command_that_the_console_refuses_is_an_error_and_the_next_one_runs() {
    async fn check(console: &mut Connection) {
        let error = console.batch_execute("no such command").await.unwrap_err();
        assert!(error.to_string().contains("no such command"), "{error}");
        let version = console.simple_query("show version").await.unwrap();
        assert!(version[0].get::<_, &str>(0).starts_with("PgBouncer"));
    }
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[]).unwrap();
    check(&mut builder(&pgbouncer.console_url()).connect().await.unwrap()).await;
    let pool = builder(&pgbouncer.console_url()).max_size(1).build().unwrap();
    for _ in 0..3 {
        check(&mut pool.acquire().await.unwrap()).await;
    }
}

/// Another client takes PgBouncer's one backend, `after` the pool last used it, and keeps it for `length`.
async fn assert_a_queue_costs_no_connection(after: Duration, length: Duration) {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[ONE_BACKEND]).unwrap();
    let url = postgres.url_via(pgbouncer.address());
    let mut other = builder(&url).connect().await.unwrap();
    let pool = builder(&url).max_size(1).acquire_timeout(PATIENCE).build().unwrap();
    pool.execute("select 1", &[]).await.unwrap();
    sleep(after).await;

    other.batch_execute("begin").await.unwrap();
    let hold = async {
        sleep(length).await;
        other.batch_execute("commit").await.unwrap();
    };
    let late_query = async {
        sleep(length - Duration::from_millis(1_500)).await;
        pool.execute("select 1", &[]).await.unwrap();
    };
    tokio::join!(hold, late_query);
    assert_eq!((pool.metrics().opened, pool.metrics().retired(RetireReason::Unresponsive)), (1, 0));
}

#[tokio::test]
async fn a_ping_that_waits_in_pgbouncers_queue_costs_no_connection() {
    assert_a_queue_costs_no_connection(Duration::from_secs(2), Duration::from_millis(1_500)).await;
}

#[tokio::test]
async fn a_clean_up_that_waits_in_pgbouncers_queue_costs_no_connection() {
    assert_a_queue_costs_no_connection(Duration::ZERO, Duration::from_secs(4)).await;
}

#[tokio::test]
async fn an_investigation_names_the_blocker_but_not_its_lease_and_needs_a_free_backend() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[("default_pool_size", "3")]).unwrap();
    let pool = builder(&postgres.url_via(pgbouncer.address())).build().unwrap();
    let lock = "select pg_advisory_xact_lock(1)";
    let mut idle = pool.begin().await.unwrap();
    idle.execute(lock, &[]).await.unwrap();
    let pid: i32 = idle.query_one("select pg_backend_pid()", &[]).await.unwrap().get(0);
    let block_another = async |count: &str| {
        let pool = pool.clone();
        tokio::spawn(async move { pool.batch_execute(lock).await });
        let waiting = || postgres.psql("select count(*) from pg_locks where not granted").unwrap();
        crate::eventually("it waits", async || waiting().trim() == count).await;
    };
    block_another("1").await;
    let report = pool.within(PATIENCE).investigate().await.unwrap();
    let blocker = &report.blockages[0].blockers[0];
    assert!(blocker.backend_pid == pid && blocker.holder.is_none(), "{report}");
    assert_eq!(report.caveats, [pgweir::Caveat::BehindPooler]);

    block_another("2").await;
    let error = pool.within(Duration::from_millis(300)).investigate().await.unwrap_err();
    assert!(error.to_string().contains("a pooler"), "{error}");
}

/// `pg_dump` leaves settings like these. On the backend that has them, they look just like a `connect_query`'s.
#[tokio::test]
async fn what_another_client_left_on_one_backend_is_not_spread_to_the_rest() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[]).unwrap();
    let url = postgres.url_via(pgbouncer.address());
    let mut other = builder(&url).connect().await.unwrap();
    other.batch_execute("set search_path = ''; set work_mem = '7MB'; set role pg_monitor").await.unwrap();
    let pool = builder(&url).max_size(1).build().unwrap();
    let look = "select concat_ws(' ', current_user, current_schema, current_setting('work_mem'))";
    // PgBouncer 1.26 keeps a `search_path` for each client, if the server reports it.
    let tracks_path = PgBouncer::version().unwrap() >= (1, 26) && postgres.major_version() >= 18;
    assert_eq!(text_of(&pool, look).await, if tracks_path { "postgres public 7MB" } else { "postgres 7MB" });

    // While that backend is taken, PgBouncer opens another.
    other.batch_execute("begin").await.unwrap();
    for _ in 0..2 {
        assert_eq!(text_of(&pool, look).await, "postgres public 4MB");
    }
}

#[tokio::test]
async fn a_role_that_another_client_left_is_never_a_borrowers() {
    let postgres = Postgres::start().unwrap();
    for left in ["set role pg_monitor", "set session authorization pg_monitor"] {
        let pgbouncer = PgBouncer::start(&postgres, &[ONE_BACKEND]).unwrap();
        let url = postgres.url_via(pgbouncer.address());
        let (pool, mut other) = (builder(&url).max_size(1).build().unwrap(), builder(&url).connect().await.unwrap());
        for between in [left, "discard all", left] {
            other.batch_execute(between).await.unwrap();
            let ours = text_of(&pool, "select session_user || ' ' || current_user").await;
            assert_eq!(ours, "postgres postgres", "after {left}, and then {between}");
        }
    }
}
