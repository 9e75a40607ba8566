//! The server's worker limit and handlers, cut down to what any pool can run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::{Response, StatusCode};
use pgweir_server::{Bug, Route, Settings};
use serde_json::json;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use super::{Run, Sample, Schedule, quantile, send_on_schedule};
use crate::pools::{Session, Subject};
use crate::progress::Progress;
use crate::report::units::millis;

const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// A service in this process, without HTTP.
pub struct Service {
    pool: Box<dyn Subject>,
    settings: Settings,
    workers: Semaphore,
    leaked: Mutex<Vec<Box<dyn Session>>>,
    waits: Mutex<Vec<Duration>>,
    holds: Mutex<Vec<Duration>>,
}

impl Service {
    /// A service whose pool has `warm` connections open.
    pub async fn new(pool: Box<dyn Subject>, warm: usize, settings: Settings) -> Result<Self> {
        // Opening them all at once can outlast a short acquire timeout, so this tries until they are there.
        let mut attempts = 0..20;
        while let Err(error) = try_join_all((0..warm).map(|_| pool.acquire())).await {
            attempts.next().ok_or(error)?;
        }
        let workers = Semaphore::new(settings.workers.get() as usize);
        Ok(Self { pool, settings, workers, leaked: Mutex::default(), waits: Mutex::default(), holds: Mutex::default() })
    }

    /// Sends it the schedule's requests, and records what happens.
    pub async fn run(self, name: String, schedule: &Schedule) -> Run {
        let (service, started, mut samples) = (Arc::new(self), Instant::now(), Vec::new());
        let sample = || Sample { at: started.elapsed(), restarts: 0, backends: 0, gauges: service.pool.gauges() };
        let watch = async {
            loop {
                samples.push(sample());
                sleep(SAMPLE_EVERY).await;
            }
        };
        let traffic = send_on_schedule(schedule, started, |route| service.clone().handle(route.clone()));
        let requests = tokio::select! { requests = traffic => requests, never = watch => never };

        sleep(SAMPLE_EVERY).await;
        let mut last = sample();
        last.gauges.acquire_p99_ms = millis(quantile(service.waits.lock().await.iter().copied(), 0.99));
        last.gauges.leak_reports = service.pool.leak_reports();
        samples.push(last);
        let hold_p50_ms = millis(quantile(service.holds.lock().await.iter().copied(), 0.5));
        samples.iter_mut().for_each(|sample| sample.gauges.hold_p50_ms = hold_p50_ms);
        let settings = service.settings.clone();
        Run { name, settings, load_ends: schedule.duration, restart_at: None, requests, samples, log: Vec::new() }
    }

    async fn handle(self: Arc<Self>, route: Route) -> Result<Response<Bytes>> {
        let _worker = self.workers.acquire().await?;
        if route == Route::Ping {
            return Ok(Response::default());
        }
        let asked = Instant::now();
        let lease = self.pool.acquire().await;
        self.waits.lock().await.push(asked.elapsed());
        let mut lease = match lease {
            Ok(lease) => lease,
            Err(error) => {
                let body = json!({ "error": error.to_string() }).to_string();
                return Ok(Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body(body.into())?);
            }
        };
        let lent = Instant::now();
        let result = match route {
            Route::Slow { ms, .. } => lease.execute("select pg_sleep($1)", f64::from(ms) / 1e3).await,
            Route::Job { items } => lease.execute("select 1000 / $1::float8", items.into()).await,
            _ => lease.execute("select $1::float8", 1.0).await,
        };
        if result.is_err() && self.settings.bugs.contains(&Bug::Leak) {
            self.leaked.lock().await.push(lease);
        } else {
            drop(lease);
            self.holds.lock().await.push(lent.elapsed());
        }
        Ok(result.map(|()| Response::default())?)
    }
}

/// Shows progress while services run side by side, when there are too many gauges for one line.
pub async fn with_progress<T>(name: &str, expected: Duration, state: &str, work: impl Future<Output = T>) -> T {
    let mut progress = Progress::start(name, expected);
    let tick = async {
        loop {
            progress.show(state);
            sleep(Duration::from_millis(200)).await;
        }
    };
    let result = tokio::select! { result = work => result, never = tick => never };
    progress.finish("done");
    result
}
