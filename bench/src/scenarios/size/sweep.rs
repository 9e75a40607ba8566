//! Measures one workload at several pool sizes, or with several numbers of clients.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use pgweir_server::{Gauges, Limit, Settings};

use super::spread::Spread;
use super::workload::Workload;
use crate::harness::{Lab, Load, Outcome, Run};
use crate::progress::Progress;
use crate::report::units::number;

/// A throughput this close to the highest counts as reaching it, however well the rounds agree.
const AS_GOOD_AS_THE_PEAK: f64 = 0.95;
/// For starting and stopping the server, in the progress bar's estimate.
const OVERHEAD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Shape {
    pub pool: usize,
    pub clients: usize,
}

/// One shape's runs, a run for each round, and their figures. The times are means, in milliseconds.
#[derive(Default)]
pub(super) struct Point {
    pub shape: Shape,
    pub rounds: Vec<Run>,
    pub throughput: Spread,
    /// As the client sees it.
    pub latency: Spread,
    pub acquire_wait: Spread,
    /// The handler does nothing but run SQL, so this is its time inside the database.
    pub hold: Spread,
}

pub(super) struct Sweep {
    pub workload: Workload,
    /// In rising order.
    pub points: Vec<Point>,
}

impl Point {
    /// The round with the median throughput, under another name.
    pub fn typical_run(&self, name: String) -> Run {
        let round = self.throughput.0.iter().position(|figure| *figure == self.throughput.median()).unwrap_or(0);
        Run { name, ..self.rounds[round].clone() }
    }

    fn add(&mut self, run: Run) {
        // The server's sums include the warm-up, which the first sample takes out again.
        let (first, last) = (&run.samples[0].gauges, run.settled());
        let per_lease =
            |sum: fn(&Gauges) -> f64| (sum(last) - sum(first)) / (last.acquired - first.acquired).max(1) as f64;
        let latencies: Duration = run.requests.iter().map(|request| request.latency).sum();
        self.throughput.0.push(run.ok_per_second(|_| true));
        self.latency.0.push(latencies.as_secs_f64() * 1e3 / run.requests.len() as f64);
        self.acquire_wait.0.push(per_lease(|gauges| gauges.wait_total_ms));
        self.hold.0.push(per_lease(|gauges| gauges.hold_in_sql_ms + gauges.hold_outside_sql_ms));
        self.rounds.push(run);
    }
}

impl Sweep {
    /// Each round visits every shape in a new order, so that a slow spell on the machine falls on all alike.
    pub async fn measure(
        lab: &Lab,
        name: &str,
        workload: &Workload,
        shapes: &[Shape],
        rounds: u32,
        duration: Duration,
    ) -> Result<Self> {
        let warm_up = duration / 4;
        let mut progress = Progress::start(name, (warm_up + duration + OVERHEAD) * rounds * shapes.len() as u32);
        let mut points: Vec<_> = shapes.iter().map(|&shape| Point { shape, ..Point::default() }).collect();
        let mut random = fastrand::Rng::with_seed(lab.seed);
        for round in 1..=rounds {
            let mut order: Vec<_> = points.iter_mut().collect();
            random.shuffle(&mut order);
            for point in order {
                let Shape { pool, clients } = point.shape;
                let workers = NonZeroU32::try_from(clients as u32)?;
                let settings = Settings { pool, workers, acquire_timeout: Limit::OFF, ..Settings::default() };
                let mut plan = lab.plan(&format!("{name}-pool{pool}-clients{clients}-round{round}"), settings);
                workload.prepare(lab, &mut plan).await?;
                let run = lab.run_under(&mut progress, plan, &Load::Closed { clients, warm_up, duration }).await?;
                // A statement that fails is quick, and would pass for throughput.
                if let Some(request) = run.requests.iter().find(|request| request.outcome != Outcome::Ok) {
                    bail!(
                        "a request failed with a pool of {pool}: {}",
                        request.error.as_deref().unwrap_or("it timed out")
                    );
                }
                ensure!(run.ok_per_second(|_| true) > 0.0, "no request finished within {duration:?}; raise --duration");
                point.add(run);
            }
        }
        let sweep = Self { workload: workload.clone(), points };
        let (peak, Shape { pool, clients }) = (number(sweep.peak().throughput.median()), sweep.peak().shape);
        progress.finish(format!("at best {peak} a second, with a pool of {pool} and {clients} clients"));
        Ok(sweep)
    }

    pub fn at(&self, pool: usize) -> &Point {
        self.points.iter().find(|point| point.shape.pool == pool).expect("the sweep includes this size")
    }

    pub fn peak(&self) -> &Point {
        let by_throughput =
            |left: &&Point, right: &&Point| left.throughput.median().total_cmp(&right.throughput.median());
        self.points.iter().max_by(by_throughput).expect("a sweep has points")
    }

    /// The first point that is within 5% of the peak, or that the rounds cannot tell from it.
    pub fn knee(&self) -> &Point {
        let peak = self.peak();
        let reaches_the_peak = |point: &&Point| {
            let share = point.throughput.over(&peak.throughput);
            share.estimate >= AS_GOOD_AS_THE_PEAK || share.high >= 1.0
        };
        self.points.iter().find(reaches_the_peak).unwrap_or(peak)
    }

    /// Whether the last point beats every other by more than the spread of the rounds.
    pub fn is_still_rising(&self) -> bool {
        self.points.last().is_some_and(|last| last.shape == self.knee().shape)
    }
}
