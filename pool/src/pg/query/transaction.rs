//! Transactions and savepoints, as guards that roll back unless they are committed.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use postgres_protocol::escape::escape_identifier;

use crate::error::{Error, Problem};
use crate::pg::Connection;
use crate::pg::mistakes::Misuse;
use crate::pg::wire::replies::{Owner, TransactionStatus};

/// How much a transaction sees of others that run beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// PostgreSQL treats this as `ReadCommitted`.
    ReadUncommitted,
    /// Each statement sees what was committed before it began.
    ReadCommitted,
    /// Every statement sees what was committed before the first began.
    RepeatableRead,
    /// The result is as if the transactions had run one at a time, or one fails with `40001`.
    Serializable,
}

/// An open transaction, or a savepoint within one. It dereferences to its [`Connection`].
///
/// Dropping it rolls it back.
#[derive(Debug)]
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Transaction<'connection> {
    connection: &'connection mut Connection,
    /// The quoted name, if this is a savepoint.
    savepoint: Option<String>,
    ended: bool,
}

/// The settings of a transaction that is about to start.
#[derive(Debug)]
#[must_use]
pub struct TransactionBuilder<'connection> {
    connection: &'connection mut Connection,
    isolation_level: Option<&'static str>,
    access: Option<&'static str>,
    deferrable: Option<&'static str>,
}

impl Connection {
    /// Starts a transaction, or a savepoint if one is open.
    ///
    /// `BEGIN` travels with the first statement, so this takes no round trip, and `now()` is the
    /// time of that statement.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.build_transaction().start().await
    }

    /// The same, with an isolation level or an access mode.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder { connection: self, isolation_level: None, access: None, deferrable: None }
    }

    async fn savepoint_named(&mut self, name: &str) -> Result<Transaction<'_>, Error> {
        let name = escape_identifier(name);
        self.batch_execute(&format!("SAVEPOINT {name}")).await?;
        Ok(Transaction { connection: self, savepoint: Some(name), ended: false })
    }
}

impl<'connection> TransactionBuilder<'connection> {
    /// Sets the isolation level.
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.isolation_level = Some(match level {
            IsolationLevel::ReadUncommitted => "ISOLATION LEVEL READ UNCOMMITTED",
            IsolationLevel::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            IsolationLevel::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            IsolationLevel::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        });
        self
    }

    /// Sets whether writes are refused.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.access = Some(if read_only { "READ ONLY" } else { "READ WRITE" });
        self
    }

    /// Sets whether a serializable, read-only transaction waits for a snapshot that cannot fail.
    pub fn deferrable(mut self, deferrable: bool) -> Self {
        self.deferrable = Some(if deferrable { "DEFERRABLE" } else { "NOT DEFERRABLE" });
        self
    }

    /// Starts the transaction.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn start(self) -> Result<Transaction<'connection>, Error> {
        let connection = self.connection;
        let modes: Vec<_> = [self.isolation_level, self.access, self.deferrable].into_iter().flatten().collect();
        connection.settle().await?;
        if connection.in_transaction() {
            if !modes.is_empty() {
                return Err(Misuse::OptionsInsideTransaction.into());
            }
            connection.savepoints_made += 1;
            return connection.savepoint_named(&format!("pgweir_{}", connection.savepoints_made)).await;
        }
        connection.deferred_begin =
            Some(if modes.is_empty() { "BEGIN".into() } else { format!("BEGIN {}", modes.join(", ")).into() });
        Ok(Transaction { connection, savepoint: None, ended: false })
    }
}

impl Transaction<'_> {
    /// Commits, or releases the savepoint.
    ///
    /// If a statement in it failed, it is rolled back and this returns
    /// [`RolledBack`](crate::ErrorKind::RolledBack), where the server itself would report no error.
    ///
    /// # Cancel safety
    /// If this is dropped after its first poll, the transaction may or may not have committed.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.connection.settle().await?;
        if self.connection.wire.replies.status() == TransactionStatus::Failed {
            self.rollback().await?;
            return Err(Problem::RolledBack.into());
        }
        let sql = self.savepoint.as_ref().map_or("COMMIT".into(), |name| format!("RELEASE SAVEPOINT {name}").into());
        self.end(sql).await
    }

    /// Rolls back, and waits until the server has.
    ///
    /// # Cancel safety
    /// If this is dropped, the transaction is still rolled back.
    pub async fn rollback(mut self) -> Result<(), Error> {
        self.connection.settle().await?;
        self.end(self.rollback_sql()).await
    }

    /// Starts a savepoint with this name. [`transaction`](Connection::transaction) makes one up.
    ///
    /// # Cancel safety
    /// If this is dropped, the transaction goes on as if it had not been called.
    pub async fn savepoint(&mut self, name: &str) -> Result<Transaction<'_>, Error> {
        self.connection.savepoint_named(name).await
    }

    /// The connection is settled, so the statement is queued before anything here can be dropped.
    async fn end(&mut self, sql: Cow<'static, str>) -> Result<(), Error> {
        self.ended = true;
        match self.connection.deferred_begin.take() {
            Some(_) => Ok(()),
            None => self.connection.batch_execute(&sql).await,
        }
    }

    fn rollback_sql(&self) -> Cow<'static, str> {
        match &self.savepoint {
            Some(name) => format!("ROLLBACK TO SAVEPOINT {name}; RELEASE SAVEPOINT {name}").into(),
            None => "ROLLBACK".into(),
        }
    }
}

/// The rollback is written at once, so that locks are freed even if the lease is kept.
impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.ended && self.connection.deferred_begin.take().is_none() && !self.connection.is_closed() {
            let sql = self.rollback_sql();
            self.connection.abandon();
            self.connection.wire.query(&sql, Owner::Connection);
            self.connection.wire.write_now();
            self.connection.monitor.set_in_transaction(self.savepoint.is_some());
        }
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection
    }
}
