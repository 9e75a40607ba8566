//! The gauges, counters and histograms, and the recorder that keeps them under the pool's lock.

use std::fmt;
use std::time::Duration;

use super::holder::Holder;
use super::timings::Timings;
use crate::time::{Moment, Span};

/// The gauges, all from one instant: `total = active + idle + maintenance`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Connections that are leased.
    pub active: usize,
    /// Connections that are open and free.
    pub idle: usize,
    /// Connections that are open.
    pub total: usize,
    /// Callers who are waiting for one.
    pub waiting: usize,
    /// Connections that the pool is pinging, cleaning or closing.
    pub maintenance: usize,
    /// Connects in flight. They count towards `max_size` but not towards `total`.
    pub connecting: usize,
    /// The limit on connections.
    pub max_size: usize,
    /// The number that is kept open when there is no work.
    pub min_idle: usize,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { active, idle, total, waiting, .. } = self;
        write!(formatter, "active {active}, idle {idle}, total {total}, waiting {waiting}")
    }
}

/// Why a connection left the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RetireReason {
    /// It reached `max_lifetime`.
    Lifetime,
    /// It reached `idle_timeout`.
    Idle,
    /// The server or the network closed it, or it broke the protocol.
    Broken,
    /// A ping or a clean-up ran out of time.
    Unresponsive,
    /// Its statement was cancelled, or might be. A late cancel would hit the next borrower.
    Cancelled,
    /// Its borrower changed it in a way that cannot be undone.
    Tainted,
    /// Its server no longer has the role that it was chosen for.
    Failover,
    /// The pool was made smaller.
    Resized,
    /// It was taken back from a borrower after `reclaim_after`.
    Reclaimed,
    /// Its borrower took it out of the pool.
    Detached,
    /// The pool was closed, or its runtime shut down.
    Closed,
}

impl RetireReason {
    /// Every reason.
    pub const ALL: [Self; 11] = [
        Self::Lifetime,
        Self::Idle,
        Self::Broken,
        Self::Unresponsive,
        Self::Cancelled,
        Self::Tainted,
        Self::Failover,
        Self::Resized,
        Self::Reclaimed,
        Self::Detached,
        Self::Closed,
    ];
}

/// One word in lower case, as logs and metric labels have it.
impl fmt::Display for RetireReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Counters and histograms since the pool was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Acquires that got a connection.
    pub acquired: u64,
    /// Acquires that reached `acquire_timeout`.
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
    /// The part of `hold` that was spent waiting on the server.
    pub hold_in_sql: Duration,
    /// The rest of `hold`.
    pub hold_outside_sql: Duration,
    /// Time to open a connection.
    pub connect: Timings,
    retired: [u64; RetireReason::ALL.len()],
}

impl Metrics {
    /// Connections that left the pool for this reason.
    pub fn retired(&self, reason: RetireReason) -> u64 {
        self.retired[reason as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Acquired,
    TimedOut,
    Refused,
    Cancelled,
    Failed,
}

/// The last few seconds, which is what a diagnosis is about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recent {
    pub returned: u64,
    pub held: Span,
    pub held_in_sql: Span,
    pub waiting: Span,
    pub turned_away: u64,
}

/// [`Recent`] covers between one and two of these.
const WINDOW: Span = Span::seconds(2);

pub(crate) struct Recorder {
    totals: Metrics,
    /// Waits of zero. Counting them here spares the fast path a histogram.
    acquired_at_once: u64,
    last_return: Option<Moment>,
    current: Recent,
    previous: Recent,
    window_ends: Moment,
}

impl Recorder {
    pub fn new() -> Self {
        let totals = Metrics {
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
            wait: Timings::new(),
            hold: Timings::new(),
            hold_returned: Timings::new(),
            hold_in_sql: Duration::ZERO,
            hold_outside_sql: Duration::ZERO,
            connect: Timings::new(),
            retired: [0; RetireReason::ALL.len()],
        };
        let (current, previous) = Default::default();
        Self { totals, acquired_at_once: 0, last_return: None, current, previous, window_ends: Moment::START }
    }

    #[inline]
    pub fn acquired_at_once(&mut self) {
        self.acquired_at_once += 1;
    }

    #[inline]
    pub fn wait_ended(&mut self, outcome: Outcome, waited: Span, now: Moment) {
        let totals = &mut self.totals;
        *match outcome {
            Outcome::Acquired => &mut totals.acquired,
            Outcome::TimedOut => &mut totals.timed_out,
            Outcome::Refused => &mut totals.refused,
            Outcome::Cancelled => &mut totals.cancelled,
            Outcome::Failed => &mut totals.failed,
        } += 1;
        // A refusal is no wait, and a flood of zeros would make the percentiles look healthy.
        if outcome != Outcome::Refused {
            totals.waited += 1;
            totals.wait.record(waited);
        }
        let window = self.window(now);
        window.waiting += waited;
        window.turned_away += u64::from(matches!(outcome, Outcome::TimedOut | Outcome::Refused));
    }

    #[inline]
    pub fn lease_ended(&mut self, held: Span, in_sql: Span, now: Moment) {
        self.totals.hold_returned.record(held);
        if in_sql > Span::ZERO {
            self.totals.hold_in_sql += in_sql.duration();
        }
        self.last_return = Some(now);
        let window = self.window(now);
        window.returned += 1;
        window.held += held;
        window.held_in_sql += in_sql;
    }

    pub fn connected(&mut self, took: Span) {
        self.totals.opened += 1;
        self.totals.connect.record(took);
    }

    pub fn connect_failed(&mut self) {
        self.totals.connect_failures += 1;
    }

    pub fn retired(&mut self, reason: RetireReason) {
        self.totals.retired[reason as usize] += 1;
    }

    pub fn leak_reported(&mut self) {
        self.totals.leak_reports += 1;
    }

    pub fn last_return(&self) -> Option<Moment> {
        self.last_return
    }

    pub fn metrics(&self, holders: &[Holder], overdue: usize) -> Metrics {
        let mut metrics = Metrics { hold: self.totals.hold_returned.clone(), overdue, ..self.totals.clone() };
        metrics.acquired += self.acquired_at_once;
        metrics.wait.record_zeros(self.acquired_at_once);
        for holder in holders {
            metrics.hold.record(holder.age.into());
            metrics.hold_in_sql += holder.in_sql;
        }
        metrics.hold_outside_sql = metrics.hold.sum().saturating_sub(metrics.hold_in_sql);
        metrics
    }

    pub fn recent(&self, now: Moment) -> Recent {
        let (newer, older) = self.windows_at(now);
        Recent {
            returned: newer.returned + older.returned,
            held: newer.held + older.held,
            held_in_sql: newer.held_in_sql + older.held_in_sql,
            waiting: newer.waiting + older.waiting,
            turned_away: newer.turned_away + older.turned_away,
        }
    }

    #[inline]
    fn window(&mut self, now: Moment) -> &mut Recent {
        if now >= self.window_ends {
            (self.current, self.previous) = self.windows_at(now);
            self.window_ends = now + WINDOW;
        }
        &mut self.current
    }

    fn windows_at(&self, now: Moment) -> (Recent, Recent) {
        if now < self.window_ends {
            (self.current, self.previous)
        } else if now < self.window_ends + WINDOW {
            (Recent::default(), self.current)
        } else {
            Default::default()
        }
    }
}
