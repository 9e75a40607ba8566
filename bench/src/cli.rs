//! The command line, and what every command shares: the result folder, the exit status and Ctrl-C.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Runtime;

use crate::diagnosis::mystery::Mystery;
use crate::diagnosis::trials::Trials;
use crate::harness::child;
use crate::progress::say;
use crate::report::{Report, Verdict};
use crate::scenarios::Alone;
use crate::scenarios::hold::Hold;
use crate::scenarios::leak::Leak;
use crate::scenarios::locks::Locks;
use crate::scenarios::size::Size;
use crate::scenarios::stale::Stale;
use crate::scenarios::starve::Starve;
use crate::scenarios::storm::Storm;
use crate::scenarios::story::Story;
use crate::scenarios::wait::Wait;
use crate::serve::Serve;

const CHECK_FAILED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;
const NO_POSTGRES: u8 = 3;
const INTERRUPTED: u8 = 130;

/// Starve a PostgreSQL connection pool, leak it and repair it, with measurements.
#[derive(Parser)]
#[command(name = "pgweir-bench", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The folder for the report and its data [default: pgweir-results/COMMAND]
    #[arg(long, global = true, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Measure(Measurement),
    /// One hidden fault, for you to diagnose from the instruments
    Mystery(Mystery),
    /// The server and a database, with requests to try
    Serve(Serve),
    /// Print the folder with PostgreSQL's server programs, or exit with 3 if none is installed
    FindPostgres,
    #[command(name = child::SUBCOMMAND, hide = true)]
    ChildServer,
}

/// The commands that end in a report.
#[derive(Subcommand)]
enum Measurement {
    /// How long callers wait as the pool gets busier
    Wait(Wait),
    /// Slow queries take the pool, then the web tier; fail fast
    Starve(Alone<Starve>),
    /// An error path keeps its connection; tie the release to a scope
    Leak(Alone<Leak>),
    /// Find the smallest pool that reaches peak throughput
    Size(Alone<Size>),
    /// The server drops idle connections; recycle and validate them
    Stale(Alone<Stale>),
    /// A handler holds its connection across other work; release it first
    Hold(Alone<Hold>),
    /// A migration waits behind an idle transaction; lock_timeout, and commit first
    Locks(Alone<Locks>),
    /// A burst ends, and retries keep the service down; serve fresh waiters first
    Storm(Alone<Storm>),
    /// The scenarios above in one report
    Lab(Story),
    /// Score the pool's diagnosis on loads whose cause is known
    Diagnose(Trials),
    /// Time pgweir beside deadpool, bb8, sqlx and others, on a private server
    #[cfg(feature = "peers")]
    Compare(crate::compare::Options),
    /// Try twenty-one faults on pgweir and on other pools, and show what the next user saw
    Faults(crate::faults::Options),
    /// Run mixed work under random faults, then audit every write
    Soak(crate::soak::Options),
}

impl Measurement {
    async fn run(self) -> Result<Report> {
        match self {
            Self::Wait(command) => command.run().await,
            Self::Starve(command) => command.run().await,
            Self::Leak(command) => command.run().await,
            Self::Size(command) => command.run().await,
            Self::Stale(command) => command.run().await,
            Self::Hold(command) => command.run().await,
            Self::Locks(command) => command.run().await,
            Self::Storm(command) => command.run().await,
            Self::Lab(command) => command.run().await,
            Self::Diagnose(command) => command.run().await,
            #[cfg(feature = "peers")]
            Self::Compare(options) => crate::compare::run(options).await,
            Self::Faults(options) => crate::faults::run(options).await,
            Self::Soak(options) => crate::soak::run(options).await,
        }
    }
}

impl Command {
    async fn run(self, out: &Path) -> Result<ExitCode> {
        let signalled = pgweir_server::signalled()?;
        match self {
            Self::Measure(measurement) => unless(signalled, measure(measurement, out)).await,
            Self::Mystery(mystery) => {
                unless(signalled, async { mystery.run().await.map(|()| ExitCode::SUCCESS) }).await
            }
            Self::Serve(serve) => serve.run_until(signalled).await.map(|()| ExitCode::SUCCESS),
            Self::ChildServer => child::serve_for_parent(signalled).await.map(|()| ExitCode::SUCCESS),
            Self::FindPostgres => match pgweir_rig::binaries() {
                Err(pgweir_rig::Error::NoBinaries) => Ok(ExitCode::from(NO_POSTGRES)),
                folder => {
                    say(folder?.display());
                    Ok(ExitCode::SUCCESS)
                }
            },
        }
    }
}

/// Runs the command on this process's command line.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let Cli { command, out } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let out = out.unwrap_or_else(|| Path::new("pgweir-results").join(matches.subcommand_name().unwrap_or_default()));
    // The runtime is dropped before this returns, and with it every task and what the task owns.
    let ended = Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(command.run(&out)));
    ended.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(COULD_NOT_RUN)
    })
}

/// A signal drops the command's future, so all clean-up belongs in `Drop`.
async fn unless(
    signalled: impl Future<Output = ()>,
    command: impl Future<Output = Result<ExitCode>>,
) -> Result<ExitCode> {
    tokio::select! {
        biased;
        () = signalled => Ok(ExitCode::from(INTERRUPTED)),
        ended = command => ended,
    }
}

async fn measure(measurement: Measurement, out: &Path) -> Result<ExitCode> {
    // Find out now, and not after minutes of measuring.
    let unwritable = || format!("cannot write the results to {}", out.display());
    fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out)).with_context(unwritable)?;

    let report = measurement.run().await?;
    say(report.to_terminal());
    report.write_to(out).with_context(unwritable)?;
    say(format!("Report: {}", out.join("report.html").display()));
    report.closing_words().into_iter().for_each(say);
    Ok(if report.verdict() == Verdict::Fail { ExitCode::from(CHECK_FAILED) } else { ExitCode::SUCCESS })
}
