//! What the pool remembers about each borrowing line.
//!
//! A timer alone cannot tell a leak from a slow holder, and warns once per lease. Keeping a record
//! per line mends both: its leases share a warning, and a line whose leases do come back after long
//! holds is known to be slow.

use std::collections::HashMap;

use super::holder::Site;
use crate::time::{Moment, Span};

/// Shorter holds say nothing about leaks, so the usual release does not touch the map.
const WORTH_REMEMBERING: Span = Span::millis(10);
const REMEMBERED_FOR: Span = Span::seconds(10 * 60);
const REPORT_INTERVAL: Span = Span::seconds(60);

/// Bounded by the number of lines in the program that borrow.
#[derive(Default)]
pub(crate) struct Sites(HashMap<Site, Record>);

#[derive(Default)]
struct Record {
    overdue: usize,
    overdue_when_reported: usize,
    next_report: Moment,
    longest_pause: Span,
    forget_pause_at: Moment,
}

impl Sites {
    /// A lease came back after spending `pause` away from the server.
    #[inline]
    pub fn returned(&mut self, site: Site, pause: Span, now: Moment) {
        if pause >= WORTH_REMEMBERING && pause >= self.longest_pause(site, now) {
            let record = self.0.entry(site).or_default();
            record.longest_pause = pause;
            record.forget_pause_at = now + REMEMBERED_FOR;
        }
    }

    /// The longest pause after which a lease from this line has lately come back.
    pub fn longest_pause(&self, site: Site, now: Moment) -> Span {
        self.0.get(site).filter(|record| now < record.forget_pause_at).map_or(Span::ZERO, |record| record.longest_pause)
    }

    /// A lease passed the leak threshold. Returns how many from its line have, if that is news: the
    /// first in a minute, or twice as many as last reported.
    pub fn overdue(&mut self, site: Site, now: Moment) -> Option<usize> {
        let record = self.0.entry(site).or_default();
        record.overdue += 1;
        (now >= record.next_report || record.overdue >= 2 * record.overdue_when_reported).then(|| {
            record.next_report = now + REPORT_INTERVAL;
            record.overdue_when_reported = record.overdue;
            record.overdue
        })
    }

    pub fn no_longer_overdue(&mut self, site: Site) {
        self.0.entry(site).and_modify(|record| record.overdue -= 1);
    }

    pub fn overdue_total(&self) -> usize {
        self.0.values().map(|record| record.overdue).sum()
    }
}
