//! Takes the engine's events. It runs under the pool's lock, so it only counts and copies.

use std::sync::{Arc, Weak};

use pgweir_engine::{Event, Holding, Moment, Nanos, Observer, Outcome, Report, RetireReason, SlotId, View, Watch};

use super::history::{Histories, History};
use super::holder::Origin;
use super::metrics::Metrics;
use super::snapshot::{LeaseView, Snapshot, WaiterView};
use super::timings::{SHORTEST_NANOS, Timings};
use super::window::Window;
use super::{Instruments, sampler};
use crate::connector::{Engine, PgConnector, Watcher};
use crate::pg::driver::LastError;
use crate::pg::error::Rounded;
use crate::pg::log::log;

/// A caller who leaves sooner than this was not kept waiting. It only raced the pool against something else.
const GIVING_UP_TAKES: Nanos = Nanos::millis(20);

/// Counts over the last few seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub returned: u64,
    pub cut_short: u64,
    pub statements: u64,
    pub held: Nanos,
    pub turned_away: u64,
    pub gave_up: u64,
}

/// What has happened lately, which is what a diagnosis is about.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Recent {
    pub sums: Sums,
    pub last_return: Option<Moment>,
    /// When a lease last came back with its SQL done.
    pub last_finish: Moment,
    /// The line of the last lease to come back, if that was cut short.
    pub last_cut: Option<History>,
    /// How long the last successful connect took.
    pub connect_took: Nanos,
}

pub(crate) struct Recorder {
    engine: Weak<Engine>,
    instruments: Arc<Instruments>,
    totals: Metrics,
    /// Waits of zero. Counting them here spares the fast path a histogram.
    acquired_at_once: u64,
    /// Likewise for holds that are too short to be told from zero.
    brief_holds: u64,
    window: Window<Sums>,
    /// Its `sums` are filled in from `window` when it is read.
    recent: Recent,
    histories: Histories,
    /// The leases that have passed `leak_threshold`, by slot and start, and whether each was logged.
    overdue: Vec<(SlotId, Moment, bool)>,
    pub(super) is_sampled: bool,
}

impl Observer<PgConnector> for Recorder {
    type Snapshot = Snapshot;

    #[inline(always)]
    fn observe(&mut self, event: Event<'_, Watcher>, now: Moment) -> Option<Report> {
        match event {
            Event::LentAtOnce | Event::WaitBegan => {
                self.acquired_at_once += u64::from(matches!(event, Event::LentAtOnce));
                return if self.is_sampled { None } else { self.start_sampler() };
            }
            Event::WaitEnded { outcome, waited } => self.wait_ended(outcome, waited, now),
            Event::Released { slot, holding, watch, is_finished } => {
                self.released(holding, watch, is_finished, now);
                return if self.overdue.is_empty() { None } else { self.came_back(slot, holding, now) };
            }
            Event::TakenBack { slot, holding, watch, reason } => {
                self.histories.get_mut(Origin::of(&holding.borrower)).was_reclaimed |=
                    reason == RetireReason::Reclaimed;
                let (lease, instruments) = (self.view(slot, holding, watch, now), self.instruments.clone());
                return Some(Box::new(move || sampler::log_taken_back(&instruments, &lease, reason)));
            }
            Event::Connected { took } => {
                self.totals.opened += 1;
                self.totals.connect.record(took);
                self.recent.connect_took = took;
            }
            Event::ConnectFailed => self.totals.connect_failures += 1,
            Event::Retired(reason) => {
                self.totals.retired[reason as usize] += 1;
                let pool = self.instruments.name.clone();
                return Some(Box::new(move || log!(debug, pool = &*pool, %reason, "retired a connection")));
            }
        }
        None
    }

    fn snapshot(&self, view: View<'_, '_, PgConnector>) -> Snapshot {
        let (now, [newer, older]) = (view.now, self.window.buckets(view.now));
        let sums = Sums {
            returned: newer.returned + older.returned,
            cut_short: newer.cut_short + older.cut_short,
            statements: newer.statements + older.statements,
            held: newer.held + older.held,
            turned_away: newer.turned_away + older.turned_away,
            gave_up: newer.gave_up + older.gave_up,
        };
        Snapshot {
            now,
            status: view.status,
            leases: view.holders.map(|(slot, holding, watch)| self.view(slot, holding, watch, now)).collect(),
            waiters: (view.waiters)
                .map(|(borrower, since)| WaiterView { site: borrower.site, caller: borrower.caller, since })
                .collect(),
            recent: Recent { sums, ..self.recent },
            connect_error: view.connect_error.cloned(),
            longest_connect: now - view.connecting_since.unwrap_or(now),
        }
    }
}

impl Recorder {
    pub fn new(engine: Weak<Engine>, instruments: Arc<Instruments>) -> Self {
        *instruments.statement_times.lock() = Some(Timings::empty());
        Self {
            engine,
            instruments,
            totals: Metrics::empty(),
            acquired_at_once: 0,
            brief_holds: 0,
            window: Window::default(),
            recent: Recent::default(),
            histories: Histories::new(),
            overdue: Vec::new(),
            is_sampled: false,
        }
    }

    #[cold]
    fn start_sampler(&mut self) -> Option<Report> {
        self.is_sampled = true;
        let engine = self.engine.clone();
        Some(Box::new(|| sampler::start(engine)))
    }

    #[inline]
    fn wait_ended(&mut self, outcome: Outcome, waited: Nanos, now: Moment) {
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
        match outcome {
            Outcome::TimedOut | Outcome::Refused => self.window.current(now).turned_away += 1,
            Outcome::Cancelled if waited >= GIVING_UP_TAKES => self.window.current(now).gave_up += 1,
            _ => {}
        }
    }

    #[inline]
    fn released(&mut self, holding: &Holding, watch: &Watcher, is_finished: bool, now: Moment) {
        let (usage, held) = (watch.usage(), now - holding.since);
        let in_sql = (usage.busy_total - holding.busy_before).min(held);
        if held.0 < SHORTEST_NANOS {
            self.brief_holds += 1;
        } else {
            self.totals.hold_returned.record(held);
        }
        (self.recent.last_return, self.recent.last_cut) = (Some(now), None);
        let sums = self.window.current(now);
        sums.returned += 1;
        sums.held = sums.held + held;
        if in_sql > Nanos::ZERO {
            sums.statements += usage.statements - holding.statements_before;
            self.totals.hold_returned_in_sql += in_sql.duration();
            if !is_finished || watch.0.last_error() == LastError::Stopped {
                sums.cut_short += 1;
                let history = self.histories.get_mut(Origin::of(&holding.borrower));
                history.cut_short(in_sql, now);
                return self.recent.last_cut = Some(*history);
            }
            self.recent.last_finish = now;
        }
        self.histories.finished(&holding.borrower, held, in_sql);
    }

    #[cold]
    fn came_back(&mut self, slot: SlotId, holding: &Holding, now: Moment) -> Option<Report> {
        let index = self.overdue.iter().position(|(id, since, _)| (*id, *since) == (slot, holding.since))?;
        let (.., was_logged) = self.overdue.swap_remove(index);
        let (pool, origin, held) = (self.instruments.name.clone(), Origin::of(&holding.borrower), now - holding.since);
        was_logged.then(|| -> Report {
            Box::new(move || {
                let (site, held) = (Origin::line(origin.site), Rounded(held.duration()));
                log!(info, pool = &*pool, %site, "the connection borrowed at {origin} came back after {held}");
            })
        })
    }

    fn view(&self, slot: SlotId, holding: &Holding, watch: &Watcher, now: Moment) -> LeaseView {
        let (origin, usage, borrower) = (Origin::of(&holding.borrower), watch.usage(), &holding.borrower);
        let quiet_since = holding.quiet_since(&usage, now);
        let is_overdue = now - quiet_since >= self.instruments.leak_threshold || self.is_marked(slot, holding.since);
        LeaseView {
            now,
            slot,
            history: self.histories.peek(&origin),
            origin,
            caller: borrower.caller,
            context: borrower.context.as_ref().map(Arc::downgrade).unwrap_or_default(),
            since: holding.since,
            quiet_since,
            busy_since: usage.busy_since,
            reply_seen: usage.busy_since.and_then(|since| watch.0.reply_seen(since.0)).map(Moment),
            earlier_sql: usage.busy_total - holding.busy_before,
            statements: usage.statements - holding.statements_before,
            is_collected: holding.is_collected,
            is_long_lived: borrower.is_long_lived,
            is_overdue: is_overdue && !borrower.is_long_lived,
            monitor: watch.0.clone(),
        }
    }

    fn is_marked(&self, slot: SlotId, since: Moment) -> bool {
        self.overdue.iter().any(|marked| (marked.0, marked.1) == (slot, since))
    }

    /// Marks the leases that have become overdue. Returns those to log, each with the number from its line.
    pub(super) fn mark_overdue<'a>(&mut self, leases: &'a [LeaseView]) -> Vec<(&'a LeaseView, usize)> {
        let overdue = || leases.iter().filter(|lease| lease.is_overdue);
        self.overdue.retain(|(slot, since, _)| overdue().any(|lease| (lease.slot, lease.since) == (*slot, *since)));
        let mut news = Vec::new();
        for lease in overdue() {
            if !self.is_marked(lease.slot, lease.since) {
                let count = overdue().filter(|other| other.origin == lease.origin).count();
                let is_news = self.histories.get_mut(lease.origin.clone()).is_news(count, lease.now);
                self.overdue.push((lease.slot, lease.since, is_news));
                news.extend(is_news.then_some((lease, count)));
            }
        }
        self.totals.leak_reports += news.len() as u64;
        news
    }

    pub(super) fn totals(&self) -> Metrics {
        let mut totals = self.totals.clone();
        totals.acquired += self.acquired_at_once;
        totals.wait.record_many(Nanos::ZERO, self.acquired_at_once);
        totals.hold_returned.record_many(Nanos::ZERO, self.brief_holds);
        totals
    }
}
