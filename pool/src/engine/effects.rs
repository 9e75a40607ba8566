//! What a transition asks to have done once the lock is let go.
//!
//! Waking, spawning, logging and dropping all run other people's code, which may be slow or may
//! come back for the lock. So a transition only writes them down.

use std::task::Waker;

use super::connector::Connector;
use super::events::Event;
use super::ledger::{Pooled, SlotId};

pub(crate) struct Effects<C: Connector> {
    /// A hand-off wakes one task and does nothing else, and that should not allocate.
    pub first_wake: Option<Waker>,
    pub others: Vec<Effect<C>>,
}

impl<C: Connector> Effects<C> {
    #[inline]
    pub fn new() -> Self {
        Self { first_wake: None, others: Vec::new() }
    }

    #[inline]
    pub fn wake(&mut self, waker: Waker) {
        match self.first_wake {
            None => self.first_wake = Some(waker),
            Some(_) => self.push(Effect::Wake(waker)),
        }
    }

    #[cold]
    pub fn push(&mut self, effect: Effect<C>) {
        self.others.push(effect);
    }
}

pub(crate) enum Effect<C: Connector> {
    Wake(Waker),
    DropWaker(Waker),
    DropConnection(C::Connection),
    Spawn(Job<C>),
    Log(Box<Event<C::Error>>),
    StartHousekeeper,
    /// A deadline has appeared that is earlier than the one the housekeeper sleeps towards.
    WakeHousekeeper,
    /// The last slot of a closed pool is gone.
    Drained,
}

/// I/O that the pool does for itself. Each job holds one slot and reports back when it ends.
pub(crate) enum Job<C: Connector> {
    Connect(SlotId),
    Ping(Pooled<C::Connection>, PingFor),
    Clean(Pooled<C::Connection>),
    Close(Pooled<C::Connection>),
    Sever(SlotId, C::Watch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PingFor {
    /// A waiter wants this connection.
    Borrow,
    /// Keepalive or tidying, which does not count as a use.
    Upkeep,
    /// Another connection has died, so nobody should count on this one.
    Suspicion,
}

impl<C: Connector> Job<C> {
    pub fn slot(&self) -> SlotId {
        match self {
            Self::Connect(id) | Self::Sever(id, _) => *id,
            Self::Ping(pooled, _) | Self::Clean(pooled) | Self::Close(pooled) => pooled.id,
        }
    }
}

impl<C: Connector> From<Event<C::Error>> for Effect<C> {
    fn from(event: Event<C::Error>) -> Self {
        Self::Log(Box::new(event))
    }
}
