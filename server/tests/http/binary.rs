//! The `pgweir-server` binary: how it refuses to start, and how it stops.

use std::process::Stdio;

use pgweir_server::Addresses;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{ANY_PORTS, POSTGRES, Response, gauges_when, send};

fn server(url: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pgweir-server"));
    command.env_clear().env("DATABASE_URL", url).kill_on_drop(true);
    command
}

#[tokio::test]
async fn a_server_that_cannot_start_names_the_cause() {
    let (url, taken) = (POSTGRES.url(), POSTGRES.address().to_string());
    let contradictory = [&ANY_PORTS[..], &["--pool", "2", "--min-idle", "3"]].concat();
    for (url, flags, complaint) in [
        (url.replace(POSTGRES.password(), "hunter2"), &ANY_PORTS[..], "password authentication failed"),
        (url.clone(), &contradictory, "min_idle"),
        (url.clone(), &["--listen", &taken], "choose another address with --listen"),
        (url.clone(), &["--acquire-timeout", "5"], "time unit needed"),
    ] {
        let output = server(&url).args(flags).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(complaint) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn sigterm_lets_a_running_request_finish() {
    let mut child = server(&POSTGRES.url()).args(ANY_PORTS).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let mut addresses = line.split(' ').filter_map(|word| word.strip_prefix("http://")?.parse().ok());
    let addresses = Addresses { public: addresses.next().unwrap(), admin: addresses.next().unwrap() };

    let client = send(addresses.public, "GET /slow?ms=1500").await;
    gauges_when(addresses, |gauges| gauges.workers_busy == 1).await;
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert_eq!(Response::read(client).await.status, 200);
    assert!(child.wait().await.unwrap().success());
}
