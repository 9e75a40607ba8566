//! Builds the learner's code and runs it: once, or each time that the file is saved.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use console::Term;
use pgweir_workshop::{Options, POOL, WIRE};

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

pub fn run(options: &Options) -> Result<bool> {
    if !options.watch {
        // Under `cargo test`, an unfinished step would end in a page of cargo's own complaints.
        let Some(mut program) = build(options)? else { return Ok(false) };
        return Err(program.exec()).context("cannot run your code");
    }
    let (file, terminal) = (Path::new(FOLDER).join("../..").join(options.track().file()), Term::stdout());
    // A step that does not exist would be refused at every save.
    options.step.as_ref().map(|name| options.track().find(name)).transpose()?;
    loop {
        // Read before the build, so that a save during the run is noticed after it.
        let tested = fs::read(&file).with_context(|| format!("cannot read {}", options.track().file()))?;
        if terminal.is_term() {
            terminal.clear_screen()?;
        }
        println!("Testing {} ...\n", options.track().file());
        if let Some(mut program) = build(options)? {
            program.status().context("cannot run your code")?;
        }
        println!("\nWaiting for you to save {}. Ctrl-C ends this.", options.track().file());
        wait_for_change(&file, &tested);
    }
}

/// Some editors save by removing the file and making another, so one that cannot be read has not changed yet.
fn wait_for_change(file: &Path, from: &[u8]) {
    while !fs::read(file).is_ok_and(|now| now != from) {
        thread::sleep(Duration::from_millis(200));
    }
}

/// Builds the learner's program as this one was built. If it does not compile, says so and returns `None`.
fn build(options: &Options) -> Result<Option<Command>> {
    // Only a pool that is to run on the connection needs both files, so each track can be done with the other broken.
    let (target, files) = match options {
        Options { wire: false, .. } => ("yours", POOL.file()),
        Options { solution_pool: false, lab: true, .. } | Options { solution_pool: false, mishaps: true, .. } => {
            ("yours_both", format!("{} or {}", WIRE.file(), POOL.file()))
        }
        _ => ("yours_wire", WIRE.file()),
    };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--test", target, "--message-format", "json-render-diagnostics"]);
    cargo.arg("--manifest-path").arg(Path::new(FOLDER).join("Cargo.toml"));
    // With the same packages as the Makefile names, nothing has to be compiled again.
    cargo.args(["-p", "pgweir-bench", "-p", "pgweir-workshop"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.args(cfg!(feature = "lab").then_some("--features=pgweir-workshop/lab"));
    // `cargo run` has described this package in the environment. Some build scripts watch those variables, so passing
    // them on would have cargo build their crates again on every run.
    let describes_package =
        |name: &str| name == "OUT_DIR" || name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_package)) {
        cargo.env_remove(name);
    }
    let built = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    if !built.status.success() {
        println!("\n{files} does not compile yet. Start with the first error above.");
        println!("docs/workshop/README.md explains the usual ones.");
        return Ok(None);
    }
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let messages = messages.collect::<Result<Vec<_>, _>>()?;
    let mut ours = messages.iter().filter(|message| message["target"]["name"] == target);
    let path = ours.find_map(|message| message["executable"].as_str()).context("cargo built no program")?;
    let mut program = Command::new(path);
    program.args(env::args_os().skip(1));
    Ok(Some(program))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watch_waits_through_a_missing_file_and_an_unchanged_one_and_ends_at_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("pool.rs");
        thread::scope(|scope| {
            let watch = scope.spawn(|| wait_for_change(&file, b"old"));
            thread::sleep(Duration::from_millis(50));
            // Saved in one step, so that the watch cannot see it half written.
            fs::write(folder.path().join("saving"), "old").unwrap();
            fs::rename(folder.path().join("saving"), &file).unwrap();
            thread::sleep(Duration::from_millis(300));
            assert!(!watch.is_finished());
            fs::write(&file, "new").unwrap();
        });
    }
}
