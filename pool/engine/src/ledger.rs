//! The pool's record of each connection. Each permit that is in use has one *slot* here.
//!
//! Every change of stage goes through [`Ledger::set_stage`], which keeps a count for each stage.
//! The gauges are those counts, so they are exact and always add up.

use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::borrower::Borrower;
use crate::connector::{RetireReason, SlotId, Usage};
use crate::semaphore::Permit;
use crate::time::{Moment, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Connecting,
    Idle,
    Leased,
    /// Being pinged or cleaned.
    Maintenance,
    Closing,
}

/// The record of one lease.
#[derive(Clone, Debug)]
pub(crate) struct Loan {
    pub borrower: Borrower,
    pub since: Moment,
    /// How long its borrower waited for it.
    pub waited: Nanos,
    /// As its waiter had it.
    pub request_since: Option<Moment>,
    /// The connection's totals when the lease began, from which to work out the lease's own.
    pub busy_before: Nanos,
    pub statements_before: u64,
    pub standing: Standing,
}

impl Loan {
    /// When the borrower last used the server, or `now` if it is using it.
    pub fn quiet_since(&self, usage: &Usage, now: Moment) -> Moment {
        if usage.busy_since.is_some() { now } else { usage.last_active.max(self.since) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It has been granted to a waiter whose task has not run since.
    Uncollected,
    Normal,
    /// Its borrower holds it on purpose, so it is never taken for a leak.
    LongLived,
    /// It is past `leak_threshold`. Another lease from its site has just been logged, so it was not.
    Overdue,
    /// It is past `leak_threshold` and has been logged, so its return will be logged too.
    Reported,
}

impl Standing {
    pub fn is_overdue(self) -> bool {
        matches!(self, Self::Overdue | Self::Reported)
    }
}

pub(crate) struct Slot<W> {
    permit: Permit,
    serial: u32,
    stage: Stage,
    /// Until then, one waiter counts on the job that is running for this slot, and starts no other.
    expected_by: Option<Moment>,
    /// `None` until it has connected.
    pub watch: Option<W>,
    pub loan: Option<Loan>,
    pub created: Moment,
    pub last_used: Moment,
    pub expires: Moment,
    /// Until then it is lent without a ping.
    pub trusted_until: Moment,
    /// When it is next pinged if it stays idle.
    pub ping_at: Moment,
    pub retire_on_return: Option<RetireReason>,
}

impl<W> Slot<W> {
    pub fn stage(&self) -> Stage {
        self.stage
    }
}

pub(crate) struct Ledger<W> {
    slots: Slab<Slot<W>>,
    last_serial: u32,
    /// For each stage, how many slots are at it, and how many of those a waiter counts on.
    counts: [usize; 5],
    expected: [usize; 5],
}

impl<W> Ledger<W> {
    pub fn new() -> Self {
        Self { slots: Slab::new(), last_serial: 0, counts: [0; 5], expected: [0; 5] }
    }

    pub fn count(&self, stage: Stage) -> usize {
        self.counts[stage as usize]
    }

    /// Connections that are open and not on their way out.
    pub fn live(&self) -> usize {
        self.count(Stage::Idle) + self.count(Stage::Leased) + self.count(Stage::Maintenance)
    }

    /// Jobs in this stage that should soon yield a connection.
    pub fn expected(&self, stage: Stage) -> usize {
        self.expected[stage as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn open(&mut self, permit: Permit, now: Moment) -> SlotId {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.counts[Stage::Connecting as usize] += 1;
        let index = self.slots.insert(Slot {
            permit,
            serial: self.last_serial,
            stage: Stage::Connecting,
            expected_by: None,
            watch: None,
            loan: None,
            created: now,
            last_used: now,
            expires: Moment::NEVER,
            trusted_until: Moment::START,
            ping_at: Moment::NEVER,
            retire_on_return: None,
        });
        SlotId { index: index as u32, serial: self.last_serial }
    }

    pub fn remove(&mut self, id: SlotId) -> Permit {
        self.set_stage(id, Stage::Closing);
        self.counts[Stage::Closing as usize] -= 1;
        self.slots.remove(id.index as usize).permit
    }

    pub fn set_stage(&mut self, id: SlotId, stage: Stage) {
        let slot = &mut self.slots[id.index as usize];
        if slot.expected_by.take().is_some() {
            self.expected[slot.stage as usize] -= 1;
        }
        self.counts[slot.stage as usize] -= 1;
        self.counts[stage as usize] += 1;
        slot.stage = stage;
    }

    /// Lets one waiter count on this slot's job, until `deadline` or its next change of stage.
    pub fn expect_by(&mut self, id: SlotId, deadline: Moment) {
        let slot = &mut self.slots[id.index as usize];
        if slot.expected_by.replace(deadline).is_none() {
            self.expected[slot.stage as usize] += 1;
        }
    }

    /// Stops counting on jobs that are late. Returns when the next one will be.
    pub fn give_up_on_late_jobs(&mut self, now: Moment) -> Moment {
        let mut next = Moment::NEVER;
        for (_, slot) in &mut self.slots {
            if slot.expected_by.take_if(|deadline| *deadline <= now).is_some() {
                self.expected[slot.stage as usize] -= 1;
            }
            next = next.min(slot.expected_by.unwrap_or(Moment::NEVER));
        }
        next
    }

    /// For an id that comes from a borrower. The pool may have taken that slot back meanwhile.
    pub fn get_mut(&mut self, id: SlotId) -> Option<&mut Slot<W>> {
        self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot<W>)> {
        self.slots.iter().map(|(index, slot)| (SlotId { index: index as u32, serial: slot.serial }, slot))
    }

    pub fn ids(&self) -> Vec<SlotId> {
        self.iter().map(|(id, _)| id).collect()
    }

    /// The leases that are out, each with the pool's view of its connection.
    pub fn loans(&self) -> impl Iterator<Item = (SlotId, &Loan, &W)> {
        self.iter().filter_map(|(id, slot)| Some((id, slot.loan.as_ref()?, slot.watch.as_ref()?)))
    }
}

impl<W> Index<SlotId> for Ledger<W> {
    type Output = Slot<W>;

    fn index(&self, id: SlotId) -> &Slot<W> {
        &self.slots[id.index as usize]
    }
}

impl<W> IndexMut<SlotId> for Ledger<W> {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot<W> {
        &mut self.slots[id.index as usize]
    }
}
