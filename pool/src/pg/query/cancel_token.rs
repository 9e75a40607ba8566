//! Cancelling a statement from another task.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Connection;
use crate::pg::driver::Monitor;
use crate::pg::error::Error;
use crate::pg::error::connect::{ConnectError, Failure};

/// Cancels a connection's running statement from another task.
///
/// It is good until the lease that it came from is released, and does nothing after that.
#[derive(Clone)]
pub struct CancelToken {
    monitor: Arc<Monitor>,
    borrower: u64,
    timeout: Duration,
}

impl Connection {
    /// A handle with which another task can cancel the running statement.
    pub fn cancel_token(&mut self) -> CancelToken {
        self.reuse.begin_use();
        let monitor = self.driver.monitor.clone();
        CancelToken { borrower: monitor.borrower(), monitor, timeout: self.context.connect_timeout }
    }
}

impl CancelToken {
    /// Asks the server to stop the running statement, which then fails with SQLSTATE `57014`. If
    /// none is running, nothing is stopped. The pool retires the connection on release.
    ///
    /// # Errors
    /// If the server cannot be reached within `connect_timeout`.
    ///
    /// # Cancel safety
    /// Once this has been polled, the request is sent even if it is dropped.
    pub async fn cancel_query(&self) -> Result<(), Error> {
        let Some(key) = self.monitor.claim_cancel(self.borrower) else { return Ok(()) };
        let sent = key.cancel(self.timeout).await.unwrap_or_else(|lost| Err(Failure::Io(lost.into())));
        sent.map_err(|failure| Error::new(ConnectError::single(&key.route.peer, failure)))
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CancelToken").finish_non_exhaustive()
    }
}
