//! What the instruments can see of the pool. They copy what they need, and study it with the pool unlocked.

use std::fmt;

use crate::borrower::Borrower;
use crate::connector::{Connector, SlotId, WatchOf};
use crate::ledger::Holding;
use crate::order::QueueMode;
use crate::time::Moment;

/// The gauges, all from one instant: `total = active + idle + maintenance`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Connections that are leased.
    pub active: usize,
    /// Connections that are open and free.
    pub idle: usize,
    /// Connections that are open.
    pub total: usize,
    /// Callers who are waiting for one.
    pub waiting: usize,
    /// Those among them who are held back by a limit from `limited`.
    pub waiting_at_limits: usize,
    /// Connections that the pool is pinging, cleaning or closing.
    pub maintenance: usize,
    /// Connects in flight. They count towards `max_size` but not towards `total`.
    pub connecting: usize,
    /// The limit on connections.
    pub max_size: usize,
    /// The number that is kept open when there is no work.
    pub min_idle: usize,
    /// Which waiter is served next.
    pub queue_mode: QueueMode,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { active, idle, total, waiting, .. } = self;
        write!(formatter, "active {active}, idle {idle}, total {total}, waiting {waiting}")
    }
}

/// The pool at one moment.
pub struct View<'call, 'pool, C: Connector> {
    /// That moment.
    pub now: Moment,
    /// The gauges.
    pub status: Status,
    /// Each lease that is out.
    pub holders: &'call mut dyn Iterator<Item = (SlotId, &'pool Holding, &'pool WatchOf<C>)>,
    /// Each waiter, with the start of its wait, in no particular order.
    pub waiters: &'call mut dyn Iterator<Item = (&'pool Borrower, Moment)>,
    /// The last connect's error, if it failed.
    pub connect_error: Option<&'pool C::Error>,
    /// When the oldest connect in flight began.
    pub connecting_since: Option<Moment>,
}
