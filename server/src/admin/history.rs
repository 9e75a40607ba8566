//! The last few minutes of the gauges, and their chart.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pgweir::Status;
use pgweir_chart::{Colour, Figure, Panel, Row, Series};

use crate::App;

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const SAMPLES_KEPT: usize = 600;
/// Percentiles since the start would hide an incident that began a minute ago, so they cover this many samples.
const SAMPLES_PER_WINDOW: usize = 10;
pub(super) const WINDOW: Duration = SAMPLE_EVERY.saturating_mul(SAMPLES_PER_WINDOW as u32);
const SHORTEST_CHART_SECONDS: f64 = 30.0;

#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<Sample>>);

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

pub(crate) async fn keep_history(app: &App) -> Infallible {
    // A new pool's histogram starts again, so the window must too.
    loop {
        let instance = app.current.get();
        let mut earlier_waits = VecDeque::from(vec![instance.pool.metrics().wait; SAMPLES_PER_WINDOW]);
        while Arc::ptr_eq(&instance, &app.current.get()) {
            let all_waits = instance.pool.metrics().wait;
            let recent = all_waits.since(&earlier_waits[0]);
            earlier_waits.pop_front();
            earlier_waits.push_back(all_waits);
            let waits = (recent.count() > 0).then(|| Waits { p50: recent.quantile(0.5), p99: recent.quantile(0.99) });
            let (status, workers_queued) = (instance.pool.status(), app.workers.queued());
            app.history.push(Sample { at: Instant::now(), status, workers_queued, waits });
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }
}

impl History {
    pub(super) fn recent_waits(&self) -> Option<Waits> {
        self.samples().back()?.waits
    }

    pub(super) fn chart(&self) -> Figure {
        let samples = self.samples();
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

    fn push(&self, sample: Sample) {
        let mut samples = self.samples();
        if samples.len() == SAMPLES_KEPT {
            samples.pop_front();
        }
        samples.push_back(sample);
    }

    fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
