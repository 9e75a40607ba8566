//! The record of one run, and the figures that are read from it.

use std::time::Duration;

use anyhow::Result;
use pgweir::Cause;
use pgweir_server::{Gauges, Settings};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Outcome, Request};
use crate::report::Report;
use crate::report::units::millis;

/// The instruments at one moment.
#[derive(Clone, Debug)]
pub struct Sample {
    /// When, from the start of the run.
    pub at: Duration,
    /// How often the server has been restarted, which sets its counters back.
    pub restarts: u32,
    /// The pool's connections as the database sees them.
    pub backends: i64,
    /// What the server says.
    pub gauges: Gauges,
}

/// Everything that one run recorded.
#[derive(Clone, Debug)]
pub struct Run {
    /// Its name in the results.
    pub name: String,
    /// The server's settings.
    pub settings: Settings,
    /// When the last request could be due.
    pub load_ends: Duration,
    /// When the server was restarted.
    pub restart_at: Option<Duration>,
    /// Every request, in the order in which they were due.
    pub requests: Vec<Request>,
    /// The instruments over time. There is at least one sample.
    pub samples: Vec<Sample>,
    /// The server's log.
    pub log: Vec<(Duration, String)>,
}

/// The value that this share of them does not exceed, or the default for none.
pub fn quantile<T: PartialOrd + Copy + Default>(values: impl IntoIterator<Item = T>, share: f64) -> T {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(|left, right| left.partial_cmp(right).expect("no figure is NaN"));
    values.get(((values.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied().unwrap_or_default()
}

impl Run {
    /// The requests that ended this way.
    pub fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(move |request| request.outcome == outcome)
    }

    /// How many ended this way.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.with(outcome).count()
    }

    /// The same for one route.
    pub fn count_of(&self, route: &str, outcome: Outcome) -> usize {
        self.with(outcome).filter(|request| request.route == route).count()
    }

    /// The share of all requests that succeeded.
    pub fn success(&self) -> f64 {
        self.count(Outcome::Ok) as f64 / self.requests.len().max(1) as f64
    }

    /// Successes a second while the load lasted. Counting the drain as well would reward a backlog.
    pub fn ok_per_second(&self, counts: impl Fn(&Request) -> bool) -> f64 {
        let in_time = self.with(Outcome::Ok).filter(|request| request.ended() <= self.load_ends && counts(request));
        in_time.count() as f64 / self.load_ends.as_secs_f64()
    }

    /// The 99th percentile of latency, over the chosen requests however they ended.
    pub fn p99(&self, counts: impl Fn(&Request) -> bool) -> Duration {
        quantile(self.requests.iter().filter(|request| counts(request)).map(|request| request.latency), 0.99)
    }

    /// The gauges when most requests were holding or waiting. One moment, so that they add up.
    pub fn peak(&self) -> &Gauges {
        let pressure = |gauges: &&Gauges| gauges.active + gauges.waiting + gauges.workers_queued;
        self.samples.iter().map(|sample| &sample.gauges).max_by_key(pressure).expect("there is a sample")
    }

    /// The gauges after the load has drained.
    pub fn settled(&self) -> &Gauges {
        &self.samples.last().expect("there is a sample").gauges
    }

    /// The 99th percentile of time in acquire. After a restart, that of the worse process.
    pub fn acquire_p99(&self) -> Duration {
        Duration::from_secs_f64(
            self.last_of_each_process().map(|gauges| gauges.acquire_p99_ms).fold(0.0, f64::max) / 1e3,
        )
    }

    /// The last sample from before this time.
    pub fn just_before(&self, time: Duration) -> &Sample {
        &self.samples[self.samples.partition_point(|sample| sample.at < time).saturating_sub(1)]
    }

    /// The median time for which a lease was held under load. In the drain, clients that hang up cut leases short.
    pub fn hold_p50(&self) -> Duration {
        Duration::from_secs_f64(self.just_before(self.load_ends).gauges.hold_p50_ms / 1e3)
    }

    /// Leak warnings logged.
    pub fn leak_reports(&self) -> u64 {
        self.last_of_each_process().map(|gauges| gauges.leak_reports).sum()
    }

    /// The last reading of the cause that the pool gave most often in the final third of the load.
    pub fn diagnosis(&self) -> &Gauges {
        let is_late = |sample: &&Sample| (self.load_ends * 2 / 3..=self.load_ends).contains(&sample.at);
        let late: Vec<_> = self.samples.iter().filter(is_late).map(|sample| &sample.gauges).collect();
        let agreeing = |gauges: &&Gauges| late.iter().filter(|other| other.cause == gauges.cause).count();
        late.iter().copied().max_by_key(agreeing).unwrap_or(self.settled())
    }

    /// Whether that is this cause.
    pub fn is_diagnosed_as(&self, cause: Cause) -> bool {
        self.diagnosis().cause == Some(cause.to_string())
    }

    /// "255 sent: 120 ok, 135 rejected (503)".
    pub fn tally(&self) -> String {
        let counts = Outcome::ALL.into_iter().map(|outcome| (self.count(outcome), outcome));
        let counts: Vec<_> =
            counts.filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")).collect();
        format!("{} sent: {}", self.requests.len(), counts.join(", "))
    }

    /// The run's name, and what the pool told the last caller whom it refused.
    pub fn last_refusal(&self) -> Option<String> {
        Some(format!("{}: {}", self.name, self.with(Outcome::Rejected).last()?.error.as_ref()?))
    }

    /// Its entry in `summary.json`.
    pub fn summary(&self) -> Value {
        let four =
            |at: &Gauges| json!({ "active": at.active, "idle": at.idle, "total": at.total, "waiting": at.waiting });
        let [ok, rejected, failed, timed_out] = Outcome::ALL.map(|outcome| self.count(outcome));
        let settings = self.settings.describe().into_iter().map(|(flag, value)| (flag, Value::from(value)));
        json!({
            "name": self.name,
            "max_size": self.settings.pool,
            "settings": Value::from_iter(settings),
            "requests": {
                "sent": self.requests.len(), "ok": ok, "rejected": rejected, "failed": failed, "timed_out": timed_out,
            },
            "peak": four(self.peak()),
            "settled": four(self.settled()),
            "ok_per_s": self.ok_per_second(|_| true),
            "acquire_p99_ms": millis(self.acquire_p99()),
            "hold_p50_ms": millis(self.hold_p50()),
            "request_p99_ms": millis(self.p99(|_| true)),
            "leak_reports": self.leak_reports(),
            "diagnosis": self.diagnosis().cause,
        })
    }

    /// Adds `gauges.csv`, `requests.csv` and `server.log` for these runs.
    pub fn attach_data<'run>(report: &mut Report, runs: impl Iterator<Item = &'run Run> + Clone) -> Result<()> {
        let gauges = runs.clone().flat_map(|run| {
            run.samples.iter().map(|Sample { at, restarts, backends, gauges }| {
                (SampleRow { run: &run.name, at_ms: millis(*at), restarts: *restarts, backends: *backends }, gauges)
            })
        });
        let requests = runs.clone().flat_map(|run| {
            run.requests.iter().map(|request| RequestRow {
                run: &run.name,
                route: request.route,
                due_ms: millis(request.due),
                lag_ms: millis(request.lag),
                latency_ms: millis(request.latency),
                outcome: request.outcome,
                status: request.status.map(|status| status.as_u16()),
                error: request.error.as_deref(),
                attempt: request.attempt,
            })
        });
        let log = runs.flat_map(|run| run.log.iter().map(|(at, line)| format!("{} {at:.3?} {line}\n", run.name)));
        report.csv("gauges.csv", gauges)?.csv("requests.csv", requests)?.file("server.log", String::from_iter(log));
        Ok(())
    }

    fn last_of_each_process(&self) -> impl Iterator<Item = &Gauges> {
        let processes = self.samples.chunk_by(|earlier, later| earlier.restarts == later.restarts);
        processes.filter_map(|samples| Some(&samples.last()?.gauges))
    }
}

#[derive(Serialize)]
struct SampleRow<'run> {
    run: &'run str,
    at_ms: f64,
    restarts: u32,
    backends: i64,
}

#[derive(Serialize)]
struct RequestRow<'run> {
    run: &'run str,
    route: &'static str,
    due_ms: f64,
    lag_ms: f64,
    latency_ms: f64,
    outcome: Outcome,
    status: Option<u16>,
    error: Option<&'run str>,
    attempt: u32,
}
