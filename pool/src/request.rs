//! One caller's request for a connection, with its line, its label, its limit and its deadline.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use pgweir_engine::{Acquire, Borrower, Caller, Context, Refusal, Site};
use tokio::task;
use tokio::time::Instant;
use tracing::field::{Empty, debug};
use tracing::{Level, Span};

use crate::connector::{Engine, PgConnector};
use crate::instruments;
use crate::pg::driver::Deadline;
use crate::pg::error::Problem;
use crate::pool::LONGEST_LIMIT;
use crate::{Error, Lease, Pool};

#[derive(Clone, Copy)]
pub(crate) struct Request<'pool> {
    pool: &'pool Pool,
    site: Site,
    /// With the time that this left the call. It is fixed once, so that it holds over all the acquires that a
    /// batched read may need.
    pub deadline: Option<(Instant, Duration)>,
}

impl Pool {
    #[inline]
    pub(crate) fn request(&self, site: Site) -> Request<'_> {
        Request { pool: self, site, deadline: self.time_allowed().map(|allowed| (Instant::now() + allowed, allowed)) }
    }

    /// How long a call that starts now may take, if this view has a deadline.
    #[inline]
    pub(crate) fn time_allowed(&self) -> Option<Duration> {
        let Some(deadline) = self.until else { return self.within };
        Some(deadline.saturating_duration_since(Instant::now()).min(self.within.unwrap_or(LONGEST_LIMIT)))
    }
}

impl Request<'_> {
    #[inline]
    pub async fn acquire(self) -> Result<Lease, Error> {
        // It lasts until this function ends, and so a trace shows the wait apart from the SQL.
        let span = if instruments::wants_acquire_spans() { Some(self.span()) } else { None };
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
        thread_local!(static THREAD: ThreadId = thread::current().id());
        let Pool { label, limit, .. } = self.pool;
        let span = if tracing::level_enabled!(Level::WARN) { Some(Span::current()) } else { None };
        let span = span.filter(|span| !span.is_none());
        let context = (label.is_some() || limit.is_some() || span.is_some()).then(|| {
            Arc::new(Context { label: label.clone(), limit: limit.clone(), span: span.unwrap_or_else(Span::none) })
        });
        let caller = task::try_id().map_or_else(|| Caller::Thread(THREAD.with(|id| *id)), Caller::Task);
        Borrower { site: self.site, caller, context, renamed: None, is_long_lived: false }
    }

    /// Out of line, copying the future that this returns takes a tenth of the time of an acquire.
    #[inline(always)]
    pub fn join_queue(&self) -> Acquire<'_, PgConnector> {
        let engine = &self.pool.handle.engine;
        let time_left = self.deadline.map(|(at, _)| at.saturating_duration_since(Instant::now()).into());
        engine.acquire(self.borrower(), time_left.unwrap_or(engine.settings.acquire_timeout))
    }

    #[inline]
    pub fn lend(&self, lease: pgweir_engine::Lease<PgConnector>) -> Lease {
        let mut lease = Lease(lease);
        if let Some((at, limit)) = self.deadline {
            lease.driver.timer.set_deadline(Some(Deadline { at, limit, diagnose: self.pool.handle.diagnose.clone() }));
        }
        lease
    }

    pub fn explain(&self, refusal: Refusal<PgConnector>) -> Error {
        let engine = &self.pool.handle.engine;
        explain(
            engine,
            refusal,
            self.deadline.map_or(engine.settings.acquire_timeout.duration(), |(_, allowed)| allowed),
        )
    }
}

/// `allowed` is the time that the caller had.
#[cold]
pub(crate) fn explain(engine: &Engine, refusal: Refusal<PgConnector>, allowed: Duration) -> Error {
    Error::new(match refusal {
        Refusal::TimedOut { pool, limit } => {
            Problem::TimedOut { limit: allowed, full: limit, shortage: instruments::refusal(engine, Some(&pool)) }
        }
        Refusal::QueueFull { limit } => {
            Problem::QueueFull { full: limit, shortage: instruments::refusal(engine, None) }
        }
        Refusal::Connect(error) => return error,
        Refusal::Closed => Problem::Closed,
    })
}
