//! How fast the pool may open connections.
//!
//! A burst of callers is usually over before a connect ends, and the connection is then not needed.
//! So the pool starts with two connects at a time, and allows more only while callers still wait.
//! After a failure it makes one attempt at a time, with a pause between them, however many wait.

use crate::time::{Moment, Nanos};

/// Two, so that one connect that hangs does not hold up the rest.
const FIRST_WINDOW: usize = 2;
/// Each success adds one, so the window doubles with each round. This fills a pool of 100 in seven rounds.
const WIDEST_WINDOW: usize = 32;
/// The pause doubles with each failure, which is *exponential backoff*. It starts at about the time of a connect.
const FIRST_BACKOFF: Nanos = Nanos::millis(10);
/// Short, because it is how long callers go on waiting after the server is back.
const LONGEST_BACKOFF: Nanos = Nanos::millis(100);
/// With nobody waiting, as when topping up to `min_idle`, there is no hurry, and a server that is down is spared.
const UNHURRIED_BACKOFF: Nanos = Nanos::seconds(2);

pub(crate) struct Pacing<E> {
    window: usize,
    failure: Option<Streak<E>>,
}

/// The latest of one or more failures in a row.
struct Streak<E> {
    /// `None` if the connect itself succeeded, and the connection then could not be cleaned.
    error: Option<E>,
    at: Moment,
    backoff: Nanos,
}

impl<E> Pacing<E> {
    pub fn new() -> Self {
        Self { window: FIRST_WINDOW, failure: None }
    }

    /// The most connects that may be in flight, not counting those that are late.
    pub fn window(&self) -> usize {
        if self.failure.is_some() { 1 } else { self.window }
    }

    pub fn next_attempt(&self, anyone_waiting: bool) -> Moment {
        match &self.failure {
            None => Moment::START,
            Some(failure) if anyone_waiting => failure.at + failure.backoff,
            Some(failure) => failure.at + UNHURRIED_BACKOFF,
        }
    }

    /// The cause, if the latest connect failed.
    pub fn last_error(&self) -> Option<&E> {
        self.failure.as_ref()?.error.as_ref()
    }

    /// This and `failed` return the earlier error. It may be a user's, and so must not be dropped under the lock.
    pub fn succeeded(&mut self, others_waiting: bool) -> Option<E> {
        self.window = if others_waiting { WIDEST_WINDOW.min(self.window + 1) } else { FIRST_WINDOW };
        self.failure.take()?.error
    }

    pub fn failed(&mut self, error: Option<E>, now: Moment) -> Option<E> {
        let backoff = self.failure.as_ref().map_or(FIRST_BACKOFF, |last| last.backoff.times(2));
        self.window = FIRST_WINDOW;
        self.failure.replace(Streak { error, at: now, backoff: backoff.min(LONGEST_BACKOFF) })?.error
    }
}
