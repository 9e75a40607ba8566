//! The pool as plain data, and every way in which it changes.
//!
//! Nothing here reads a clock, waits or spawns. A *transition* takes an event and the time, changes
//! the data, and adds to a list of [`Effects`]. That is why a test can drive the whole pool through
//! any sequence of events, with no runtime and no server.
//!
//! [`lending`] has what callers do, [`supply`] how connections come and go, [`deadlines`] what time
//! does, and [`readings`] what the instruments see.

mod deadlines;
mod lending;
mod readings;
mod supply;

use crate::connector::Poolable;
use crate::effects::{Effect, Effects};
use crate::idle::Idle;
use crate::instruments::Recorder;
use crate::ledger::{Ledger, Stage};
use crate::order::Order;
use crate::pacing::Pacing;
use crate::queue::Queue;
use crate::semaphore::Semaphore;
use crate::settings::Settings;
use crate::time::{Moment, Nanos};

/// Why a caller gets no connection.
#[derive(Clone, Debug)]
pub(crate) enum Denial<E> {
    TimedOut,
    QueueFull,
    /// A connect failed in a way that waiting will not cure.
    Connect(E),
    Closed,
}

pub(crate) type Answer<T> = Result<T, Denial<<T as Poolable>::Error>>;

pub(crate) struct State<T: Poolable> {
    settings: Settings,
    /// From `settings.validation`, in the form that each acquire needs.
    trusted_for: Nanos,
    semaphore: Semaphore,
    queue: Queue<Answer<T>>,
    order: Order,
    idle: Idle<T>,
    ledger: Ledger<T::Watch>,
    pacing: Pacing<T::Error>,
    closed: bool,
    /// When the housekeeper will next wake unless it is told otherwise.
    next_tick: Moment,
    jitter: fastrand::Rng,
    recorder: Recorder,
}

impl<T: Poolable> State<T> {
    pub fn new(settings: Settings, jitter: fastrand::Rng) -> Self {
        Self {
            trusted_for: settings.validation.trusted_for(),
            semaphore: Semaphore::new(settings.max_size),
            queue: Queue::new(),
            order: Order::new(settings.queue_order, settings.acquire_timeout),
            idle: Idle::new(),
            ledger: Ledger::new(),
            pacing: Pacing::new(),
            closed: false,
            next_tick: Moment::NEVER,
            jitter,
            recorder: Recorder::new(),
            settings,
        }
    }

    /// Makes sure that the housekeeper wakes by `deadline`. Under load it is already due sooner, so
    /// this one comparison does the work of a timer for each borrow.
    fn tick_by(&mut self, deadline: Moment, effects: &mut Effects<T>) {
        if deadline < self.next_tick {
            self.next_tick = deadline;
            effects.push(Effect::WakeHousekeeper);
        }
    }

    /// What must be true after every transition. A debug build checks it.
    pub fn assert_invariants(&self) {
        let count = |stage| self.ledger.count(stage);
        debug_assert_eq!(self.ledger.iter().count(), self.semaphore.taken(), "each permit has one slot");
        debug_assert_eq!(self.idle.len(), count(Stage::Idle), "each idle slot's connection is on the stack");
        debug_assert_eq!(self.ledger.loans().count(), count(Stage::Leased), "each leased slot has a borrower");
        debug_assert!(!self.closed || self.queue.len() + self.idle.len() == 0, "a closed pool keeps nothing");
        debug_assert!(self.queue.is_empty() || self.next_tick < Moment::NEVER, "a waiter always has a timer");
    }
}
