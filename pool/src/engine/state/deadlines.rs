//! The transitions that time causes, and the coming and going of the housekeeper who brings it.

use super::{Refusal, State};
use crate::engine::connector::{Connector, Watch};
use crate::engine::effects::{Effect, Effects, Job, PingFor};
use crate::engine::events::Event;
use crate::engine::holder::Holder;
use crate::engine::ledger::{SlotId, Suspicion};
use crate::engine::metrics::RetireReason;
use crate::engine::queue::Waiter;
use crate::time::Moment;

impl<C: Connector> State<C> {
    /// Does all that is due, and returns when the next thing will be.
    pub fn tick(&mut self, now: Moment, effects: &mut Effects<C>) -> Moment {
        self.next_tick = self.ledger.give_up_on_late_jobs(now);
        self.expire_waiters(now, effects);
        self.sweep_leases(now, effects);
        self.sweep_idle(now, effects);
        self.dispatch(now, effects);
        // The caller is the housekeeper, and it is about to learn the deadline anyway.
        effects.others.retain(|effect| !matches!(effect, Effect::WakeHousekeeper));
        self.next_tick
    }

    /// All waiters have the same timeout, so the queue is sorted by deadline and one timer, for
    /// its front, serves any number of them.
    fn expire_waiters(&mut self, now: Moment, effects: &mut Effects<C>) {
        let timeout = self.settings.acquire_timeout;
        let is_late = |waiter: Waiter| waiter.since + timeout <= now;
        if self.queue.front().is_some_and(is_late) {
            let refusal = Refusal::TimedOut(self.shortage(now, effects));
            self.refuse_while(is_late, &refusal, now, effects);
        }
        if let Some(oldest) = self.queue.front() {
            self.tick_by(oldest.since + timeout, effects);
        }
    }

    pub(super) fn sweep_idle(&mut self, now: Moment, effects: &mut Effects<C>) {
        for pooled in self.idle.take_all() {
            let id = pooled.id;
            let unwanted = self.idle_expiry(id) <= now;
            match self.reason_to_retire(id, now).or(unwanted.then_some(RetireReason::Idle)) {
                Some(reason) => self.retire(pooled, reason, effects),
                None if self.ledger[id].ping_at <= now => {
                    self.start_maintenance(Job::Ping(pooled, PingFor::Upkeep), now, effects);
                }
                None => {
                    self.idle.put(pooled, self.ledger[id].last_used);
                    self.tick_by(self.idle_deadline(id), effects);
                }
            }
        }
    }

    #[inline]
    pub(super) fn idle_deadline(&self, id: SlotId) -> Moment {
        let slot = &self.ledger[id];
        slot.expires.min(slot.ping_at).min(self.idle_expiry(id))
    }

    #[inline]
    fn idle_expiry(&self, id: SlotId) -> Moment {
        if self.ledger.live() > self.settings.min_idle {
            self.ledger[id].last_used + self.settings.idle_timeout
        } else {
            Moment::NEVER
        }
    }

    /// The leak clock runs from a lease's last exchange with the server, so neither a long query
    /// nor a long series of short ones is taken for a leak.
    fn sweep_leases(&mut self, now: Moment, effects: &mut Effects<C>) {
        for id in self.ledger.ids() {
            let slot = &self.ledger[id];
            let (Some(loan), Some(watch)) = (&slot.loan, &slot.watch) else { continue };
            let usage = watch.usage();
            let quiet_since = if usage.busy_since.is_some() { now } else { usage.last_active.max(loan.since) };
            let reclaim_at = quiet_since + self.settings.reclaim_after;
            let mut report_at = Moment::NEVER;
            if loan.suspicion == Suspicion::None {
                report_at = quiet_since + self.settings.leak_threshold;
            }
            if report_at <= now {
                self.mark_overdue(id, now, effects);
                report_at = Moment::NEVER;
            }
            if reclaim_at <= now {
                self.take_back(id, RetireReason::Reclaimed, now, effects);
            } else {
                self.tick_by(report_at.min(reclaim_at), effects);
            }
        }
    }

    fn mark_overdue(&mut self, id: SlotId, now: Moment, effects: &mut Effects<C>) {
        let slot = &mut self.ledger[id];
        let (Some(holder), Some(loan)) = (Holder::of(slot, now), &mut slot.loan) else { return };
        loan.suspicion = Suspicion::Overdue;
        if let Some(overdue_at_site) = self.sites.overdue(holder.site, now) {
            loan.suspicion = Suspicion::Reported;
            self.recorder.leak_reported();
            effects.push(Event::LeakSuspected { holder, overdue_at_site }.into());
        }
    }

    /// Ends a connection under its borrower, and returns who that was.
    fn take_back(&mut self, id: SlotId, reason: RetireReason, now: Moment, effects: &mut Effects<C>) -> Option<Holder> {
        let holder = Holder::of(&self.ledger[id], now)?;
        let watch = self.ledger[id].watch.clone()?;
        self.take_loan(id);
        self.note_retirement(id, reason, effects);
        effects.push(Event::TakenBack { holder: holder.clone(), reason }.into());
        effects.push(Effect::Spawn(Job::Sever(id, watch)));
        Some(holder)
    }

    /// The grace period of a close is over.
    pub fn take_back_all(&mut self, now: Moment, effects: &mut Effects<C>) -> Vec<Holder> {
        let ids = self.ledger.ids().into_iter();
        ids.filter_map(|id| self.take_back(id, RetireReason::Closed, now, effects)).collect()
    }

    #[inline]
    pub fn ensure_housekeeper(&mut self, effects: &mut Effects<C>) {
        if !self.housekeeper_running && !self.closed {
            self.housekeeper_running = true;
            effects.push(Effect::StartHousekeeper);
        }
    }

    /// The pool's runtime has shut down, and the sockets that it drove are useless. Waiters from
    /// other runtimes are woken, and the first to run starts a housekeeper on its own.
    pub fn housekeeper_lost(&mut self, effects: &mut Effects<C>) {
        self.housekeeper_running = false;
        self.retire_all(RetireReason::Closed, effects);
        self.queue.iter().for_each(|(_, waker)| effects.wake(waker.clone()));
    }
}
