//! The hooks that the transitions call. They run under the pool's lock, so each only adds to a few numbers.

use super::metrics::Metrics;
use super::sites::{History, Sites};
use super::snapshot::Trigger;
use crate::borrower::Borrower;
use crate::connector::{RetireReason, Usage};
use crate::ledger::Loan;
use crate::time::{Moment, Nanos};
use crate::window::Window;

/// How often the pool looks at itself while callers wait.
const SAMPLE_INTERVAL: Nanos = Nanos::millis(100);
/// A diagnosis looks at every holder and waiter. Using it again for this long for each of them keeps
/// its cost to about a hundredth of the time, however many errors ask for one.
const REUSE_PER_HEAD: Nanos = Nanos(50_000);
pub(super) const LONGEST_REUSE: Nanos = Nanos::millis(500);
/// A caller who leaves sooner than this was not kept waiting. It only raced the pool against something else.
const GIVING_UP_TAKES: Nanos = Nanos::millis(20);
const CLEAN_WARNING_INTERVAL: Nanos = Nanos::seconds(10);

/// How an acquire ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Acquired,
    TimedOut,
    Refused,
    Cancelled,
    Failed,
}

/// Sums over a few seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    pub returned: u64,
    pub statements: u64,
    pub held: Nanos,
    pub held_in_sql: Nanos,
    pub waiting: Nanos,
    pub turned_away: u64,
    pub gave_up: u64,
}

/// What has happened lately, which is what a diagnosis is about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recent {
    pub sums: Sums,
    pub last_return: Option<Moment>,
    /// When a lease's SQL was last seen to reach its end, even if the borrower had left by then.
    pub last_finish: Moment,
    /// When the queue was last empty.
    pub queue_formed: Moment,
    /// How long the last successful connect took.
    pub connect_took: Nanos,
}

impl Recent {
    /// Whether the last lease to come back had not finished any SQL.
    pub fn is_cutting_short(&self) -> bool {
        self.last_return.is_some_and(|moment| moment > self.last_finish)
    }
}

pub(crate) struct Recorder {
    totals: Metrics,
    /// Waits of zero. Counting them here spares the fast path a histogram.
    acquired_at_once: u64,
    window: Window<Sums>,
    /// Its `sums` are filled in from `window` when it is read.
    recent: Recent,
    sites: Sites,
    next_sample: Moment,
    next_refusal_snapshot: Moment,
    next_clean_warning: Moment,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            totals: Metrics::empty(),
            acquired_at_once: 0,
            window: Window::default(),
            recent: Recent::default(),
            sites: Sites::new(),
            next_sample: Moment::START,
            next_refusal_snapshot: Moment::START,
            next_clean_warning: Moment::START,
        }
    }

    pub fn acquired_at_once(&mut self) {
        self.acquired_at_once += 1;
    }

    pub fn queue_formed(&mut self, now: Moment) {
        self.recent.queue_formed = now;
        if self.next_sample <= now {
            self.next_sample = now + SAMPLE_INTERVAL;
        }
    }

    #[inline]
    pub fn wait_ended(&mut self, outcome: Outcome, waited: Nanos, now: Moment) {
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
        let sums = self.window.current(now);
        sums.waiting += waited;
        sums.turned_away += u64::from(matches!(outcome, Outcome::TimedOut | Outcome::Refused));
        sums.gave_up += u64::from(outcome == Outcome::Cancelled && waited >= GIVING_UP_TAKES);
    }

    /// `finished` is false if its last statement was cut short.
    #[inline]
    pub fn lease_ended(&mut self, loan: &Loan, usage: &Usage, finished: bool, now: Moment) {
        let (held, in_sql) = (now - loan.since, (usage.busy_total - loan.busy_before).min(now - loan.since));
        self.totals.hold_returned.record(held);
        self.recent.last_return = Some(now);
        let sums = self.window.current(now);
        sums.returned += 1;
        sums.held += held;
        if in_sql > Nanos::ZERO {
            sums.held_in_sql += in_sql;
            sums.statements += usage.statements - loan.statements_before;
            self.totals.hold_returned_in_sql += in_sql.duration();
            if finished {
                self.recent.last_finish = now;
            }
        }
        if finished {
            self.sites.returned(&loan.borrower, held, in_sql);
        }
    }

    /// A clean-up has succeeded, so any statement that its borrower left running has ended by itself.
    pub fn cleaned(&mut self, now: Moment) {
        self.recent.last_finish = now;
    }

    /// Returns whether this failure is worth a warning, or one has only just been logged.
    pub fn clean_failed(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next_clean_warning;
        if is_due {
            self.next_clean_warning = now + CLEAN_WARNING_INTERVAL;
        }
        is_due
    }

    pub fn connected(&mut self, took: Nanos) {
        self.totals.opened += 1;
        self.totals.connect.record(took);
        self.recent.connect_took = took;
    }

    pub fn connect_failed(&mut self) {
        self.totals.connect_failures += 1;
    }

    pub fn retired(&mut self, reason: RetireReason) {
        self.totals.retired[reason as usize] += 1;
    }

    /// A lease has passed `leak_threshold`, which makes `count` from its site. Returns whether to log it.
    pub fn overdue(&mut self, borrower: &Borrower, count: usize, now: Moment) -> bool {
        let is_news = self.sites.is_news(borrower, count, now);
        self.totals.leak_reports += u64::from(is_news);
        is_news
    }

    pub fn history(&self, borrower: &Borrower) -> History {
        self.sites.history(borrower)
    }

    pub fn next_sample(&self) -> Moment {
        self.next_sample
    }

    /// Whether to take a snapshot now, of a pool with this many connections and waiters.
    pub fn is_snapshot_due(&mut self, trigger: Trigger, heads: usize, now: Moment) -> bool {
        let reuse = REUSE_PER_HEAD.times(heads as u64).min(LONGEST_REUSE);
        let (next, interval) = match trigger {
            Trigger::Refusal => (&mut self.next_refusal_snapshot, reuse),
            Trigger::Sample | Trigger::Question => (&mut self.next_sample, reuse.max(SAMPLE_INTERVAL)),
        };
        let is_due = now >= *next;
        if is_due {
            *next = now + interval;
        }
        is_due
    }

    pub fn totals(&self) -> Metrics {
        let mut totals = self.totals.clone();
        totals.acquired += self.acquired_at_once;
        totals.wait.record_zeros(self.acquired_at_once);
        totals
    }

    pub fn recent(&self, now: Moment) -> Recent {
        let [newer, older] = self.window.buckets(now);
        let sums = Sums {
            returned: newer.returned + older.returned,
            statements: newer.statements + older.statements,
            held: newer.held + older.held,
            held_in_sql: newer.held_in_sql + older.held_in_sql,
            waiting: newer.waiting + older.waiting,
            turned_away: newer.turned_away + older.turned_away,
            gave_up: newer.gave_up + older.gave_up,
        };
        Recent { sums, ..self.recent }
    }
}
