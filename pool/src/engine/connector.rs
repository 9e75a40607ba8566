//! All that the engine needs to know about a connection.

use std::fmt::Display;

use super::metrics::RetireReason;
use crate::time::{Moment, Span};

/// Opens, checks, cleans and closes connections.
///
/// The async methods run in tasks of the pool's, never a caller's, so they are dropped only when
/// the pool gives up on the connection. The engine limits the time of all but `connect`.
pub(crate) trait Connector: Send + Sync + Sized + 'static {
    type Connection: Send + 'static;
    type Watch: Watch;
    type Error: Clone + Display + Send + Sync + 'static;

    /// Opens a connection. It must end by itself, with an error if need be.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, Self::Error>> + Send;

    /// Whether waiting is pointless, as with a wrong password.
    fn is_permanent(error: &Self::Error) -> bool;

    fn watch(connection: &Self::Connection) -> Self::Watch;

    /// False if the connection needs a ping. This runs under the pool's lock and must not wait.
    fn probe(connection: &Self::Connection) -> bool;

    /// One round trip, which also does any [`Condition::Untidy`] work.
    fn ping(connection: &mut Self::Connection) -> impl Future<Output = Fitness> + Send;

    /// Ends a borrower's use. This runs in `Drop` and must not wait.
    fn inspect(connection: &mut Self::Connection) -> Condition;

    /// Repairs a connection that came back [`Condition::Dirty`].
    fn clean(connection: &mut Self::Connection) -> impl Future<Output = Fitness> + Send;

    /// Ends when the other side has let go too, so that a successor never exceeds the pool's size.
    fn close(connection: Self::Connection) -> impl Future<Output = ()> + Send;
}

/// `Ok` if the connection can be lent again.
pub(crate) type Fitness = Result<(), RetireReason>;

/// How a borrower left a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Ready,
    /// Fit to lend, because its next use tidies up first. If nobody comes, a ping must do it.
    Untidy,
    /// Not fit to lend until it has been cleaned.
    Dirty,
    Unfit(RetireReason),
}

/// The pool's view of a connection that a borrower owns.
pub(crate) trait Watch: Clone + Send + Sync + 'static {
    /// Read on every acquire and release, so it must be cheap.
    fn usage(&self) -> Usage;

    fn describe(&self) -> Description;

    /// Ends the connection under its owner, who gets errors from then on.
    fn sever(self) -> impl Future<Output = ()> + Send;
}

/// How much a connection has been waiting on its server.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// When the current wait began, if there is one.
    pub busy_since: Option<Moment>,
    /// The sum of all finished waits.
    pub busy_total: Span,
    /// When the last wait ended.
    pub last_active: Moment,
}

/// What a report says about a connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    pub backend_pid: i32,
    pub in_transaction: bool,
    pub last_statement: Option<String>,
}
