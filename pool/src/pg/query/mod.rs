//! [`Connection`], and the ways of running SQL on it. This file has those that return everything at once.

mod begin;
mod cancel_token;
mod connection;
mod copy;
mod options;
mod pipeline;
mod release;
mod request;
mod stream;
mod transaction;

use std::sync::Arc;

pub use begin::{IsolationLevel, TransactionBuilder};
pub use cancel_token::CancelToken;
pub use connection::Connection;
pub(crate) use connection::{Held, Home, Supplier};
pub use copy::{CopyIn, CopyOut};
pub(crate) use options::{Context, Options};
pub use pipeline::{Pipeline, StatementResult};
use postgres_protocol::escape::escape_literal;
use postgres_protocol::message::backend::Message;
use postgres_types::{Oid, Type};
pub use stream::RowStream;
pub use transaction::Transaction;

use super::driver::{Notification, Reply};
use super::error::{Error, Problem};
use super::statements::{Column, Params, Reading, Row, Rows, Sql, Statement, ToStatement, has_unknown_types};

impl Connection {
    /// Runs a statement and returns its rows.
    ///
    /// SQL given as text is parsed afresh, so it means what it would mean in `psql` at that moment.
    /// Once the pool has seen a text, that takes one round trip, or two for a write with parameters outside a
    /// transaction. A [`Statement`] always takes one, and saves the parsing too.
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// If this is dropped the statement may still run. The connection stays usable.
    pub async fn query(&mut self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<Vec<Row>, Error> {
        Ok(self.collect(sql.to_sql_source(), params, usize::MAX).await?.rows)
    }

    /// Runs a statement that must return exactly one row.
    ///
    /// # Errors
    /// [`RowCount`](crate::ErrorKind::RowCount) for any other number, and as for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_one(&mut self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<Row, Error> {
        self.collect(sql.to_sql_source(), params, 1).await?.one()
    }

    /// Runs a statement that may return one row or none.
    ///
    /// # Errors
    /// [`RowCount`](crate::ErrorKind::RowCount) for more, and as for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_opt(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<Option<Row>, Error> {
        self.collect(sql.to_sql_source(), params, 1).await?.optional()
    }

    /// Runs a statement and returns the number of rows that it affected.
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn execute(&mut self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<u64, Error> {
        Ok(self.collect(sql.to_sql_source(), params, 0).await?.affected)
    }

    /// Runs statements separated by semicolons, with no parameters, and stops at the first error.
    /// Unless they say otherwise they are one transaction.
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn batch_execute(&mut self, sql: &str) -> Result<(), Error> {
        self.start_script(sql).await?;
        self.driver.finish_request().await.map(drop)
    }

    /// Like [`batch_execute`](Self::batch_execute), but returns the rows of all the statements.
    /// Every column has the type `text`, and holds the value as `psql` would show it.
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn simple_query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.start_script(sql).await?;
        let (mut rows, mut columns) = (Vec::new(), Arc::default());
        while let Some(reply) = self.driver.next_reply().await? {
            match reply {
                Reply::Rows(messages, count) => rows.extend(Rows::read(&mut self.driver, &columns, messages, count)?),
                Reply::Other(Message::RowDescription(description)) => {
                    let described = self.statements.described(&mut self.driver, None, Some(&description))?;
                    columns =
                        described.iter().map(|column| Column { sql_type: Type::TEXT, ..column.clone() }).collect();
                }
                other => self.driver.pass_over(other)?,
            }
        }
        Ok(rows)
    }

    /// Prepares a [`Statement`], which can then be run on any connection of the pool.
    ///
    /// # Errors
    /// If the server cannot parse it, or the connection is lost.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        self.start_prepare(sql, &[]).await
    }

    /// Like [`prepare`](Self::prepare), with the types of the first parameters given and not inferred.
    ///
    /// # Errors
    /// As for [`prepare`](Self::prepare).
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn prepare_typed(&mut self, sql: &str, types: &[Type]) -> Result<Statement, Error> {
        self.start_prepare(sql, types).await
    }

    /// Like [`prepare`](Self::prepare), with no round trip if this connection has prepared the text before.
    ///
    /// # Errors
    /// As for [`prepare`](Self::prepare).
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn prepare_cached(&mut self, sql: &str) -> Result<Statement, Error> {
        match self.statements.cached(Sql::Text(sql)) {
            Some(statement) => Ok(statement),
            None => Box::pin(self.prepare(sql)).await,
        }
    }

    /// The id of a type, named as in SQL: `mood`, `"Shop".mood` or `mood[]`. It is for [`Statement::raw`].
    /// The connection remembers it for a second, whatever becomes of its `search_path`.
    ///
    /// Errors and cancel safety are as for [`query`](Self::query).
    pub async fn type_oid(&mut self, name: &str) -> Result<Oid, Error> {
        self.statements.refresh(&self.driver);
        if let Some(oid) = self.statements.types.id_of(name) {
            return Ok(oid);
        }
        // As a parameter, the name would be withheld from the error.
        let oid = self.query_one(&format!("SELECT {}::regtype::oid", escape_literal(name)), &[]).await?.try_get(0)?;
        self.statements.types.remember_id(name, oid);
        Ok(oid)
    }

    /// Waits for the next notification. Those that arrive during other calls are kept for this one.
    ///
    /// A release ends the `LISTEN`. [`Pool::listen`](crate::Pool::listen) gives a listener that lasts.
    ///
    /// # Errors
    /// [`MissedNotifications`](crate::ErrorKind::MissedNotifications) once, if more than 4,096 were
    /// unread and the oldest were dropped. Otherwise the connection is lost.
    ///
    /// # Cancel safety
    /// No notification is lost if this is dropped.
    pub async fn notification(&mut self) -> Result<Notification, Error> {
        // Until the reset has run, the session still listens for the last borrower.
        if self.reuse.is_reset_owed() {
            self.settle().await?;
            self.send_preamble().await?;
        }
        loop {
            if let Some(notification) = self.driver.session.take_notification()? {
                return Ok(notification);
            }
            if self.is_busy() {
                self.settle().await?;
            } else {
                self.driver.read_unasked().await?;
            }
        }
    }

    /// Runs a statement, and keeps at most this many of its rows.
    async fn collect(&mut self, sql: Sql<'_>, params: Params<'_>, most: usize) -> Result<Collected, Error> {
        let (columns, misled) = self.start_statement(sql, params, Reading::AtTheEnd).await?;
        let mut outcome = self.read_rows(&columns, most).await;
        if let Some(call) = misled {
            outcome = Box::pin(self.judge_hint(&call, params, outcome)).await;
        }
        let mut collected = outcome?;
        if has_unknown_types(&collected.rows) {
            Box::pin(self.statements.resolve_types(&mut self.driver, &mut collected.rows)).await;
        }
        Ok(collected)
    }

    async fn read_rows(&mut self, columns: &Arc<[Column]>, most: usize) -> Result<Collected, Error> {
        let mut collected = Collected::default();
        while let Some(reply) = self.driver.next_reply().await? {
            match reply {
                Reply::Rows(messages, count) => {
                    let room = most - collected.rows.len();
                    if room > 0 {
                        collected.rows.extend(Rows::read(&mut self.driver, columns, messages, count)?.take(room));
                    }
                    collected.count += count as u64;
                }
                Reply::Done(affected) => collected.affected = affected,
                other => self.driver.pass_over(other)?,
            }
        }
        Ok(collected)
    }
}

/// The first rows of a result, and how many it had in all.
#[derive(Default)]
pub(crate) struct Collected {
    rows: Vec<Row>,
    count: u64,
    affected: u64,
}

impl Collected {
    pub fn all(rows: Vec<Row>) -> Self {
        Self { count: rows.len() as u64, rows, affected: 0 }
    }

    pub fn optional(mut self) -> Result<Option<Row>, Error> {
        if self.count > 1 { Err(Error::new(Problem::RowCount(self.count))) } else { Ok(self.rows.pop()) }
    }

    pub fn one(self) -> Result<Row, Error> {
        self.optional()?.ok_or_else(|| Error::new(Problem::RowCount(0)))
    }
}
