//! Recognises a request that acquires several times, once for each of its statements.
//!
//! Such a request wastes its early steps if it gives up at a later one, and nothing in a single
//! acquire shows that. The only sign is that one task releases a lease and at once asks for another.
//! A worker that loops over separate jobs does the same. But when it gives up on one job it comes
//! back for the next, while a request that gives up is gone.

use std::collections::VecDeque;

use tokio::task;

use crate::time::{Moment, Nanos};

/// A task that acquires again within this time is taken to be going straight on.
const GAP: Nanos = Nanos::millis(100);
const REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Released,
    GaveUp,
}

struct Departure {
    task: task::Id,
    ending: Ending,
    at: Moment,
    request_since: Moment,
}

/// The tasks that have lately left the pool, oldest first.
pub(crate) struct Steps(VecDeque<Departure>);

impl Steps {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(REMEMBERED))
    }

    pub fn left(&mut self, task: Option<task::Id>, ending: Ending, request_since: Moment, now: Moment) {
        self.0.extend(task.map(|task| Departure { task, ending, at: now, request_since }));
    }

    /// If this task is going straight on from a release, returns when its request began.
    pub fn arrived(&mut self, task: Option<task::Id>) -> Option<Moment> {
        let place = self.0.iter().rposition(|departure| Some(departure.task) == task)?;
        let departure = self.0.remove(place)?;
        (departure.ending == Ending::Released).then_some(departure.request_since)
    }

    /// Forgets old departures, up to the next task that gave up and has not come back. Returns how
    /// long its request had lasted.
    pub fn next_lost_request(&mut self, now: Moment) -> Option<Nanos> {
        while self.0.len() >= REMEMBERED || now - self.0.front()?.at > GAP {
            let departure = self.0.pop_front()?;
            if departure.ending == Ending::GaveUp {
                return Some(departure.at - departure.request_since);
            }
        }
        None
    }
}
