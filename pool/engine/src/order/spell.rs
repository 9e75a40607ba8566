//! Notices when arrival order has begun to waste connections.
//!
//! Under overload the queue grows until the oldest waiter is always one who is about to give up. It gets a
//! connection, starts a statement and leaves. The database is fully busy, and nobody is served. That is a
//! *metastable failure*, and the way out is *load shedding*: for a *spell*, the old waiters step aside.
//!
//! A spell ends by the clock, and only fresh waste starts another. Callers who give up while they wait are
//! no evidence, because the spell itself makes them do that. The numbers here did best in the simulated
//! loads of `tests/engine/fairness`.

use std::collections::VecDeque;

use crate::time::{Moment, Nanos};

/// So many wasted leases among the last so many start a spell. Fewer would start one by chance.
const WASTES: usize = 4;
const AMONG: u64 = 12;
/// Each end of a spell costs some waste before the next begins, and a spell that was not needed costs fairness.
const LENGTH: Nanos = Nanos::seconds(8);

#[derive(Default)]
pub(super) struct Spell {
    pub ends: Moment,
    /// During a spell, a waiter steps aside after this long.
    pub aside_after: Nanos,
    /// One that has stepped aside returns after this long. It has then outlasted those who give up.
    pub back_after: Nanos,
    /// Leases from before the last verdict say nothing about the order that followed it.
    counted_from: Moment,
    leases: u64,
    /// The recent wasted leases, each with its number and the age at which its holder left.
    wasted: VecDeque<(u64, Nanos)>,
}

impl Spell {
    /// Counts a lease that has ended. Returns true if the ages above have been set.
    #[inline]
    pub fn count(&mut self, granted: Moment, wasted_at: Option<Nanos>, acquire_timeout: Nanos, now: Moment) -> bool {
        if granted <= self.counted_from {
            return false;
        }
        self.leases += 1;
        let Some(age) = wasted_at else { return false };
        self.wasted.retain(|(number, _)| number + AMONG > self.leases);
        self.wasted.push_back((self.leases, age));
        if self.wasted.len() < WASTES {
            return false;
        }
        let mut ages: Vec<_> = self.wasted.drain(..).map(|(_, age)| age).collect();
        ages.sort();
        let patience = ages[WASTES / 2];
        // A tenth of `patience` leaves a fresh waiter nearly all its time. A fifth more allows for timeouts that
        // are alike but not exact, and is cut short so that a patient caller is back before `acquire_timeout`.
        let last_call =
            if patience < acquire_timeout { acquire_timeout - acquire_timeout.over(10) } else { Nanos::FOREVER };
        let (aside_after, back_after) = (patience.over(10), (patience + patience.over(5)).min(last_call));
        if now < self.ends {
            (self.aside_after, self.back_after) = (self.aside_after.min(aside_after), self.back_after.max(back_after));
        } else {
            (self.aside_after, self.back_after, self.ends) = (aside_after, back_after, now + LENGTH);
        }
        self.counted_from = now;
        true
    }
}
