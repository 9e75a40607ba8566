//! Waiting on the server, for no longer than the caller allows.
//!
//! A statement that is late is cancelled and then still waited for, since only the server can say
//! whether it was stopped or got through.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pgweir_engine::Shortage;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Driver;
use super::cancel::BETWEEN_CANCELS;
use crate::pg::error::{DbError, Error, Loss, Problem};
use crate::pg::wire::Until;

/// How long the server has to act on a cancel after `query_timeout`.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);
/// The same after a caller's own deadline, which must hold more closely. A few round trips are added.
const BRIEF_CANCEL_PATIENCE: Duration = Duration::from_millis(250);

/// The end of the time that a caller gave for its wait and all its SQL.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub at: Instant,
    pub limit: Duration,
    /// Asks the pool what it is doing, for the error.
    pub diagnose: Arc<dyn Fn() -> Arc<Shortage<Error>> + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Timer {
    query_timeout: Option<Duration>,
    /// It takes the place of `query_timeout`.
    deadline: Option<Deadline>,
    /// When the request will next be cancelled.
    due: Option<Instant>,
    /// Set at the first cancel.
    give_up_at: Option<Instant>,
    sleep: Option<Pin<Box<Sleep>>>,
    cancel: Option<JoinHandle<()>>,
}

impl Timer {
    pub fn start_request(&mut self) {
        self.give_up_at = None;
        self.restart();
    }

    fn restart(&mut self) {
        if self.give_up_at.is_none() {
            let own = self.deadline.as_ref().map(|deadline| deadline.at);
            self.due = own.or_else(|| self.query_timeout.and_then(|limit| Instant::now().checked_add(limit)));
        }
    }

    /// Whether the current request has been cancelled for being late.
    pub fn has_run_out(&self) -> bool {
        self.give_up_at.is_some()
    }

    pub fn is_cancelling(&self) -> bool {
        self.cancel.is_some()
    }

    /// A cancel that is still on its way would hit the next statement.
    pub async fn await_cancel(&mut self) {
        if let Some(cancel) = &mut self.cancel {
            cancel.await.unwrap_or_default();
            self.cancel = None;
        }
    }

    /// What it means that the server has cancelled the statement, if that was our doing.
    pub fn explain(&self, error: &DbError) -> Option<Problem> {
        self.give_up_at?;
        match &self.deadline {
            Some(deadline) => Some(deadline.missed(Some(error.clone()))),
            None => Some(Problem::QueryTimeout { limit: self.query_timeout?, error: error.clone() }),
        }
    }
}

impl Deadline {
    fn missed(&self, error: Option<DbError>) -> Problem {
        Problem::Deadline { limit: self.limit, error, shortage: (self.diagnose)() }
    }
}

impl Driver {
    pub fn set_query_timeout(&mut self, limit: Option<Duration>) {
        self.timer.query_timeout = limit;
    }

    #[inline]
    pub fn set_deadline(&mut self, deadline: Option<Deadline>) {
        self.timer.deadline = deadline;
    }

    pub fn deadline(&self) -> Option<&Deadline> {
        self.timer.deadline.as_ref()
    }

    /// Fails if the caller's deadline has passed, so that nothing is sent only to be cancelled.
    pub fn check_deadline(&self) -> Result<(), Error> {
        match self.deadline() {
            Some(deadline) if Instant::now() >= deadline.at => Err(Error::new(deadline.missed(None))),
            _ => Ok(()),
        }
    }

    /// How much longer the request may take, if there is a limit.
    pub fn time_left(&self) -> Option<Duration> {
        self.timer.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Begins another call on a stream, a `COPY` or a pipeline. `query_timeout` applies to each.
    pub fn restart_timer(&mut self) {
        // A stream that is polled again in the middle of a wait has not begun another call.
        if self.monitor.busy_since().is_none() {
            self.timer.restart();
        }
    }

    pub async fn wait(&mut self, until: Until) -> Result<(), Error> {
        self.waiting(|driver, context| driver.poll_wait(context, until)).await
    }

    /// Makes a future of a poll function that waits. If that future is dropped, the wait ends with it.
    pub(super) async fn waiting<T>(&mut self, mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>) -> T {
        struct Guard<'driver>(&'driver mut Driver);

        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.stop_waiting();
            }
        }

        let guard = Guard(self);
        poll_fn(|context| poll(guard.0, context)).await
    }

    /// This is the time that counts as running SQL.
    pub(super) fn poll_wait(&mut self, context: &mut Context<'_>, until: Until) -> Poll<Result<(), Error>> {
        self.monitor.begin_wait();
        let waited = ready!(self.poll_wire_and_timer(context, until));
        self.end_wait();
        self.check_alive()?;
        Poll::Ready(waited.map_err(|loss| self.lose(loss)))
    }

    /// Ends a wait that its caller has walked away from, if there is one.
    pub fn stop_waiting(&mut self) {
        if self.monitor.busy_since().is_some() {
            self.request.interrupted = true;
            self.end_wait();
        }
    }

    fn end_wait(&mut self) {
        self.monitor.end_wait();
        self.timer.sleep = None;
    }

    fn poll_wire_and_timer(&mut self, context: &mut Context<'_>, until: Until) -> Poll<Result<(), Loss>> {
        loop {
            // The clock is read first, because a statement that keeps sending rows never has to wait.
            if self.timer.due.is_some_and(|due| Instant::now() >= due) {
                self.cancel_late_statement()?;
            }
            if let Poll::Ready(waited) = self.wire.poll_wait(context, until) {
                return Poll::Ready(Ok(waited?));
            }
            let Some(due) = self.timer.due else { return Poll::Pending };
            ready!(self.timer.sleep.get_or_insert_with(|| Box::pin(sleep_until(due))).as_mut().poll(context));
            self.timer.sleep = None;
        }
    }

    fn cancel_late_statement(&mut self) -> Result<(), Loss> {
        let (timer, now) = (&mut self.timer, Instant::now());
        let patience = match timer.deadline {
            Some(_) => BRIEF_CANCEL_PATIENCE + 6 * self.monitor.round_trip(),
            None => CANCEL_PATIENCE,
        };
        let give_up_at = *timer.give_up_at.get_or_insert(now + patience);
        if now >= give_up_at {
            return Err(Loss::Silent);
        }
        self.monitor.claim_cancel(self.monitor.borrower());
        if timer.cancel.as_ref().is_none_or(JoinHandle::is_finished) {
            timer.cancel = Some(self.backend.send());
        }
        timer.due = Some(give_up_at.min(now + BETWEEN_CANCELS));
        Ok(())
    }
}
