//! How long callers wait as a pool gets busier, when requests come at random.
//!
//! The statements only sleep, so every pool and load runs side by side in this process.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir_chart::{Colour, Figure, Panel, Row, Series};
use pgweir_server::{Route, Settings};
use serde::Serialize;

use crate::database::{Database, DatabaseOptions};
use crate::harness::{Schedule, Service, flags, quantile, with_progress};
use crate::report::units::millis;
use crate::report::{Report, Table, Verdict};

const SIZES: [usize; 2] = [2, 10];
const LOADS: [f64; 6] = [0.3, 0.5, 0.7, 0.8, 0.87, 0.93];
const MEAN_HOLD_MS: f64 = 40.0;
/// Requests that are sent late come in bunches, and queue behind each other. A quarter of a hold is enough to show.
const MOST_LAG_MS: f64 = MEAN_HOLD_MS / 4.0;
/// Holds that last this much longer than they were asked to turn the highest load into an overload.
const MOST_OVERRUN_MS: f64 = MEAN_HOLD_MS * (1.0 / LOADS[LOADS.len() - 1] - 1.0);

/// The length of the measurement.
#[derive(clap::Args)]
pub struct Wait {
    /// How long each load lasts
    #[arg(long, default_value = "40s", value_parser = flags::time)]
    pub duration: Duration,
    /// The seed of the schedules
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Serialize)]
struct Point {
    max_size: usize,
    /// As measured, since a hold is a little longer than its sleep.
    load_percent: f64,
    waited_percent: f64,
    mean_wait_ms: f64,
    p99_wait_ms: f64,
    /// The 99th percentile of how late the requests were sent.
    #[serde(skip)]
    lag_ms: f64,
    /// How much longer than its sleep the mean hold lasted.
    #[serde(skip)]
    overrun_ms: f64,
}

impl Wait {
    /// Runs it on a private server.
    pub async fn run(&self) -> Result<Report> {
        let connections = SIZES.iter().sum::<usize>() * LOADS.len();
        let database = Database::with_room_for(connections, &DatabaseOptions::default()).await?;
        let all = SIZES.iter().flat_map(|size| LOADS.map(|load| self.measure(&database, *size, load)));
        let points = with_progress("wait", self.duration, "every load at once", try_join_all(all)).await?;

        let panels = points.chunks(LOADS.len()).map(|points| {
            let line = |name, colour, wait: fn(&Point) -> f64| {
                Series::line(name, colour, points.iter().map(|point| (point.load_percent, wait(point))))
            };
            let p99 = line("99th percentile", Colour::Red, |point| point.p99_wait_ms);
            let mean = line("mean", Colour::Blue, |point| point.mean_wait_ms);
            Panel::new(&format!("a pool of {}", points[0].max_size), [p99, mean])
        });
        let figure = Figure::new("The wait against the load").row(Row::new("load, in %", "Milliseconds", panels));
        let mut table = Table::new(["Pool", "Load, in %", "Had to wait, in %", "Mean wait, in ms", "p99, in ms"]);
        for Point { max_size, load_percent, waited_percent, mean_wait_ms, p99_wait_ms, .. } in &points {
            let figures = [load_percent, waited_percent, mean_wait_ms, p99_wait_ms].map(|value| format!("{value:.1}"));
            table.row([max_size.to_string()].into_iter().chain(figures));
        }
        let at = |point: &Point| format!("{:.1} ms at {:.0}% load", point.mean_wait_ms, point.load_percent);
        let large = &points[LOADS.len()..];
        let (half, highest) = (at(&large[1]), at(&large[LOADS.len() - 1]));
        let mut report = Report::new("How busy can a pool be?");
        report
            .finding(
                format!("In a pool of {}, the mean wait was {half}, and {highest}.", SIZES[1]),
                "Requests that come at random sometimes come together, and only spare capacity clears their queue.",
            )
            .chart("wait", "Load is the share of the time for which the pool's connections were lent.", &figure)?
            .text(format!("Each request holds its connection for a random time, with a mean of {MEAN_HOLD_MS} ms."))
            .table(table)
            .summary("points", &points);
        check_the_machine(&points, &mut report);
        Ok(report)
    }

    async fn measure(&self, database: &Database, max_size: usize, load: f64) -> Result<Point> {
        let rate = load * max_size as f64 * 1_000.0 / MEAN_HOLD_MS;
        let mut schedule =
            Schedule::new(self.duration, Duration::from_secs(60)).poisson(self.seed, [(rate, Route::Ping)]);
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut slept_ms = 0.0;
        for (_, route) in &mut schedule.arrivals {
            let ms = (-MEAN_HOLD_MS * (1.0 - random.f64()).ln()) as u32;
            *route = Route::Slow { ms, label: None };
            slept_ms += f64::from(ms);
        }
        let pool = database.pool().max_size(max_size).acquire_timeout(None).build()?;
        let settings = Settings { workers: std::num::NonZero::<u32>::MAX, ..Settings::default() };
        let service = Service::new(Box::new(pool.clone()), max_size, settings).await?;
        let before = pool.metrics();
        let run = service.run(String::new(), &schedule).await;
        let after = pool.metrics();
        let (waits, held) = (after.wait.since(&before.wait), after.hold.since(&before.hold).sum());
        let requests = waits.count().max(1) as f64;
        Ok(Point {
            max_size,
            load_percent: 100.0 * held.div_duration_f64(self.duration) / max_size as f64,
            waited_percent: 100.0 * (after.waited - before.waited) as f64 / requests,
            mean_wait_ms: millis(waits.sum()) / requests,
            p99_wait_ms: millis(waits.quantile(0.99)),
            lag_ms: millis(quantile(run.requests.iter().map(|request| request.lag), 0.99)),
            overrun_ms: (millis(held) - slept_ms) / requests,
        })
    }
}

/// The figures are of queueing only if the requests came when they were due and held for as long as they were told to.
fn check_the_machine(points: &[Point], report: &mut Report) {
    let median = |figure: fn(&Point) -> f64| quantile(points.iter().map(figure), 0.5);
    let (lag, overrun) = (median(|point| point.lag_ms), median(|point| point.overrun_ms));
    let observed = format!(
        "1 request in 100 was sent {lag:.1} ms late or more, where {MOST_LAG_MS} is allowed, and the mean hold was \
         {overrun:.1} ms too long, where {MOST_OVERRUN_MS:.1} is"
    );
    let (verdict, observed) = if lag <= MOST_LAG_MS && overrun <= MOST_OVERRUN_MS {
        (Verdict::Pass, observed)
    } else {
        let advice = "the machine is too busy for these figures to hold, so stop other work and run it again";
        (Verdict::Inconclusive, format!("{advice}: {observed}"))
    };
    report.check("the machine kept time", verdict, observed);
}
