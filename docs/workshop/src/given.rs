//! The types that your pool is given: its settings, a connection, its errors and its gauges.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use pgweir::BoxError;

use crate::session::{Dialer, Session};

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
    pub(crate) dialer: Dialer,
    pub(crate) on_leak: Arc<dyn Fn(&'static Location<'static>) + Send + Sync>,
}

impl Config {
    /// Settings like pgweir's defaults.
    pub(crate) fn new(dialer: Dialer, max_size: usize) -> Self {
        Self {
            max_size,
            acquire_timeout: Duration::from_secs(5),
            max_waiters: 10_000,
            leak_threshold: Duration::from_secs(10),
            max_lifetime: Duration::from_secs(30 * 60),
            ping_after: Duration::from_millis(500),
            reply_timeout: Duration::from_secs(1),
            dialer,
            on_leak: Arc::new(|site| eprintln!("the lease from {site} may have leaked")),
        }
    }

    /// Step 1: opens one new connection. Dropping the future abandons the attempt.
    ///
    /// # Errors
    /// [`Error::Database`], if the server cannot be reached or refuses.
    pub async fn connect(&self) -> Result<Connection, Error> {
        Ok(Connection(self.dialer.connect().await?))
    }

    /// Step 5: warns that the lease which was borrowed at this line of the source is overdue.
    pub fn report_leak(&self, site: &'static Location<'static>) {
        (self.on_leak)(site);
    }
}

/// One session with the server, with all that a pool needs of it. Behind it is a connection of pgweir's, or the one
/// that you write in the wire track.
pub struct Connection(pub(crate) Box<dyn Session>);

impl Connection {
    /// The id of its process on the server, which tells one connection from another.
    pub fn backend_pid(&self) -> i32 {
        self.0.backend_pid()
    }

    /// Step 6: runs SQL, and keeps no rows. If the future is dropped, the SQL may still run.
    ///
    /// # Errors
    /// [`Error::Database`], if the server refuses the SQL or the connection is lost.
    pub async fn batch_execute(&mut self, sql: &str) -> Result<(), Error> {
        self.0.run(sql).await.map(drop).map_err(Error::Database)
    }

    /// Step 6: whether an earlier call found the connection broken. It does not ask the server.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Step 6: whether the server still owes the answer to a call that was dropped. The next call waits for that.
    pub fn is_busy(&self) -> bool {
        self.0.is_busy()
    }

    /// Step 7: whether a transaction is open, or has failed. While the connection is busy, this may be out of date.
    pub fn in_transaction(&self) -> bool {
        self.0.in_transaction()
    }

    /// Step 7: cancels any running statement, and returns once the backend has ended. If the future is dropped, the
    /// socket closes at once and the statement runs on.
    pub async fn close(self) {
        self.0.close().await;
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("backend_pid", &self.backend_pid()).finish()
    }
}

/// Why `acquire` gave no connection, or why SQL failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Step 1: a connect failed, or some SQL did.
    #[error(transparent)]
    Database(#[from] BoxError),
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
