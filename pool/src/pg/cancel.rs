//! Stopping a statement on the server.
//!
//! Closing the socket does not do it. A cancel goes over a second connection, names a backend and
//! not a statement, and hits whatever is running when it lands. Nothing shows that it is spent, so
//! a connection that has been cancelled is never given to another user.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::message::frontend;
use tokio::time::{sleep, timeout};

use super::connect::dial::Route;
use super::connect::error::{ConnectError, Failure};
use super::monitor::Monitor;
use super::wire::{Until, Wire};
use crate::error::Error;

/// A backend that is running nothing ends sooner than this, and then needs no cancel.
const BEFORE_FIRST_CANCEL: Duration = Duration::from_millis(20);
/// A cancel that lands just before its statement starts is lost, so it is repeated.
pub(crate) const BETWEEN_CANCELS: Duration = Duration::from_millis(200);
/// The most that one cancel of the connection's own may take.
pub(crate) const CANCEL_LIMIT: Duration = Duration::from_millis(1_500);

/// The address that was really connected to, and the secret that the backend gave.
pub(crate) struct CancelKey {
    pub route: Route,
    pub process_id: i32,
    pub secret: i32,
}

impl CancelKey {
    /// Returns when the server has closed the second connection, by which time it has acted.
    ///
    /// It runs in a task of its own, so that it is never cut short: PgBouncer 1.18 can crash if a
    /// cancel's socket is closed before it has been passed on.
    pub async fn cancel(self: &Arc<Self>, limit: Duration) -> Result<(), Failure> {
        let key = self.clone();
        let sending = tokio::spawn(timeout(limit, async move {
            let mut wire = Wire::new(key.route.open().await?);
            frontend::cancel_request(key.process_id, key.secret, &mut wire.output);
            while wire.wait(Until::Read).await.is_ok() {
                wire.discard_input();
            }
            Ok(())
        }));
        sending.await.map_err(std::io::Error::from)?.unwrap_or(Err(Failure::TimedOut(limit)))
    }

    /// Cancels again and again until `ended` does. The caller limits the time.
    pub async fn cancel_until(self: &Arc<Self>, ended: impl Future<Output = ()>) {
        let cancelling = async {
            sleep(BEFORE_FIRST_CANCEL).await;
            loop {
                self.cancel(CANCEL_LIMIT).await.ok();
                sleep(BETWEEN_CANCELS).await;
            }
        };
        tokio::select! {
            biased;
            () = ended => {}
            () = cancelling => {}
        }
    }
}

/// Cancels a connection's running statement from another task.
///
/// It is good until the lease that it came from is released, and does nothing after that.
#[derive(Clone)]
pub struct CancelToken {
    pub(super) monitor: Arc<Monitor>,
    pub(super) user: u64,
    pub(super) timeout: Duration,
}

impl CancelToken {
    /// Asks the server to stop the running statement, which then fails with SQLSTATE `57014`. If
    /// none is running, nothing is stopped. The pool retires the connection on release.
    ///
    /// # Cancel safety
    /// Once this has been polled, the request is sent even if it is dropped.
    pub async fn cancel_query(&self) -> Result<(), Error> {
        let Some(key) = self.monitor.claim_cancel(self.user) else { return Ok(()) };
        key.cancel(self.timeout).await.map_err(|failure| ConnectError::single(&key.route.peer, failure).into())
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CancelToken").finish_non_exhaustive()
    }
}
