//! All that the engine needs to know about a connection.

use std::fmt;

use crate::runtime::Runtime;
use crate::time::{Moment, Nanos};

/// Opens connections.
pub trait Connector: Send + Sync + 'static {
    /// What it opens.
    type Connection: Poolable;
    /// Where the pool's tasks run.
    type Runtime: Runtime;

    /// Opens the connection for a slot. It must limit its own time.
    fn connect(
        &self,
        slot: SlotId,
    ) -> impl Future<Output = Result<Self::Connection, <Self::Connection as Poolable>::Error>> + Send;
}

/// A connection that can be checked, cleaned and closed.
///
/// The async methods run in the pool's own tasks, so a caller who gives up cannot interrupt them.
/// All but `close` must limit their own time, since only the connection can tell slow from dead.
pub trait Poolable: Send + Sized + 'static {
    /// The pool's view of it while it is lent.
    type Watch: Watch;
    /// Why it could not be opened or cleaned.
    type Error: ConnectError;

    /// The slot that it was opened for.
    fn slot(&self) -> SlotId;

    /// Called once, when it has been opened.
    fn watch(&self) -> Self::Watch;

    /// Checks it with no round trip, and returns false if it needs a ping. This runs under the
    /// pool's lock and must not wait.
    fn probe(&self) -> bool;

    /// Checks it with a round trip, and does any work that [`Condition::Untidy`] put off.
    fn ping(&mut self) -> impl Future<Output = Fitness<Self::Error>> + Send;

    /// A more thorough ping, for when another connection has met trouble that this one may share.
    fn verify(&mut self) -> impl Future<Output = Fitness<Self::Error>> + Send {
        self.ping()
    }

    /// Says how its borrower left it. This runs in `Drop` and must not wait.
    fn inspect(&mut self) -> Condition;

    /// Finishes or undoes what its borrower left. If a statement is still running, leases from the
    /// same site suggest that it will end within `expected_in`.
    fn clean(&mut self, expected_in: Nanos) -> impl Future<Output = Fitness<Self::Error>> + Send;

    /// Ends when the server has let go too, so that its successor does not exceed the pool's size.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// Names a connection's place in the pool.
///
/// Indexes are reused and serials are not, so the id of a slot that is gone finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotId {
    pub(crate) index: u32,
    pub(crate) serial: u32,
}

/// An error from opening a connection.
pub trait ConnectError: Clone + fmt::Display + Send + Sync + 'static {
    /// What it means for the callers who are waiting.
    fn failure(&self) -> Failure;
}

/// The kinds of connect error that the pool treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It may pass, as a restart does.
    Temporary,
    /// The server is up, and allows no more connections.
    ConnectionLimit,
    /// Waiting is pointless, as with a wrong password.
    Permanent,
}

/// `Ok` if the connection can be lent again.
pub type Fitness<E> = Result<(), Unfit<E>>;

/// Why a connection cannot be lent again.
#[derive(Debug)]
pub enum Unfit<E> {
    /// For a reason that needs no more explaining.
    Retire(RetireReason),
    /// Its reset or its hook failed. That may happen to every connection, so it is logged.
    Unclean(E),
}

/// How a borrower left a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Fit to lend.
    Ready,
    /// Fit to lend, because its next use tidies up first. If nobody comes, a ping must do that.
    Untidy,
    /// Not fit to lend until it has been cleaned.
    Dirty,
    /// Dirty, because its borrower gave up while waiting for the server.
    Abandoned,
    /// Dirty, after an error that may mean that the server has changed. The idle connections are
    /// verified too.
    Suspect,
    /// Never to be lent again.
    Unfit(RetireReason),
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
}

impl RetireReason {
    /// Every reason.
    pub const ALL: [Self; 12] = [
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

    /// Read only for reports, and never under the lock.
    fn describe(&self) -> Description;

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

/// What a report says about a connection.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The id of its process on the server.
    pub backend_pid: i32,
    /// Whether it has a transaction open.
    pub in_transaction: bool,
    /// Whether the server has sent something that its owner has not read yet.
    pub has_unread_reply: bool,
    /// Whether the server answered its last statement with an error.
    pub has_failed: bool,
    /// The time that an empty request takes.
    pub round_trip: Nanos,
    /// The start of its last statement, with the literals masked.
    pub last_statement: Option<String>,
}
