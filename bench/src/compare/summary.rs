//! The comparison's ratios, with its finding, its chart and its tables.

use anyhow::Result;
use pgweir_chart::{Figure, Ratio};
use serde::Serialize;

use super::race::{Record, median};
use super::workloads::{Group, Workload};
use crate::report::units::{number, time};
use crate::report::{Report, Table};

/// A pool that has collapsed serves nobody, and the ratio to that says nothing more by being larger.
const HIGHEST_RATIO: f64 = 100.0;

#[derive(Serialize)]
pub(super) struct Outcome<'workload> {
    name: &'static str,
    pub peer: &'static str,
    pub ratio: f64,
    ratio_min: f64,
    ratio_max: f64,
    best_peer: &'static str,
    best_ratio: f64,
    #[serde(skip)]
    workload: &'workload Workload,
    #[serde(skip)]
    records: Vec<Record>,
}

#[derive(Serialize)]
struct Turn {
    workload: &'static str,
    contestant: &'static str,
    round: usize,
    per_second: f64,
    cpu_ns_per_operation: Option<f64>,
}

impl<'workload> Outcome<'workload> {
    pub fn of(workload: &'workload Workload, records: Vec<Record>) -> Self {
        let (ours, peer) = (&records[0], &records[1]);
        let peers = records.iter().filter(|record| !record.name.starts_with("pgweir"));
        let best = peers.max_by(|a, b| median(&a.per_second).total_cmp(&median(&b.per_second))).unwrap_or(peer);
        let rounds = ratios(ours, peer);
        Self {
            name: workload.name,
            peer: peer.name,
            ratio: median(&rounds),
            ratio_min: rounds.iter().copied().fold(f64::INFINITY, f64::min),
            ratio_max: rounds.iter().copied().fold(0.0, f64::max),
            best_peer: best.name,
            best_ratio: median(&ratios(ours, best)),
            workload,
            records,
        }
    }
}

fn ratios(ours: &Record, theirs: &Record) -> Vec<f64> {
    let ratio = |(ours, theirs): (&f64, &f64)| if ours == theirs { 1.0 } else { HIGHEST_RATIO.min(ours / theirs) };
    ours.per_second.iter().zip(&theirs.per_second).map(ratio).collect()
}

pub(super) fn lead(report: &mut Report, outcomes: &[Outcome<'_>]) -> Result<()> {
    let mut rows: Vec<_> = outcomes.iter().filter(|outcome| outcome.workload.group != Group::Calls).collect();
    rows.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
    let (Some(best), Some(worst)) = (rows.first(), rows.last()) else {
        report.finding("No workload was timed against a peer.", "--only chose just the parts below.");
        return Ok(());
    };

    let faster = rows.iter().filter(|outcome| outcome.ratio_min > 1.0).count();
    let slower = rows.iter().filter(|outcome| outcome.ratio_max < 1.0).count();
    let result = format!(
        "Of {} workloads, pgweir was faster than its peer in {faster} and slower in {slower}, and in {} the rounds \
         disagreed.",
        rows.len(),
        rows.len() - faster - slower,
    );
    let describe = |Outcome { name, peer, ratio, .. }: &Outcome<'_>| format!("{ratio:.2} times {peer} in {name}");
    let range = match rows.len() {
        1 => format!("Its throughput was {}.", describe(best)),
        _ => format!("Its throughput ran from {} to {}.", describe(worst), describe(best)),
    };

    let bars = rows.iter().map(|outcome| Ratio {
        label: format!("{}, against {}", outcome.name, outcome.peer),
        value: outcome.ratio,
        low: outcome.ratio_min,
        high: outcome.ratio_max,
    });
    let caption = "A bar is the median, and its line the range of the rounds. Blue is faster in every round, and red \
                   slower. The tables below say what each workload does.";
    let figure = Figure::new("pgweir's throughput over its peer's").ratios(bars);
    report.finding(result, range).chart("compare", caption, &figure)?;
    Ok(())
}

pub(super) fn tables(report: &mut Report, outcomes: &[Outcome<'_>]) -> Result<()> {
    for (group, heading) in [
        (Group::Goodput, "Requests answered in time, with the ratio capped at 100"),
        (Group::Pool, "Through a pool"),
        (Group::Connection, "On one connection"),
        (Group::Calls, "pgweir's other calls, beside the plain ones"),
    ] {
        let rows: Vec<_> = outcomes.iter().filter(|outcome| outcome.workload.group == group).collect();
        let mut table = Table::new(["Workload", "Work", "Peer", "Ratio", "Range", "Best peer", "Ratio"]);
        for Outcome { name, peer, ratio, ratio_min, ratio_max, best_peer, best_ratio, workload, .. } in &rows {
            let [ratio, best_ratio] = [ratio, best_ratio].map(|ratio| format!("{ratio:.2}"));
            let range = format!("{ratio_min:.2} to {ratio_max:.2}");
            table.row([*name, workload.work, peer, &ratio, &range, best_peer, &best_ratio]);
        }
        if !rows.is_empty() {
            report.heading(heading).table(table);
        }
    }

    let mut detail = Table::new(["Workload", "Client", "Per second", "p50", "p99", "Client CPU", "pgweir's ratio"]);
    let mut turns = Vec::new();
    for Outcome { name, records, .. } in outcomes {
        for (place, record) in records.iter().enumerate() {
            let [p50, p99, cpu] = match record.cpu_per_operation.as_slice() {
                [] => Default::default(),
                _ => [record.latency(0.5), record.latency(0.99), record.cpu()].map(time),
            };
            let ratio = format!("{:.2}", median(&ratios(&records[0], record)));
            let (shown_name, ratio) = if place == 0 { (*name, "") } else { ("", ratio.as_str()) };
            detail.row([shown_name, record.name, &number(median(&record.per_second)), &p50, &p99, &cpu, ratio]);
            turns.extend(record.per_second.iter().enumerate().map(|(round, rate)| Turn {
                workload: name,
                contestant: record.name,
                round,
                per_second: *rate,
                cpu_ns_per_operation: record.cpu_per_operation.get(round).map(|seconds| seconds * 1e9),
            }));
        }
    }
    if !outcomes.is_empty() {
        report.heading("Each client").table(detail).summary("workloads", outcomes).csv("turns.csv", turns)?;
    }
    Ok(())
}
