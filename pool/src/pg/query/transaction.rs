//! Transactions and savepoints, as guards that roll back unless they are committed.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use postgres_protocol::escape::escape_identifier;

use super::{Connection, Held};
use crate::pg::driver::{BeginCall, Work};
use crate::pg::error::{Error, Misuse, Problem};
use crate::pg::wire::outbox::NO_ARGUMENTS;
use crate::pg::wire::replies::Owner;

/// An open transaction, or a savepoint within one. It dereferences to its [`Connection`].
///
/// Dropping it rolls it back. One from [`Pool::begin`](crate::Pool::begin) owns its lease, and so is
/// a `Transaction<'static>`.
///
/// If its own SQL ends it, as a script with a `COMMIT` does, its later calls run in a new transaction with the same options.
#[derive(Debug)]
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Transaction<'connection> {
    connection: Held<'connection>,
    /// The quoted name, if this is a savepoint.
    savepoint: Option<String>,
    /// The connection's count when this began. A savepoint is gone with the transaction that it was in.
    endings: u64,
    ended: bool,
}

impl<'connection> Transaction<'connection> {
    pub(super) fn deferred(connection: Held<'connection>, begin: BeginCall) -> Self {
        let mut transaction = Self { connection, savepoint: None, endings: 0, ended: true };
        transaction.begin_again(begin);
        transaction
    }

    pub(super) fn begin_again(&mut self, begin: BeginCall) {
        self.driver.transaction.begin(begin);
        self.ended = false;
    }

    /// Commits, or releases the savepoint.
    ///
    /// # Errors
    /// [`RolledBack`](crate::ErrorKind::RolledBack) if a statement in it had failed, or was a `ROLLBACK`. The server
    /// itself would report no error. [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) if the
    /// connection is lost during the commit.
    ///
    /// # Cancel safety
    /// If this is dropped after its first poll, the transaction may or may not have committed.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.commit_in_place().await
    }

    pub(super) async fn commit_in_place(&mut self) -> Result<(), Error> {
        if self.driver.transaction.deferred_begin().is_none() || self.is_closed() {
            self.settle().await?;
        }
        // With no transaction open, or with a failed one, the server would answer a `COMMIT` with no error.
        let refusal = match self.driver.transaction.work() {
            Some(Work::Prepared) => Some(Misuse::CommitAfterPrepare.into()),
            Some(Work::Sound) if !self.driver.transaction.has_failed() => None,
            _ => Some(Problem::RolledBack),
        };
        if let Some(problem) = refusal {
            self.queue_rollback();
            self.settle().await?;
            return Err(Error::new(problem));
        }
        // There is nothing to commit if the server has seen no `BEGIN`.
        if self.driver.transaction.deferred_begin().is_some() || self.is_lost_savepoint() {
            self.end();
            return Ok(());
        }
        let sql =
            self.savepoint.as_ref().map_or("COMMIT".into(), |name| Cow::from(format!("RELEASE SAVEPOINT {name}")));
        // The connection is settled, so the statement is queued before anything here can be dropped.
        self.end();
        self.note_statement(&sql);
        // By the extended protocol, because its first reply shows whether the server got as far as the commit.
        self.driver.outbox().run_unnamed(&sql, NO_ARGUMENTS, Owner::Caller);
        let could_commit = self.savepoint.is_none();
        self.driver.request.statement_queued(could_commit);
        self.driver.ask_for_replies();
        self.driver.finish_request().await.map(drop)
    }

    /// Rolls back, and waits until the server has.
    ///
    /// # Errors
    /// If the connection is lost. The transaction is then rolled back too.
    ///
    /// # Cancel safety
    /// If this is dropped, the transaction is still rolled back.
    pub async fn rollback(mut self) -> Result<(), Error> {
        self.queue_rollback();
        // Past its deadline, a wait would only cancel the rollback.
        if self.driver.timer.check_deadline().is_err() { Ok(()) } else { self.settle().await }
    }

    /// Starts a savepoint with this name. [`transaction`](Connection::transaction) makes one up.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// If this is dropped, the transaction goes on as if it had not been called.
    pub async fn savepoint(&mut self, name: &str) -> Result<Transaction<'_>, Error> {
        Transaction::at_savepoint(Held::Borrowed(self), name).await
    }

    pub(super) async fn at_savepoint(mut connection: Held<'connection>, name: &str) -> Result<Self, Error> {
        let name = escape_identifier(name);
        connection.batch_execute(&format!("SAVEPOINT {name}")).await?;
        Ok(Self { endings: connection.driver.transaction.endings(), connection, savepoint: Some(name), ended: false })
    }

    pub(super) fn queue_rollback(&mut self) {
        if self.ended {
            return;
        }
        let (is_lost, driver) = (self.is_lost_savepoint(), &mut self.connection.driver);
        match &self.savepoint {
            None => driver.queue_rollback("ROLLBACK", false),
            Some(_) if driver.transaction.deferred_begin().is_some() => {}
            // All the work of the present transaction was done under it.
            Some(_) if is_lost => driver.queue_rollback("ROLLBACK", false),
            Some(name) => {
                driver.queue_rollback(&format!("ROLLBACK TO SAVEPOINT {name}; RELEASE SAVEPOINT {name}"), true)
            }
        }
        self.end();
    }

    fn is_lost_savepoint(&self) -> bool {
        self.savepoint.is_some() && self.endings != self.driver.transaction.endings()
    }

    fn end(&mut self) {
        self.ended = true;
        if self.savepoint.is_none() {
            self.driver.transaction.end();
        }
    }
}

/// The rollback is written at once, so that locks are freed even if the lease is kept.
impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.queue_rollback();
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
