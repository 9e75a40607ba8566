//! The pool as plain data, and every way in which it changes.
//!
//! Nothing here reads a clock, waits or spawns. A transition takes an event and the time, changes
//! the data and adds to a list of [`Effects`]. After each one:
//!
//! - every slot in the ledger holds a permit, and every open connection has a slot;
//! - if anyone waits, no idle connection is fit to lend, so a newcomer has nothing to overtake for;
//! - every waiter has a job to count on, or there is no room or leave to start one;
//! - `next_tick` is no later than any deadline.
//!
//! [`lending`] has what callers do, [`supply`] how connections come and go, [`deadlines`] what time
//! does, and [`readings`] what the instruments see.

mod deadlines;
mod lending;
mod readings;
mod supply;

use std::sync::Arc;

use super::connector::Connector;
use super::diagnosis::{Diagnosis, Shortage};
use super::effects::{Effect, Effects};
use super::idle::Idle;
use super::leaks::Sites;
use super::ledger::{Ledger, Pooled};
use super::metrics::Recorder;
use super::pacing::Pacing;
use super::queue::Queue;
use super::semaphore::Semaphore;
use super::settings::Settings;
use crate::time::Moment;

/// Why a caller gets no connection.
#[derive(Clone, Debug)]
pub(crate) enum Refusal<E> {
    TimedOut(Arc<Shortage<E>>),
    QueueFull(Arc<Shortage<E>>),
    /// A connect failed in a way that waiting will not cure.
    Connect(E),
    Closed,
}

pub(crate) type Answer<C> = Result<Pooled<<C as Connector>::Connection>, Refusal<<C as Connector>::Error>>;

pub(crate) struct State<C: Connector> {
    settings: Settings,
    semaphore: Semaphore,
    /// Each answer is kept with the time at which it was given.
    queue: Queue<(Answer<C>, Moment)>,
    idle: Idle<C::Connection>,
    ledger: Ledger<C::Watch>,
    pacing: Pacing<C::Error>,
    closed: bool,
    housekeeper_running: bool,
    /// When the housekeeper will next wake unless it is told otherwise.
    next_tick: Moment,
    jitter: fastrand::Rng,

    recorder: Recorder,
    sites: Sites,
    /// The last diagnosis made for an error, and until when it may be used again.
    recent_diagnosis: Option<(Arc<Diagnosis>, Moment)>,
    next_shortage_warning: Moment,
}

impl<C: Connector> State<C> {
    pub fn new(settings: Settings, jitter: fastrand::Rng) -> Self {
        Self {
            semaphore: Semaphore::new(settings.max_size),
            settings,
            queue: Queue::new(),
            idle: Idle::new(),
            ledger: Ledger::new(),
            pacing: Pacing::new(),
            closed: false,
            housekeeper_running: false,
            next_tick: Moment::NEVER,
            jitter,
            recorder: Recorder::new(),
            sites: Sites::default(),
            recent_diagnosis: None,
            next_shortage_warning: Moment::START,
        }
    }

    /// Makes sure that the housekeeper wakes by `deadline`. Under load it already will, so this one
    /// comparison stands in for a timer per borrow.
    #[inline]
    fn tick_by(&mut self, deadline: Moment, effects: &mut Effects<C>) {
        if deadline < self.next_tick {
            self.next_tick = deadline;
            effects.push(Effect::WakeHousekeeper);
        }
    }
}
