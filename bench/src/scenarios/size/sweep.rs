//! Measures one workload at several pool sizes, or with several numbers of clients.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use pgweir_server::{Gauges, Limit, Settings};

use super::workload::Workload;
use crate::harness::{Lab, Load, Outcome, Run, quantile};
use crate::progress::Progress;
use crate::report::units::number;

/// A throughput this close to the highest counts as reaching it, since rounds differ by as much.
const AS_GOOD_AS_THE_PEAK: f64 = 0.95;
/// For starting and stopping the server, in the progress bar's estimate.
const OVERHEAD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub pool: usize,
    pub clients: usize,
}

/// One shape's runs, a run for each round.
pub(super) struct Point {
    pub shape: Shape,
    pub rounds: Vec<Run>,
}

pub(super) struct Sweep {
    pub workload: Workload,
    pub points: Vec<Point>,
}

/// One figure, from each round in turn.
pub(super) struct Spread(pub Vec<f64>);

impl Spread {
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn lowest(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn highest(&self) -> f64 {
        self.quantile(1.0)
    }

    fn quantile(&self, share: f64) -> f64 {
        quantile(self.0.iter().copied(), share)
    }
}

impl Point {
    pub fn throughput(&self) -> Spread {
        self.spread(|run| run.ok_per_second(|_| true))
    }

    /// The mean as the client sees it. This and the next two are in milliseconds.
    pub fn latency(&self) -> Spread {
        let total = |run: &Run| run.requests.iter().map(|request| request.latency).sum::<Duration>();
        self.spread(|run| total(run).as_secs_f64() * 1e3 / run.requests.len() as f64)
    }

    pub fn acquire_wait(&self) -> Spread {
        self.mean_per_lease(|gauges| gauges.wait_total_ms)
    }

    /// The handler does nothing but run SQL, so its hold time is its time inside the database.
    pub fn hold(&self) -> Spread {
        self.mean_per_lease(|gauges| gauges.hold_in_sql_ms + gauges.hold_outside_sql_ms)
    }

    /// The round with the median throughput, under another name.
    pub fn typical_run(&self, name: String) -> Run {
        let throughput = self.throughput();
        let round = throughput.0.iter().position(|figure| *figure == throughput.median()).unwrap_or(0);
        Run { name, ..self.rounds[round].clone() }
    }

    /// The server's sums include the warm-up, which the first sample takes out again.
    fn mean_per_lease(&self, sum: fn(&Gauges) -> f64) -> Spread {
        self.spread(|run| {
            let (first, last) = (&run.samples[0].gauges, run.settled());
            (sum(last) - sum(first)) / (last.acquired - first.acquired).max(1) as f64
        })
    }

    fn spread(&self, figure: impl Fn(&Run) -> f64) -> Spread {
        Spread(self.rounds.iter().map(figure).collect())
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
        let mut points: Vec<_> = shapes.iter().map(|&shape| Point { shape, rounds: Vec::new() }).collect();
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
                point.rounds.push(run);
            }
        }
        let sweep = Self { workload: workload.clone(), points };
        let (peak, Shape { pool, clients }) = (number(sweep.peak().throughput().median()), sweep.peak().shape);
        progress.finish(format!("at best {peak} a second, with a pool of {pool} and {clients} clients"));
        Ok(sweep)
    }

    pub fn at(&self, pool: usize) -> &Point {
        self.points.iter().find(|point| point.shape.pool == pool).expect("the sweep includes this size")
    }

    pub fn peak(&self) -> &Point {
        let by_throughput =
            |left: &&Point, right: &&Point| left.throughput().median().total_cmp(&right.throughput().median());
        self.points.iter().max_by(by_throughput).expect("a sweep has points")
    }

    /// The first point that reaches the peak.
    pub fn knee(&self) -> &Point {
        let enough = self.peak().throughput().median() * AS_GOOD_AS_THE_PEAK;
        self.points.iter().find(|point| point.throughput().median() >= enough).unwrap_or(self.peak())
    }

    /// Whether throughput stopped rising before the sweep ended.
    pub fn flattens(&self) -> bool {
        self.points.last().is_some_and(|last| !std::ptr::eq(last, self.knee()))
    }
}
