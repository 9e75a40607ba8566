//! Puts your pool on your connection, for the lab. There is nothing to change here.

// The skips keep `make lint` out of files that may be half written.
#[rustfmt::skip]
#[allow(dead_code, unused_imports, unused_mut, unused_variables, clippy::todo)]
mod connection;
#[rustfmt::skip]
#[allow(dead_code, unused_imports, unused_mut, unused_variables, clippy::manual_async_fn, clippy::todo)]
mod pool;

use clap::Parser;
use pgweir_workshop::{Options, driver, exit_code, subject};

fn main() -> std::process::ExitCode {
    exit_code(Options::parse().run(subject!(pool).on(driver!(connection))))
}
