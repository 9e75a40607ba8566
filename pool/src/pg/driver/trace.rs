//! Tells the instruments when each statement begins and ends.

use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::Driver;
use super::monitor::Monitor;
use crate::pg::error::Error;

pub(crate) trait Tracer: Send + Sync {
    /// The monitor has the statement's text.
    fn begin(&self, monitor: &Monitor) -> Span;

    /// `took` is the time that it spent waiting on the server, so a slow reader does not make it slow.
    fn end(&self, span: Span, took: Duration, monitor: &Monitor, error: Option<&Error>);
}

pub(super) struct Trace {
    pub tracer: Arc<dyn Tracer>,
    /// The span of the statement that is under way, and the connection's time in SQL when it began.
    pub running: Option<(Span, u64)>,
}

impl Driver {
    /// Notes a statement of the caller's. The statements of a pipeline share the span of the first.
    pub fn begin_statement(&mut self, sql: &str) {
        self.monitor.set_statement(sql);
        self.transaction.note_statement(sql, &self.session);
        self.trace.running.get_or_insert_with(|| (self.trace.tracer.begin(&self.monitor), self.monitor.busy_total()));
    }

    pub fn end_statement(&mut self, error: Option<&Error>) {
        if let Some((span, busy_before)) = self.trace.running.take() {
            let took = Duration::from_nanos(self.monitor.busy_total() - busy_before);
            self.trace.tracer.end(span, took, &self.monitor, error);
        }
    }
}
