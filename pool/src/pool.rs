//! The handle that users hold.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::advice::Advice;
use crate::batched::{Batched, Batcher};
use crate::builder::{Builder, check_size};
use crate::connector::PgConnector;
use crate::engine::settings::Settings;
use crate::engine::shared::Shared;
use crate::engine::state::{Refusal, State};
use crate::error::{Error, Problem};
use crate::{Diagnosis, Holder, Lease, Metrics, Params, Row, Status};

/// A pool of connections to PostgreSQL. Clones share it, and it closes when the last is dropped.
///
/// The query methods acquire a connection, run one statement and release it.
///
/// # Cancel safety
/// Any future here can be dropped at any point. A waiter gives up its place and harms no
/// connection. A statement that was sent may still commit; if it is slow, the pool cancels it.
#[derive(Clone)]
pub struct Pool(pub(crate) Arc<Handle>);

/// The pool's tasks and leases keep the engine alive, so it cannot tell when its users have gone.
pub(crate) struct Handle {
    pub engine: Arc<Shared<PgConnector>>,
    pub batcher: Batcher,
    name: Arc<str>,
    acquire_timeout: Duration,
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

    pub(crate) fn new(connector: PgConnector, settings: Settings) -> Self {
        let (name, acquire_timeout) = (settings.name.clone(), settings.acquire_timeout.duration());
        let clock = connector.clock.clone();
        let engine = Shared::new(connector, settings, clock);
        Self(Arc::new(Handle { engine, batcher: Batcher::default(), name, acquire_timeout }))
    }

    /// Borrows a connection. Callers are served in the order in which they first poll this.
    ///
    /// The calling line is what leak reports and diagnoses name. To have them name the caller of a
    /// wrapper instead, make the wrapper a `#[track_caller]` function that is not `async`.
    ///
    /// # Cancel safety
    /// Dropping this gives up its place in the queue, and passes on a connection that was on its way.
    #[inline]
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease, Error>> + Send {
        let acquire = self.0.engine.acquire(Location::caller());
        async { acquire.await.map(Lease).map_err(|refusal| self.explain(refusal)) }
    }

    /// Borrows a connection if one can be lent with no wait, no connect and no ping.
    #[track_caller]
    pub fn try_acquire(&self) -> Option<Lease> {
        self.0.engine.try_acquire(Location::caller()).map(Lease)
    }

    /// Waits for one working connection, so that a service can fail at start-up with the cause. A
    /// wrong password fails at once, and a server that is down after `acquire_timeout`.
    ///
    /// # Cancel safety
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn ready(&self) -> impl Future<Output = Result<(), Error>> + Send {
        let lease = self.acquire();
        async { lease.await.map(drop) }
    }

    #[cold]
    pub(crate) fn explain(&self, refusal: Refusal<Error>) -> Error {
        match refusal {
            Refusal::TimedOut(shortage) => Problem::TimedOut { limit: self.0.acquire_timeout, shortage }.into(),
            Refusal::QueueFull(shortage) => Problem::QueueFull(shortage).into(),
            Refusal::Connect(error) => error,
            Refusal::Closed => Problem::Closed.into(),
        }
    }

    /// See [`Connection::query`](crate::Connection::query), and [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.query(sql, params).await }
    }

    /// See [`Connection::query_one`](crate::Connection::query_one), and [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query_one(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Row, Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.query_one(sql, params).await }
    }

    /// See [`Connection::query_opt`](crate::Connection::query_opt), and [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query_opt(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.query_opt(sql, params).await }
    }

    /// See [`Connection::execute`](crate::Connection::execute), and [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn execute(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<u64, Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.execute(sql, params).await }
    }

    /// See [`Connection::batch_execute`](crate::Connection::batch_execute), and [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        let lease = self.acquire();
        async move { lease.await?.batch_execute(sql).await }
    }

    /// Short reads that share a round trip when the pool is busy.
    pub fn batched(&self) -> Batched<'_> {
        Batched { pool: self }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The gauges.
    pub fn status(&self) -> Status {
        self.0.engine.read(|state, _| state.status())
    }

    /// The counters and histograms.
    pub fn metrics(&self) -> Metrics {
        self.0.engine.read(State::metrics)
    }

    /// Every lease that is out, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.0.engine.read(State::holders)
    }

    /// Why callers are waiting, if they are, with the evidence.
    pub fn diagnose(&self) -> Diagnosis {
        self.0.engine.read(State::diagnose)
    }

    /// The settings that do not suit the server. It is known, and logged, after the first connect.
    pub fn advice(&self) -> Vec<Advice> {
        self.0.engine.connector.adviser.advice(self.status().max_size)
    }

    /// Changes `max_size`. Leases over the new limit are retired as they come back. Zero, or less
    /// than `min_idle`, is an error.
    pub fn resize(&self, max_size: usize) -> Result<(), Error> {
        check_size(max_size, self.status().min_idle)?;
        self.0.engine.update_now(|state, now, effects| state.resize(max_size, now, effects));
        Ok(())
    }

    /// Refuses waiters and newcomers at once, gives leases `grace` to come back, and closes every
    /// connection. Returns the leases that were still out, whose connections it has ended.
    ///
    /// # Cancel safety
    /// Once polled, the pool stays closed. If this is dropped, leases keep their connections until
    /// they are released.
    pub async fn close(&self, grace: Duration) -> Vec<Holder> {
        self.0.engine.close(grace).await
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.0.engine.closing.is_cancelled()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pool").field("name", &self.name()).field("status", &self.status()).finish()
    }
}
