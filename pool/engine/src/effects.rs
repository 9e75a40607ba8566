//! What a transition asks to have done once the lock is let go.
//!
//! Waking, spawning, logging and dropping all run other people's code, which may be slow or may
//! try to take the lock again. So a transition only writes them down.

use std::task::Waker;

use crate::connector::{Connector, Poolable, SlotId, Work};
use crate::observer::Report;

pub(crate) struct Effects<C: Connector> {
    /// A hand-off wakes one task and does nothing else. Keeping that apart saves it an allocation.
    pub first_wake: Option<Waker>,
    pub list: Vec<Effect<C::Connection>>,
}

pub(crate) enum Effect<T: Poolable> {
    Wake(Waker),
    Spawn(Job<T>),
    /// A deadline has appeared that is earlier than the one that the housekeeper is sleeping towards.
    WakeHousekeeper,
    /// The last slot of a closed pool is gone.
    Emptied,
    /// Work that may be slow or may panic, and that nothing waits for.
    Report(Report),
}

/// I/O that the pool does for itself. Each job holds one slot and reports back when it ends.
pub(crate) enum Job<T: Poolable> {
    Connect(SlotId),
    Maintain(T, Work),
    Close(T),
    /// Ends a connection that a holder still has.
    Sever(SlotId, T::Watch),
}

impl<C: Connector> Effects<C> {
    pub fn new() -> Self {
        Self { first_wake: None, list: Vec::new() }
    }

    pub fn wake(&mut self, waker: Waker) {
        match self.first_wake {
            None => self.first_wake = Some(waker),
            Some(_) => self.push(Effect::Wake(waker)),
        }
    }

    #[cold]
    pub fn push(&mut self, effect: Effect<C::Connection>) {
        self.list.push(effect);
    }

    #[inline]
    pub fn report(&mut self, report: Option<Report>) {
        report.into_iter().for_each(|report| self.push(Effect::Report(report)));
    }

    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.report(Some(Box::new(|| drop(value))));
    }
}

impl<T: Poolable> Job<T> {
    pub fn slot(&self) -> SlotId {
        match self {
            Self::Connect(id) | Self::Sever(id, _) => *id,
            Self::Maintain(connection, _) | Self::Close(connection) => connection.slot(),
        }
    }
}
