//! Throughput and time, against the pool's size and against the number of clients.

use pgweir_chart::{Colour, Figure, Panel, Row, Series};

use super::spread::Spread;
use super::sweep::{Point, Sweep};

fn throughput_series(sweep: &Sweep, x: fn(&Point) -> usize) -> Vec<Series> {
    let spreads = || sweep.points.iter().map(|point| (x(point) as f64, &point.throughput));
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
    let line = |name, colour, time: fn(&Point) -> &Spread| {
        Series::line(name, colour, sweep.points.iter().map(|point| (x(point) as f64, time(point).median())))
    };
    vec![
        line("client latency", Colour::Blue, |point| &point.latency),
        line("acquire wait", Colour::Green, |point| &point.acquire_wait),
        line("in the database", Colour::Red, |point| &point.hold),
    ]
}

pub(super) fn sweep(sweeps: &[Sweep], formula: usize) -> Figure {
    let (formula, pool) = (formula as f64, |point: &Point| point.shape.pool);
    let throughput = sweeps.iter().map(|sweep| {
        let best = (!sweep.is_still_rising()).then(|| (pool(sweep.knee()) as f64, sweep.knee().throughput.median()));
        let mut series = throughput_series(sweep, pool);
        series.push(Series::rings("recommended", Colour::Red, best));
        Panel::new(&sweep.workload.title, series).marker(formula, "formula").marker(2.0 * formula, "double")
    });
    let times = sweeps
        .iter()
        .map(|sweep| Panel::new("", time_series(sweep, pool)).marker(formula, "").marker(2.0 * formula, ""));
    Figure::new("Sizing: throughput and time against the pool's size")
        .row(Row::new("", "Requests a second", throughput).separate_scales())
        .row(Row::new("connections in the pool", "Milliseconds", times).separate_scales())
}

pub(super) fn ramp(ramp: &Sweep) -> Figure {
    let clients = |point: &Point| point.shape.clients;
    Figure::new("Sizing: more clients on the formula's pool")
        .row(Row::new("", "Requests a second", [Panel::new("", throughput_series(ramp, clients))]))
        .row(Row::new("clients", "Milliseconds", [Panel::new("", time_series(ramp, clients))]))
}
