//! Rows one at a time, in constant memory.
//!
//! The socket is read only when the caller asks for a row that has not arrived, so a slow reader
//! slows the server down.

use std::sync::Arc;

use futures_util::Stream;
use futures_util::stream::try_unfold;

use crate::error::Error;
use crate::pg::Connection;
use crate::pg::receive::Reply;
use crate::pg::row::{Row, Rows};
use crate::pg::statement::{Column, Params};

/// The rows of a running statement. If it is dropped early, the connection's next call reads past
/// the rest, and a release cancels the statement.
#[derive(Debug)]
pub struct RowStream<'connection> {
    connection: &'connection mut Connection,
    columns: Arc<[Column]>,
    arrived: Option<Rows>,
    rows_affected: Option<u64>,
}

impl Connection {
    /// Runs a statement and gives its rows as they arrive. `query_timeout` applies to each wait.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_stream(&mut self, sql: &str, params: Params<'_>) -> Result<RowStream<'_>, Error> {
        let columns = self.start_statement(sql, params).await?;
        Ok(RowStream { connection: self, columns, arrived: None, rows_affected: None })
    }
}

impl<'connection> RowStream<'connection> {
    /// The next row. The statement has succeeded only once this returns `Ok(None)`.
    ///
    /// # Cancel safety
    /// No row is lost if this is dropped.
    #[inline]
    pub async fn try_next(&mut self) -> Result<Option<Row>, Error> {
        if let Some(row) = self.arrived.as_mut().and_then(Rows::next) {
            return Ok(Some(row));
        }
        // With no row left that shares it, the buffer can be read into again.
        self.arrived = None;
        self.connection.start_clock();
        while let Some(reply) = self.connection.next_reply().await? {
            match reply {
                Reply::Rows(messages, count) => {
                    return Ok(self.arrived.insert(self.connection.rows(&self.columns, messages, count)?).next());
                }
                Reply::Done(count) => self.rows_affected = Some(count),
                other => self.connection.pass_over(other)?,
            }
        }
        Ok(None)
    }

    /// The columns of the rows.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of rows that the statement affected, once it has ended.
    pub fn rows_affected(&self) -> Option<u64> {
        self.rows_affected
    }

    /// The same rows as a [`Stream`].
    pub fn into_stream(self) -> impl Stream<Item = Result<Row, Error>> + Send + 'connection {
        try_unfold(self, async |mut rows| Ok(rows.try_next().await?.map(|row| (row, rows))))
    }
}
