//! What `/gauges` and `/holders` give, as flat records that also fit a CSV file.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use pgweir::RetireReason;
use serde::{Deserialize, Serialize};

use crate::App;

/// The pool and the workers at one moment. Counts, sums and percentiles run from the server's start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gauges {
    /// Connections that are leased.
    pub active: usize,
    /// Connections that are open and free.
    pub idle: usize,
    /// Connections that are open.
    pub total: usize,
    /// Requests that are waiting for a connection.
    pub waiting: usize,
    /// Connections that the pool is pinging, cleaning or closing.
    pub maintenance: usize,
    /// Connects in flight.
    pub connecting: usize,
    /// The limit on connections.
    pub max_size: usize,
    /// Requests that have a worker.
    pub workers_busy: usize,
    /// Requests that are waiting for a worker.
    pub workers_queued: usize,
    /// Acquires that got a connection.
    pub acquired: u64,
    /// Acquires that reached the timeout.
    pub timed_out: u64,
    /// Acquires that found the queue full.
    pub refused: u64,
    /// Acquires whose client left.
    pub cancelled: u64,
    /// Acquires that had to wait. Go's `DBStats` calls it `WaitCount`.
    pub wait_count: u64,
    /// The time that they waited: `WaitDuration`.
    pub wait_total_ms: f64,
    /// The median time in acquire, with waits that timed out or were cancelled.
    pub acquire_p50_ms: f64,
    /// Its 99th percentile.
    pub acquire_p99_ms: f64,
    /// The median time for which a lease was held, with those still out.
    pub hold_p50_ms: f64,
    /// The time that leases spent waiting on the database.
    pub hold_in_sql_ms: f64,
    /// The time that they spent on anything else.
    pub hold_outside_sql_ms: f64,
    /// Connects that failed.
    pub connect_failures: u64,
    /// Connections closed for being unused: `MaxIdleTimeClosed`.
    pub closed_idle: u64,
    /// Connections closed for their age: `MaxLifetimeClosed`.
    pub closed_lifetime: u64,
    /// Connections that were found dead.
    pub closed_broken: u64,
    /// Connections that were taken back from a borrower.
    pub closed_reclaimed: u64,
    /// Leak warnings logged.
    pub leak_reports: u64,
    /// The cause that the pool diagnoses, unless that is hidden.
    pub cause: Option<String>,
    /// The same with its evidence.
    pub diagnosis: Option<String>,
}

impl App {
    /// Reads the gauges.
    pub fn gauges(&self) -> Gauges {
        let (metrics, diagnosis) = (self.pool.metrics(), self.pool.diagnose());
        let status = diagnosis.status;
        let diagnosis = (!self.settings.hide_diagnosis).then_some(diagnosis);
        Gauges {
            active: status.active,
            idle: status.idle,
            total: status.total,
            waiting: status.waiting,
            maintenance: status.maintenance,
            connecting: status.connecting,
            max_size: status.max_size,
            workers_busy: self.workers.busy(),
            workers_queued: self.workers.queued(),
            acquired: metrics.acquired,
            timed_out: metrics.timed_out,
            refused: metrics.refused,
            cancelled: metrics.cancelled,
            wait_count: metrics.waited,
            wait_total_ms: millis(metrics.wait.sum()),
            acquire_p50_ms: millis(metrics.wait.quantile(0.5)),
            acquire_p99_ms: millis(metrics.wait.quantile(0.99)),
            hold_p50_ms: millis(metrics.hold.quantile(0.5)),
            hold_in_sql_ms: millis(metrics.hold_in_sql),
            hold_outside_sql_ms: millis(metrics.hold_outside_sql),
            connect_failures: metrics.connect_failures,
            closed_idle: metrics.retired(RetireReason::Idle),
            closed_lifetime: metrics.retired(RetireReason::Lifetime),
            closed_broken: metrics.retired(RetireReason::Broken),
            closed_reclaimed: metrics.retired(RetireReason::Reclaimed),
            leak_reports: metrics.leak_reports,
            cause: diagnosis.as_ref().map(|diagnosis| diagnosis.cause.to_string()),
            diagnosis: diagnosis.as_ref().map(ToString::to_string),
        }
    }
}

impl fmt::Display for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { active, idle, total, waiting, workers_busy, workers_queued, .. } = self;
        write!(formatter, "active {active:>2}  idle {idle:>2}  total {total:>2}  waiting {waiting:>3}")?;
        write!(formatter, "  workers {workers_busy:>3} busy {workers_queued:>3} queued")
    }
}

/// One lease that is out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HolderView {
    /// The line that borrowed it.
    pub site: String,
    /// Its borrower's label.
    pub label: Option<String>,
    /// How long it has been out.
    pub age_ms: f64,
    /// The part of that which it spent waiting on the database.
    pub in_sql_ms: f64,
    /// What it is doing now.
    pub activity: String,
    /// The line at which its borrower is waiting for a second connection, if it is.
    pub waiting_at: Option<String>,
    /// The id of its process on the database server.
    pub backend_pid: i32,
    /// Its last statement, without the parameters.
    pub last_statement: Option<String>,
}

impl HolderView {
    /// The titles for [`cells`](Self::cells).
    pub const COLUMNS: [&str; 7] = ["Borrowed at", "Label", "Age", "In SQL", "Now", "Backend", "Last statement"];

    /// The holder as a row of a table.
    pub fn cells(&self) -> [String; 7] {
        [
            self.site.clone(),
            self.label.clone().unwrap_or_default(),
            format!("{:.2} s", self.age_ms / 1e3),
            format!("{:.2} s", self.in_sql_ms / 1e3),
            self.waiting_at.as_ref().map_or(self.activity.clone(), |line| format!("waiting for another at {line}")),
            self.backend_pid.to_string(),
            self.last_statement.clone().unwrap_or_default(),
        ]
    }
}

impl From<pgweir::Holder> for HolderView {
    fn from(holder: pgweir::Holder) -> Self {
        let line = |site: &Location<'_>| format!("{}:{}", site.file(), site.line());
        Self {
            site: line(holder.site),
            waiting_at: holder.waiting_at.map(line),
            label: holder.label.as_deref().map(str::to_owned),
            age_ms: millis(holder.age),
            in_sql_ms: millis(holder.in_sql),
            activity: holder.activity.to_string(),
            backend_pid: holder.backend_pid,
            last_statement: holder.last_statement,
        }
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
