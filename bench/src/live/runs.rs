//! A *run* is the time for which the faults and the levers stay as they are. Its figures cover its last few seconds.

use std::collections::VecDeque;
use std::time::Duration;

use pgweir::Status;
use tokio::time::Instant;

use super::faults::{Crowd, Fault};
use super::history::WINDOW;
use super::levers::Levers;
use super::load::Ended;
use crate::harness::quantile;

/// A goal is judged after this long. Sooner, a leak would not yet have emptied the largest pool.
pub(super) const SETTLES_AFTER: Duration = WINDOW.saturating_mul(2);
/// The share of a goal's requests that must be answered.
pub(super) const ENOUGH: f64 = 0.95;

pub(super) struct Run {
    pub number: usize,
    pub faults: Vec<&'static Fault>,
    pub levers: Levers,
    pub status: Status,
    pub acquire_p99: Option<Duration>,
    pub age: Duration,
    started: Instant,
    requests: VecDeque<Ended>,
}

impl Run {
    pub fn new(number: usize, faults: Vec<&'static Fault>, levers: Levers, status: Status) -> Self {
        let (started, (acquire_p99, age, requests)) = (Instant::now(), Default::default());
        Self { number, faults, levers, status, acquire_p99, age, started, requests }
    }

    pub fn update(&mut self, status: Status, acquire_p99: Option<Duration>, ended: Vec<Ended>) {
        (self.status, self.acquire_p99, self.age) = (status, acquire_p99, self.started.elapsed());
        self.requests.extend(ended);
        self.requests.retain(|request| request.at >= self.started && request.at.elapsed() <= WINDOW);
    }

    pub fn is_judged(&self) -> bool {
        self.age >= SETTLES_AFTER
    }

    /// Over all requests, however they ended.
    pub fn request_p99(&self) -> Option<Duration> {
        (!self.requests.is_empty()).then(|| quantile(self.requests.iter().map(|request| request.took), 0.99))
    }

    /// The share of one crowd's requests that were answered, or of all. There is none if no request has ended.
    pub fn answered(&self, crowd: Option<&Crowd>) -> Option<f64> {
        let theirs = || self.requests.iter().filter(|it| crowd.is_none_or(|crowd| std::ptr::eq(it.crowd, crowd)));
        let all = theirs().count();
        (all > 0).then(|| theirs().filter(|request| request.is_answered).count() as f64 / all as f64)
    }

    pub fn meets(&self, fault: &Fault) -> bool {
        self.answered(Some(fault.goal)).is_some_and(|share| share >= ENOUGH)
    }
}
