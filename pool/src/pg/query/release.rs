//! What is done to a connection before its first borrower, and between one and the next.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::timeout;

use super::Connection;
use crate::pg::driver::{Parting, Peer};
use crate::pg::error::connect::Failure;
use crate::pg::error::{Error, Loss, Misuse};

/// An empty query does no work, so a live server answers within this however busy it is. A few round trips are added.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

impl Connection {
    /// One empty query. If that is not answered in time, the connection is lost.
    pub(crate) async fn ping(&mut self) -> Result<(), Error> {
        let limit = match self.driver.peer {
            Peer::Backend => PING_TIMEOUT + 4 * self.driver.monitor.round_trip(),
            // Even an empty query waits in the pooler's own queue for a backend.
            Peer::Pooler => self.context.connect_timeout,
        };
        let ping = async {
            self.driver.settle().await?;
            let started = Instant::now();
            self.driver.ping().await?;
            self.driver.monitor.set_round_trip(started.elapsed());
            Ok(())
        };
        timeout(limit, ping).await.unwrap_or_else(|_| Err(self.driver.lose(Loss::Silent)))
    }

    /// Ends the work of a borrower, or of the pool itself, on a connection that needs no more cleaning.
    pub(crate) fn await_next_borrower(&mut self) -> Parting {
        let parting = self.driver.end_lease();
        self.driver.timer.set_query_timeout(self.context.options.query_timeout);
        self.reuse.await_next_borrower(&mut self.driver);
        parting
    }

    /// Readies a new session for its first borrower.
    pub(crate) async fn set_up(&mut self, with_hook: bool) -> Result<(), Failure> {
        if self.reuse.is_reset_owed() {
            self.driver.settle().await.map_err(Failure::FirstQuery)?;
            self.send_preamble().await.map_err(|error| match self.driver.loss() {
                Some(Loss::ResetFailed(refusal)) => Failure::Reset(refusal.clone()),
                _ => Failure::FirstQuery(error),
            })?;
        }
        if with_hook {
            self.run_hook().await?;
        }
        self.await_next_borrower();
        Ok(())
    }

    pub(crate) async fn run_hook(&mut self) -> Result<(), Failure> {
        let Some(hook) = self.context.options.after_connect.clone() else { return Ok(()) };
        // The connection is thrown away after a panic, so nobody sees it in a broken state.
        let outcome = AssertUnwindSafe(async { hook(self).await }).catch_unwind().await;
        outcome.map_err(|panic| Failure::from_panic(&*panic))?.map_err(Failure::Hook)?;
        self.driver.settle().await.map_err(Failure::Hook)?;
        if self.in_transaction() { Err(Failure::Hook(Error::new(Misuse::HookLeftTransaction))) } else { Ok(()) }
    }
}
