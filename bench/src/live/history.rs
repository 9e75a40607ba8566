//! The last few minutes of the gauges, and their chart.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pgweir::{Status, Timings};
use pgweir_chart::{Colour, Figure, Panel, Row, Series};
use pgweir_server::App;

pub(super) const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const SAMPLES_KEPT: usize = 600;
/// Percentiles since the start would hide an incident that began a minute ago, so they cover this many samples.
const SAMPLES_PER_WINDOW: usize = 8;
pub(super) const WINDOW: Duration = SAMPLE_EVERY.saturating_mul(SAMPLES_PER_WINDOW as u32);
const SHORTEST_CHART_SECONDS: f64 = 30.0;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    /// All of the pool's waits, as of each sample in the window.
    earlier_waits: VecDeque<Timings>,
}

struct Sample {
    at: Instant,
    status: Status,
    workers_queued: usize,
    waits: Option<Waits>,
}

/// The waits that ended within the last [`WINDOW`].
#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub p50: Duration,
    pub p99: Duration,
}

impl History {
    pub fn sample(&mut self, app: &App) {
        let all_waits = app.pool.metrics().wait;
        let recent = self.earlier_waits.back().map(|earlier| all_waits.since(earlier));
        let recent = recent.filter(|recent| recent.count() > 0);
        let waits = recent.map(|recent| Waits { p50: recent.quantile(0.5), p99: recent.quantile(0.99) });
        self.earlier_waits.push_front(all_waits);
        self.earlier_waits.truncate(SAMPLES_PER_WINDOW);

        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        let (status, workers_queued) = (app.pool.status(), app.gauges().workers_queued);
        self.samples.push_back(Sample { at: Instant::now(), status, workers_queued, waits });
    }

    /// A new pool's histogram starts again, so the window must too.
    pub fn restart_window(&mut self) {
        self.earlier_waits.clear();
    }

    pub fn recent_waits(&self) -> Option<Waits> {
        self.samples.back()?.waits
    }

    pub fn chart(&self) -> Figure {
        let samples = &self.samples;
        let x = |sample: &Sample| -sample.at.elapsed().as_secs_f64();
        let gauge = |read: fn(&Sample) -> usize| samples.iter().map(move |sample| (x(sample), read(sample) as f64));
        let wait = |read: fn(Waits) -> Duration| {
            samples.iter().filter_map(move |sample| Some((x(sample), read(sample.waits?).as_secs_f64())))
        };
        let oldest = samples.front().map_or(0.0, x).min(-SHORTEST_CHART_SECONDS);
        let row = |x_title, y_title, series: Vec<_>| {
            Row::new(x_title, y_title, [Panel::new("", series)]).x_range(oldest, 0.0)
        };

        let connections = vec![
            Series::steps("total", Colour::Grey, gauge(|sample| sample.status.total)),
            Series::steps("idle", Colour::Green, gauge(|sample| sample.status.idle)),
            Series::filled_steps("active", Colour::Blue, gauge(|sample| sample.status.active)),
        ];
        let queues = vec![
            Series::steps("for a worker", Colour::Purple, gauge(|sample| sample.workers_queued)),
            Series::filled_steps("for a connection", Colour::Red, gauge(|sample| sample.status.waiting)),
        ];
        let waits = vec![
            Series::dots("p50", Colour::Blue, wait(|waits| waits.p50)),
            Series::dots("p99", Colour::Orange, wait(|waits| waits.p99)),
        ];
        Figure::new("")
            .row(row("", "Connections", connections).counts())
            .row(row("", "Waiting", queues).counts())
            .row(row("seconds from now", "Acquire wait", waits).log_seconds())
    }
}
