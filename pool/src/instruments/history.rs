//! What the pool remembers about each line that borrows.
//!
//! A timer alone cannot tell a leak from a slow holder, or a stuck statement from a slow one. What
//! is usual for the same line can. The record also lets a line's leases share one warning.

use hashlink::LruCache;
use pgweir_engine::{Borrower, Moment, Nanos};

use super::holder::Origin;

/// Labels may be made from anything, even an id, so the least recently used lines are forgotten.
const MOST_LINES: usize = 1024;
/// A shorter lease that ran no SQL teaches nothing, so the cheapest releases do not touch the map.
const WORTH_REMEMBERING: Nanos = Nanos::millis(10);
/// A pause or a statement is unusual if it lasts this many times the longest from its line.
pub(super) const UNUSUAL_TIMES: u64 = 3;
/// A leak takes hours to fix, and one warning a minute keeps it in sight without filling the log.
const REPORT_INTERVAL: Nanos = Nanos::seconds(60);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    /// `None` until a lease has come back with its work done.
    pub longest: Option<Longest>,
    /// How far past the usual time in SQL its leases have run, in all, before being cut short, since one last finished.
    overrun: Nanos,
    /// Since when that has been unusually far.
    pub overrunning_since: Option<Moment>,
    /// Whether the pool has ever had to reclaim one of its leases.
    pub was_reclaimed: bool,
    overdue_when_reported: usize,
    next_report: Moment,
}

/// The most that one of a line's recent leases has spent in SQL, and outside it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Longest {
    pub in_sql: Nanos,
    pub pause: Nanos,
}

pub(super) struct Histories(LruCache<Origin, History>);

impl Histories {
    pub fn new() -> Self {
        Self(LruCache::new(MOST_LINES))
    }

    pub fn peek(&self, origin: &Origin) -> History {
        self.0.peek(origin).copied().unwrap_or_default()
    }

    pub fn get_mut(&mut self, origin: Origin) -> &mut History {
        if !self.0.contains_key(&origin) {
            self.0.insert(origin.clone(), History::default());
        }
        self.0.get_mut(&origin).expect("it is there now")
    }

    /// An extreme is set at once and then fades with each lease, so that one odd lease is forgotten.
    #[inline]
    pub fn finished(&mut self, borrower: &Borrower, held: Nanos, in_sql: Nanos) {
        if in_sql > Nanos::ZERO || held >= WORTH_REMEMBERING {
            let history = self.get_mut(Origin::of(borrower));
            let (old, fade) = (history.longest.unwrap_or_default(), |extreme: Nanos| extreme - extreme.over(32));
            history.longest =
                Some(Longest { in_sql: fade(old.in_sql).max(in_sql), pause: fade(old.pause).max(held - in_sql) });
            (history.overrun, history.overrunning_since) = (Nanos::ZERO, None);
        }
    }
}

impl History {
    /// A lease that is cut short sooner than its line's work usually ends says nothing about the server. Nor does one
    /// that is a little late, and under overload no lease may finish afterwards to clear the line's name.
    pub fn cut_short(&mut self, in_sql: Nanos, now: Moment) {
        let usual = self.longest.unwrap_or_default().in_sql;
        self.overrun = self.overrun + (in_sql - usual);
        if self.overrun > usual.times(UNUSUAL_TIMES) {
            self.overrunning_since.get_or_insert(Moment(now.0 - in_sql.0));
        }
    }

    /// Whether this many overdue leases are worth a warning: the first in a minute, or twice as many
    /// as the last warning had.
    pub fn is_news(&mut self, overdue: usize, now: Moment) -> bool {
        let is_news = now >= self.next_report || overdue >= 2 * self.overdue_when_reported;
        if is_news {
            (self.next_report, self.overdue_when_reported) = (now + REPORT_INTERVAL, overdue);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overruns_after(cuts_in_millis: &[u64]) -> bool {
        let longest = Some(Longest { in_sql: Nanos::millis(150), pause: Nanos::ZERO });
        let mut history = History { longest, ..History::default() };
        cuts_in_millis.iter().for_each(|cut| history.cut_short(Nanos::millis(*cut), Moment(Nanos::seconds(9).0)));
        history.overrunning_since.is_some()
    }

    #[test]
    fn a_few_late_statements_at_the_start_of_a_storm_are_not_a_lock() {
        assert!(!overruns_after(&[&[151, 170, 225, 225][..], &[20; 500]].concat()));
    }

    #[test]
    fn one_long_wait_is_a_lock_and_so_are_many_under_a_tight_deadline() {
        assert!(overruns_after(&[1000]));
        assert!(overruns_after(&[200; 10]));
    }
}
