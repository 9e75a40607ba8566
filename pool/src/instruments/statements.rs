//! A tracing span for each statement, a histogram of their times, and a warning for the slow ones.
//!
//! The span's fields have OpenTelemetry's names for database clients. None holds a parameter or a literal.

use std::time::Duration;

use pgweir_engine::Nanos;
use tracing::field::{Empty, debug};
use tracing::{Level, Span};

use super::Instruments;
use crate::pg::config::Address;
use crate::pg::driver::{Monitor, Tracer};
use crate::pg::error::{Error, Rounded};
use crate::pg::log::log;
use crate::pg::wire::dial::{Peer, Route};

const TARGET: &str = "pgweir::statement";

/// With no subscriber, `tracing` may pass even a span's birth and death on to the `log` crate, as two lines. So
/// none is made unless a subscriber wants it. That also saves a tenth of the time of an acquire.
#[inline]
pub(crate) fn wants_acquire_spans() -> bool {
    tracing::span_enabled!(target: "pgweir::acquire", Level::INFO)
}

impl Tracer for Instruments {
    fn begin(&self, monitor: &Monitor) -> Span {
        if !tracing::span_enabled!(target: TARGET, Level::INFO) {
            return Span::none();
        }
        let (Route { host, peer, .. }, text) = (&monitor.backend.route, monitor.statement());
        let address = if let Peer::Tcp(address) = peer { Some(address) } else { None };
        // The masked text has no comments, so this is right for SQL that starts with one, or with a bracket.
        let mut words = text.iter().flat_map(|text| text.split(|next: char| !next.is_ascii_alphabetic()));
        let operation = words.find(|word| !word.is_empty()).map(str::to_ascii_uppercase);
        tracing::info_span!(
            target: TARGET,
            "statement",
            otel.name = operation,
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = "postgresql",
            db.namespace = self.database,
            db.operation.name = operation,
            db.query.text = text,
            db.client.connection.pool.name = &*self.name,
            db.response.status_code = Empty,
            server.address = match &host.address {
                Address::Tcp { name, .. } => name.clone(),
                Address::Unix(folder) => folder.clone(),
            },
            server.port = host.port,
            network.peer.address = address.map(|address| address.ip().to_string()),
            network.peer.port = address.map(|address| address.port()),
            "error.type" = Empty,
        )
    }

    fn end(&self, span: Span, took: Duration, monitor: &Monitor, error: Option<&Error>) {
        if let Some(error) = error {
            span.record("otel.status_code", "ERROR").record("db.response.status_code", error.code());
            match error.code() {
                Some(code) => span.record("error.type", code),
                None => span.record("error.type", debug(error.kind())),
            };
        }
        if let Some(times) = &mut *self.statement_times.lock() {
            times.record(took.into());
        }
        if Nanos::from(took) >= self.slow_statement && self.slow_warnings.is_due() {
            let (pool, statement, took) = (&*self.name, monitor.statement(), Rounded(took));
            span.in_scope(|| log!(warn, target: TARGET, pool, statement, "a statement took {took}"));
        }
    }
}
