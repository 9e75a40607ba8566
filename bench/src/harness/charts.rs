//! The chart that every scenario has: runs side by side, over time.

use pgweir_chart::{Colour, Figure, Panel, Row, Series};

use super::{Outcome, Request, Run, Sample};

/// Where a row is in its figure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It names the runs and the markers.
    Top,
    /// It names neither those nor the time axis.
    Middle,
    /// It names the time axis.
    Bottom,
}

/// One gauge of a run, as points.
pub fn gauge(run: &Run, read: impl Fn(&Sample) -> usize) -> impl Iterator<Item = (f64, f64)> {
    run.samples.iter().map(move |sample| (sample.at.as_secs_f64(), read(sample) as f64))
}

/// Three rows on one time axis: the connections, the queues, and each request's latency. The queues have a
/// row of their own, because a thousand waiters would flatten a pool of five.
pub fn timeline(title: &str, runs: &[&Run]) -> Figure {
    let connections = |run: &Run| {
        vec![
            Series::steps("total", Colour::Grey, gauge(run, |sample| sample.gauges.total)),
            Series::steps("idle", Colour::Green, gauge(run, |sample| sample.gauges.idle)),
            Series::filled_steps("active", Colour::Blue, gauge(run, |sample| sample.gauges.active)),
        ]
    };
    let workers_ran_out = runs.iter().any(|run| run.peak().workers_queued > 0);
    let queues = |run: &Run| {
        let for_workers = gauge(run, |sample| sample.gauges.workers_queued).filter(|_| workers_ran_out);
        vec![
            Series::filled_steps("for a connection", Colour::Red, gauge(run, |sample| sample.gauges.waiting)),
            Series::steps("for a worker", Colour::Purple, for_workers),
        ]
    };
    Figure::new(title)
        .row(row(Place::Top, "Connections", runs, connections).counts())
        .row(row(Place::Middle, "Waiting", runs, queues).counts())
        .row(latency_row(runs))
}

/// A dot for each request, at the time when it was due.
fn latency_row(runs: &[&Run]) -> Row {
    let by_outcome = |run: &Run| {
        let dots = |name: &str, colour, outcome, is_ping: bool| {
            let requests =
                run.with(outcome).filter(|request| (outcome == Outcome::Ok && request.route == "ping") == is_ping);
            let point = |request: &Request| (request.due.as_secs_f64(), request.latency.as_secs_f64());
            Series::dots(name, colour, requests.map(point))
        };
        let colours = [Colour::Blue, Colour::Orange, Colour::Red, Colour::Purple];
        let series = Outcome::ALL.into_iter().zip(colours);
        let series = series.map(|(outcome, colour)| dots(&outcome.to_string(), colour, outcome, false));
        series.chain([dots("/ping", Colour::Green, Outcome::Ok, true)]).collect()
    };
    row(Place::Bottom, "Request latency", runs, by_outcome).log_seconds()
}

/// A panel for each run, over time, with the end of the load marked.
pub fn row(place: Place, y_title: &str, runs: &[&Run], series: impl Fn(&Run) -> Vec<Series>) -> Row {
    let name = |text| if place == Place::Top { text } else { "" };
    let panels = runs.iter().map(|run| {
        let panel = Panel::new(name(&run.name), series(run)).marker(run.load_ends.as_secs_f64(), name("load ends"));
        run.restart_at.into_iter().fold(panel, |panel, at| panel.marker(at.as_secs_f64(), name("restart")))
    });
    let end = runs.iter().filter_map(|run| run.samples.last()).map(|sample| sample.at).max().unwrap_or_default();
    Row::new(if place == Place::Bottom { "seconds" } else { "" }, y_title, panels).x_range(0.0, end.as_secs_f64())
}
