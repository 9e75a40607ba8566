//! The pool's record of each connection. Each permit that is in use has one *slot* here.
//!
//! Every change of stage goes through [`Ledger::set_stage`], which keeps a count for each stage.
//! The gauges are those counts, so they are exact and always add up.

use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::borrower::Borrower;
use crate::connector::{RetireReason, SlotId, Usage, Work};
use crate::semaphore::Permit;
use crate::time::{Moment, Nanos};

/// What a connection is doing.
///
/// A job with a `due` time should yield a connection by then, so one waiter relies on it and starts no other
/// job. Once it is late, `due` is cleared and the pool tries something else as well.
pub(crate) enum Stage {
    Connecting {
        due: Option<Moment>,
    },
    /// The connection is on the idle stack, or is about to be placed.
    Idle,
    Leased(Holding),
    Maintenance {
        work: Work,
        due: Option<Moment>,
    },
    Closing,
}

/// The record of one lease.
#[derive(Clone, Debug)]
pub struct Holding {
    /// Who has it.
    pub borrower: Borrower,
    /// When it was lent.
    pub since: Moment,
    /// How long its borrower waited for it.
    pub waited: Nanos,
    /// The connection's `busy_total` when it was lent, from which to work out the lease's own.
    pub busy_before: Nanos,
    /// The same for its `statements`.
    pub statements_before: u64,
    /// False from when it is granted to a waiter until that waiter's task runs.
    pub is_collected: bool,
}

impl Holding {
    /// When the holder last used the server, or `now` if it is using it.
    pub fn quiet_since(&self, usage: &Usage, now: Moment) -> Moment {
        if usage.busy_since.is_some() { now } else { usage.last_active.max(self.since) }
    }
}

pub(crate) struct Slot<W> {
    permit: Permit,
    serial: u32,
    stage: Stage,
    /// `None` until it has connected.
    pub watch: Option<W>,
    pub created: Moment,
    pub last_used: Moment,
    /// When it reaches `max_lifetime`.
    pub expires: Moment,
    /// Until then it is lent without a ping.
    pub trusted_until: Moment,
    /// When it is next pinged if it stays idle.
    pub ping_at: Moment,
    pub retire_on_return: Option<RetireReason>,
}

impl<W> Slot<W> {
    #[inline]
    pub fn watch(&self) -> &W {
        self.watch.as_ref().expect("only a slot that has connected is lent")
    }
}

/// How many slots are at each stage, and how many of the jobs are not yet late.
#[derive(Default)]
pub(crate) struct Counts {
    pub connecting: usize,
    pub idle: usize,
    pub leased: usize,
    pub maintenance: usize,
    pub closing: usize,
    pub connects_on_time: usize,
    pub pings_on_time: usize,
    pub cleans_on_time: usize,
}

impl Counts {
    /// Connections that are open and not on their way out.
    pub fn live(&self) -> usize {
        self.idle + self.leased + self.maintenance
    }

    #[inline]
    fn add(&mut self, stage: &Stage, change: isize) {
        let add = |count: &mut usize| *count = count.wrapping_add_signed(change);
        match stage {
            Stage::Connecting { .. } => add(&mut self.connecting),
            Stage::Idle => add(&mut self.idle),
            Stage::Leased(_) => add(&mut self.leased),
            Stage::Maintenance { .. } => add(&mut self.maintenance),
            Stage::Closing => add(&mut self.closing),
        }
        match stage {
            Stage::Connecting { due: Some(_) } => add(&mut self.connects_on_time),
            Stage::Maintenance { due: Some(_), work: Work::Clean | Work::Drain } => add(&mut self.cleans_on_time),
            Stage::Maintenance { due: Some(_), .. } => add(&mut self.pings_on_time),
            _ => {}
        }
    }
}

pub(crate) struct Ledger<W> {
    slots: Slab<Slot<W>>,
    last_serial: u32,
    counts: Counts,
}

impl<W> Ledger<W> {
    pub fn new() -> Self {
        Self { slots: Slab::new(), last_serial: 0, counts: Counts::default() }
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn open(&mut self, permit: Permit, now: Moment, due: Moment) -> SlotId {
        let stage = Stage::Connecting { due: Some(due) };
        self.counts.add(&stage, 1);
        self.last_serial = self.last_serial.wrapping_add(1);
        let index = self.slots.insert(Slot {
            permit,
            serial: self.last_serial,
            stage,
            watch: None,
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
        let slot = self.slots.remove(id.index as usize);
        self.counts.add(&slot.stage, -1);
        slot.permit
    }

    /// Returns the stage that it was at.
    #[inline]
    pub fn set_stage(&mut self, id: SlotId, stage: Stage) -> Stage {
        self.counts.add(&stage, 1);
        let old = std::mem::replace(&mut self[id].stage, stage);
        self.counts.add(&old, -1);
        old
    }

    /// Stops relying on the jobs that are late. Returns when the next one will be.
    pub fn give_up_on_late_jobs(&mut self, now: Moment) -> Moment {
        let mut next = Moment::NEVER;
        for (_, Slot { stage, .. }) in &mut self.slots {
            self.counts.add(stage, -1);
            if let Stage::Connecting { due } | Stage::Maintenance { due, .. } = stage {
                *due = due.filter(|due| *due > now);
                next = next.min(due.unwrap_or(Moment::NEVER));
            }
            self.counts.add(stage, 1);
        }
        next
    }

    /// For an id that comes from a holder. `None` if the pool has taken that lease back meanwhile.
    #[inline]
    pub fn holding_mut(&mut self, id: SlotId) -> Option<&mut Holding> {
        let slot = self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)?;
        if let Stage::Leased(holding) = &mut slot.stage { Some(holding) } else { None }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SlotId, &Stage, &Slot<W>)> {
        self.slots.iter().map(|(index, slot)| (SlotId { index: index as u32, serial: slot.serial }, &slot.stage, slot))
    }

    pub fn ids(&self) -> Vec<SlotId> {
        self.iter().map(|(id, ..)| id).collect()
    }

    /// The leases that are out, each with the pool's view of its connection.
    pub fn holdings(&self) -> impl Iterator<Item = (SlotId, &Holding, &W)> {
        self.iter().filter_map(|(id, stage, slot)| match stage {
            Stage::Leased(holding) => Some((id, holding, slot.watch())),
            _ => None,
        })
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
