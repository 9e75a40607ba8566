//! pgweir beside other pools and clients, on one server in one run, with its diagnostics on.

mod field;
mod pooled;
mod storm;
mod summary;
mod wide;
mod workloads;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::database::{Database, DatabaseOptions};
use crate::harness::race::{self, Record, median, race};
use crate::progress::Progress;
use crate::report::units::{number, time};
use crate::report::{Report, Table};
use field::{Field, POOL_SIZE};
use workloads::{Also, Workload};

const STORM: &str = "storm";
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

#[derive(Serialize)]
struct Outcome {
    name: &'static str,
    peer: &'static str,
    ratio: f64,
    ratio_min: f64,
    ratio_max: f64,
    target: f64,
}

#[derive(Serialize)]
struct Turn {
    workload: &'static str,
    contestant: &'static str,
    round: usize,
    per_second: f64,
    cpu_ns_per_operation: f64,
}

/// Runs the comparison on a private server.
pub async fn run(options: Options) -> Result<Report> {
    let workloads = workloads::all();
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).chain([STORM, SCHEDULES]).collect();
    for name in &options.only {
        ensure!(names.contains(&name.trim()), "no workload is called {name:?}; there are {}", names.join(", "));
    }
    let wanted = |name| options.only.is_empty() || options.only.iter().any(|only| only.trim() == name);

    let (field, rounds) = (Field::prepare().await?, options.rounds.into());
    let mut races = Vec::new();
    for workload in workloads.into_iter().filter(|workload| wanted(workload.name)) {
        let progress = Progress::start(workload.name, Duration::ZERO);
        let contestants = (workload.contestants)(&field).await?;
        let records = race(&contestants, workload.drive, rounds, options.turn).await?;
        let outcome = outcome(&workload, &records);
        progress.finish(format!("{:.2}x {}", outcome.ratio, outcome.peer));
        races.push((workload, records, outcome));
    }

    let mut report = Report::new("pgweir against other pools");
    summary::lead(&mut report, races.iter().map(|(_, _, outcome)| outcome).collect())?;
    report.heading("The workloads").text(format!(
        "PostgreSQL {} on loopback, pools of {POOL_SIZE}, {rounds} interleaved rounds of {} after a warm-up. Every \
         result is decoded and checked. A ratio is pgweir's throughput over the peer's in the same round: the median, \
         then the range. The peer is the client that the workload is judged against.",
        field.server.version(),
        time(options.turn),
    ));
    if !races.is_empty() {
        write_tables(&races, &mut report)?;
    }
    report.heading("Targets");
    races.iter().for_each(|(workload, records, outcome)| check(workload, records, outcome, &mut report));
    if wanted(STORM) {
        storm::report(&field.near, rounds, &mut report).await?;
    }
    if wanted(SCHEDULES) {
        let database = Database::open(&DatabaseOptions { database_url: Some(field.near.0.clone()) }).await?;
        report.section(SCHEDULES, crate::rivals::report(&database).await?);
    }
    Ok(report)
}

fn peer<'records>(workload: &Workload, records: &'records [Record]) -> &'records Record {
    let rivals = records[1..=workload.rivals].iter();
    rivals.max_by(|a, b| median(&a.per_second).total_cmp(&median(&b.per_second))).expect("there is a rival")
}

fn ratios(ours: &Record, theirs: &Record) -> Vec<f64> {
    ours.per_second.iter().zip(&theirs.per_second).map(|(ours, theirs)| ours / theirs).collect()
}

fn outcome(workload: &Workload, records: &[Record]) -> Outcome {
    let peer = peer(workload, records);
    let ratios = ratios(&records[0], peer);
    Outcome {
        name: workload.name,
        peer: peer.name,
        ratio: median(&ratios),
        ratio_min: ratios.iter().copied().fold(f64::INFINITY, f64::min),
        ratio_max: ratios.iter().copied().fold(0.0, f64::max),
        target: workload.target,
    }
}

fn write_tables(races: &[(Workload, Vec<Record>, Outcome)], report: &mut Report) -> Result<()> {
    let mut summary = Table::new(["Workload", "Work", "Peer", "Ratio", "Range", "Target"]);
    let mut detail = Table::new(["Workload", "Client", "Per second", "p50", "p99", "Client CPU", "pgweir's ratio"]);
    let mut turns = Vec::new();
    for (workload, records, Outcome { name, peer, ratio, ratio_min, ratio_max, target }) in races {
        let (range, target) = (format!("{ratio_min:.2} to {ratio_max:.2}"), format!("{target}"));
        summary.row([*name, workload.work, peer, &format!("{ratio:.2}"), &range, &target]);
        for (place, record) in records.iter().enumerate() {
            let ratio = if place == 0 { String::new() } else { format!("{:.2}", median(&ratios(&records[0], record))) };
            let [p50, p99, cpu] = [record.latency(0.5), record.latency(0.99), record.cpu()].map(time);
            let name = if place == 0 { name } else { "" };
            detail.row([name, record.name, &number(median(&record.per_second)), &p50, &p99, &cpu, &ratio]);
            turns.extend(record.per_second.iter().zip(&record.cpu_per_operation).enumerate().map(
                |(round, (rate, cpu))| Turn {
                    workload: workload.name,
                    contestant: record.name,
                    round,
                    per_second: *rate,
                    cpu_ns_per_operation: cpu * 1e9,
                },
            ));
        }
    }
    let outcomes: Vec<_> = races.iter().map(|(_, _, outcome)| outcome).collect();
    report
        .table(summary)
        .heading("Each client")
        .table(detail)
        .summary("workloads", outcomes)
        .csv("turns.csv", turns)?;
    Ok(())
}

fn check(workload: &Workload, records: &[Record], outcome: &Outcome, report: &mut Report) {
    let Outcome { name, peer: peer_name, ratio, target, .. } = outcome;
    report.check(format!("{name}: at least {target}x {peer_name}"), ratio >= target, format!("{ratio:.2}x"));
    let (ours, theirs) = (&records[0], peer(workload, records));
    let (claim, ours, theirs, factor) = match workload.also {
        None => return,
        Some(Also::NoWorseP99) => ("no worse p99", ours.latency(0.99), theirs.latency(0.99), 1),
        Some(Also::HalfTheCpu) => ("half the client CPU", ours.cpu(), theirs.cpu(), 2),
    };
    report.check(
        format!("{name}: {claim}"),
        ours * factor <= theirs,
        format!("{} against {}", time(ours), time(theirs)),
    );
}
