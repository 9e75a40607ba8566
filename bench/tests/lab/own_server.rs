//! `--database-url`: the bench as a guest on someone else's server.

use pgweir_rig::Postgres;
use rustix::process::Signal;

use crate::support::{eventually, run, start};

const OUR_TRACES: &str = "select nspname from pg_namespace where nspname like 'pgweir%' \
                          union all select application_name from pg_stat_activity \
                          where application_name like 'pgweir%'";

#[tokio::test]
async fn ctrl_c_removes_our_schema_and_backends_and_spares_the_rest() {
    let postgres = Postgres::start().unwrap();
    let mut bystander = pgweir::Pool::builder(postgres.url()).ignore_environment().connect().await.unwrap();
    let running = start("starve --slow 1m --database-url", &[&postgres.url()]);
    let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the pool is full of slow queries", || postgres.psql(sleepers).unwrap() == "5");
    running.signal(Signal::INT);

    let finished = running.finish();
    assert_eq!(finished.status, Some(130), "{}", finished.output);
    assert!(!finished.output.contains(postgres.password()));
    eventually("nothing of ours is left", || postgres.psql(OUR_TRACES).unwrap().is_empty());
    bystander.batch_execute("select 1").await.unwrap();
}

#[test]
fn a_users_statement_sees_their_tables_and_a_sweep_past_their_limit_is_refused() {
    let postgres = Postgres::start().unwrap();
    let set_up = "create role shop login password 'secret' connection limit 9; \
                  grant create on database postgres to shop; \
                  create table visits (at timestamptz); grant all on visits to shop";
    postgres.psql(set_up).unwrap();
    let (url, file) =
        (format!("postgres://shop:secret@{}/postgres", postgres.address()), tempfile::NamedTempFile::new().unwrap());
    let size = |flags: &str, sql: &str| {
        std::fs::write(&file, sql).unwrap();
        let line = format!("size --spindles 0 --rounds 1 --duration 300ms --database-url {url} {flags} --sql");
        run(&line, &[file.path().to_str().unwrap()])
    };

    size("--cores 4", "select 1").assert_ended(2, "needs 33 connections, and the server has 9 free connection slots");
    size("--cores 1 --max-pool 4", "select * from nowhere").assert_ended(2, "\"nowhere\" does not exist");
    for (sql, complaint) in [
        ("-- to do\n;\n", "holds no SQL"),
        ("/* select 1 */", "holds no SQL"),
        ("begin; insert into visits values (now())", "leaves a transaction open"),
        ("begin; select 1; commit and chain", "leaves a transaction open"),
        ("\u{feff}\r\n\r\nselect 'éé';\r\nselect 'é'; selec 2;\r\n", "at line 4, column 13: ERROR: syntax error"),
        ("select 1;\nselect (\n\n", "at line 2, column 9: ERROR: syntax error at end of input"),
        ("select 1;\n/* to do", "at line 2, column 1: ERROR: unterminated /* comment"),
        ("\\set id random(1, 9)\nselect :id", "cannot use \\set"),
        ("select $1", "cannot use \\set, :name or $1"),
        ("create schema once", "when it ran a second time"),
        ("copy visits from stdin", "cannot use COPY with STDIN"),
        ("s\0e\0", "as UTF-16 does"),
    ] {
        size("--cores 1 --max-pool 4", sql).assert_ended(2, complaint);
    }
    assert_eq!(postgres.psql("select count(*) from visits").unwrap(), "0");
    let finished = size("--cores 1 --max-pool 4", "insert into visits values (now());");
    assert_eq!(finished.summary()["sweeps"][0]["points"].as_array().unwrap().len(), 4);
    assert!(postgres.psql("select count(*) from visits").unwrap().parse::<u32>().unwrap() > 4);
    assert!(["report.html", "summary.json", "server.log"].iter().all(|name| !finished.file(name).contains("secret")));
    eventually("nothing of ours is left", || postgres.psql(OUR_TRACES).unwrap().is_empty());
}
