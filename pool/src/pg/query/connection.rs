//! [`Connection`], and the two ways in which a guard can hold one.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::options::Context;
use crate::pg::driver::Driver;
use crate::pg::error::{Error, Misuse};
use crate::pg::reuse::{Policy, Reuse};
use crate::pg::statements::Statements;

/// One session with the server. A [`Lease`](crate::Lease) and a [`Transaction`](crate::Transaction)
/// both dereference to it.
///
/// # Errors
/// Any call that runs SQL can fail because the server refuses it, because a parameter does not
/// convert, or because the connection is lost. [`ErrorKind`](crate::ErrorKind) tells these apart, and
/// says for each whether a write may have been committed.
///
/// # Cancel safety
/// Any future here can be dropped at any point, and the next call still gets its own answer. A
/// statement that was already queued may still run and commit. The next call waits for it; on
/// release, the pool waits briefly and then cancels it.
pub struct Connection {
    pub(crate) driver: Driver,
    pub(crate) statements: Statements,
    pub(crate) reuse: Reuse,
    pub(crate) context: Arc<Context>,
    /// `None` if it belongs to no pool.
    pub(crate) home: Option<Home>,
}

/// A connection's place in its pool.
pub(crate) struct Home {
    /// The pool's name for it.
    pub slot: (u32, u32),
    /// `None` with validation off, when a borrower is left to find a dead connection for itself.
    pub supplier: Option<Arc<dyn Supplier>>,
}

/// The pool, as far as a connection needs to know it.
pub(crate) trait Supplier: Send + Sync {
    /// Writes off this connection, and puts another in its place for the same borrower.
    fn replace<'a>(&'a self, dead: &'a mut Connection, cause: Error) -> BoxFuture<'a, Result<(), Error>>;
}

impl Connection {
    pub(crate) fn new(driver: Driver, statements: Statements, reuse: Reuse, context: Arc<Context>) -> Self {
        Self { driver, statements, reuse, context, home: None }
    }

    /// The id of its process on the server. A pooler such as PgBouncer makes one up.
    pub fn backend_pid(&self) -> i32 {
        self.driver.monitor.backend_pid()
    }

    /// A setting that the server reports, such as `server_version` or `TimeZone`.
    ///
    /// Until a lease's first statement has carried the reset, one that a borrower can change is `None`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let is_fixed = matches!(name, "server_version" | "server_encoding" | "integer_datetimes" | "in_hot_standby");
        if is_fixed || !self.reuse.is_reset_owed() { self.driver.session.parameter(name) } else { None }
    }

    /// Whether the connection is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.driver.is_closed()
    }

    /// Whether it runs over TLS.
    pub fn is_encrypted(&self) -> bool {
        self.driver.is_encrypted()
    }

    /// Whether the server still owes replies to a call that was dropped. The next call waits for them.
    pub fn is_busy(&self) -> bool {
        self.driver.is_busy()
    }

    /// Whether a transaction is open. While the connection [is busy](Self::is_busy), this may be out of date.
    pub fn in_transaction(&self) -> bool {
        self.driver.transaction.is_open()
    }

    /// For a call on a pool, whose lease ends with it. Fails if the release is about to undo what the call did.
    pub(crate) fn check_lasting_effect(&self) -> Result<(), Error> {
        if self.in_transaction() {
            Err(Error::new(Misuse::PoolCallLeftTransaction))
        } else if self.reuse.policy != Policy::Keep && self.driver.session.was_only_set_up() {
            Err(Error::new(Misuse::PoolCallHadNoEffect))
        } else {
            Ok(())
        }
    }

    /// Ends the session, and returns when the server has let go. A statement that is still running
    /// is cancelled.
    ///
    /// # Cancel safety
    /// If this is dropped the socket closes at once, and a running statement runs on.
    pub async fn close(mut self) {
        self.driver.close().await;
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("backend_pid", &self.backend_pid()).finish_non_exhaustive()
    }
}

/// Something that owns a connection, such as a lease.
pub(crate) trait Owner: DerefMut<Target = Connection> + fmt::Debug + Send + Sync {}

impl<T: DerefMut<Target = Connection> + fmt::Debug + Send + Sync> Owner for T {}

/// How a transaction or a stream holds its connection.
#[derive(Debug)]
pub(crate) enum Held<'connection> {
    Borrowed(&'connection mut Connection),
    Owned(Box<dyn Owner>),
}

impl Deref for Held<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match self {
            Self::Borrowed(connection) => connection,
            Self::Owned(owner) => owner,
        }
    }
}

impl DerefMut for Held<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        match self {
            Self::Borrowed(connection) => connection,
            Self::Owned(owner) => owner,
        }
    }
}
