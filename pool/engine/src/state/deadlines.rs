//! The transitions that time causes.

use super::{Denial, State};
use crate::connector::{Poolable, RetireReason, SlotId, Watch};
use crate::effects::{Effect, Effects, Maintenance};
use crate::instruments::{Event, LeaseView, Trigger};
use crate::ledger::Standing;
use crate::time::{Moment, Nanos};

/// Finding the late waiters means looking at all of them. Pausing this long for each one between
/// two looks keeps that to a small share of the time. With 10,000 waiters, a timeout is 2 ms late.
const PAUSE_PER_WAITER: Nanos = Nanos(200);

impl<T: Poolable> State<T> {
    /// Does all that is due, and returns when the next thing will be.
    pub fn tick(&mut self, now: Moment, effects: &mut Effects<T>) -> Moment {
        self.next_tick = self.ledger.give_up_on_late_jobs(now);
        self.sweep_leases(now, effects);
        self.expire_waiters(now, effects);
        self.sweep_idle(now, effects);
        self.dispatch(now, effects);
        self.take_sample(now, effects);
        // The caller is the housekeeper, and it is about to learn the deadline anyway.
        effects.list.retain(|effect| !matches!(effect, Effect::WakeHousekeeper));
        self.next_tick
    }

    fn expire_waiters(&mut self, now: Moment, effects: &mut Effects<T>) {
        let (mut late, mut next) = (Vec::new(), Moment::NEVER);
        for (ticket, waiter) in self.queue.iter() {
            if waiter.deadline <= now {
                late.push(ticket);
            } else {
                next = next.min(waiter.deadline);
            }
        }
        if !late.is_empty() {
            // Before anyone leaves the queue, so that their errors describe the pool that they met.
            self.examine(Trigger::Refusal, now, effects);
        }
        for ticket in late {
            let waiter = self.queue.waiter(ticket);
            match waiter.needs {
                Some(_) => self.order.gave_up(waiter, now),
                None => self.order.timed_out(waiter, now),
            }
            self.answer(ticket, Err(Denial::TimedOut), now, effects);
        }
        self.tick_by(next.max(now + PAUSE_PER_WAITER.times(self.queue.len() as u64)), effects);
    }

    pub(super) fn sweep_idle(&mut self, now: Moment, effects: &mut Effects<T>) {
        for connection in self.idle.take_all() {
            let id = connection.slot();
            if let Some(reason) = self.reason_to_retire(id, now) {
                self.retire(connection, reason, effects);
            } else if self.idle_expiry(id) <= now {
                self.retire(connection, RetireReason::Idle, effects);
            } else if self.ledger[id].ping_at <= now {
                self.start_maintenance(connection, Maintenance::Upkeep, now, effects);
            } else {
                self.idle.put(connection, self.ledger[id].last_used);
                self.tick_by(self.idle_deadline(id), effects);
            }
        }
    }

    /// When an idle connection next needs attention.
    pub(super) fn idle_deadline(&self, id: SlotId) -> Moment {
        let slot = &self.ledger[id];
        slot.expires.min(slot.ping_at).min(self.idle_expiry(id))
    }

    fn idle_expiry(&self, id: SlotId) -> Moment {
        if self.ledger.live() > self.settings.min_idle {
            self.ledger[id].last_used + self.settings.idle_timeout
        } else {
            Moment::NEVER
        }
    }

    /// Looks for leaks. The time is counted from a lease's last use of the server, and not from its
    /// start, so that neither a long query nor a long series of short ones is taken for a leak.
    fn sweep_leases(&mut self, now: Moment, effects: &mut Effects<T>) {
        let watched = self.ledger.loans().filter(|(_, loan, _)| loan.standing != Standing::LongLived);
        let leases: Vec<_> =
            watched.map(|(id, loan, watch)| (id, loan.standing, loan.quiet_since(&watch.usage(), now))).collect();
        for (id, standing, quiet_since) in leases {
            if !standing.is_overdue() {
                match quiet_since + self.settings.leak_threshold {
                    due if due <= now => self.mark_overdue(id, now, effects),
                    due => self.tick_by(due, effects),
                }
            }
            match quiet_since + self.settings.reclaim_after {
                due if due <= now => drop(self.take_back(id, RetireReason::Reclaimed, now, effects)),
                due => self.tick_by(due, effects),
            }
        }
    }

    fn mark_overdue(&mut self, id: SlotId, now: Moment, effects: &mut Effects<T>) {
        let Some(lease) = self.view(id, now) else { return };
        let others = self.ledger.loans().filter(|(_, loan, _)| loan.standing.is_overdue());
        let overdue_at_site = 1 + others.filter(|(_, loan, _)| lease.shares_site_with(&loan.borrower)).count();
        let is_news = self.recorder.overdue(&lease.loan.borrower, overdue_at_site, now);
        if let Some(loan) = &mut self.ledger[id].loan {
            loan.standing = if is_news { Standing::Reported } else { Standing::Overdue };
        }
        if is_news {
            effects.log(Event::LeakSuspected { lease, overdue_at_site });
        }
    }

    /// Ends a connection while its borrower still has it, and returns who that was.
    fn take_back(
        &mut self,
        id: SlotId,
        reason: RetireReason,
        now: Moment,
        effects: &mut Effects<T>,
    ) -> Option<LeaseView<T::Watch>> {
        let lease = self.view(id, now)?;
        self.take_loan(id);
        effects.log(Event::TakenBack { lease: lease.clone(), reason });
        self.sever(id, reason, effects);
        Some(lease)
    }

    /// The grace period of a close is over.
    pub fn take_back_all(&mut self, now: Moment, effects: &mut Effects<T>) -> Vec<LeaseView<T::Watch>> {
        let ids = self.ledger.ids().into_iter();
        ids.filter_map(|id| self.take_back(id, RetireReason::Closed, now, effects)).collect()
    }
}
