//! Times contestants side by side: warmed, in turns, with the order rotated each round.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

/// One way of doing a workload.
pub struct Contestant {
    /// Its name in the results.
    pub name: &'static str,
    task: Box<dyn Fn(Meter) -> BoxFuture<'static, Result<()>>>,
    warm_up: Option<Box<dyn Fn() -> BoxFuture<'static, Result<()>>>>,
}

impl Contestant {
    /// `task` is the body of each task: it does one operation for each [`Meter::next`].
    pub fn new<S: Clone + 'static, F>(name: &'static str, state: S, task: impl Fn(S, Meter) -> F + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { name, task: Box::new(move |meter| Box::pin(task(state.clone(), meter))), warm_up: None }
    }

    /// Runs `warm_up` before each of its turns, off the clock.
    pub fn warmed_by<F: Future<Output = Result<()>> + Send + 'static>(self, warm_up: impl Fn() -> F + 'static) -> Self {
        Self { warm_up: Some(Box::new(move || Box::pin(warm_up()))), ..self }
    }
}

/// How a workload is driven.
#[derive(Clone, Copy)]
pub struct Drive {
    /// How many tasks do it at once.
    pub tasks: usize,
    /// One operation in this many is timed, so that the clock does not swamp a short one.
    pub timed_one_in: u64,
    /// The delaying proxy is at work in this process, and its CPU time is not the client's.
    pub proxied: bool,
}

/// So many tasks, with every operation timed.
pub const fn tasks(tasks: usize) -> Drive {
    Drive { tasks, timed_one_in: 1, proxied: false }
}

struct Tally {
    operations: u64,
    latency: Histogram<u64>,
}

/// Counts and times one task's operations, and tells it when to stop.
pub struct Meter {
    own: Tally,
    timed_one_in: u64,
    until_timed: u64,
    started: Option<Instant>,
    random: fastrand::Rng,
    stop: Arc<AtomicBool>,
    total: Arc<Mutex<Tally>>,
}

impl Meter {
    /// Ends one operation and begins the next, with a number from 1 to [`KEYS`] to do it on.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "it times the caller's loop, which an adapter would upset")]
    pub fn next(&mut self) -> Option<i32> {
        if let Some(started) = self.started.take() {
            self.own.latency.saturating_record(started.elapsed().as_nanos() as u64);
        }
        if self.stop.load(Relaxed) && self.own.operations > 0 {
            return None;
        }
        self.own.operations += 1;
        self.until_timed -= 1;
        if self.until_timed == 0 {
            (self.until_timed, self.started) = (self.timed_one_in, Some(Instant::now()));
        }
        Some(self.random.i32(1..=KEYS))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut total = self.total.lock().expect("no holder panics");
        total.operations += self.own.operations;
        total.latency.add(&self.own.latency).expect("the bounds are the same");
    }
}

/// How many keys an operation is drawn from.
pub const KEYS: i32 = 100_000;

/// What one contestant did, over all rounds.
pub struct Record {
    /// The contestant's name.
    pub name: &'static str,
    /// Operations a second, in each round.
    pub per_second: Vec<f64>,
    /// Seconds of the client's CPU time for one operation, in each round.
    pub cpu_per_operation: Vec<f64>,
    latency: Histogram<u64>,
}

impl Record {
    /// For a contestant of which only the rates are known.
    pub fn of_rates(name: &'static str, per_second: Vec<f64>) -> Self {
        Self { name, per_second, cpu_per_operation: Vec::new(), latency: histogram() }
    }

    /// The time within which this share of the operations ended.
    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency.value_at_quantile(quantile))
    }

    /// The client's CPU time for one operation, in the median round.
    pub fn cpu(&self) -> Duration {
        Duration::from_secs_f64(median(&self.cpu_per_operation))
    }
}

/// The middle value. There must be at least one.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 600_000_000_000, 2).expect("the bounds are valid")
}

/// Gives each contestant one turn in each round, and returns their records in the same order.
pub async fn race(contestants: &[Contestant], drive: Drive, rounds: usize, turn: Duration) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for contestant in contestants {
        take_turn(contestant, drive, turn / 2, 0).await?;
        records.push(Record::of_rates(contestant.name, Vec::new()));
    }
    for round in 0..rounds {
        for index in (0..contestants.len()).map(|place| (place + round) % contestants.len()) {
            if let Some(warm_up) = &contestants[index].warm_up {
                warm_up().await?;
            }
            let (started, cpu_before) = (Instant::now(), client_cpu(drive).await);
            let tally = take_turn(&contestants[index], drive, turn, round as u64 + 1).await?;
            let (elapsed, cpu) = (started.elapsed(), client_cpu(drive).await - cpu_before);
            let (record, tally) = (&mut records[index], tally.lock().expect("no holder panics"));
            record.per_second.push(tally.operations as f64 / elapsed.as_secs_f64());
            record.cpu_per_operation.push(cpu.as_secs_f64() / tally.operations as f64);
            record.latency.add(&tally.latency)?;
        }
    }
    Ok(records)
}

async fn take_turn(contestant: &Contestant, drive: Drive, turn: Duration, seed: u64) -> Result<Arc<Mutex<Tally>>> {
    let empty = || Tally { operations: 0, latency: histogram() };
    let (stop, total) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(empty())));
    let mut tasks: JoinSet<_> = (0..drive.tasks as u64)
        .map(|task| {
            (contestant.task)(Meter {
                own: empty(),
                timed_one_in: drive.timed_one_in,
                until_timed: 1,
                started: None,
                random: fastrand::Rng::with_seed(seed << 32 | task),
                stop: stop.clone(),
                total: total.clone(),
            })
        })
        .collect();
    // On a thread of its own, since a contestant that never yields would starve tokio's timer.
    let alarm = std::thread::spawn(move || {
        std::thread::sleep(turn);
        stop.store(true, Relaxed);
    });
    while let Some(task) = tasks.join_next().await {
        task?.with_context(|| format!("{} failed", contestant.name))?;
    }
    drop(alarm);
    Ok(total)
}

/// The CPU time of the process or, to leave the proxy out, of the runtime's workers.
async fn client_cpu(drive: Drive) -> Duration {
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    if !drive.proxied {
        return read(ClockId::ProcessCPUTime);
    }
    let workers = Handle::current().metrics().num_workers();
    let barrier = Arc::new(Barrier::new(workers));
    let readings = (0..workers).map(|_| {
        let barrier = barrier.clone();
        async move {
            // Blocking until all have arrived puts each reading on a different worker.
            barrier.wait();
            read(ClockId::ThreadCPUTime)
        }
    });
    readings.collect::<JoinSet<_>>().join_all().await.into_iter().sum()
}
