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
use crate::wire::Target;

/// The size of each part.
pub struct Plan {
    /// The load of `make starve`.
    pub starve: Starve,
    /// The load of `make leak`.
    pub leak: Leak,
    /// How long the impatient clients keep coming.
    pub overload: Duration,
    /// The length of one turn in the benchmark, if there is to be one.
    pub turn: Option<Duration>,
}

/// Runs every part on a private server. `name` is the subject's name in the results.
pub async fn report(name: &'static str, subject: Subject, plan: &Plan) -> Result<Report> {
    let database = Database::open(&DatabaseOptions::default()).await?;
    let target = Target::of(database.private().expect("no other server was named"));
    let what = if subject.driver.is_some() { "connection" } else { "pool" };
    let mut report = Report::new(format!("The workshop's {what} ({name}) beside pgweir"));
    report.text("Both pools get the same settings and the same requests. docs/workshop/lab.md says what to look for.");
    loads::Pair { name, subject, database: &database, target: &target }.report(plan, &mut report).await?;
    if let Some(turn) = plan.turn {
        speed::report(name, subject, &target, turn, &mut report).await?;
    }
    Ok(report)
}

pub(crate) async fn show(name: &'static str, subject: Subject) -> Result<()> {
    let (starve, leak) = (with_flags("starve", "")?, with_flags("leak", "")?);
    // The wire track leaves the benchmark out. The rest mostly sleeps, and so needs no optimised build.
    let (folder, turn) = match subject.driver {
        Some(_) => ("target/lab/workshop-wire", None),
        None => ("target/lab/workshop", Some(Duration::from_millis(300))),
    };
    let plan = Plan { starve, leak, overload: Duration::from_secs(15), turn };
    let report = report(name, subject, &plan).await?;
    say(report.to_terminal());
    report.write_to(Path::new(folder)).with_context(|| format!("cannot write the results to {folder}"))?;
    say(format!("Report, with charts: {folder}/report.html"));
    Ok(())
}
