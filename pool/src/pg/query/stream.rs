//! Rows one at a time, in constant memory.
//!
//! The socket is read only when the caller asks for a row that has not arrived, so a slow reader
//! slows the server down.

use std::fmt;
use std::ops::DerefMut;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::{Connection, Held};
use crate::pg::driver::{Driver, Reply};
use crate::pg::error::Error;
use crate::pg::statements::{Column, Params, Reading, Row, Rows, Sql, ToStatement};

/// The rows of a running statement, as a [`Stream`] or through [`try_next`](Self::try_next).
///
/// If it is dropped early, the connection's next call reads past the rest, and a release cancels
/// the statement. One from [`Pool::query_stream`](crate::Pool::query_stream) owns its lease, and
/// releases it after the last row.
pub struct RowStream<'connection> {
    state: State<'connection>,
    columns: Arc<[Column]>,
    arrived: Option<Rows>,
    rows_affected: Option<u64>,
    /// The lease ends with the statement, and is in no transaction.
    is_pool_call: bool,
}

#[derive(Debug)]
enum State<'connection> {
    Running(Held<'connection>),
    Ended(Result<(), Error>),
}

impl Connection {
    /// Runs a statement and gives its rows as they arrive. `query_timeout` applies to each wait.
    ///
    /// No type can be looked up while rows are arriving, so SQL given as text is described first,
    /// which takes a round trip.
    ///
    /// # Errors
    /// As for [any call](Self#errors). An error can also come after some of the rows.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_stream(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<RowStream<'_>, Error> {
        RowStream::start(Held::Borrowed(self), sql.to_sql_source(), params).await
    }
}

impl<'connection> RowStream<'connection> {
    /// Like [`Connection::query_stream`], with the same errors and cancel safety, on anything that holds a
    /// connection, such as a mutex's guard. The stream owns the holder, and drops it after the last row.
    pub async fn on(
        holder: impl DerefMut<Target = Connection> + fmt::Debug + Send + Sync + 'static,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<Self, Error> {
        let stream = Self::start(Held::Owned(Box::new(holder)), sql.to_sql_source(), params).await?;
        Ok(Self { is_pool_call: false, ..stream })
    }

    pub(crate) async fn start(
        mut connection: Held<'connection>,
        sql: Sql<'_>,
        params: Params<'_>,
    ) -> Result<Self, Error> {
        let is_pool_call = matches!(connection, Held::Owned(_)) && !connection.in_transaction();
        // Text is described before a stream, so no hint is left to judge.
        let (columns, _) = connection.start_statement(sql, params, Reading::Streaming).await?;
        Ok(Self { state: State::Running(connection), columns, arrived: None, rows_affected: None, is_pool_call })
    }

    /// The next row. The statement has succeeded only once this returns `Ok(None)`.
    ///
    /// # Errors
    /// The statement's, on this call and every later one.
    ///
    /// # Cancel safety
    /// No row is lost if this is dropped.
    pub async fn try_next(&mut self) -> Result<Option<Row>, Error> {
        /// A caller that stops waiting is no longer running SQL, though it still has the stream.
        struct Guard<'stream, 'connection>(&'stream mut RowStream<'connection>);

        impl Drop for Guard<'_, '_> {
            fn drop(&mut self) {
                if let State::Running(connection) = &mut self.0.state {
                    connection.driver.stop_waiting();
                }
            }
        }

        let guard = Guard(self);
        std::future::poll_fn(|context| guard.0.poll_row(context)).await
    }

    #[inline]
    fn poll_row(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Row>, Error>> {
        let connection = match &mut self.state {
            State::Running(connection) => connection,
            State::Ended(outcome) => return Poll::Ready(outcome.clone().map(|()| None)),
        };
        let driver = &mut connection.driver;
        if let Some(row) = self.arrived.as_mut().and_then(Rows::next) {
            driver.monitor.note_activity();
            return Poll::Ready(Ok(Some(row)));
        }
        // With no row left that shares it, the buffer can be read into again.
        self.arrived = None;
        driver.restart_timer();
        match ready!(poll_rows(driver, context, &self.columns, &mut self.rows_affected)) {
            Ok(Some(rows)) => self.arrived = Some(rows),
            Ok(None) if self.is_pool_call => self.state = State::Ended(connection.check_lasting_effect()),
            ended => self.state = State::Ended(ended.map(drop)),
        }
        self.poll_row(context)
    }

    /// The columns of the rows.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of rows that the statement affected, once it has ended.
    pub fn rows_affected(&self) -> Option<u64> {
        self.rows_affected
    }

    /// The same rows as a plain [`Stream`], without the methods here that hide those of `TryStreamExt`.
    pub fn into_stream(self) -> impl Stream<Item = Result<Row, Error>> + Send + 'connection {
        self
    }
}

fn poll_rows(
    driver: &mut Driver,
    context: &mut Context<'_>,
    columns: &Arc<[Column]>,
    rows_affected: &mut Option<u64>,
) -> Poll<Result<Option<Rows>, Error>> {
    while let Some(reply) = ready!(driver.poll_reply(context))? {
        match reply {
            Reply::Rows(messages, count) => return Poll::Ready(Rows::read(driver, columns, messages, count).map(Some)),
            Reply::Done(count) => *rows_affected = Some(count),
            other => driver.pass_over(other)?,
        }
    }
    Poll::Ready(Ok(None))
}

/// Shows none of the rows.
impl fmt::Debug for RowStream<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RowStream").field("state", &self.state).finish_non_exhaustive()
    }
}

/// The stream ends after its first error.
impl Stream for RowStream<'_> {
    type Item = Result<Row, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if matches!(self.state, State::Ended(_)) {
            return Poll::Ready(None);
        }
        self.poll_row(context).map(Result::transpose)
    }
}
