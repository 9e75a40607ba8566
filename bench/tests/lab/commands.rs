//! What the commands share, and the two that are used by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::{eventually, run, start};

fn address_in(line: &str) -> String {
    line.split("http://").nth(1).unwrap().split([' ', '/']).next().unwrap().to_owned()
}

fn get(address: &str, path: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_signal_leaves_no_server_and_no_files() {
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut running = start("mystery --seed 1", &[]);
        let admin = address_in(&running.read_until("live page"));
        running.signal(signal);
        let finished = running.finish();
        assert_eq!(finished.status, status, "{}", finished.output);
        eventually("the database's folder is gone", || finished.litter().is_empty());
        eventually("the server is gone", || TcpStream::connect(&admin).is_err());
    }
}

#[test]
fn flags_that_make_no_sense_are_refused_by_name() {
    for (line, complaint) in [
        ("starve --pool 0", "--pool"),
        ("starve --duration 15", "time unit needed"),
        ("starve --slow-rate nan", "--slow-rate"),
        ("starve --workers 5", "--workers (5) must exceed --pool (5)"),
        ("leak --fail-every 100000", "give a --duration"),
        ("size --cores 2 --max-pool 6", "--max-pool must be at least 10"),
        ("size --cores 1 --sql missing.sql", "cannot read missing.sql"),
        ("size --cores 100000", "too many"),
        ("hold --rows 20000 --duration 100ms", "count is at most 10000"),
        ("diagnose --only gremlins", "no load has \"gremlins\""),
        ("lab --hold=--nonsense", "in --hold: unexpected argument '--nonsense'"),
        ("hold --database-url mysql://nobody", "cannot use the database"),
    ] {
        let finished = run(line, &[]);
        finished.assert_ended(2, complaint);
        assert!(finished.litter().is_empty());
    }
}

#[test]
fn serve_answers_the_requests_that_it_suggests() {
    let mut running = start("serve --listen 127.0.0.1:0 --admin 127.0.0.1:0", &[]);
    let public = address_in(&running.read_until("/fast"));
    let admin = address_in(&running.read_until("/holders"));
    assert!(get(&public, "/fast").contains("200 OK"));
    assert!(get(&public, "/buggy/job?items=0").contains("division by zero"));
    assert!(get(&admin, "/holders").contains("jobs.rs"));
    running.signal(Signal::TERM);
    let finished = running.finish();
    finished.assert_ended(0, "jobs.rs");
    assert!(finished.litter().is_empty());
}

#[test]
fn a_mystery_hides_its_cause_until_it_is_answered() {
    let [mut first, mut second] = [(); 2].map(|()| start("mystery --seed 7", &[]));
    let admin = address_in(&first.read_until("live page"));
    first.read_until("In the last");
    assert!(get(&admin, "/gauges").contains(r#""cause":null"#));
    let page = get(&admin, "/");
    assert!(page.contains("in the terminal") && page.contains("<li>slow connects</li>"), "{page}");
    first.type_in("gremlins\nq\n");
    let first = first.finish();
    first.assert_ended(0, "\"gremlins\" does not name one of them");

    let cause = first.output.split("The cause: ").nth(1).unwrap().split('.').next().unwrap();
    second.type_in(&format!("{}\r\n", cause.to_uppercase()));
    second.finish().assert_ended(0, &format!("Right: {cause}."));
}
