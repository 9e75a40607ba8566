//! The transitions that time causes.

use std::sync::Arc;

use super::{Effects, State};
use crate::acquire::Refusal;
use crate::connector::{Connector, RetireReason, Watch};
use crate::effects::Effect;
use crate::observer::Snapshot;
use crate::time::{Moment, Nanos};

/// Finding the late waiters means looking at all of them. Pausing this long for each one between
/// two looks keeps that to a small share of the time. With 10,000 waiters, a timeout is up to 4 ms late.
const PAUSE_PER_WAITER: Nanos = Nanos(400);

impl<C: Connector> State<C> {
    /// Does all that is due, and returns when the next thing will be.
    pub fn tick(&mut self, now: Moment, effects: &mut Effects<C>) -> Moment {
        self.next_tick = self.ledger.give_up_on_late_jobs(now);
        self.reclaim_leases(now, effects);
        self.expire_waiters(now, effects);
        self.sweep_idle(now, effects);
        // The caller is the housekeeper, and it is about to learn the deadline anyway.
        effects.list.retain(|effect| !matches!(effect, Effect::WakeHousekeeper));
        self.next_tick
    }

    fn expire_waiters(&mut self, now: Moment, effects: &mut Effects<C>) {
        if now < self.next_search {
            return self.tick_by(self.next_search, effects);
        }
        let (mut late, mut next, mut left) = (Vec::new(), Moment::NEVER, 0);
        for (ticket, waiter) in self.queue.waiting() {
            if waiter.deadline <= now {
                late.push((ticket, waiter.next_limit().map(|limit| limit.most)));
            } else {
                (next, left) = (next.min(waiter.deadline), left + 1);
            }
        }
        self.next_search = now + PAUSE_PER_WAITER.times(left);
        self.tick_by(next, effects);
        if !late.is_empty() {
            // Taken before anyone leaves the queue, so that their errors describe the pool that they met.
            let pool = Arc::new(self.snapshot(now));
            for (ticket, limit) in late {
                self.refuse(ticket, Refusal::TimedOut { pool: pool.clone(), limit }, now, effects);
            }
        }
    }

    /// Takes back the leases that have reached `reclaim_after`. The time counts from a lease's last use of the
    /// server, and not from its start, so that neither a long query nor a series of short ones is taken for a leak.
    fn reclaim_leases(&mut self, now: Moment, effects: &mut Effects<C>) {
        let watched = self.ledger.holdings().filter(|(_, holding, _)| !holding.borrower.is_long_lived);
        for (id, quiet_since) in
            Vec::from_iter(watched.map(|(id, it, watch)| (id, it.quiet_since(&watch.usage(), now))))
        {
            match quiet_since + self.settings.reclaim_after {
                due if due <= now => self.take_back(id, RetireReason::Reclaimed, now, effects),
                due => self.tick_by(due, effects),
            }
        }
    }

    /// The grace period of a close is over. Returns the pool as it was.
    pub fn take_back_all(&mut self, now: Moment, effects: &mut Effects<C>) -> Snapshot<C> {
        let snapshot = self.snapshot(now);
        for id in self.ledger.ids() {
            self.take_back(id, RetireReason::Closed, now, effects);
        }
        snapshot
    }
}
