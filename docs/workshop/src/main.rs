//! The `workshop` program. It holds the solutions and the hints, and builds the learner's code only when that is
//! needed, so the hints open even while that code does not compile.

#[path = "../solution/connection.rs"]
mod connection;
#[path = "../solution/pool.rs"]
mod pool;
mod yours;

use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use pgweir_workshop::{Driver, Options, Subject, driver, exit_code, subject};
use similar::TextDiff;

// `POOLS` and `CONNECTIONS`: each solution's source and code after each of its steps. The build script writes them.
include!(concat!(env!("OUT_DIR"), "/stages.rs"));

/// What `bench/ensure-postgres.sh` takes to mean that it should install PostgreSQL.
const NO_POSTGRES: u8 = 3;

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|argument| argument == "find-postgres") {
        return match pgweir_rig::binaries() {
            Err(pgweir_rig::Error::NoBinaries) => ExitCode::from(NO_POSTGRES),
            found => exit_code(found.map(|_| true).map_err(Into::into)),
        };
    }
    let options = Options::parse();
    exit_code(if let Some(which) = &options.hint {
        options.track().hint(which).map(|hint| println!("{hint}")).map(|()| true)
    } else if let Some(step) = &options.show {
        show(&options, step).map(|()| true)
    } else if options.solution.is_some() {
        run_solution(&options)
    } else {
        yours::run(&options)
    })
}

fn run_solution(options: &Options) -> Result<bool> {
    let stage = options.last_step()?;
    options.run(if options.wire { POOLS[POOLS.len() - 1].1.on(CONNECTIONS[stage].1) } else { POOLS[stage].1 })
}

fn show(options: &Options, name: &str) -> Result<()> {
    let source_after = |place: usize| if options.wire { CONNECTIONS[place].0 } else { POOLS[place].0 };
    let (track, places) = (options.track(), options.track().find(name)?);
    let (source, step) = (source_after(*places.end()), track.steps[*places.end()].id);
    match places.start().checked_sub(1) {
        None => println!("{source}"),
        Some(before) => println!("{}", TextDiff::from_lines(source_after(before), source).unified_diff()),
    }
    let file = format!("target/workshop/{}-step-{step}.rs", track.noun);
    let written = fs::create_dir_all("target/workshop").and_then(|()| fs::write(&file, source));
    written.with_context(|| format!("cannot write {file}"))?;
    println!("The whole solution up to step {step} is now in {file}.");
    println!("To go on from it, save your own work and copy that file over {}.", track.file());
    Ok(())
}
