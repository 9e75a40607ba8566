//! Recognises a request that acquires several times, once for each of its statements.
//!
//! Such a request wastes its early steps if it gives up at a later one, and nothing in a single
//! acquire shows that. The only sign is that one task releases a lease and at once asks for another.
//! A worker that loops over separate jobs looks the same, and is treated the same.

use std::collections::VecDeque;

use tokio::task;

use crate::time::{Moment, Nanos};

/// A task that acquires again within this time is taken to be going straight on.
const GAP: Nanos = Nanos::millis(100);
const REMEMBERED: usize = 64;

struct Release {
    task: task::Id,
    at: Moment,
    request_since: Moment,
}

/// The latest releases, oldest first.
pub(crate) struct Steps(VecDeque<Release>);

impl Steps {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(REMEMBERED))
    }

    pub fn released(&mut self, task: Option<task::Id>, request_since: Moment, now: Moment) {
        while self.0.len() == REMEMBERED || self.0.front().is_some_and(|release| now - release.at > GAP) {
            self.0.pop_front();
        }
        self.0.extend(task.map(|task| Release { task, at: now, request_since }));
    }

    /// If this task is going straight on from a release, returns when its request began.
    pub fn arrived(&mut self, task: Option<task::Id>, now: Moment) -> Option<Moment> {
        let place = self.0.iter().rposition(|release| Some(release.task) == task)?;
        let release = self.0.remove(place)?;
        (now - release.at <= GAP).then_some(release.request_since)
    }
}
