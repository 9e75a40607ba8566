//! The `workshop` program. It holds the solution and the hints, and builds the learner's pool only when that is
//! needed, so the hints open even while the pool does not compile.

mod hints;
#[path = "../solution/pool.rs"]
mod solution;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use pgweir_workshop::{Options, Subject, exit_code, subject};
use similar::TextDiff;

// `EARLIER`: the source and the pool after each step but the last. `solution/stages.rs` writes it.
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
        hints::open(which).map(|hint| println!("{hint}")).map(|()| true)
    } else if let Some(step) = options.show {
        show(step).map(|()| true)
    } else if let Some(step) = options.solution {
        options.run(stage(step.unwrap_or(usize::MAX)).1)
    } else {
        run_yours()
    })
}

/// The solution's source and pool, as they stand after this step.
fn stage(step: usize) -> (&'static str, Subject) {
    EARLIER.get(step - 1).copied().unwrap_or((include_str!("../solution/pool.rs"), subject!(solution)))
}

fn show(step: usize) -> Result<()> {
    let source = stage(step).0;
    match step {
        1 => println!("{source}"),
        _ => println!("{}", TextDiff::from_lines(stage(step - 1).0, source).unified_diff()),
    }
    let file = format!("target/workshop/step-{step}.rs");
    let written = fs::create_dir_all("target/workshop").and_then(|()| fs::write(&file, source));
    written.with_context(|| format!("cannot write {file}"))?;
    println!("The whole solution up to step {step} is now in {file}.");
    println!("To go on from it, save your own work and copy that file over docs/workshop/yours/pool.rs.");
    Ok(())
}

/// Builds the learner's program as this one was built, and becomes it. Under `cargo test`, an unfinished step would
/// end in a page of cargo's own complaints.
fn run_yours() -> Result<bool> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--test", "yours", "--message-format", "json-render-diagnostics"]);
    cargo.arg("--manifest-path").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.args(cfg!(feature = "lab").then_some("--features=lab"));
    // `cargo run` has described this package in the environment. Some build scripts watch those variables, so passing
    // them on would have cargo build their crates again on every run.
    let describes_package =
        |name: &str| name == "OUT_DIR" || name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_package)) {
        cargo.env_remove(name);
    }
    let built = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    if !built.status.success() {
        println!("\ndocs/workshop/yours/pool.rs does not compile yet. Start with the first error above.");
        println!("docs/workshop/README.md explains the usual ones.");
        return Ok(false);
    }
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let messages = messages.collect::<Result<Vec<_>, _>>()?;
    let mut ours = messages.iter().filter(|message| message["target"]["name"] == "yours");
    let program = ours.find_map(|message| message["executable"].as_str()).context("cargo built no program")?;
    Err(Command::new(program).args(env::args_os().skip(1)).exec()).context("cannot run your pool")
}
