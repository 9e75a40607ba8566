//! Hands your pool to the workshop's tests. There is nothing to change here: your code goes in `pool.rs`.

// The skip keeps `make lint` out of a file that may be half written.
#[rustfmt::skip]
#[allow(dead_code, unused_imports, unused_mut, unused_variables, clippy::manual_async_fn, clippy::todo)]
mod pool;

use clap::Parser;

fn main() -> std::process::ExitCode {
    pgweir_workshop::exit_code(pgweir_workshop::Options::parse().run(pgweir_workshop::subject!(pool)))
}
