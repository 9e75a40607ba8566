//! One slot for each permit in use, saying what has become of it.
//!
//! Every change of stage goes through [`Ledger::set_stage`], which keeps the counts. The gauges are
//! those counts, so they are exact and always add up.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::holder::Borrower;
use super::metrics::RetireReason;
use super::semaphore::Permit;
use crate::time::{Moment, Span};

/// Names a slot. Indexes are reused and serials are not, so a stale id finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlotId {
    index: u32,
    serial: u32,
}

/// A connection, with the slot that accounts for it.
#[derive(Debug)]
pub(crate) struct Pooled<T> {
    pub id: SlotId,
    pub connection: T,
}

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
#[derive(Debug)]
pub(crate) struct Loan {
    pub borrower: Borrower,
    pub since: Moment,
    /// The connection's busy total when the lease began.
    pub busy_before: Span,
    pub label: Option<Arc<str>>,
    pub suspicion: Suspicion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suspicion {
    None,
    /// Past the leak threshold, at a site that has just been reported.
    Overdue,
    /// Named in a leak report, so its return is worth a line too.
    Reported,
}

pub(crate) struct Slot<W> {
    permit: Permit,
    serial: u32,
    stage: Stage,
    /// Set while a waiter can count on the job that is running for this slot.
    expected_by: Option<Moment>,
    pub watch: Option<W>,
    pub loan: Option<Loan>,
    pub created: Moment,
    pub last_used: Moment,
    pub expires: Moment,
    /// Until then it is lent without a ping.
    pub trusted_until: Moment,
    /// When it is next pinged if it stays idle.
    pub ping_at: Moment,
    /// Set to retire it as soon as it is free.
    pub doom: Option<RetireReason>,
}

impl<W> Slot<W> {
    pub fn stage(&self) -> Stage {
        self.stage
    }
}

pub(crate) struct Ledger<W> {
    slots: Slab<Slot<W>>,
    last_serial: u32,
    counts: [usize; 5],
    expected: [usize; 5],
}

impl<W> Ledger<W> {
    pub fn new() -> Self {
        Self { slots: Slab::new(), last_serial: 0, counts: [0; 5], expected: [0; 5] }
    }

    #[inline]
    pub fn count(&self, stage: Stage) -> usize {
        self.counts[stage as usize]
    }

    /// Connections that are open and not on their way out.
    #[inline]
    pub fn live(&self) -> usize {
        self.count(Stage::Idle) + self.count(Stage::Leased) + self.count(Stage::Maintenance)
    }

    /// Jobs in this stage that should soon yield a connection.
    #[inline]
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
            doom: None,
        });
        SlotId { index: index as u32, serial: self.last_serial }
    }

    pub fn remove(&mut self, id: SlotId) -> Permit {
        self.set_stage(id, Stage::Closing);
        self.counts[Stage::Closing as usize] -= 1;
        self.slots.remove(id.index as usize).permit
    }

    #[inline]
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

    /// For ids that borrowers hold, which outlive their slot if the pool takes it back.
    #[inline]
    pub fn get_mut(&mut self, id: SlotId) -> Option<&mut Slot<W>> {
        self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot<W>)> {
        self.slots.iter().map(|(index, slot)| (SlotId { index: index as u32, serial: slot.serial }, slot))
    }

    pub fn ids(&self) -> Vec<SlotId> {
        self.iter().map(|(id, _)| id).collect()
    }
}

impl<W> Index<SlotId> for Ledger<W> {
    type Output = Slot<W>;

    #[inline]
    fn index(&self, id: SlotId) -> &Slot<W> {
        &self.slots[id.index as usize]
    }
}

impl<W> IndexMut<SlotId> for Ledger<W> {
    #[inline]
    fn index_mut(&mut self, id: SlotId) -> &mut Slot<W> {
        &mut self.slots[id.index as usize]
    }
}
