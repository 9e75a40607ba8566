//! What the sweeps show. A difference that the rounds do not agree on is called inconclusive.

use anyhow::Result;
use pgweir_chart::{Colour, Figure, Panel, Row, Series};
use serde_json::json;

use super::Size;
use super::sweep::{Point, Spread, Sweep};
use super::workload::Kind;
use crate::harness::{Lab, tables};
use crate::report::units::{number, percent};
use crate::report::{Report, Table, Verdict};
use crate::scenarios::Findings;

const NEAR_THE_PEAK: f64 = 0.9;
/// "Clearly" less time inside the database is at most this share, and "no less" is at least the next.
const CLEARLY_LESS: f64 = 0.8;
const NO_LESS: f64 = 0.95;

pub(super) fn of(size: &Size, lab: &Lab, sweeps: &[Sweep], ramp: &Sweep) -> Result<Findings> {
    let (cores, spindles, formula, clients) = (size.cores(), size.spindles, size.formula(), size.clients());
    // Without the fix, the pool is sized on instinct: as large as the sweep goes.
    let chosen = if lab.fix { formula } else { sweeps[0].points.last().map_or(formula, |point| point.shape.pool) };
    let runs: Vec<_> = (sweeps.iter().enumerate())
        .flat_map(|(index, sweep)| {
            let suffix = if index == 0 { String::new() } else { format!("-{}", sweep.workload.name) };
            [("formula", chosen), ("double", 2 * formula)]
                .map(|(name, pool)| sweep.at(pool).typical_run(format!("{name}{suffix}")))
        })
        .collect();

    let mut report = Report::new("Sizing: the smallest pool that reaches the peak");
    let whose = match (size.cores, lab.database.private()) {
        (Some(_), _) => "",
        (None, Some(_)) => " The cores are this machine's, which the server and the load generator use as well.",
        (None, None) => " The cores are this machine's; if the database runs elsewhere, give its own with --cores.",
    };
    report.text(format!(
        "(cores × 2) + spindles = ({cores} × 2) + {spindles} = {formula}.{whose} {clients} clients each send a request \
         as soon as they have an answer. Figures are medians of {} rounds, and the times are means.",
        size.rounds,
    ));
    report.table(tables::headline(&runs).done());
    report.chart(
        "size",
        "Past the peak, a bigger pool only moves the wait into the database.",
        sweep_chart(sweeps, formula).to_svg()?,
    );
    for sweep in sweeps {
        report.text(format!("{}:", sweep.workload.title)).table(table(sweep, "Pool", |point| point.shape.pool));
    }
    report.text(format!("{}, on a pool of {formula}, with more and more clients:", ramp.workload.title));
    report.table(table(ramp, "Clients", |point| point.shape.clients));
    report.chart(
        "size-ramp",
        "Once throughput is flat, each further client only adds latency.",
        ramp_chart(ramp).to_svg()?,
    );

    report.heading("Checks");
    for sweep in sweeps {
        judge(&mut report, sweep, sweep.at(chosen), sweep.at(2 * formula));
    }

    let (first, mut advice) = (&sweeps[0], Vec::new());
    for sweep in sweeps {
        let (title, knee) = (&sweep.workload.title, sweep.knee());
        let (pool, throughput) = (knee.shape.pool, number(knee.throughput().median()));
        advice.push(match sweep.flattens() {
            true => {
                format!("{title}: use a pool of {pool}, the smallest within 5% of the peak ({throughput} a second).")
            }
            false => {
                format!("{title}: throughput was still rising at {pool} ({throughput} a second), so raise --max-pool.")
            }
        });
    }
    let [(speed, inside, latency), (speed_doubled, inside_doubled, latency_doubled)] =
        [chosen, 2 * formula].map(|pool| first.at(pool)).map(|point| {
            (number(point.throughput().median()), number(point.hold().median()), number(point.latency().median()))
        });
    let flattened = if ramp.flattens() { "stopped rising at" } else { "was still rising at" };
    report.heading("Recommendation").text(advice.join(" ")).text(format!(
        "The lever is the pool's size. A pool of {chosen} served {speed} requests a second, each spending {inside} ms \
         inside the database; a pool of {} served {speed_doubled}, at {inside_doubled} ms. With a fixed number of \
         clients, mean latency is clients / throughput ({latency} ms and {latency_doubled} ms), so a bigger pool that \
         adds no throughput cannot help them. It moves the queue from the pool, where waiting is fair and free, into \
         the database, where each waiter has a process and may hold locks. On the formula's pool, throughput \
         {flattened} {} clients. The formula is a place to start, and the size is for all of a database's clients \
         together.",
        2 * formula,
        ramp.knee().shape.clients,
    ));

    let points = |sweep: &Sweep| Vec::from_iter(sweep.points.iter().map(summary));
    let sweep_summary = |sweep: &Sweep| {
        let (workload, recommended) = (sweep.workload.name, sweep.knee().shape.pool);
        json!({ "workload": workload, "recommended": recommended, "points": points(sweep) })
    };
    report.summary("formula", json!({ "cores": cores, "spindles": spindles, "size": formula }));
    report.summary("sweeps", Vec::from_iter(sweeps.iter().map(sweep_summary))).summary("ramp", points(ramp));
    let other_runs =
        sweeps.iter().chain([ramp]).flat_map(|sweep| &sweep.points).flat_map(|point| point.rounds.clone()).collect();
    let effect = format!(
        "a pool of {chosen} served {speed} a second at {inside} ms in the database; {} served {speed_doubled} at \
         {inside_doubled} ms",
        2 * formula
    );
    Ok(Findings { report, runs, other_runs, lever: "a pool no bigger than the database can use", effect })
}

fn judge(report: &mut Report, sweep: &Sweep, formula: &Point, double: &Point) {
    let (title, peak) = (&sweep.workload.title, sweep.peak());
    let observed = format!(
        "{} of the peak, which is at {}",
        percent(formula.throughput().median() / peak.throughput().median()),
        peak.shape.pool
    );
    let verdict = near_the_peak(&formula.throughput(), &peak.throughput());
    report.check(format!("{title}: the formula is within 10% of peak throughput"), verdict, observed);

    let against =
        |ours: Spread, theirs: Spread| format!("{} ms against {} ms", number(ours.median()), number(theirs.median()));
    let name = format!("{title}: it spends clearly less time inside the database than double");
    report.check(name, clearly_less(&formula.hold(), &double.hold()), against(formula.hold(), double.hold()));
    if sweep.workload.kind == Kind::Contended {
        let verdict = less_round_by_round(&formula.latency(), &double.latency());
        report.check(
            format!("{title}: its clients see lower latency than double's"),
            verdict,
            against(formula.latency(), double.latency()),
        );
    }
}

fn verdict(shown: bool, ruled_out: bool) -> Verdict {
    match (shown, ruled_out) {
        (true, _) => Verdict::Pass,
        (false, true) => Verdict::Fail,
        (false, false) => Verdict::Inconclusive,
    }
}

fn near_the_peak(ours: &Spread, peak: &Spread) -> Verdict {
    verdict(ours.median() >= NEAR_THE_PEAK * peak.median(), ours.highest() < NEAR_THE_PEAK * peak.lowest())
}

fn clearly_less(ours: &Spread, theirs: &Spread) -> Verdict {
    let share = ours.median() / theirs.median();
    verdict(share <= CLEARLY_LESS && less_round_by_round(ours, theirs) == Verdict::Pass, share >= NO_LESS)
}

/// Four rounds in five must agree.
fn less_round_by_round(ours: &Spread, theirs: &Spread) -> Verdict {
    let (won, rounds) = (ours.0.iter().zip(&theirs.0).filter(|(ours, theirs)| ours < theirs).count(), ours.0.len());
    verdict(5 * won >= 4 * rounds, 5 * won <= rounds)
}

fn table(sweep: &Sweep, varied: &str, value: fn(&Point) -> usize) -> Table {
    let mut table =
        Table::new([varied, "Requests a second", "Range", "Client latency", "Acquire wait", "In the database"]);
    for point in &sweep.points {
        let throughput = point.throughput();
        let range = format!("{} to {}", number(throughput.lowest()), number(throughput.highest()));
        let times =
            [point.latency(), point.acquire_wait(), point.hold()].map(|time| format!("{:.2} ms", time.median()));
        table.row([value(point).to_string(), number(throughput.median()), range].into_iter().chain(times));
    }
    table
}

fn summary(point: &Point) -> serde_json::Value {
    json!({
        "max_size": point.shape.pool,
        "clients": point.shape.clients,
        "ok_per_s": point.throughput().median(),
        "ok_per_s_by_round": point.throughput().0,
        "latency_ms": point.latency().median(),
        "acquire_ms": point.acquire_wait().median(),
        "hold_ms": point.hold().median(),
    })
}

fn throughput_series(sweep: &Sweep, x: fn(&Point) -> usize) -> Vec<Series> {
    let spreads = || sweep.points.iter().map(|point| (x(point) as f64, point.throughput()));
    vec![
        Series::whiskers(
            "range of the rounds",
            Colour::Grey,
            spreads().map(|(x, spread)| (x, spread.lowest(), spread.highest())),
        ),
        Series::line("median", Colour::Blue, spreads().map(|(x, spread)| (x, spread.median()))),
    ]
}

fn time_series(sweep: &Sweep, x: fn(&Point) -> usize) -> Vec<Series> {
    let line = |name, colour, time: fn(&Point) -> Spread| {
        Series::line(name, colour, sweep.points.iter().map(|point| (x(point) as f64, time(point).median())))
    };
    vec![
        line("client latency", Colour::Blue, Point::latency),
        line("acquire wait", Colour::Green, Point::acquire_wait),
        line("in the database", Colour::Red, Point::hold),
    ]
}

fn sweep_chart(sweeps: &[Sweep], formula: usize) -> Figure {
    let (formula, pool) = (formula as f64, |point: &Point| point.shape.pool);
    let throughput = sweeps.iter().map(|sweep| {
        Panel::new(&sweep.workload.title, throughput_series(sweep, pool))
            .marker(formula, "formula")
            .marker(2.0 * formula, "double")
    });
    let times = sweeps
        .iter()
        .map(|sweep| Panel::new("", time_series(sweep, pool)).marker(formula, "").marker(2.0 * formula, ""));
    Figure::new("Sizing: throughput and time against the pool's size")
        .row(Row::new("", "Requests a second", throughput).separate_scales())
        .row(Row::new("connections in the pool", "Milliseconds", times).separate_scales())
}

fn ramp_chart(ramp: &Sweep) -> Figure {
    let clients = |point: &Point| point.shape.clients;
    Figure::new("Sizing: more clients on the formula's pool")
        .row(Row::new("", "Requests a second", [Panel::new("", throughput_series(ramp, clients))]))
        .row(Row::new("clients", "Milliseconds", [Panel::new("", time_series(ramp, clients))]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(figures: [u32; 5]) -> Spread {
        Spread(figures.map(f64::from).into())
    }

    #[test]
    fn a_shortfall_fails_only_when_every_round_shows_it() {
        let peak = rounds([95, 100, 100, 100, 105]);
        assert_eq!(near_the_peak(&rounds([80, 91, 91, 92, 93]), &peak), Verdict::Pass);
        assert_eq!(near_the_peak(&rounds([80, 80, 80, 80, 90]), &peak), Verdict::Inconclusive);
        assert_eq!(near_the_peak(&rounds([80, 80, 80, 80, 84]), &peak), Verdict::Fail);
    }

    #[test]
    fn a_small_saving_is_not_a_clear_one() {
        let double = rounds([100; 5]);
        assert_eq!(clearly_less(&rounds([50; 5]), &double), Verdict::Pass);
        assert_eq!(clearly_less(&rounds([90; 5]), &double), Verdict::Inconclusive);
        assert_eq!(clearly_less(&rounds([99; 5]), &double), Verdict::Fail);
    }

    #[test]
    fn rounds_that_disagree_are_inconclusive() {
        let double = rounds([100; 5]);
        assert_eq!(less_round_by_round(&rounds([90, 90, 90, 90, 110]), &double), Verdict::Pass);
        assert_eq!(less_round_by_round(&rounds([90, 90, 90, 110, 110]), &double), Verdict::Inconclusive);
        assert_eq!(less_round_by_round(&rounds([90, 110, 110, 110, 110]), &double), Verdict::Fail);
    }
}
