//! One caller's request for a connection, with its line, its label and its deadline.

use std::sync::Arc;
use std::time::Duration;

use pgweir_engine::{Acquire, Borrower, Refusal, Site};
use tokio::time::Instant;
use tracing::field::{Empty, debug};
use tracing::{Level, Span};

use crate::connector::{PgConnector, explain};
use crate::pg::driver::Deadline;
use crate::{Connection, Error, Lease, Pool};

#[derive(Clone, Copy)]
pub(crate) struct Request<'pool> {
    pool: &'pool Pool,
    site: Site,
    /// Fixed once, so that it holds over all the acquires that a batched read may need.
    pub deadline: Option<Instant>,
}

impl Pool {
    #[inline]
    pub(crate) fn request(&self, site: Site) -> Request<'_> {
        Request { pool: self, site, deadline: self.limit.map(|limit| Instant::now() + limit) }
    }
}

impl Request<'_> {
    #[inline]
    pub async fn acquire(self) -> Result<Lease, Error> {
        // It lasts until this function ends, and so a trace shows the wait apart from the SQL. Even a
        // disabled span takes a tenth of the time of an acquire, so none is made if nobody listens.
        let span = if tracing::level_enabled!(Level::INFO) { Some(self.span()) } else { None };
        match self.join_queue().await {
            Ok(lease) => Ok(self.lend(lease)),
            Err(refusal) => {
                let error = self.explain(refusal);
                if let Some(span) = &span {
                    span.record("otel.status_code", "ERROR").record("error.type", debug(error.kind()));
                }
                Err(error)
            }
        }
    }

    fn span(&self) -> Span {
        tracing::info_span!(
            target: "pgweir::acquire",
            "acquire",
            otel.status_code = Empty,
            db.system.name = "postgresql",
            db.client.connection.pool.name = self.pool.name(),
            label = self.pool.label.as_deref(),
            "error.type" = Empty,
        )
    }

    #[inline]
    pub fn borrower(&self) -> Borrower {
        Borrower::current(self.site, self.pool.label.as_ref())
    }

    /// Out of line, copying the future that this returns takes a tenth of the time of an acquire.
    #[inline(always)]
    pub fn join_queue(&self) -> Acquire<'_, PgConnector> {
        let budget = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        self.pool.handle.engine.acquire(self.borrower(), budget)
    }

    #[inline]
    pub fn lend(&self, mut lease: pgweir_engine::Lease<PgConnector>) -> Lease {
        if let (Some(at), Some(limit)) = (self.deadline, self.pool.limit) {
            self.impose(at, limit, &mut lease);
        }
        Lease(lease)
    }

    /// Kept out of line, so that what is left of `lend` is small enough to be inlined.
    #[inline(never)]
    fn impose(&self, at: Instant, limit: Duration, connection: &mut Connection) {
        let engine = self.pool.handle.engine.clone();
        connection.driver.timer.set_deadline(Some(Deadline {
            at,
            limit,
            diagnose: Arc::new(move || engine.examine_now()),
        }));
    }

    pub fn explain(&self, refusal: Refusal<Error>) -> Error {
        explain(refusal, self.pool.limit.unwrap_or(self.pool.handle.engine.settings().acquire_timeout.duration()))
    }
}
