//! The handle that users hold.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::advice::Advice;
use crate::batched::{Batched, Batcher};
use crate::builder::{Builder, check_size};
use crate::connector::Engine;
use crate::pg::query::Held;
use crate::{
    Diagnosis, Error, Holder, Lease, Metrics, Params, RowStream, Statement, Status, ToStatement, Transaction,
    TransactionBuilder,
};

/// A limit of `within` that is longer than this might not fit in an `Instant`.
const LONGEST_LIMIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A pool of connections to PostgreSQL. Clones share it, and it closes when the last is dropped.
///
/// The query methods acquire a connection, run one statement and release it. The pool can be used
/// from any tokio runtime, and from several at once.
///
/// # Cancel safety
/// Any future here can be dropped at any point. A waiter gives up its place and harms no
/// connection. A statement that was sent may still commit; if it is slow, the pool cancels it.
#[derive(Clone)]
pub struct Pool {
    pub(crate) handle: Arc<Handle>,
    /// From [`labelled`](Self::labelled).
    pub(crate) label: Option<Arc<str>>,
    /// From [`within`](Self::within).
    pub(crate) limit: Option<Duration>,
}

/// The pool's tasks and leases keep the engine alive, so the engine cannot tell when its users have gone.
pub(crate) struct Handle {
    pub engine: Arc<Engine>,
    pub batcher: Batcher,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.begin_close();
    }
}

impl Pool {
    /// Starts from a connection string as `psql` takes it: `postgres://user@host/db`, or
    /// `host=... dbname=...`. What it leaves out comes from the `PG*` variables and `.pgpass`.
    pub fn builder(connection_string: impl Into<String>) -> Builder {
        Builder::new(connection_string.into())
    }

    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { handle: Arc::new(Handle { engine, batcher: Batcher::default() }), label: None, limit: None }
    }

    /// The same pool, with one deadline for each call made through it. The deadline counts from the call,
    /// covers the wait and the SQL together, and takes the place of `acquire_timeout` and `query_timeout`.
    ///
    /// A lease, a transaction or a stream keeps the deadline for all its statements. Under overload
    /// the queue passes over a caller whose deadline is too near for its work, so a
    /// [`TimedOut`](crate::ErrorKind::TimedOut) may come early. A statement that is still running at
    /// the deadline is cancelled, and the call returns as soon as the server says how it ended.
    ///
    /// ```no_run
    /// # async fn run(pool: pgweir::Pool) -> Result<(), pgweir::Error> {
    /// pool.within(std::time::Duration::from_millis(300)).query("select 1", &[]).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn within(&self, limit: Duration) -> Self {
        Self { limit: Some(limit.min(LONGEST_LIMIT)), ..self.clone() }
    }

    /// The same pool, with a label on each lease taken through it, such as a route.
    ///
    /// Reports name the label beside the line, and the pool keeps a history for each pair of them. So
    /// callers can be told apart even if they all borrow through one wrapper.
    #[must_use]
    pub fn labelled(&self, label: impl Into<Arc<str>>) -> Self {
        Self { label: Some(label.into()), ..self.clone() }
    }

    /// Borrows a connection. Callers are served in the order in which they first poll this, unless
    /// the pool is overloaded: see [`QueueOrder`](crate::QueueOrder).
    ///
    /// The calling line is what leak reports and diagnoses name. A wrapper can use
    /// [`labelled`](Self::labelled), or be a `#[track_caller]` function that is not `async`.
    ///
    /// # Errors
    /// [`TimedOut`](crate::ErrorKind::TimedOut) or [`QueueFull`](crate::ErrorKind::QueueFull), with the
    /// diagnosis. [`Connect`](crate::ErrorKind::Connect) if the login is refused, and
    /// [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Cancel safety
    /// Dropping this gives up its place in the queue, and passes on a connection that was on its way.
    #[inline]
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease, Error>> + Send {
        self.request(Location::caller()).acquire()
    }

    /// Borrows a connection if one can be lent with no wait, no connect and no ping. If not, the pool
    /// gets one ready if it can, so that a later try may succeed.
    #[track_caller]
    pub fn try_acquire(&self) -> Option<Lease> {
        let request = self.request(Location::caller());
        self.handle.engine.try_acquire(request.borrower()).map(|lease| request.lend(lease))
    }

    /// Waits for one working connection, so that a service can fail at start-up with the cause.
    ///
    /// # Errors
    /// A wrong password fails at once, and a server that is down after `acquire_timeout`.
    ///
    /// # Cancel safety
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn ready(&self) -> impl Future<Output = Result<(), Error>> + Send {
        let lease = self.acquire();
        async { lease.await.map(drop) }
    }

    /// Starts a transaction that owns its lease, so that a function can return it.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    ///
    /// # Cancel safety
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send + use<> {
        self.build_transaction().start()
    }

    /// The same, with an isolation level, an access mode, settings or retries.
    #[track_caller]
    pub fn build_transaction(&self) -> TransactionBuilder<'static> {
        let (pool, site) = (self.clone(), Location::caller());
        TransactionBuilder::on_lease(Box::pin(
            async move { Ok(Held::Owned(Box::new(pool.request(site).acquire().await?))) },
        ))
    }

    /// Like [`Connection::query_stream`](crate::Connection::query_stream). The stream owns its lease,
    /// so it can be returned, or be the body of an HTTP response.
    ///
    /// # Errors
    /// As there, and as for [`acquire`](Self::acquire). A statement that opens a transaction ends in an error.
    #[track_caller]
    pub fn query_stream(
        &self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<RowStream<'static>, Error>> + Send {
        let lease = self.acquire();
        async move { RowStream::start(Held::Owned(Box::new(lease.await?)), sql.to_sql_source(), params).await }
    }

    /// See [`Connection::prepare`](crate::Connection::prepare).
    ///
    /// # Errors
    /// As there, and as for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn prepare(&self, sql: &str) -> impl Future<Output = Result<Statement, Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.prepare(sql).await }
    }

    /// Short reads that share a round trip when the pool is busy.
    pub fn batched(&self) -> Batched<'_> {
        Batched { pool: self }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.handle.engine.settings().name
    }

    /// How long an acquire may wait, if there is a limit.
    pub fn acquire_timeout(&self) -> Option<Duration> {
        let limit = self.handle.engine.settings().acquire_timeout;
        (limit != pgweir_engine::Nanos::FOREVER).then(|| limit.duration())
    }

    /// The gauges.
    pub fn status(&self) -> Status {
        self.handle.engine.status()
    }

    /// The counters and histograms.
    pub fn metrics(&self) -> Metrics {
        let mut metrics = self.handle.engine.metrics();
        metrics.statement = self.handle.engine.connector().dialer.context.log.timings();
        metrics
    }

    /// Every lease that is out, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.handle.engine.holders()
    }

    /// Why callers are waiting, if they are, with the evidence.
    pub fn diagnose(&self) -> Diagnosis {
        self.handle.engine.diagnose()
    }

    /// The last connect's error, if it failed.
    pub fn connect_error(&self) -> Option<Error> {
        self.handle.engine.examine_now().connect_error.clone()
    }

    /// The settings that do not suit the server. It is known, and logged, after the first connect.
    pub fn advice(&self) -> Vec<Advice> {
        self.handle.engine.connector().adviser.advice(self.status().max_size)
    }

    /// Changes `max_size`. Leases over the new limit are retired as they come back.
    ///
    /// # Errors
    /// For zero, or less than `min_idle`.
    pub fn resize(&self, max_size: usize) -> Result<(), Error> {
        check_size(max_size, self.status().min_idle).map_err(Error::new)?;
        self.handle.engine.resize(max_size);
        Ok(())
    }

    /// Refuses waiters and newcomers at once, gives leases `grace` to come back, and closes every
    /// connection. Returns the leases that were still out, whose connections it has ended.
    ///
    /// # Cancel safety
    /// Once polled, the pool stays closed. If this is dropped, leases keep their connections until
    /// they are released.
    pub async fn close(&self, grace: Duration) -> Vec<Holder> {
        self.handle.engine.close(grace.into()).await
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.handle.engine.closing().is_cancelled()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pool").field("name", &self.name()).field("status", &self.status()).finish()
    }
}
