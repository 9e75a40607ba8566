//! The load generator. Every request that it sends ends in exactly one [`Outcome`].

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use hyper::header::RETRY_AFTER;
use hyper::{Response, StatusCode};
use pgweir_server::Route;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::http::{self, Client};
use super::{RETRY_PAUSE, Schedule};

/// For the database's connections, the listeners and the rest.
const SPARE_FILES: usize = 128;
const CLOSED_LOOP_TIMEOUT: Duration = Duration::from_secs(60);

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It got a 200.
    Ok,
    /// It got a 503.
    Rejected,
    /// It got another status, or lost its connection.
    Failed,
    /// Its client gave up.
    TimedOut,
}

impl Outcome {
    /// Every outcome.
    pub const ALL: [Self; 4] = [Self::Ok, Self::Rejected, Self::Failed, Self::TimedOut];
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ok => "ok",
            Self::Rejected => "rejected (503)",
            Self::Failed => "failed",
            Self::TimedOut => "client timeout",
        })
    }
}

/// What became of one request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The route's name.
    pub route: &'static str,
    /// 1, or more for a retry. Each attempt is a request of its own.
    pub attempt: u32,
    /// When it should have been sent, from the start of the run.
    pub due: Duration,
    /// How late the generator sent it.
    pub lag: Duration,
    /// From when it was due to when it ended, so that a late generator cannot flatter the server.
    pub latency: Duration,
    /// How it ended.
    pub outcome: Outcome,
    /// The HTTP status, if a response came.
    pub status: Option<StatusCode>,
    /// Whether the response said when to try again.
    pub retry_after: bool,
    /// What went wrong, in the server's words or the client's.
    pub error: Option<String>,
}

impl Request {
    /// When it ended, from the start of the run.
    pub fn ended(&self) -> Duration {
        self.due + self.latency
    }

    async fn record(
        route: &'static str,
        started: Instant,
        due: Duration,
        patience: Duration,
        exchange: impl Future<Output = Result<Response<Bytes>>>,
    ) -> Self {
        let lag = (started + due).elapsed();
        let (outcome, response, error) = match timeout_at(started + due + patience, exchange).await {
            Err(_) => (Outcome::TimedOut, None, None),
            Ok(Err(error)) => (Outcome::Failed, None, Some(format!("{error:#}"))),
            Ok(Ok(response)) if response.status().is_success() => (Outcome::Ok, Some(response), None),
            Ok(Ok(response)) => {
                let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
                let rejected = response.status() == StatusCode::SERVICE_UNAVAILABLE;
                let outcome = if rejected { Outcome::Rejected } else { Outcome::Failed };
                (outcome, Some(response), body["error"].as_str().map(str::to_owned))
            }
        };
        let status = response.as_ref().map(Response::status);
        let retry_after = response.is_some_and(|response| response.headers().contains_key(RETRY_AFTER));
        Self { route, attempt: 1, due, lag, latency: (started + due).elapsed(), outcome, status, retry_after, error }
    }
}

/// What to send.
#[derive(Clone, Debug)]
pub enum Load {
    /// Each request goes when it is due, whatever became of the others. This is how users behave.
    Open(Schedule),
    /// Each client calls `/work` again as soon as it has an answer. This finds the greatest throughput.
    #[allow(missing_docs)]
    Closed { clients: usize, warm_up: Duration, duration: Duration },
}

impl Load {
    pub(super) fn duration(&self) -> Duration {
        match self {
            Self::Open(schedule) => schedule.duration,
            Self::Closed { duration, .. } => *duration,
        }
    }

    /// How long to go on watching after the last answer. Clients that hung up leave the pool work to do.
    pub(super) fn settling_time(&self) -> Duration {
        match self {
            Self::Open(_) => Duration::from_secs(1),
            Self::Closed { .. } => Duration::ZERO,
        }
    }

    /// Raises the open-file limit, which a server that is started afterwards inherits.
    pub fn ensure_enough_files(&self) -> Result<()> {
        let needed = SPARE_FILES
            + match self {
                Self::Open(schedule) => schedule.most_in_flight(),
                Self::Closed { clients, .. } => *clients,
            };
        let (limit, needed) = (getrlimit(Resource::Nofile), needed as u64);
        let enough = limit.current.is_none_or(|current| current >= needed)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit }).is_ok();
        ensure!(
            enough,
            "this load needs {needed} open files, over the hard limit (ulimit -Hn); raise it or lower the rate"
        );
        Ok(())
    }

    pub(super) async fn warm_up(&self, address: SocketAddr) -> Result<()> {
        if let Self::Closed { clients, warm_up, .. } = self {
            send_in_loops(*clients, *warm_up, Instant::now(), address).await?;
        }
        Ok(())
    }

    /// Returns when every request has ended.
    pub async fn send(&self, started: Instant, address: &Cell<SocketAddr>) -> Result<Vec<Request>> {
        match self {
            Self::Closed { clients, duration, .. } => send_in_loops(*clients, *duration, started, address.get()).await,
            Self::Open(schedule) => {
                let exchange = |route: &Route| {
                    let (address, path) = (address.get(), route.to_string());
                    async move { http::get(address, &path).await }
                };
                Ok(send_on_schedule(schedule, started, exchange).await)
            }
        }
    }
}

/// Starts each exchange when it is due, and returns when all have ended. Retries stop when the load ends.
pub async fn send_on_schedule<Exchange>(
    schedule: &Schedule,
    started: Instant,
    exchange: impl Fn(&Route) -> Exchange,
) -> Vec<Request>
where
    Exchange: Future<Output = Result<Response<Bytes>>> + Send + 'static,
{
    // Each entry is when an attempt is due, which arrival it is for, and its number. The soonest is on top.
    let first_attempts = schedule.arrivals.iter().enumerate().map(|(arrival, (due, _))| Reverse((*due, arrival, 1)));
    let mut to_send = BinaryHeap::from_iter(first_attempts);
    let (mut in_flight, mut requests) = (JoinSet::new(), Vec::new());
    loop {
        let next_due = to_send.peek().map(|Reverse((due, ..))| *due);
        tokio::select! {
            () = sleep_until(started + next_due.unwrap_or_default()), if next_due.is_some() => {
                let Reverse((due, arrival, attempt)) = to_send.pop().expect("one is due");
                let (_, route) = &schedule.arrivals[arrival];
                let request = Request::record(route.name(), started, due, schedule.client_timeout, exchange(route));
                in_flight.spawn(async move { (arrival, Request { attempt, ..request.await }) });
            }
            Some(ended) = in_flight.join_next() => {
                let (arrival, request) = ended.expect("an exchange does not panic");
                let again_at = request.ended() + RETRY_PAUSE;
                let may_retry = request.attempt <= schedule.retries && again_at < schedule.duration;
                if may_retry && matches!(request.outcome, Outcome::TimedOut | Outcome::Rejected) {
                    to_send.push(Reverse((again_at, arrival, request.attempt + 1)));
                }
                requests.push(request);
            }
            else => break,
        }
    }
    sleep_until(started + schedule.duration).await;
    requests.sort_by_key(|request| request.due);
    requests
}

async fn send_in_loops(
    clients: usize,
    duration: Duration,
    started: Instant,
    address: SocketAddr,
) -> Result<Vec<Request>> {
    let client = || async move {
        let (mut client, mut requests, path) = (Client::connect(address).await?, Vec::new(), Route::Work.to_string());
        while started.elapsed() < duration {
            let (route, due) = (Route::Work.name(), started.elapsed());
            requests.push(Request::record(route, started, due, CLOSED_LOOP_TIMEOUT, client.get(&path)).await);
        }
        anyhow::Ok(requests)
    };
    let by_client = JoinSet::from_iter((0..clients).map(|_| client())).join_all().await;
    let mut requests = by_client.into_iter().collect::<Result<Vec<_>>>()?.concat();
    requests.sort_by_key(|request| request.due);
    Ok(requests)
}
