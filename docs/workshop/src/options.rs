//! The command line, and those of its commands that need a pool.

use std::process::ExitCode;
use std::{env, ffi::OsString};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use pgweir_rig::Postgres;
use tokio::runtime::Runtime;

use crate::steps::STEPS;
use crate::{Examiner, Subject, examiner, mishaps, progress};

/// Write a connection pool in eight steps. With no flag, this tests your pool up to the first unfinished step.
#[derive(clap::Parser)]
#[command(name = "workshop", override_usage = "make workshop [ARGS=\"OPTIONS\"]")]
pub struct Options {
    /// Test only this step, and explain every failure
    #[arg(long, group = "command", value_parser = step_number())]
    pub step: Option<usize>,
    /// Open one hint: 3.2 is the second for step 3
    #[arg(long, group = "command", value_name = "STEP.HINT", num_args = 0..=1, default_missing_value = "")]
    pub hint: Option<String>,
    /// Show the code that the solution adds in this step
    #[arg(long, group = "command", value_name = "STEP", value_parser = step_number())]
    pub show: Option<usize>,
    /// Time a connect, then try six mishaps on the pool and on pgweir
    #[arg(long, group = "command")]
    pub mishaps: bool,
    /// Put the pool beside pgweir under starvation, a leak and overload, and time its acquire
    #[arg(long, group = "command")]
    pub lab: bool,
    /// Use the solution in place of your pool, as it stands after this step or else after the last
    #[arg(long, value_name = "STEP", value_parser = step_number())]
    pub solution: Option<Option<usize>>,
}

fn step_number() -> RangedU64ValueParser<usize> {
    (1..=STEPS.len() as u64).into()
}

impl Options {
    /// Does what the options ask with this pool, and returns whether the tests that it ran passed.
    pub fn run(&self, subject: Subject) -> Result<bool> {
        examiner::take_test_if_asked(subject)?;
        let server = Postgres::start()?;
        let arguments: Vec<OsString> = env::args_os().skip(1).collect();
        let examiner = Examiner::new(&server, env::current_exe()?, arguments);
        let name = if self.solution.is_some() { "solution" } else { "yours" };

        if let Some(number) = self.step {
            progress::one_step(&examiner, number)
        } else if self.mishaps {
            let is_ready = progress::has_finished(&examiner, 1, "The mishaps need")?;
            if is_ready {
                Runtime::new()?.block_on(mishaps::show(name, subject, &server))?;
            }
            Ok(is_ready)
        } else if self.lab {
            let is_ready = progress::has_finished(&examiner, 2, "The lab needs")?;
            if is_ready {
                run_lab(name, subject)?;
            }
            Ok(is_ready)
        } else {
            progress::all_steps(&examiner, self.solution.map(|stage| stage.unwrap_or(STEPS.len())))
        }
    }
}

#[cfg(feature = "lab")]
fn run_lab(name: &'static str, subject: Subject) -> Result<()> {
    Runtime::new()?.block_on(crate::lab::show(name, subject))
}

#[cfg(not(feature = "lab"))]
fn run_lab(_: &str, _: Subject) -> Result<()> {
    anyhow::bail!("this build lacks the feature `lab`; run make workshop ARGS=--lab")
}

/// The exit status: 0 if all went well, 1 if a step is unfinished, and 2 if the workshop could not run.
pub fn exit_code(passed: Result<bool>) -> ExitCode {
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
