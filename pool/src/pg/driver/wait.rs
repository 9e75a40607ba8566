//! Waiting on the server. Only this counts as time in SQL, and only here is the [`Timer`](super::Timer) obeyed.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::Driver;
use crate::pg::error::{Error, Loss};
use crate::pg::wire::Until;

impl Driver {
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
        self.timer.end_wait();
    }

    fn poll_wire_and_timer(&mut self, context: &mut Context<'_>, until: Until) -> Poll<Result<(), Loss>> {
        loop {
            // The clock is read first, because a statement that keeps sending rows never has to wait.
            self.timer.enforce(&self.monitor)?;
            if let Poll::Ready(waited) = self.wire.poll_wait(context, until) {
                return Poll::Ready(Ok(waited?));
            }
            ready!(self.timer.poll_due(context));
        }
    }
}
