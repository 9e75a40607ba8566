//! The ways of running SQL on a connection. This file has those that return everything at once.

pub(crate) mod copy;
pub(crate) mod notification;
pub(crate) mod pipeline;
pub(crate) mod stream;
pub(crate) mod transaction;

use std::sync::Arc;

use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use super::Connection;
use super::receive::Reply;
use super::row::Row;
use super::statement::{Column, Params, Statement};
use crate::error::{Error, Problem};

impl Connection {
    /// Runs a statement and returns its rows.
    ///
    /// The statement is prepared the first time that the connection sees its text. From then on it
    /// takes one round trip.
    ///
    /// # Cancel safety
    /// If this is dropped the statement may still run. The connection stays usable.
    pub async fn query(&mut self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        self.collect(sql, params).await
    }

    /// Runs a statement that must return exactly one row.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_one(&mut self, sql: &str, params: Params<'_>) -> Result<Row, Error> {
        self.collect::<OnlyRow>(sql, params).await?.one()
    }

    /// Runs a statement that may return one row or none.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_opt(&mut self, sql: &str, params: Params<'_>) -> Result<Option<Row>, Error> {
        self.collect::<OnlyRow>(sql, params).await?.optional()
    }

    /// Runs a statement and returns the number of rows that it affected.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn execute(&mut self, sql: &str, params: Params<'_>) -> Result<u64, Error> {
        self.start_statement(sql, params).await?;
        self.finish_request().await
    }

    /// Runs statements separated by semicolons, with no parameters, and stops at the first error.
    /// Unless they say otherwise they are one transaction.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn batch_execute(&mut self, sql: &str) -> Result<(), Error> {
        self.start_script(sql).await?;
        self.finish_request().await.map(drop)
    }

    /// Like [`batch_execute`](Self::batch_execute), but returns the rows of all the statements.
    /// Every column has the type `text`, and holds the value as `psql` would show it.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn simple_query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.start_script(sql).await?;
        let (mut rows, mut columns) = (Vec::new(), Arc::default());
        while let Some(reply) = self.next_reply().await? {
            match reply {
                Reply::Rows(messages, count) => rows.extend(self.rows(&columns, messages, count)?),
                Reply::Other(Message::RowDescription(description)) => {
                    let as_text = |column: &Column| Column { sql_type: Type::TEXT, ..column.clone() };
                    columns = self.columns(&description)?.iter().map(as_text).collect();
                }
                other => self.pass_over(other)?,
            }
        }
        Ok(rows)
    }

    /// The types of a statement's parameters and columns. Running a statement does not need this.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        self.start_prepare(sql).await
    }

    /// The same, without asking the server if the connection has seen this text before.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn prepare_cached(&mut self, sql: &str) -> Result<Statement, Error> {
        match self.cached(sql) {
            Some(statement) => Ok(statement),
            None => self.start_prepare(sql).await,
        }
    }

    #[inline]
    async fn collect<T: Default + Extend<Row>>(&mut self, sql: &str, params: Params<'_>) -> Result<T, Error> {
        let (columns, mut kept) = (self.start_statement(sql, params).await?, T::default());
        while let Some(reply) = self.next_reply().await? {
            match reply {
                Reply::Rows(messages, count) => kept.extend(self.rows(&columns, messages, count)?),
                other => self.pass_over(other)?,
            }
        }
        Ok(kept)
    }
}

/// Keeps the first row of a result and counts the rest.
#[derive(Default)]
pub(crate) struct OnlyRow {
    first: Option<Row>,
    count: u64,
}

impl Extend<Row> for OnlyRow {
    fn extend<I: IntoIterator<Item = Row>>(&mut self, rows: I) {
        for row in rows {
            self.first.get_or_insert(row);
            self.count += 1;
        }
    }
}

impl OnlyRow {
    pub fn among(rows: Vec<Row>) -> Self {
        Self { count: rows.len() as u64, first: rows.into_iter().next() }
    }

    #[inline]
    pub fn optional(self) -> Result<Option<Row>, Error> {
        if self.count > 1 { Err(Problem::RowCount(self.count).into()) } else { Ok(self.first) }
    }

    #[inline]
    pub fn one(self) -> Result<Row, Error> {
        self.optional()?.ok_or_else(|| Problem::RowCount(0).into())
    }
}
