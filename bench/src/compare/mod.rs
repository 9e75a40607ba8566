//! pgweir beside other pools and clients, on one server in one run, with its diagnostics on.
//!
//! It reports and does not judge. It fails only if a result is wrong or a workload cannot run.

mod calls;
mod cycles;
mod field;
mod goodput;
mod pgbench;
mod reads;
mod summary;
mod waiters;
mod wide;
mod workloads;

use std::time::Duration;

use anyhow::{Result, ensure};
use pgweir_rig::PgBouncer;

use crate::database::{Database, DatabaseOptions};
use crate::harness::race;
use crate::progress::Progress;
use crate::report::Report;
use crate::report::units::time;
use field::{Field, POOL_SIZE};
use summary::Outcome;
use workloads::THROUGH_PGBOUNCER;

const WAITERS: &str = "waiters";
const SCHEDULES: &str = "schedules";

/// Which workloads to time, and for how long.
#[derive(clap::Args)]
pub struct Options {
    /// Run only these workloads, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub only: Vec<String>,
    /// How many turns each contestant gets at each workload
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub rounds: u16,
    /// The length of a turn
    #[arg(long, default_value = "300ms", value_parser = humantime::parse_duration)]
    pub turn: Duration,
}

/// Runs the comparison on a private server.
pub async fn run(options: Options) -> Result<Report> {
    let workloads = workloads::all();
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).chain([WAITERS, SCHEDULES]).collect();
    for name in &options.only {
        ensure!(names.contains(&name.trim()), "no workload is called {name:?}; there are {}", names.join(", "));
    }
    let no_pgbouncer = PgBouncer::version().err().filter(|_| options.only.is_empty());
    let wanted = |name| match options.only.as_slice() {
        [] => name != THROUGH_PGBOUNCER || no_pgbouncer.is_none(),
        only => only.iter().any(|only| only.trim() == name),
    };

    let field = Field::prepare().await?;
    let mut outcomes = Vec::new();
    for workload in workloads.iter().filter(|workload| wanted(workload.name)) {
        let progress = Progress::start(workload.name, Duration::ZERO);
        let outcome = Outcome::of(workload, (workload.run)(&field, &options).await?);
        progress.finish(format!("{} times {}", summary::shown(outcome.ratio), outcome.peer));
        outcomes.push(outcome);
    }

    let mut report = Report::new("pgweir against other pools");
    summary::lead(&mut report, &outcomes)?;
    report.heading("The method").text(format!(
        "PostgreSQL {} on loopback, pools of {POOL_SIZE}, and {} interleaved rounds of {} after a warm-up. Every result \
         is decoded and checked. A ratio is pgweir's throughput over the peer's in the same round, so above 1 pgweir is \
         faster. Text is compared with text, and prepared statements with prepared ones. The best peer is the fastest \
         of all the other clients that ran the workload.",
        field.server.version(),
        options.rounds,
        time(options.turn),
    ));
    if let Some(cause) = &no_pgbouncer {
        report.text(format!("{THROUGH_PGBOUNCER} was left out, because it needs PgBouncer: {cause}."));
    }
    summary::tables(&mut report, &outcomes)?;
    if wanted(WAITERS) {
        waiters::report(&field.near, options.rounds.into(), &mut report).await?;
    }
    if wanted(SCHEDULES) {
        let database = Database::open(&DatabaseOptions { database_url: Some(field.server.url()) }).await?;
        report.section(SCHEDULES, crate::rivals::report(&database).await?);
    }
    Ok(report)
}
