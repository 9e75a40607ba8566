//! What the pool tells its instruments. Events go out, and nothing that comes back affects a decision.

use crate::connector::{Connector, RetireReason, SlotId, WatchOf};
use crate::ledger::Holding;
use crate::time::{Moment, Nanos};
use crate::view::View;

/// Slow work that an observer wants done, such as logging. The pool runs it after it has unlocked.
pub type Report = Box<dyn FnOnce() + Send>;

pub(crate) type Snapshot<C> = <<C as Connector>::Observer as Observer<C>>::Snapshot;

/// Watches a pool. Both methods run under its lock, so they should only count and copy.
pub trait Observer<C: Connector>: Send + 'static {
    /// What it copies out of a [`View`].
    type Snapshot: Send + Sync;

    /// Takes note of an event.
    fn observe(&mut self, event: Event<'_, WatchOf<C>>, now: Moment) -> Option<Report>;

    /// Copies what the pool is doing.
    fn snapshot(&self, view: View<'_, '_, C>) -> Self::Snapshot;
}

/// Something that has happened in the pool.
#[expect(missing_docs, reason = "the fields' names say what they are")]
pub enum Event<'pool, W> {
    /// An acquire found an idle connection.
    LentAtOnce,
    /// A caller has joined the queue.
    WaitBegan,
    /// An acquire that found none has ended.
    WaitEnded { outcome: Outcome, waited: Nanos },
    /// A lease has come back. It is not finished if its last statement was cut short.
    Released { slot: SlotId, holding: &'pool Holding, watch: &'pool W, is_finished: bool },
    /// The pool has ended a connection that its holder still has.
    TakenBack { slot: SlotId, holding: &'pool Holding, watch: &'pool W, reason: RetireReason },
    /// A connect has succeeded.
    Connected { took: Nanos },
    /// A connect has failed.
    ConnectFailed,
    /// A connection is leaving the pool.
    Retired(RetireReason),
}

/// How an acquire ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is documented on the counter of pgweir's Metrics that has its name")]
pub enum Outcome {
    Acquired,
    TimedOut,
    Refused,
    Cancelled,
    Failed,
}
