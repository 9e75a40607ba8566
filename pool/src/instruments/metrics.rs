//! The counters and histograms that users read.

use std::time::Duration;

use pgweir_engine::RetireReason;

use super::snapshot::LeaseView;
use super::timings::Timings;

/// Counters and histograms since the pool was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Acquires that got a connection.
    pub acquired: u64,
    /// Acquires that reached `acquire_timeout`, or a deadline of their own.
    pub timed_out: u64,
    /// Acquires that found `max_waiters` ahead of them.
    pub refused: u64,
    /// Acquires whose future was dropped while they waited.
    pub cancelled: u64,
    /// Acquires that met a closed pool or a permanent connect error.
    pub failed: u64,
    /// Acquires that had to wait, however they ended. `wait.sum()` is the time that they spent.
    pub waited: u64,
    /// Connects that succeeded.
    pub opened: u64,
    /// Connects that failed.
    pub connect_failures: u64,
    /// Leak warnings logged. Leases from one line share a warning.
    pub leak_reports: u64,
    /// Leases that are out now and have passed `leak_threshold`.
    pub overdue: usize,
    /// Time in acquire, with the waits that timed out or were cancelled.
    pub wait: Timings,
    /// Time from acquire to release. Leases that are still out count with their age, or a leak
    /// would never show.
    pub hold: Timings,
    /// The same for returned leases only, so that its counts never fall.
    pub hold_returned: Timings,
    /// The part of `hold_returned` that was spent waiting on the server.
    pub hold_returned_in_sql: Duration,
    /// The part of `hold` that was spent waiting on the server.
    pub hold_in_sql: Duration,
    /// The rest of `hold`.
    pub hold_outside_sql: Duration,
    /// Time to open a connection.
    pub connect: Timings,
    /// Time that each statement spent waiting on the server.
    pub statement: Timings,
    pub(super) retired: [u64; RetireReason::ALL.len()],
}

impl Metrics {
    pub(super) fn empty() -> Self {
        Self {
            acquired: 0,
            timed_out: 0,
            refused: 0,
            cancelled: 0,
            failed: 0,
            waited: 0,
            opened: 0,
            connect_failures: 0,
            leak_reports: 0,
            overdue: 0,
            wait: Timings::empty(),
            hold: Timings::empty(),
            hold_returned: Timings::empty(),
            hold_returned_in_sql: Duration::ZERO,
            hold_in_sql: Duration::ZERO,
            hold_outside_sql: Duration::ZERO,
            connect: Timings::empty(),
            statement: Timings::empty(),
            retired: [0; RetireReason::ALL.len()],
        }
    }

    /// Connections that left the pool for this reason.
    pub fn retired(&self, reason: RetireReason) -> u64 {
        self.retired[reason as usize]
    }

    /// Adds the leases that are still out to the totals of those that have come back.
    pub(super) fn with_leases(mut self, leases: &[LeaseView]) -> Self {
        self.hold = self.hold_returned.clone();
        self.hold_in_sql = self.hold_returned_in_sql;
        for lease in leases {
            self.hold.record(lease.age());
            self.hold_in_sql += lease.in_sql().duration();
            self.overdue += usize::from(lease.is_overdue);
        }
        self.hold_outside_sql = self.hold.sum().saturating_sub(self.hold_in_sql);
        self
    }
}
