//! Each pooler serves psql, and stops as it is told to.

use std::net::TcpStream;
use std::process::Stdio;

use pgweir_rig::{PgBouncer, Pooler, Postgres};

use crate::{eventually, psql};

fn answer(url: &str, sql: &str) -> String {
    let output = psql(url, sql).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

#[test]
fn each_pooler_serves_before_and_after_a_restart_and_vanishes_on_drop() {
    let postgres = Postgres::start().unwrap();
    let poolers = [PgBouncer::start(&postgres, &[]).unwrap().into(), Pooler::pgpool(&postgres).unwrap()];
    for pooler in poolers {
        let (address, url) = (pooler.address(), postgres.url_via(pooler.address()));
        assert_eq!(answer(&url, "select 7"), "7");
        pooler.restart().unwrap();
        assert_eq!(answer(&url, "select 7"), "7");
        drop(pooler);
        assert!(TcpStream::connect(address).is_err());
    }
}

#[test]
fn pgbouncer_runs_its_connect_query_and_has_a_console() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[("connect_query", "set work_mem = '7MB'")]).unwrap();
    assert_eq!(answer(&postgres.url_via(pgbouncer.address()), "show work_mem"), "7MB");
    assert!(answer(&pgbouncer.console_url(), "show version").starts_with("PgBouncer"));
}

#[test]
fn a_draining_pgbouncer_lets_a_running_statement_finish() {
    let postgres = Postgres::start().unwrap();
    let pgbouncer = PgBouncer::start(&postgres, &[]).unwrap();
    let mut psql = psql(&postgres.url_via(pgbouncer.address()), "select 7 from pg_sleep(1)");
    let psql = psql.stdout(Stdio::piped()).spawn().unwrap();
    let sent = "select count(*) from pg_stat_activity where query like 'select 7%'";
    eventually("the statement runs", || postgres.psql(sent).unwrap() == "1");
    pgbouncer.drain().unwrap();
    assert_eq!(psql.wait_with_output().unwrap().stdout, b"7\n");
    assert!(TcpStream::connect(pgbouncer.address()).is_err());
}
