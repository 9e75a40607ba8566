//! The three types that your pool is given: its settings, its errors and its gauges.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use pgweir::{Builder, Connection};

/// A pool's settings. Each says in which step you first need it.
#[derive(Clone)]
pub struct Config {
    /// Step 1: the most connections that may be open at once.
    pub max_size: usize,
    /// Step 4: the longest that `acquire` may take.
    pub acquire_timeout: Duration,
    /// Step 4: the most callers that may wait at once.
    pub max_waiters: usize,
    /// Step 5: how long a lease may be out before it is reported.
    pub leak_threshold: Duration,
    /// Step 6: the age from which a connection is no longer lent.
    pub max_lifetime: Duration,
    /// Step 6: how long a connection may sit unused before it needs a ping.
    pub ping_after: Duration,
    /// Steps 6 and 7: how long the pool waits for the server to answer a request of the pool's own.
    pub reply_timeout: Duration,
    pub(crate) database: Builder,
    pub(crate) on_leak: Arc<dyn Fn(&'static Location<'static>) + Send + Sync>,
}

impl Config {
    /// Settings like pgweir's defaults.
    pub(crate) fn new(database: Builder, max_size: usize) -> Self {
        Self {
            max_size,
            acquire_timeout: Duration::from_secs(5),
            max_waiters: 10_000,
            leak_threshold: Duration::from_secs(10),
            max_lifetime: Duration::from_secs(30 * 60),
            ping_after: Duration::from_millis(500),
            reply_timeout: Duration::from_secs(1),
            database,
            on_leak: Arc::new(|site| eprintln!("the lease from {site} may have leaked")),
        }
    }

    /// Step 1: opens one new connection. Dropping the future abandons the attempt.
    ///
    /// # Errors
    /// [`Error::Database`], if the server cannot be reached or refuses.
    pub async fn connect(&self) -> Result<Connection, Error> {
        Ok(self.database.clone().connect().await?)
    }

    /// Step 5: warns that the lease which was borrowed at this line of the source is overdue.
    pub fn report_leak(&self, site: &'static Location<'static>) {
        (self.on_leak)(site);
    }
}

/// Why `acquire` gave no connection.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Step 1: a connect failed.
    #[error(transparent)]
    Database(#[from] pgweir::Error),
    /// Step 4: `acquire_timeout` passed. The gauges are from that moment.
    #[error("no connection within acquire_timeout ({0})")]
    TimedOut(Gauges),
    /// Step 4: `max_waiters` callers were already waiting.
    #[error("too many callers are waiting for a connection")]
    QueueFull,
}

/// Step 2: the pool at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauges {
    /// Connections that are lent out.
    pub active: usize,
    /// Connections that are open and ready to be lent.
    pub idle: usize,
    /// Connections that are open.
    pub total: usize,
    /// Callers in the queue.
    pub waiting: usize,
}

impl fmt::Display for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { active, idle, total, waiting } = self;
        write!(formatter, "active {active}, idle {idle}, total {total}, waiting {waiting}")
    }
}
