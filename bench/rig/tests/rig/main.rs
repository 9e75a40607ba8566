//! The rig does what it claims. A fault that failed to happen would make every test built on it pass.

#[cfg(feature = "external-tools")]
mod poolers;
mod postgres;
mod proxy;

use std::process::Command;
use std::time::{Duration, Instant};

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn psql(url: &str, sql: &str) -> Command {
    let mut psql = Command::new(pgweir_rig::binaries().unwrap().join("psql"));
    psql.args(["-XqAtw", url, "-c", sql]);
    psql
}
