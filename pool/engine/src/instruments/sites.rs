//! What the pool remembers about each place that borrows: a line of code, and its label if it has one.
//!
//! A timer alone cannot tell a leak from a slow holder, or a stuck statement from a slow one. What
//! is usual for the same place can. The record also lets a place's leases share one warning.

use hashlink::LruCache;

use super::holder::Origin;
use crate::borrower::Borrower;
use crate::time::{Moment, Nanos};

/// Labels may be made from anything, even an id, so the least recently used places are forgotten.
const MOST_PLACES: usize = 1024;
/// A shorter lease that ran no SQL teaches nothing, so the cheapest releases do not touch the map.
const WORTH_REMEMBERING: Nanos = Nanos::millis(10);
const REPORT_INTERVAL: Nanos = Nanos::seconds(60);

/// The extremes among a place's recent leases. All are zero until one has come back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    pub shortest_hold: Nanos,
    pub longest_hold: Nanos,
    pub longest_in_sql: Nanos,
    /// The most time that a lease spent on anything but SQL.
    pub longest_pause: Nanos,
}

#[derive(Default)]
struct Record {
    history: History,
    overdue_when_reported: usize,
    next_report: Moment,
}

pub(super) struct Sites(LruCache<Origin, Record>);

impl Sites {
    pub fn new() -> Self {
        Self(LruCache::new(MOST_PLACES))
    }

    pub fn history(&self, borrower: &Borrower) -> History {
        self.0.peek(&Origin::of(borrower)).map(|record| record.history).unwrap_or_default()
    }

    /// An extreme is set at once and then fades with each lease, so that one odd lease is forgotten.
    #[inline]
    pub fn returned(&mut self, borrower: &Borrower, held: Nanos, in_sql: Nanos) {
        if in_sql == Nanos::ZERO && held < WORTH_REMEMBERING {
            return;
        }
        let history = &mut self.record(borrower).history;
        let longest = |so_far: Nanos, latest: Nanos| latest.max(so_far - so_far.over(32));
        let shortest = if history.longest_hold == Nanos::ZERO { held } else { history.shortest_hold };
        *history = History {
            shortest_hold: held.min(shortest + shortest.over(8)),
            longest_hold: longest(history.longest_hold, held),
            longest_in_sql: longest(history.longest_in_sql, in_sql),
            longest_pause: longest(history.longest_pause, held - in_sql),
        };
    }

    /// Whether this many overdue leases are worth a warning: the first in a minute, or twice as many
    /// as the last warning had.
    pub fn is_news(&mut self, borrower: &Borrower, overdue: usize, now: Moment) -> bool {
        let record = self.record(borrower);
        let is_news = now >= record.next_report || overdue >= 2 * record.overdue_when_reported;
        if is_news {
            record.next_report = now + REPORT_INTERVAL;
            record.overdue_when_reported = overdue;
        }
        is_news
    }

    fn record(&mut self, borrower: &Borrower) -> &mut Record {
        let origin = Origin::of(borrower);
        if !self.0.contains_key(&origin) {
            self.0.insert(origin.clone(), Record::default());
        }
        self.0.get_mut(&origin).expect("it is there now")
    }
}
