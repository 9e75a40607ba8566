//! All that the engine needs to know about a connection.

use std::fmt;

use crate::observer::Observer;
use crate::runtime::Runtime;
use crate::time::{Moment, Nanos};

/// Opens connections and looks after them.
///
/// Its async methods run in the pool's own tasks, so a caller who gives up cannot interrupt them. They
/// must limit their own time, since only the connector can tell a slow server from a dead one.
pub trait Connector: Send + Sync + Sized + 'static {
    /// What it opens.
    type Connection: Poolable;
    /// Why a connect failed.
    type Error: Clone + Send + Sync + 'static;
    /// Where the pool's tasks run.
    type Runtime: Runtime;
    /// Who watches the pool.
    type Observer: Observer<Self>;

    /// Opens the connection for a slot.
    fn connect(&self, slot: SlotId) -> impl Future<Output = Result<Self::Connection, Self::Error>> + Send;

    /// Whether it is pointless to wait for this error to pass, as with a wrong password.
    fn is_permanent(error: &Self::Error) -> bool;

    /// Pings or cleans a connection. An error says why it cannot be lent again.
    fn maintain(
        &self,
        connection: &mut Self::Connection,
        work: Work,
    ) -> impl Future<Output = Result<(), RetireReason>> + Send;
}

pub(crate) type WatchOf<C> = <<C as Connector>::Connection as Poolable>::Watch;

/// A connection.
pub trait Poolable: Send + Sized + 'static {
    /// The pool's view of it while it is lent.
    type Watch: Watch;

    /// The slot that it was opened for.
    fn slot(&self) -> SlotId;

    /// Called once, when it has been opened.
    fn watch(&self) -> Self::Watch;

    /// Checks it with no round trip, and returns false if it needs a ping. This runs under the pool's lock.
    fn probe(&self) -> bool;

    /// Says how its holder left it. This runs in `Drop`, and so must not wait.
    fn inspect(&mut self) -> Condition;

    /// Ends when the server has let go too, so that its successor does not exceed the pool's size.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// Names a connection's place in the pool.
///
/// Indexes are reused and serials are not, so the id of a slot that is gone finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are described above")]
pub struct SlotId {
    pub index: u32,
    pub serial: u32,
}

/// How a holder left a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Fit to lend.
    Ready,
    /// Fit to lend, because its next use begins with a reset. If nobody comes, a ping must do that.
    Untidy,
    /// Not fit to lend until it has been cleaned.
    Dirty,
    /// Dirty, because its holder gave up with a statement running.
    Abandoned,
    /// Dirty, after an error that may mean that the server has changed. The idle connections are verified too.
    Suspect,
    /// Never to be lent again.
    Unfit(RetireReason),
}

/// What the pool asks its connector to do to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A ping, because a caller wants this connection.
    Validate,
    /// A ping to keep an idle connection alive, or to tidy it.
    Upkeep,
    /// A thorough ping, because another connection has met trouble that this one may share.
    Verify,
    /// Undo what a holder left, such as an open transaction.
    Clean,
    /// The same, after waiting briefly for an abandoned statement, or else cancelling it.
    Drain,
}

/// Why a connection left the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RetireReason {
    /// It reached `max_lifetime`.
    Lifetime,
    /// It reached `idle_timeout`.
    Idle,
    /// The server or the network closed it, or it broke the protocol.
    Broken,
    /// The server did not answer a ping or a clean-up in time.
    Unresponsive,
    /// Its statement was cancelled. The cancel could arrive late and hit the next borrower.
    Cancelled,
    /// Its borrower changed it in a way that cannot be undone.
    Tainted,
    /// Its server turned read-only or writable.
    Failover,
    /// The pool was made smaller.
    Resized,
    /// It was taken back from a borrower after `reclaim_after`.
    Reclaimed,
    /// Its borrower took it out of the pool.
    Detached,
    /// The pool was closed.
    Closed,
    /// Its reset or its `after_connect` hook failed. The log has the cause.
    Unclean,
    /// Its server refused a write, so another connection is opened to see where the host's name leads now.
    ReadOnly,
    /// `retire_all` was called.
    Requested,
}

impl RetireReason {
    /// Every reason.
    pub const ALL: [Self; 14] = [
        Self::Lifetime,
        Self::Idle,
        Self::Broken,
        Self::Unresponsive,
        Self::Cancelled,
        Self::Tainted,
        Self::Failover,
        Self::Resized,
        Self::Reclaimed,
        Self::Detached,
        Self::Closed,
        Self::Unclean,
        Self::ReadOnly,
        Self::Requested,
    ];
}

/// One word in lower case, as logs and metric labels have it.
impl fmt::Display for RetireReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The pool's view of a connection that a borrower owns.
pub trait Watch: Clone + Send + Sync + 'static {
    /// Read under the pool's lock on every acquire and release, so it must be cheap.
    fn usage(&self) -> Usage;

    /// Ends the connection while its owner still has it. The owner gets errors from then on.
    fn sever(self) -> impl Future<Output = ()> + Send;
}

/// How much a connection has been used since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// When its owner began to wait for the server, if it is waiting now.
    pub busy_since: Option<Moment>,
    /// The sum of all the waits that have ended.
    pub busy_total: Nanos,
    /// When its owner last heard from the server, or took a row that the server had sent.
    pub last_active: Moment,
    /// How many statements it has been given.
    pub statements: u64,
}
