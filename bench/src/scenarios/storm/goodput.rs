//! Goodput is the answers that reached a client who was still waiting. These are its figures and its chart.

use std::ops::Range;
use std::time::Duration;

use pgweir_chart::{Colour, Figure, Series};

use super::Storm;
use crate::harness::charts::{self, Place};
use crate::harness::{Outcome, Request, Run};

/// Of the new requests in this span, the share that succeeded with no retry.
pub(super) fn served_first_time(run: &Run, span: Range<Duration>) -> f64 {
    let new = || run.requests.iter().filter(|request| request.attempt == 1 && span.contains(&request.due));
    new().filter(|request| request.outcome == Outcome::Ok).count() as f64 / new().count().max(1) as f64
}

/// Successes a second in this span, first attempts and retries alike.
pub(super) fn per_second(run: &Run, span: Range<Duration>) -> f64 {
    let answered = run.with(Outcome::Ok).filter(|request| span.contains(&request.ended()));
    answered.count() as f64 / (span.end - span.start).as_secs_f64()
}

/// How many of these moments fall in each second of the load.
fn each_second(run: &Run, moments: impl Iterator<Item = Duration>) -> Vec<(f64, f64)> {
    let mut counts = vec![0.0; run.load_ends.as_secs() as usize];
    for moment in moments {
        if let Some(count) = counts.get_mut(moment.as_secs() as usize) {
            *count += 1.0;
        }
    }
    // A step needs a point at which to end.
    counts.extend(counts.last().copied());
    counts.into_iter().enumerate().map(|(second, count)| (second as f64, count)).collect()
}

pub(super) fn chart(storm: &Storm, runs: &[&Run]) -> Figure {
    let goodput = |run: &Run| {
        let capacity = [Duration::ZERO, run.load_ends].map(|at| (at.as_secs_f64(), storm.capacity()));
        let answered = each_second(run, run.with(Outcome::Ok).map(Request::ended));
        vec![Series::line("capacity", Colour::Grey, capacity), Series::filled_steps("ok", Colour::Green, answered)]
    };
    let sent = |run: &Run| {
        let new = run.requests.iter().filter(|request| request.attempt == 1).map(|request| request.due);
        let all = run.requests.iter().map(|request| request.due);
        vec![
            Series::steps("with retries", Colour::Orange, each_second(run, all)),
            Series::filled_steps("new", Colour::Blue, each_second(run, new)),
        ]
    };
    let connections = |run: &Run| {
        vec![
            Series::filled_steps("active", Colour::Blue, charts::gauge(run, |sample| sample.gauges.active)),
            Series::steps("in maintenance", Colour::Orange, charts::gauge(run, |sample| sample.gauges.maintenance)),
        ]
    };
    Figure::new("A retry storm: arrival order, the adaptive queue, and a short acquire timeout")
        .row(charts::row(Place::Top, "Goodput, a second", runs, goodput).counts())
        .row(charts::row(Place::Middle, "Sent, a second", runs, sent).counts())
        .row(charts::row(Place::Bottom, "Connections", runs, connections).counts())
}
