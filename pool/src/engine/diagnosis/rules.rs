//! Tells the causes apart by what the holders are doing, since the gauges cannot.
//!
//! | Cause | The holders | Their leases |
//! |---|---|---|
//! | overload | run SQL | come back |
//! | held across other work | run little SQL | come back slowly |
//! | leak | run none | stay out far longer than any that came back |
//! | nested acquire | are in the queue | come back on a timeout |

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::{Cause, Diagnosis};
use crate::engine::holder::{Activity, Holder, Site};
use crate::engine::leaks::Sites;
use crate::engine::metrics::{Recent, Status};
use crate::engine::queue::Waiter;
use crate::engine::settings::{CONNECT_PATIENCE, Settings};
use crate::time::{Moment, Span};

/// A queue that has moved within this time is a burst, not a shortage.
const NOTICEABLE_WAIT: Span = Span::millis(100);
/// Between these shares of hold time in SQL, neither overload nor other work is clearly to blame.
const MOSTLY_SQL: f64 = 0.6;
const MOSTLY_OTHER_WORK: f64 = 0.4;
/// How long a [`Nesting`] outlasts the acquire timeout that ends its cycle.
const NESTING_REMEMBERED: Span = Span::seconds(5);

/// All that a diagnosis may look at.
pub(crate) struct Observation<'state> {
    pub now: Moment,
    /// A caller is being turned away at this moment.
    pub refusing: bool,
    pub settings: &'state Settings,
    pub status: Status,
    /// Oldest first.
    pub holders: Vec<Holder>,
    /// Oldest first.
    pub waiters: Vec<Waiter>,
    pub recent: Recent,
    pub last_return: Option<Moment>,
    pub sites: &'state Sites,
    pub connects_failing: bool,
    pub longest_connect: Span,
    /// The last diagnosis that was made for an error.
    pub earlier: Option<&'state Diagnosis>,
}

/// A holder that was seen in the queue.
///
/// Nested holders deadlock, time out together, and are replaced by new ones that run their first
/// statements together. For that part of each cycle they look like overload, so each diagnosis hands
/// this on to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nesting {
    borrowed_at: Site,
    waiting_at: Site,
    seen: Moment,
}

impl Diagnosis {
    pub(crate) fn of(seen: &Observation<'_>) -> Self {
        let inner_waits = seen.inner_waits();
        let those = |keep: &dyn Fn(&Holder, Option<Site>) -> bool| -> Vec<&Holder> {
            let holders = seen.holders.iter().zip(&inner_waits);
            holders.filter(|(holder, wait)| keep(holder, **wait)).map(|(holder, _)| holder).collect()
        };
        let nesting = seen.nesting(&inner_waits);
        let will_nest = |holder: &Holder| {
            nesting.is_some_and(|nesting| nesting.borrowed_at == holder.site) && !seen.looks_lost(holder)
        };
        let nested = those(&|holder, wait| wait.is_some() || will_nest(holder));
        let lost = those(&|holder, wait| wait.is_none() && seen.looks_lost(holder));
        let sql_share = seen.sql_share();
        let cause = seen.cause(nested.len(), lost.len(), sql_share);
        let suspects = match cause {
            Cause::Leak => lost,
            Cause::NestedAcquire => nested,
            _ => those(&|_, _| true),
        };
        Self {
            cause,
            status: seen.status,
            sites: count_by_site(&suspects),
            waiting_at: nesting.map(|nesting| nesting.waiting_at).filter(|_| cause == Cause::NestedAcquire),
            oldest: seen.holders.first().map(|holder| holder.age).unwrap_or_default(),
            running_sql: those(&|holder, _| holder.activity == Activity::RunningSql).len(),
            sql_share,
            since_last_return: seen.last_return.map(|moment| (seen.now - moment).duration()),
            nesting,
        }
    }
}

impl Observation<'_> {
    fn cause(&self, nested: usize, lost: usize, sql_share: f64) -> Cause {
        let short = self.is_short();
        let Status { active, total, max_size, .. } = self.status;
        let cannot_connect = self.connects_failing || self.longest_connect > CONNECT_PATIENCE;

        if cannot_connect && (total == 0 || (short && active < max_size)) {
            Cause::Unreachable
        } else if !short {
            if lost > 0 { Cause::Leak } else { Cause::Healthy }
        } else if self.is_large_part(lost) && lost >= nested {
            Cause::Leak
        } else if self.is_large_part(nested) {
            Cause::NestedAcquire
        } else if active == 0 {
            Cause::Unknown
        } else if sql_share >= MOSTLY_SQL {
            Cause::Overload
        } else if sql_share <= MOSTLY_OTHER_WORK && nested == 0 && lost == 0 && self.recent.returned > 0 {
            Cause::HeldAcrossWork
        } else {
            Cause::Unknown
        }
    }

    /// A third is enough: by then those leases are why the others cannot keep up.
    fn is_large_part(&self, leases: usize) -> bool {
        leases > 0 && 3 * leases >= self.status.active
    }

    /// Whether callers are suffering, as opposed to meeting a full pool now and then.
    fn is_short(&self) -> bool {
        let Status { active, waiting, max_size, .. } = self.status;
        let long_wait = self.waiters.first().is_some_and(|oldest| self.now - oldest.since >= NOTICEABLE_WAIT);
        // With very short leases the queue can be long and standing, and each wait still brief.
        let standing_queue = waiting > 0 && self.recent.waiting > self.recent.held.max(Span::seconds(1));
        // Over half full will do, or a small pool would pass for healthy in every lull between two timeouts.
        let turning_away = self.recent.turned_away > 0 && (waiting > 0 || 2 * active > max_size);
        self.refusing || long_wait || standing_queue || turning_away
    }

    /// Quiet for suspiciously long, and for much longer than any lease from its line that came back.
    fn looks_lost(&self, holder: &Holder) -> bool {
        let mut patience = self.settings.leak_threshold;
        if patience == Span::FOREVER {
            patience = Settings::default().leak_threshold;
        }
        if self.status.active >= self.status.max_size {
            // A little under the timeout, so that the first caller to time out gets the verdict.
            patience = patience.min(Span(self.settings.acquire_timeout.0 / 10 * 9));
        }
        let quiet = Span::from(holder.quiet_for);
        quiet >= patience && quiet > self.sites.longest_pause(holder.site, self.now).times(3)
    }

    /// For each holder, the line at which it is waiting for another connection, if it is.
    fn inner_waits(&self) -> Vec<Option<Site>> {
        let mut leases = HashMap::<_, usize>::new();
        let mut waits = HashMap::<_, (usize, Option<Waiter>)>::new();
        for holder in &self.holders {
            *leases.entry((holder.task, holder.site)).or_default() += 1;
            waits.entry(holder.task).or_default();
        }
        for waiter in &self.waiters {
            if let Some((count, oldest)) = waits.get_mut(&waiter.borrower.task) {
                *count += 1;
                oldest.get_or_insert(*waiter);
            }
        }
        let inner_wait = |holder: &Holder| {
            let (count, oldest) = waits[&holder.task];
            let waiter = oldest.filter(|_| holder.activity != Activity::RunningSql)?;
            // Sharing a task is not proof. The task may have leaked this lease while serving an
            // earlier request, be hoarding leases in a loop, or be running many futures side by side.
            let paused_first = Span::from(holder.quiet_for) - (self.now - waiter.since);
            let went_straight_on = paused_first < self.settings.acquire_timeout.min(self.settings.leak_threshold);
            let hoarding = leases[&(holder.task, holder.site)] > count;
            let side_by_side = waiter.borrower.site == holder.site && self.recent.returned > 0;
            (went_straight_on && !hoarding && !side_by_side).then_some(waiter.borrower.site)
        };
        self.holders.iter().map(inner_wait).collect()
    }

    fn nesting(&self, inner_waits: &[Option<Site>]) -> Option<Nesting> {
        let at_present = self.holders.iter().zip(inner_waits).find_map(|(holder, wait)| {
            Some(Nesting { borrowed_at: holder.site, waiting_at: (*wait)?, seen: self.now })
        });
        let is_recent =
            |nesting: &Nesting| (self.now - nesting.seen) - NESTING_REMEMBERED < self.settings.acquire_timeout;
        // One stray nested acquire in an overloaded pool must not be held against every lease from its line.
        let is_widespread = self.is_large_part(inner_waits.iter().flatten().count());
        at_present.filter(|_| is_widespread).or_else(|| self.earlier?.nesting.filter(is_recent))
    }

    fn sql_share(&self) -> f64 {
        let (mut held, mut in_sql) = (self.recent.held, self.recent.held_in_sql);
        for holder in &self.holders {
            held += holder.age.into();
            in_sql += holder.in_sql.into();
        }
        (in_sql.0 as f64 / held.0.max(1) as f64).min(1.0)
    }
}

fn count_by_site(holders: &[&Holder]) -> Vec<(Site, usize)> {
    let mut counts = BTreeMap::<Site, usize>::new();
    for holder in holders {
        *counts.entry(holder.site).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
