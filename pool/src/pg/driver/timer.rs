//! The time that a request is allowed, and the cancel that enforces it.
//!
//! A statement that is late is cancelled and then still waited for, since only the server can say
//! whether it was stopped or got through.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep_until};

use super::cancel::BETWEEN_CANCELS;
use super::monitor::Monitor;
use crate::pg::error::{DbError, Error, Loss, Problem, Shortage};

/// How long the server has to act on a cancel after `query_timeout`.
const CANCEL_GRACE: Duration = Duration::from_secs(2);
/// The same after a caller's own deadline, which must hold more closely. A few round trips are added.
const BRIEF_CANCEL_GRACE: Duration = Duration::from_millis(250);

/// The end of the time that a caller gave for its wait and all its SQL.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub at: Instant,
    pub limit: Duration,
    /// Asks the pool what it is doing, for the error.
    pub diagnose: Diagnose,
}

pub(crate) type Diagnose = Arc<dyn Fn() -> Arc<dyn Shortage> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Timer {
    query_timeout: Option<Duration>,
    /// It takes the place of `query_timeout`.
    deadline: Option<Deadline>,
    /// When the request will next be cancelled.
    due: Option<Instant>,
    /// Set at the first cancel.
    give_up_at: Option<Instant>,
    /// The pool at that moment, if there is a deadline. By the time of the error, the statement has stopped.
    pool_as_met: Option<Arc<dyn Shortage>>,
    sleep: Option<Pin<Box<Sleep>>>,
    cancel: Option<JoinHandle<()>>,
}

impl Timer {
    pub fn set_query_timeout(&mut self, limit: Option<Duration>) {
        self.query_timeout = limit;
    }

    #[inline]
    pub fn set_deadline(&mut self, deadline: Option<Deadline>) {
        self.deadline = deadline;
    }

    pub fn deadline(&self) -> Option<&Deadline> {
        self.deadline.as_ref()
    }

    /// Fails if the caller's deadline has passed, so that nothing is sent only to be cancelled.
    pub fn check_deadline(&self) -> Result<(), Error> {
        match self.deadline() {
            Some(deadline) if Instant::now() >= deadline.at => Err(Error::new(Problem::Deadline {
                limit: deadline.limit,
                error: None,
                shortage: (deadline.diagnose)(),
            })),
            _ => Ok(()),
        }
    }

    /// How much longer the request may take, if there is a limit.
    pub fn time_left(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub(super) fn start_request(&mut self) {
        (self.give_up_at, self.pool_as_met) = (None, None);
        self.restart();
    }

    pub(super) fn restart(&mut self) {
        if self.give_up_at.is_none() {
            let own = self.deadline.as_ref().map(|deadline| deadline.at);
            self.due = own.or_else(|| self.query_timeout.and_then(|limit| Instant::now().checked_add(limit)));
        }
    }

    /// Whether the current request has been cancelled for being late.
    pub fn has_run_out(&self) -> bool {
        self.give_up_at.is_some()
    }

    pub(super) fn is_cancelling(&self) -> bool {
        self.cancel.is_some()
    }

    /// A cancel that is still on its way would hit the next statement.
    pub(super) async fn await_cancel(&mut self) {
        if let Some(cancel) = &mut self.cancel {
            cancel.await.unwrap_or_default();
            self.cancel = None;
        }
    }

    /// What it means that the server has cancelled the statement, if that was our doing.
    pub(super) fn explain(&self, error: &DbError) -> Option<Problem> {
        self.give_up_at?;
        match self.deadline.as_ref().zip(self.pool_as_met.clone()) {
            Some((deadline, shortage)) => {
                Some(Problem::Deadline { limit: deadline.limit, error: Some(error.clone()), shortage })
            }
            None => Some(Problem::QueryTimeout { limit: self.query_timeout?, error: error.clone() }),
        }
    }

    /// Cancels the request if it is late, and fails if cancelling has not helped.
    pub(super) fn enforce(&mut self, monitor: &Monitor) -> Result<(), Loss> {
        let Some(now) = self.due.and_then(|due| Some(Instant::now()).filter(|now| *now >= due)) else { return Ok(()) };
        let grace = if self.deadline.is_some() { BRIEF_CANCEL_GRACE + 6 * monitor.round_trip() } else { CANCEL_GRACE };
        let give_up_at = *self.give_up_at.get_or_insert(now + grace);
        if now >= give_up_at {
            return Err(Loss::Silent);
        }
        if let Some(deadline) = &self.deadline {
            self.pool_as_met.get_or_insert_with(&*deadline.diagnose);
        }
        if self.cancel.as_ref().is_none_or(JoinHandle::is_finished) {
            self.cancel = monitor.claim_cancel(monitor.borrower()).map(|key| key.send());
        }
        self.due = Some(give_up_at.min(now + BETWEEN_CANCELS));
        Ok(())
    }

    /// Ready when it is time to [`enforce`](Self::enforce) again.
    pub(super) fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(due) = self.due else { return Poll::Pending };
        ready!(self.sleep.get_or_insert_with(|| Box::pin(sleep_until(due))).as_mut().poll(context));
        self.end_wait();
        Poll::Ready(())
    }

    pub(super) fn end_wait(&mut self) {
        self.sleep = None;
    }
}
