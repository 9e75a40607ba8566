//! What the sweeps show, as a report.

use anyhow::Result;
use serde_json::json;

use super::spread::ENOUGH_ROUNDS;
use super::sweep::{Point, Sweep};
use super::workload::Kind;
use super::{Size, charts, checks};
use crate::harness::{Lab, Run, tables};
use crate::report::units::number;
use crate::report::{Report, Table};
use crate::scenarios::Findings;

pub(super) fn of(size: &Size, lab: &Lab, sweeps: &[Sweep], ramp: &Sweep) -> Result<Findings> {
    let formula = size.formula();
    // Without the fix, the pool is sized on instinct: as large as the sweep goes.
    let chosen = if lab.fix { formula } else { sweeps[0].points.last().map_or(formula, |point| point.shape.pool) };

    let mut report = Report::new("Sizing: the smallest pool that reaches the peak");
    let caption = format!(
        "The formula, (cores × 2) + spindles, gives {formula}, and double is {}. Past the peak, a bigger pool only \
         moves the wait into the database.",
        2 * formula
    );
    report.chart("size", &caption, &charts::sweep(sweeps, formula))?;
    recommend(&mut report, sweeps, chosen, 2 * formula);
    report.heading("Checks");
    for sweep in sweeps {
        checks::judge(&mut report, sweep, sweep.at(chosen), sweep.at(2 * formula));
    }
    show_sweeps(&mut report, size, lab, sweeps);
    let runs = show_runs(&mut report, sweeps, chosen, 2 * formula);
    show_ramp(&mut report, ramp)?;

    let points = |sweep: &Sweep| Vec::from_iter(sweep.points.iter().map(summary));
    let sweep_summary = |sweep: &Sweep| {
        let (workload, recommended) = (sweep.workload.name, sweep.knee().shape.pool);
        json!({ "workload": workload, "recommended": recommended, "points": points(sweep) })
    };
    report.summary("formula", json!({ "cores": size.cores(), "spindles": size.spindles, "size": formula }));
    report.summary("sweeps", Vec::from_iter(sweeps.iter().map(sweep_summary))).summary("ramp", points(ramp));
    let other_runs =
        sweeps.iter().chain([ramp]).flat_map(|sweep| &sweep.points).flat_map(|point| point.rounds.clone()).collect();
    let (result, cause) = finding(&sweeps[sweeps.len() - 1], formula);
    Ok(Findings { report, runs, other_runs, lever: "a pool no bigger than the database can use", result, cause })
}

/// From the last workload: the hot row, where the size matters most, or the user's own.
fn finding(sweep: &Sweep, formula: usize) -> (String, String) {
    let (knee, at_formula, double) = (sweep.knee(), sweep.at(formula), sweep.at(2 * formula));
    let speed = |point: &Point| number(point.throughput.median());
    let (title, pool) = (&sweep.workload.title, knee.shape.pool);
    let result = format!(
        "{title} {} a pool of {pool}, at {} requests a second, against {} with the formula's {formula} and {} with \
         double that.",
        if sweep.is_still_rising() { "had not levelled off at" } else { "levelled off at" },
        speed(knee),
        speed(at_formula),
        speed(double),
    );
    let cause = match sweep.workload.kind {
        Kind::Contended => {
            "Connections beyond what the database can run only queue inside it, and behind one lock they slow each \
             other down, so the formula beats double and a smaller pool can do as well."
                .to_owned()
        }
        Kind::CpuBound | Kind::UsersOwn => format!(
            "Connections beyond what the database can run only queue inside it, where a request spent {} ms with the \
             formula's pool and {} ms with double.",
            number(at_formula.hold.median()),
            number(double.hold.median()),
        ),
    };
    (result, cause)
}

fn recommend(report: &mut Report, sweeps: &[Sweep], chosen: usize, double: usize) {
    report.heading("Recommendation");
    for sweep in sweeps {
        let (title, pool) = (&sweep.workload.title, sweep.knee().shape.pool);
        let [speed, peak] = [sweep.knee(), sweep.peak()].map(|point| number(point.throughput.median()));
        report.text(if sweep.is_still_rising() {
            format!("{title}: throughput was still rising at {pool} ({speed} a second), so raise --max-pool.")
        } else {
            format!(
                "{title}: use a pool of {pool} ({speed} a second). It is the smallest that is within 5% of the peak \
                 ({peak}), or that the rounds cannot tell from it."
            )
        });
    }
    let [ours, theirs] = [chosen, double].map(|pool| {
        let Point { throughput, hold, latency, .. } = sweeps[0].at(pool);
        let [speed, inside, latency] = [throughput, hold, latency].map(|figure| number(figure.median()));
        format!(
            "pool of {pool} served {speed} requests a second, in {latency} ms each, {inside} ms of it in the database"
        )
    });
    report.text(format!(
        "The lever is the pool's size. {}: a {ours}. A {theirs}. With a fixed number of clients, mean latency is \
         clients / throughput, so a bigger pool that adds no throughput cannot help them. It moves the queue from the \
         pool, where waiting is fair and free, into the database, where each waiter has a process and may hold locks. \
         The formula is a place to start, and the size is for all of a database's clients together.",
        sweeps[0].workload.title,
    ));
}

fn show_sweeps(report: &mut Report, size: &Size, lab: &Lab, sweeps: &[Sweep]) {
    let (cores, spindles, formula, clients) = (size.cores(), size.spindles, size.formula(), size.clients());
    let whose = match (size.cores, lab.database.private()) {
        (Some(_), _) => "",
        (None, Some(_)) => " The cores are this machine's, which the server and the load generator use as well.",
        (None, None) => " The cores are this machine's; if the database runs elsewhere, give its own with --cores.",
    };
    report.heading("The sweeps").text(format!(
        "(cores × 2) + spindles = ({cores} × 2) + {spindles} = {formula}, where spindles are the disks that the \
         database can wait on at once.{whose} {clients} clients each send a request as soon as they have an answer. \
         Figures are medians of {} rounds, and the times are means.",
        size.rounds,
    ));
    if size.rounds < ENOUGH_ROUNDS {
        report.text(format!("Fewer than {ENOUGH_ROUNDS} rounds cannot tell a difference from noise; raise --rounds."));
    }
    for sweep in sweeps {
        let sizes = table(sweep, "Pool", |point| format!("pool of {}", point.shape.pool));
        report.text(format!("{}:", sweep.workload.title)).table(sizes);
    }
}

/// Shows and returns a typical round at each of the two sizes, for each workload.
fn show_runs(report: &mut Report, sweeps: &[Sweep], chosen: usize, double: usize) -> Vec<Run> {
    let (mut runs, mut names) = (Vec::new(), Vec::new());
    for (index, sweep) in sweeps.iter().enumerate() {
        let suffix = if index == 0 { String::new() } else { format!("-{}", sweep.workload.name) };
        for (name, pool) in [(format!("formula{suffix}"), chosen), (format!("double{suffix}"), double)] {
            runs.push(sweep.at(pool).typical_run(name.clone()));
            names.push((name, format!("{}, on a pool of {pool}", sweep.workload.title)));
        }
    }
    report.heading("The formula beside double").text("Each run is the round with the median throughput.");
    report.table(tables::run_names(names)).table(tables::headline(&runs).done()).text(tables::HEADLINE_TERMS);
    runs
}

fn show_ramp(report: &mut Report, ramp: &Sweep) -> Result<()> {
    let (title, clients) = (&ramp.workload.title, ramp.knee().shape.clients);
    let trend = if ramp.is_still_rising() { "was still rising at" } else { "showed no clear gain past" };
    report
        .heading("More clients")
        .text(format!("{title}, on the formula's pool: throughput {trend} {}.", crowd(clients)));
    let caption = "Once throughput is flat, each further client only adds latency.";
    report.chart("size-ramp", caption, &charts::ramp(ramp))?;
    report.table(table(ramp, "Clients", |point| crowd(point.shape.clients)));
    Ok(())
}

fn crowd(clients: usize) -> String {
    format!("{clients} {}", if clients == 1 { "client" } else { "clients" })
}

fn table(sweep: &Sweep, varied: &str, value: fn(&Point) -> String) -> Table {
    let mut table =
        Table::new([varied, "Requests a second", "Range", "Client latency", "Acquire wait", "In the database"]);
    for point in &sweep.points {
        let throughput = &point.throughput;
        let range = format!("{} to {}", number(throughput.lowest()), number(throughput.highest()));
        let times = [&point.latency, &point.acquire_wait, &point.hold].map(|time| format!("{:.2} ms", time.median()));
        table.row([value(point), number(throughput.median()), range].into_iter().chain(times));
    }
    table
}

fn summary(point: &Point) -> serde_json::Value {
    json!({
        "max_size": point.shape.pool,
        "clients": point.shape.clients,
        "ok_per_s": point.throughput.median(),
        "ok_per_s_by_round": point.throughput.0,
        "latency_ms": point.latency.median(),
        "acquire_ms": point.acquire_wait.median(),
        "hold_ms": point.hold.median(),
    })
}
