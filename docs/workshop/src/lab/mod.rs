//! A pool beside pgweir, under the lab's loads and in its acquire benchmark.

mod loads;
pub(crate) mod speed;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use pgweir_bench::database::{Database, DatabaseOptions};
use pgweir_bench::progress::say;
use pgweir_bench::report::Report;
use pgweir_bench::scenarios::leak::Leak;
use pgweir_bench::scenarios::starve::Starve;
use pgweir_bench::scenarios::with_flags;

use crate::Subject;

const FOLDER: &str = "target/lab/workshop";

/// The size of each part.
pub struct Plan {
    /// The load of `make starve`.
    pub starve: Starve,
    /// The load of `make leak`.
    pub leak: Leak,
    /// How long the impatient clients keep coming.
    pub overload: Duration,
    /// The length of one turn in the benchmark.
    pub turn: Duration,
}

/// Runs every part on a private server. `name` is the subject's name in the results.
pub async fn report(name: &'static str, subject: Subject, plan: &Plan) -> Result<Report> {
    let database = Database::open(&DatabaseOptions::default()).await?;
    let mut report = Report::new(format!("The workshop's pool ({name}) beside pgweir"));
    report.text("Both pools get the same settings and the same requests. docs/workshop/lab.md says what to look for.");
    loads::Pair { name, subject, database: &database }.report(plan, &mut report).await?;
    speed::report(name, subject, &database, plan.turn, &mut report).await?;
    Ok(report)
}

pub(crate) async fn show(name: &'static str, subject: Subject) -> Result<()> {
    let (starve, leak) = (with_flags("starve", "")?, with_flags("leak", "")?);
    let plan = Plan { starve, leak, overload: Duration::from_secs(15), turn: Duration::from_millis(300) };
    let report = report(name, subject, &plan).await?;
    say(report.to_terminal());
    report.write_to(Path::new(FOLDER)).with_context(|| format!("cannot write the results to {FOLDER}"))?;
    say(format!("Report, with charts: {FOLDER}/report.html"));
    Ok(())
}
