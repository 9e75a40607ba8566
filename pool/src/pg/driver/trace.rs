//! A tracing span for each statement, a histogram of their times, and a warning for the slow ones.
//!
//! The span's fields have OpenTelemetry's names for database clients. None holds a parameter or a literal.

use std::sync::Arc;

use pgweir_engine::{Moment, Mutex, Nanos, Rounded, Timings, now};
use tracing::Span;
use tracing::field::{Empty, debug};

use super::Driver;
use super::monitor::Monitor;
use crate::pg::error::Error;
use crate::pg::wire::dial::Peer;

const TARGET: &str = "pgweir::statement";
const SLOW_WARNING_INTERVAL: Nanos = Nanos::seconds(1);

/// Shared by all the connections of a pool.
pub(crate) struct StatementLog {
    pool: Arc<str>,
    database: String,
    slow_after: Nanos,
    /// `None` until a pool asks for them. A histogram is larger than a connection.
    times: Mutex<Option<Timings>>,
    /// No further slow statement is logged before this.
    quiet_until: Mutex<Moment>,
}

impl StatementLog {
    pub fn new(pool: Arc<str>, database: String, slow_after: Nanos) -> Self {
        Self { pool, database, slow_after, times: Mutex::new(None), quiet_until: Mutex::new(Moment::START) }
    }

    pub fn start_timing(&self) {
        *self.times.lock() = Some(Timings::empty());
    }

    pub fn timings(&self) -> Timings {
        self.times.lock().clone().unwrap_or_else(Timings::empty)
    }

    fn should_warn(&self, took: Nanos) -> bool {
        took >= self.slow_after && {
            let mut quiet_until = self.quiet_until.lock();
            let is_due = now() >= *quiet_until;
            if is_due {
                *quiet_until = now() + SLOW_WARNING_INTERVAL;
            }
            is_due
        }
    }
}

pub(super) struct Trace {
    log: Arc<StatementLog>,
    /// The span of the statement that is under way, and the connection's time in SQL when it began.
    running: Option<(Span, Nanos)>,
}

impl Trace {
    pub fn new(log: Arc<StatementLog>) -> Self {
        Self { log, running: None }
    }

    /// A statement's time is what it spent waiting on the server, so a slow reader does not make it slow.
    pub fn end(&mut self, monitor: &Monitor, error: Option<&Error>) {
        let Some((span, busy_before)) = self.running.take() else { return };
        if let Some(error) = error {
            span.record("otel.status_code", "ERROR");
            span.record("error.type", debug(error.kind()));
            span.record("db.response.status_code", error.code());
        }
        let took = monitor.usage().busy_total - busy_before;
        if let Some(times) = &mut *self.log.times.lock() {
            times.record(took);
        }
        if self.log.should_warn(took) {
            let (pool, statement, took) = (&*self.log.pool, monitor.statement(), Rounded(took.duration()));
            span.in_scope(|| tracing::warn!(target: TARGET, pool, statement, "a statement took {took}"));
        }
    }
}

impl Driver {
    /// Notes a statement of the caller's. The statements of a pipeline share the span of the first.
    pub fn begin_statement(&mut self, sql: &str) {
        self.monitor.set_statement(sql);
        self.transaction.note_statement(sql);
        if self.trace.running.is_some() {
            return;
        }
        let log = &self.trace.log;
        let address = if let Peer::Tcp(address) = self.monitor.backend.route.peer { Some(address) } else { None };
        // The masked text has no comments, so this is right for SQL that starts with one, or with a bracket.
        let operation = || {
            let masked = self.monitor.statement()?;
            let mut words = masked.split(|next: char| !next.is_ascii_alphabetic());
            words.find(|word| !word.is_empty()).map(str::to_ascii_uppercase)
        };
        // The macro works the fields out only if a subscriber wants the span.
        let span = tracing::info_span!(
            target: TARGET,
            "statement",
            otel.name = operation(),
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = "postgresql",
            db.namespace = log.database,
            db.operation.name = operation(),
            db.query.text = self.monitor.statement(),
            db.client.connection.pool.name = &*log.pool,
            db.response.status_code = Empty,
            network.peer.address = address.map(|address| address.ip().to_string()),
            network.peer.port = address.map(|address| address.port()),
            "error.type" = Empty,
        );
        self.trace.running = Some((span, self.monitor.usage().busy_total));
    }

    /// For a call that ends without the server's last word on a statement.
    pub fn end_statement(&mut self, error: Option<&Error>) {
        self.trace.end(&self.monitor, error);
    }
}
