//! The command line, and those of its commands that run the learner's code.

use std::process::ExitCode;
use std::{env, ffi::OsString};

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::progress::Guide;
use crate::{Examiner, POOL, Subject, Track, WIRE, mishaps, start_server, take_test_if_asked};

/// Write a connection pool, or with --wire a connection. With no other flag, this tests yours up to the first
/// unfinished step.
#[derive(clap::Parser)]
#[command(name = "workshop", override_usage = "make workshop [ARGS=\"OPTIONS\"]")]
pub struct Options {
    /// Take the wire track, in which you write the connection. It goes with every other flag
    #[arg(long)]
    pub wire: bool,
    /// Test again each time that you save your file, until Ctrl-C
    #[arg(long, conflicts_with_all = ["hint", "show", "mishaps", "lab", "solution"])]
    pub watch: bool,
    /// Test only this step, and explain every failure
    #[arg(long, group = "command")]
    pub step: Option<String>,
    /// Open one hint: 4.2 is the second for step 4
    #[arg(long, group = "command", value_name = "STEP.HINT", num_args = 0..=1, default_missing_value = "")]
    pub hint: Option<String>,
    /// Show the code that the solution adds in this step
    #[arg(long, group = "command", value_name = "STEP")]
    pub show: Option<String>,
    /// Time a connect, then try six mishaps on the pool and on pgweir
    #[arg(long, group = "command")]
    pub mishaps: bool,
    /// Put the pool beside pgweir under starvation, a leak and overload. Without --wire, also time its acquire
    #[arg(long, group = "command")]
    pub lab: bool,
    /// Use the solution in place of your code, as it stands after this step or else after the last
    #[arg(long, value_name = "STEP")]
    pub solution: Option<Option<String>>,
    /// With --wire and --lab or --mishaps: run the solution's pool on your connection, in place of your own pool
    #[arg(long, requires = "wire")]
    pub solution_pool: bool,
}

impl Options {
    /// The track that was chosen.
    pub fn track(&self) -> &'static Track {
        if self.wire { &WIRE } else { &POOL }
    }

    /// The place of the last step to be tested: the one that `--solution` names, or else the track's last.
    pub fn last_step(&self) -> Result<usize> {
        match &self.solution {
            Some(Some(name)) => Ok(*self.track().find(name)?.end()),
            _ => Ok(self.track().steps.len() - 1),
        }
    }

    /// Does what the options ask with this subject, and returns whether the tests that it ran passed.
    pub fn run(&self, subject: Subject) -> Result<bool> {
        take_test_if_asked(subject)?;
        let only = self.step.as_ref().map(|name| self.track().find(name)).transpose()?;
        let server = start_server()?;
        let arguments: Vec<OsString> = env::args_os().skip(1).collect();
        let examiner = Examiner::new(&server, env::current_exe()?, arguments);
        let guide = Guide { examiner: &examiner, track: self.track(), is_watching: self.watch };
        let name = if self.solution.is_some() { "solution" } else { "yours" };

        if let Some(steps) = only {
            guide.these_steps(steps)
        } else if self.mishaps {
            let is_ready = self.is_ready(guide, "1", "The mishaps need")?;
            if is_ready {
                Runtime::new()?.block_on(mishaps::show(name, subject, &server))?;
            }
            Ok(is_ready)
        } else if self.lab {
            let is_ready = self.is_ready(guide, "2", "The lab needs")?;
            if is_ready {
                run_lab(name, subject)?;
            }
            Ok(is_ready)
        } else {
            let passed = guide.steps_up_to(self.last_step()?)?;
            if passed && self.solution.is_none() {
                guide.point_to_lab();
            }
            Ok(passed)
        }
    }

    /// Whether the pool has finished this step, on a connection that has finished all of its own.
    fn is_ready(&self, guide: Guide, pool_step: &str, who_needs: &str) -> Result<bool> {
        let unfinished = format!("{who_needs} a connection that has finished every step.");
        if self.wire && !guide.has_finished(WIRE.steps.len() - 1, &unfinished)? {
            return Ok(false);
        }
        let flag = if self.wire { "--solution-pool" } else { "--solution" };
        let unfinished = format!("{who_needs} a pool that has finished step {pool_step}. Add {flag} to use ours.");
        Guide { track: &POOL, ..guide }.has_finished(*POOL.find(pool_step)?.end(), &unfinished)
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
