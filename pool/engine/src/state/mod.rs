//! The pool as plain data, and every way in which it changes.
//!
//! Nothing here reads a clock, waits or spawns. A *transition* takes an event and the time, changes
//! the data, and adds to a list of [`Effects`]. That is why a test can drive the whole pool through
//! any sequence of events, with no runtime and no server.
//!
//! [`waiting`] and [`holding`] have what callers do, and [`placing`] where a free connection goes.
//! [`supply`] has how connections come and go, and [`deadlines`] what time does.

mod deadlines;
mod holding;
mod placing;
mod supply;
mod waiting;

use crate::acquire::Refusal;
use crate::connector::{Connector, WatchOf};
use crate::effects::{Effect, Effects};
use crate::idle::Idle;
use crate::ledger::{Ledger, Stage};
use crate::limits::Gates;
use crate::observer::{Event, Observer, Snapshot};
use crate::order::{Order, QueueMode};
use crate::pacing::Pacing;
use crate::queue::Queue;
use crate::semaphore::Semaphore;
use crate::settings::Settings;
use crate::time::Moment;
use crate::view::{Status, View};

/// The box keeps this small enough for registers, which saves a tenth of the time of an acquire.
pub(crate) type Answer<C> = Result<<C as Connector>::Connection, Box<Refusal<C>>>;

pub(crate) struct State<C: Connector> {
    settings: Settings,
    semaphore: Semaphore,
    pub ledger: Ledger<WatchOf<C>>,
    idle: Idle<C::Connection>,
    /// Every waiter. Each is also in one order: that of a gate, or else `order`.
    queue: Queue<Answer<C>>,
    order: Order,
    gates: Gates,
    pacing: Pacing<C::Error>,
    /// A connect is to be made whether or not anyone needs it.
    owes_connect: bool,
    is_closed: bool,
    /// When the housekeeper will next wake unless it is told otherwise.
    next_tick: Moment,
    /// The waiters are not searched for late ones again before this.
    next_search: Moment,
    jitter: fastrand::Rng,
    pub observer: C::Observer,
}

impl<C: Connector> State<C> {
    pub fn new(settings: Settings, observer: C::Observer, jitter: fastrand::Rng) -> Self {
        Self {
            semaphore: Semaphore::new(settings.max_size),
            ledger: Ledger::new(),
            idle: Idle::new(),
            queue: Queue::new(),
            order: Order::new(&settings),
            gates: Gates::default(),
            pacing: Pacing::new(),
            owes_connect: false,
            is_closed: false,
            next_tick: Moment::NEVER,
            next_search: Moment::START,
            jitter,
            observer,
            settings,
        }
    }

    /// Makes sure that the housekeeper wakes by `deadline`. Under load it is already due sooner, so
    /// this one comparison does the work of a timer for each borrow.
    #[inline]
    fn tick_by(&mut self, deadline: Moment, effects: &mut Effects<C>) {
        if deadline < self.next_tick {
            self.next_tick = deadline;
            effects.push(Effect::WakeHousekeeper);
        }
    }

    #[inline]
    fn tell(&mut self, event: Event<'_, WatchOf<C>>, now: Moment, effects: &mut Effects<C>) {
        effects.report(self.observer.observe(event, now));
    }

    /// A pool that has been made smaller than `min_idle` keeps all that it may.
    fn min_idle(&self) -> usize {
        self.settings.min_idle.min(self.semaphore.limit)
    }

    pub fn status(&self, now: Moment) -> Status {
        let counts = self.ledger.counts();
        let waiting_at_limits = self.gates.orders().map(|order| order.waiting).sum();
        let is_in_spell = self.gates.orders().chain([&self.order]).any(|order| order.is_in_spell(now));
        Status {
            active: counts.leased,
            idle: counts.idle,
            total: counts.live() + counts.closing,
            waiting: self.order.waiting + waiting_at_limits,
            waiting_at_limits,
            maintenance: counts.maintenance + counts.closing,
            connecting: counts.connecting,
            max_size: self.semaphore.limit,
            min_idle: self.min_idle(),
            queue_mode: if is_in_spell { QueueMode::NewestFirst } else { QueueMode::OldestFirst },
        }
    }

    pub fn snapshot(&self, now: Moment) -> Snapshot<C> {
        let connecting = self.ledger.iter().filter(|(_, stage, _)| matches!(stage, Stage::Connecting { .. }));
        self.observer.snapshot(View {
            now,
            status: self.status(now),
            holders: &mut self.ledger.holdings(),
            waiters: &mut self.queue.waiting().map(|(_, waiter)| (&waiter.borrower, waiter.since)),
            connect_error: self.pacing.last_error(),
            connecting_since: connecting.map(|(.., slot)| slot.created).min(),
        })
    }

    /// What must be true after every transition. A debug build checks it.
    pub fn assert_invariants(&self) {
        let (counts, waiting) = (self.ledger.counts(), self.order.waiting);
        debug_assert_eq!(self.ledger.iter().count(), self.semaphore.taken(), "each permit has one slot");
        debug_assert_eq!(self.idle.len(), counts.idle, "each idle slot's connection is on the stack");
        debug_assert!(!self.is_closed || waiting + counts.idle == 0, "a closed pool keeps nothing");
    }
}
