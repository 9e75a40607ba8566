//! The handle that users hold.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use pgweir_engine::{Limit, Nanos, Place, RetireReason};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::advice::Advice;
use crate::batched::{Batched, Batcher};
use crate::builder::Builder;
use crate::connector::Engine;
use crate::instruments;
use crate::pg::driver::Diagnose;
use crate::pg::error::{BadSetting, Problem};
use crate::pg::query::Held;
use crate::{
    Diagnosis, Error, Holder, Lease, Metrics, Params, RowStream, Statement, Status, ToStatement, Transaction,
    TransactionBuilder,
};

/// A limit of `within` that is longer than this might not fit in an `Instant`.
pub(crate) const LONGEST_LIMIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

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
    /// From the methods of the same names.
    pub(crate) limit: Option<Arc<Limit>>,
    pub(crate) within: Option<Duration>,
    pub(crate) until: Option<Instant>,
}

/// The pool's tasks and leases keep the engine alive, so the engine cannot tell when its users have gone.
pub(crate) struct Handle {
    pub engine: Arc<Engine>,
    pub batcher: Batcher,
    /// For the error of a statement that misses its deadline.
    pub diagnose: Diagnose,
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
        let watched = engine.clone();
        let diagnose = Arc::new(move || instruments::shortage(&watched) as _);
        let handle = Arc::new(Handle { engine, batcher: Batcher::default(), diagnose });
        Self { handle, label: None, limit: None, within: None, until: None }
    }

    /// The same pool, with one deadline for each call made through it. The deadline counts from the call,
    /// covers the wait and the SQL together, and takes the place of `acquire_timeout` and `query_timeout`.
    ///
    /// A lease, a transaction or a stream keeps the deadline for all its statements. A statement that is
    /// still running at the deadline is cancelled, and the call returns as soon as the server says how it ended.
    ///
    /// ```no_run
    /// # async fn run(pool: pgweir::Pool) -> Result<(), pgweir::Error> {
    /// pool.within(std::time::Duration::from_millis(300)).query("select 1", &[]).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn within(&self, limit: Duration) -> Self {
        Self { within: Some(limit.min(LONGEST_LIMIT)), ..self.clone() }
    }

    /// The same pool, with one deadline for all the calls made through it, such as those of one request.
    /// It takes std's `Instant` or tokio's, and otherwise works as [`within`](Self::within) does.
    ///
    /// A view that is made from this one can have an earlier deadline, and never a later one.
    ///
    /// ```no_run
    /// # async fn run(pool: pgweir::Pool) -> Result<(), pgweir::Error> {
    /// let request = pool.until(std::time::Instant::now() + std::time::Duration::from_secs(1));
    /// request.execute("select 1", &[]).await?;
    /// request.execute("select 2", &[]).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn until(&self, deadline: impl Into<Instant>) -> Self {
        let deadline = deadline.into();
        Self { until: Some(self.until.map_or(deadline, |earlier| earlier.min(deadline))), ..self.clone() }
    }

    /// The same pool, with at most this many leases out through it, its clones and the views made from it.
    /// That is a *bulkhead*: however slow these callers are, the rest of the pool stays free for others.
    ///
    /// Each call makes a new limit, so make the view once and keep it. Callers beyond the limit wait as they
    /// would for a full pool, and `max_waiters` counts them apart from the rest. A limit of 0 refuses them all.
    ///
    /// ```no_run
    /// # async fn run(pool: pgweir::Pool) -> Result<(), pgweir::Error> {
    /// let reports = pool.limited(3);
    /// reports.query("select * from sales", &[]).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn limited(&self, most: usize) -> Self {
        Self { limit: Some(Arc::new(Limit { most, outer: self.limit.clone() })), ..self.clone() }
    }

    /// The same pool, with a label on each lease taken through it, such as a route.
    ///
    /// Reports name the label beside the line, and the queue is fair between the pairs of them. So routes or
    /// tenants are told apart, and cannot starve each other, even if they all borrow through one wrapper.
    #[must_use]
    pub fn labelled(&self, label: impl Into<Arc<str>>) -> Self {
        Self { label: Some(label.into()), ..self.clone() }
    }

    /// Borrows a connection. Callers from one line are served in the order in which they first poll this,
    /// unless the pool is overloaded: see [`QueueOrder`](crate::QueueOrder).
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
        let lease = self.handle.engine.try_acquire(request.borrower());
        if lease.is_none() {
            self.handle.engine.expect_caller();
        }
        lease.map(|lease| request.lend(lease))
    }

    /// Waits for one working connection, and then for `min_idle` of them, so that a service can fail at
    /// start-up with the cause and takes its first requests warm.
    ///
    /// # Errors
    /// A wrong password fails at once, and a server that is down after `acquire_timeout`.
    ///
    /// # Cancel safety
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn ready(&self) -> impl Future<Output = Result<(), Error>> + Send {
        let (lease, engine) = (self.acquire(), &self.handle.engine);
        async move {
            let (started, limit) =
                (Instant::now(), self.time_allowed().unwrap_or(engine.settings.acquire_timeout.duration()));
            drop(lease.await?);
            let filling = async {
                loop {
                    // Made before the look, so that a connect which ends in between is not missed.
                    let opened = engine.opened.notified();
                    let Status { total, min_idle, .. } = self.status();
                    if total >= min_idle {
                        break;
                    }
                    opened.await;
                }
            };
            let filled =
                timeout(limit.saturating_sub(started.elapsed()), engine.closing.run_until_cancelled(filling)).await;
            let late = |_| Error::new(Problem::NotFilled { limit, shortage: instruments::shortage(engine) });
            filled.map_err(late)?.ok_or_else(|| Error::new(Problem::Closed))
        }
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

    /// Runs work on a connection of its own, on the pools' threads. If it times out there, the cause is not
    /// that the caller's runtime is blocked.
    pub(crate) async fn in_background<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (engine, (mut sender, receiver)) = (&self.handle.engine, oneshot::channel());
        engine.spawn(Place::Background, async move {
            tokio::select! {
                outcome = timeout(limit, work) => drop(sender.send(outcome)),
                () = sender.closed() => {}
            }
        });
        let late = |_| Error::new(Problem::Unanswered { limit, shortage: instruments::shortage(engine) });
        receiver.await.map_err(|_| Error::new(Problem::Closed))?.map_err(late)?
    }

    /// Short reads that share a round trip when the pool is busy.
    pub fn batched(&self) -> Batched<'_> {
        Batched { pool: self }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.handle.engine.connector.instruments.name
    }

    /// How long an acquire may wait, if there is a limit.
    pub fn acquire_timeout(&self) -> Option<Duration> {
        let limit = self.handle.engine.settings.acquire_timeout;
        (limit != Nanos::FOREVER).then(|| limit.duration())
    }

    /// The gauges.
    pub fn status(&self) -> Status {
        self.handle.engine.status()
    }

    /// The counters and histograms.
    pub fn metrics(&self) -> Metrics {
        instruments::metrics(&self.handle.engine)
    }

    /// Every lease that is out, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.handle.engine.snapshot().holders()
    }

    /// Why callers are waiting, if they are, with the evidence.
    pub fn diagnose(&self) -> Diagnosis {
        self.handle.engine.connector.instruments.diagnose(&self.handle.engine.snapshot())
    }

    /// The last connect's error, if it failed.
    pub fn connect_error(&self) -> Option<Error> {
        self.handle.engine.snapshot().connect_error
    }

    /// The settings that do not suit the server. It is known, and logged, after the first connect.
    pub fn advice(&self) -> Vec<Advice> {
        self.handle.engine.connector.adviser.advice(self.status().max_size)
    }

    /// Changes `max_size`. Leases over the new limit are retired as they come back. For as long as the
    /// size is below `min_idle`, that is lowered with it.
    ///
    /// # Errors
    /// For zero.
    pub fn resize(&self, max_size: usize) -> Result<(), Error> {
        if max_size == 0 {
            return Err(Error::new(BadSetting::Zero("max_size")));
        }
        self.handle.engine.resize(max_size);
        Ok(())
    }

    /// Replaces every connection: the idle ones now, and the leased ones as they come back. Their successors
    /// look the hosts up again, so this spreads a pool over a host that has returned.
    pub fn retire_all(&self) {
        self.handle.engine.retire_all(RetireReason::Requested);
    }

    /// Refuses waiters and newcomers at once, gives leases `grace` to come back, and closes every
    /// connection. Returns the leases that were still out, whose connections it has ended.
    ///
    /// # Cancel safety
    /// Once polled, the pool stays closed. If this is dropped, leases keep their connections until
    /// they are released.
    pub async fn close(&self, grace: Duration) -> Vec<Holder> {
        self.handle.engine.close(grace.into()).await.map(|still_out| still_out.holders()).unwrap_or_default()
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.handle.engine.closing.is_cancelled()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pool").field("name", &self.name()).field("status", &self.status()).finish()
    }
}
