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

const SETUPS: [(&str, &str); 7] = [
    ("pgweir", "Its defaults. It resets the session between borrowers, and its diagnostics are on"),
    ("deadpool", "Its defaults. It resets nothing, and has no timeouts"),
    ("deadpool query_typed", "The same, with each parameter's type written out, which saves a round trip"),
    ("deadpool Clean", "RecyclingMethod::Clean, which resets the session"),
    ("deadpool safest", "Clean, with timeouts of 5 s to wait or connect and 250 ms to recycle"),
    ("deadpool tuned", "A wait timeout of 500 ms, chosen by someone who knows how long the clients wait"),
    (
        "two deadpools",
        "One connection for the quick route and four for the slow, chosen by someone who knows which is which",
    ),
];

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

pub(super) fn shown(ratio: f64) -> String {
    if ratio < HIGHEST_RATIO { format!("{ratio:.2}") } else { format!("over {HIGHEST_RATIO}") }
}

impl Outcome<'_> {
    fn bar(&self) -> Ratio {
        let against = if self.peer == "deadpool" { String::new() } else { format!(" ({})", self.peer) };
        let mark = (self.best_peer != self.peer).then_some(self.best_ratio);
        Ratio {
            label: format!("{}{against}", self.workload.work),
            value: self.ratio,
            low: self.ratio_min,
            high: self.ratio_max,
            mark,
        }
    }

    /// The rates themselves, since a ratio to a pool that has collapsed means little.
    fn answers(&self) -> String {
        let rates = self.records.iter().map(|record| format!("{} {:.0}", record.name, median(&record.per_second)));
        format!("{}: {} answers a second.", self.workload.work, Vec::from_iter(rates.take(3)).join(", "))
    }
}

pub(super) fn lead(report: &mut Report, outcomes: &[Outcome<'_>]) -> Result<()> {
    let in_group = |groups: &[Group]| Vec::from_iter(outcomes.iter().filter(|it| groups.contains(&it.workload.group)));
    let mut timed = in_group(&[Group::Pool, Group::Connection]);
    // The losses come first, so that no screen is too short for them.
    timed.sort_by(|left, right| left.ratio.total_cmp(&right.ratio));
    let (deadpool, others): (Vec<_>, Vec<_>) = timed.into_iter().partition(|it| it.peer.starts_with("deadpool"));

    let faster = deadpool.iter().filter(|outcome| outcome.ratio_min > 1.0).count();
    let slower = deadpool.iter().filter(|outcome| outcome.ratio_max < 1.0).count();
    let score = match deadpool.len() {
        0 => "No workload was timed against deadpool.".to_owned(),
        all => format!(
            "Of {all} workloads against deadpool, pgweir won {faster} and lost {slower}, and {} were level.",
            all - faster - slower
        ),
    };
    let answers = Vec::from_iter(in_group(&[Group::Goodput]).into_iter().map(Outcome::answers));
    report.finding(score, if answers.is_empty() { "No overload was run.".to_owned() } else { answers.join(" ") });
    let caption = "A bar is the median, and its line the range of the rounds. Blue is faster in every round, and red \
                   slower. A ring marks the ratio to the best of all the peers, where that is another.";
    for (name, peer, rows) in [("compare", "deadpool's", deadpool), ("compare-others", "other clients'", others)] {
        if !rows.is_empty() {
            let figure = Figure::new(&format!("pgweir's throughput over {peer}"));
            report.chart(name, caption, &figure.ratios(rows.into_iter().map(Outcome::bar)))?;
        }
    }
    let mut setups = Table::new(["Set-up", "What it is"]);
    for (name, meaning) in SETUPS {
        setups.row([name, meaning]);
    }
    report.table(setups);
    Ok(())
}

pub(super) fn tables(report: &mut Report, outcomes: &[Outcome<'_>]) -> Result<()> {
    for (group, heading) in [
        (Group::Goodput, "Requests answered in time"),
        (Group::Pool, "Through a pool"),
        (Group::Connection, "On one connection"),
        (Group::Calls, "pgweir's other calls, beside the plain ones"),
    ] {
        let rows: Vec<_> = outcomes.iter().filter(|outcome| outcome.workload.group == group).collect();
        let mut table = Table::new(["Workload", "Work", "Peer", "Ratio", "Range", "Best peer", "Ratio"]);
        for Outcome { name, peer, ratio, ratio_min, ratio_max, best_peer, best_ratio, workload, .. } in &rows {
            let [ratio, best_ratio] = [ratio, best_ratio].map(|ratio| shown(*ratio));
            let range = format!("{} to {}", shown(*ratio_min), shown(*ratio_max));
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
            let ratio = shown(median(&ratios(&records[0], record)));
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
