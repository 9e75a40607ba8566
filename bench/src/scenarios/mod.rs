//! The scenarios. Each is one file: its flags, its runs, its checks and what they mean.
//!
//! To add one, implement [`Scenario`] and give it a line in `cli.rs` and in [`story`].

pub mod hold;
pub mod leak;
pub mod locks;
pub mod size;
pub mod stale;
pub mod starve;
pub mod storm;
pub mod story;
pub mod wait;

use anyhow::Result;

use crate::database::{Database, DatabaseOptions};
use crate::harness::{Lab, Run, tables};
use crate::progress::say;
use crate::report::{Report, Verdict};

/// One way to exhaust a pool, and its cure. The implementing type holds the scenario's flags.
pub trait Scenario: clap::Args {
    /// The most connections that any of its pools will have.
    fn largest_pool(&self) -> usize;

    /// Does the runs and judges them.
    fn run(&self, lab: &Lab) -> impl Future<Output = Result<Findings>>;
}

/// What a scenario found.
pub struct Findings {
    /// Its chart, and then its tables, checks and explanation. What all scenarios report alike is added later.
    pub report: Report,
    /// The runs for `summary.json`.
    pub runs: Vec<Run>,
    /// Runs that only go into the data files.
    pub other_runs: Vec<Run>,
    /// The lever that cures it.
    pub lever: &'static str,
    /// The report's first sentence: what changed, in figures from these runs.
    pub result: String,
    /// Its second: why. See [`Report::finding`].
    pub cause: String,
}

impl Findings {
    fn into_report(self, lab: &Lab) -> Result<Report> {
        let Self { mut report, runs, other_runs, result, cause, .. } = self;
        report.finding(result, cause);
        if !lab.fix {
            report.text("--no-fix withheld the repair, so the repaired runs had the broken set-up too.");
        }
        if report.verdict() == Verdict::Fail {
            report.text("Some checks failed, so that is what should have happened, and not all of it did.");
        }
        report.heading("Details").table(tables::diagnoses(&runs)).table(tables::outcomes(&runs));
        report.table(tables::settings(&runs));
        report.text(format!("PostgreSQL {}, seed {}.", lab.database.version(), lab.seed));
        report.summary("runs", Vec::from_iter(runs.iter().map(Run::summary)));
        report.summary("postgres", lab.database.version()).summary("seed", lab.seed);
        Run::attach_data(&mut report, runs.iter().chain(&other_runs))?;
        Ok(report)
    }
}

/// The flags that every scenario has.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    database: DatabaseOptions,
    /// The seed of the request schedules
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Withhold the repair from the repaired runs, to see their checks fail
    #[arg(long)]
    no_fix: bool,
}

impl Common {
    async fn open_lab(&self, largest_pool: usize) -> Result<Lab> {
        // One more connection looks on.
        let database = Database::with_room_for(largest_pool + 1, &self.database).await?;
        let whose = if database.private().is_some() { "a private server" } else { "your server" };
        say(format!("PostgreSQL {} on {whose}, in the schema {}", database.version(), database.schema()));
        Ok(Lab { database, seed: self.seed, fix: !self.no_fix })
    }
}

/// One scenario as a command.
#[derive(clap::Args)]
pub struct Alone<S: Scenario> {
    #[command(flatten)]
    scenario: S,
    #[command(flatten)]
    common: Common,
}

impl<S: Scenario> Alone<S> {
    /// Runs it on a database of its own.
    pub async fn run(self) -> Result<Report> {
        let lab = self.common.open_lab(self.scenario.largest_pool()).await?;
        self.scenario.run(&lab).await?.into_report(&lab)
    }
}

/// A scenario with the flags in this string, and the defaults for the rest.
pub fn with_flags<S: Scenario>(name: &'static str, flags: &str) -> Result<S, clap::Error> {
    let command = S::augment_args(clap::Command::new(name).no_binary_name(true));
    S::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace())?)
}

/// Whether a measurement is within this share of what was expected.
fn is_near(measured: f64, expected: f64, share: f64) -> bool {
    (measured - expected).abs() <= expected * share
}
