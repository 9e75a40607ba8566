//! What a transition asks to have done once the lock is let go.
//!
//! Waking, spawning, logging and dropping all run other people's code, which may be slow or may
//! try to take the lock again. So a transition only writes them down.

use std::task::Waker;

use crate::connector::{Poolable, SlotId};
use crate::instruments::{Event, Snapshot};
use crate::time::Nanos;

pub(crate) struct Effects<T: Poolable> {
    /// A hand-off wakes one task and does nothing else. Keeping that apart saves it an allocation.
    pub only_wake: Option<Waker>,
    /// Carried out in order.
    pub list: Vec<Effect<T>>,
}

impl<T: Poolable> Effects<T> {
    pub fn new() -> Self {
        Self { only_wake: None, list: Vec::new() }
    }

    pub fn wake(&mut self, waker: Waker) {
        if self.only_wake.is_none() && self.list.is_empty() {
            self.only_wake = Some(waker);
        } else {
            self.push(Effect::Wake(waker));
        }
    }

    #[cold]
    pub fn push(&mut self, effect: Effect<T>) {
        self.list.push(effect);
    }

    pub fn log(&mut self, event: Event<T>) {
        self.push(Effect::Log(Box::new(event)));
    }
}

pub(crate) enum Effect<T: Poolable> {
    Wake(Waker),
    DropWaker(Waker),
    DropConnection(T),
    Spawn(Job<T>),
    Log(Box<Event<T>>),
    /// Work out from this snapshot why callers are waiting.
    Examine(Box<Snapshot<T>>),
    /// A deadline has appeared that is earlier than the one that the housekeeper is sleeping towards.
    WakeHousekeeper,
    /// The last slot of a closed pool is gone.
    Drained,
}

/// I/O that the pool does for itself. Each job holds one slot and reports back when it ends.
pub(crate) enum Job<T: Poolable> {
    Connect(SlotId),
    Maintain(T, Maintenance),
    Close(T),
    /// Ends a connection that a borrower still has.
    Sever(SlotId, T::Watch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Maintenance {
    /// A ping, because a caller wants this connection.
    Validate,
    /// A ping to keep an idle connection alive, or to tidy it.
    Upkeep,
    /// A thorough ping, because another connection has met trouble. No waiter counts on this one.
    Verify,
    /// A clean-up after a borrower. A statement that is still running should end within this time.
    Clean(Nanos),
    /// The same after a borrower who stopped waiting for its statement.
    Drain(Nanos),
}

impl<T: Poolable> Job<T> {
    /// Whether a statement could run on, and keep its locks, if this job were dropped.
    pub fn may_stop_a_statement(&self) -> bool {
        matches!(self, Self::Maintain(_, Maintenance::Drain(_)) | Self::Close(_) | Self::Sever(..))
    }

    pub fn slot(&self) -> SlotId {
        match self {
            Self::Connect(id) | Self::Sever(id, _) => *id,
            Self::Maintain(connection, _) | Self::Close(connection) => connection.slot(),
        }
    }
}
