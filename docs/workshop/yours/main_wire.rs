//! Hands your connection to the workshop's tests. There is nothing to change here: your code goes in `connection.rs`.

// The skip keeps `make lint` out of a file that may be half written.
#[rustfmt::skip]
#[allow(dead_code, unused_imports, unused_mut, unused_variables, clippy::todo)]
mod connection;
#[path = "../solution/pool.rs"]
mod pool;

use clap::Parser;
use pgweir_workshop::{Options, driver, exit_code, subject};

fn main() -> std::process::ExitCode {
    exit_code(Options::parse().run(subject!(pool).on(driver!(connection))))
}
