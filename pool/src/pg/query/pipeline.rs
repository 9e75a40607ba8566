//! Many statements in flight at once, as one transaction.
//!
//! There is one Sync, at the end. Anything that needs an answer before then, such as describing a
//! new statement, asks with a Flush, which commits nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use postgres_protocol::message::backend::{Message, RowDescriptionBody};

use super::Connection;
use super::request::may_be_stale;
use crate::pg::driver::{Open, Reply};
use crate::pg::error::{Error, Misuse, Problem};
use crate::pg::statements::{
    Call, Column, Params, Reading, Row, Rows, Shape, Sql, Statement, ToStatement, has_unknown_types,
};
use crate::pg::wire::{BULK_SIZE, Until};

/// What one statement of a pipeline returned.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct StatementResult {
    /// Its rows.
    pub rows: Vec<Row>,
    /// The number of rows that it affected.
    pub rows_affected: u64,
}

/// Statements that are sent without waiting for each other's results.
///
/// They succeed or fail together: outside a transaction they form one, and inside one a failure
/// fails it. Dropping a pipeline that has not been [finished](Self::finish) counts as a failure.
#[derive(Debug)]
#[must_use = "a pipeline is rolled back unless it is finished"]
pub struct Pipeline<'connection> {
    connection: &'connection mut Connection,
    /// The statements that have been sent and not answered. A prepared one is kept to be forgotten if it is stale.
    unanswered: VecDeque<(Shape, Option<Statement>)>,
    /// The rows of the oldest of those, so far.
    rows: Vec<Row>,
    results: Vec<StatementResult>,
    /// Set during each call, so it stays set if one fails or is dropped.
    interrupted: bool,
}

impl Connection {
    /// Starts a pipeline. `query_timeout` applies to each call on it.
    ///
    /// # Errors
    /// If the connection is lost.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn pipeline(&mut self) -> Result<Pipeline<'_>, Error> {
        self.settle().await?;
        let (unanswered, rows, results) = Default::default();
        Ok(Pipeline { connection: self, unanswered, rows, results, interrupted: false })
    }
}

impl Pipeline<'_> {
    /// Adds a statement. This waits only to describe SQL that is new to the pool, or for a full socket.
    ///
    /// # Errors
    /// An error may be that of an earlier statement. It ends the pipeline.
    ///
    /// # Cancel safety
    /// If this is dropped, the pipeline can no longer be finished, and is rolled back.
    pub async fn push(&mut self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<(), Error> {
        self.note_statement(sql.to_sql_source().text());
        self.push_quietly(sql.to_sql_source(), params).await
    }

    pub(crate) fn note_statement(&mut self, sql: &str) {
        self.connection.note_statement(sql);
    }

    /// [`push`](Self::push), for a statement that has been noted already.
    pub(crate) async fn push_quietly(&mut self, sql: Sql<'_>, params: Params<'_>) -> Result<(), Error> {
        self.begin_call()?;
        let call = match self.connection.statements.recall(sql, params, Reading::InPipeline) {
            Some(call) => call,
            None => Box::pin(self.describe(sql, params)).await?,
        };
        self.queue(sql.text(), &call, false)?;
        if self.connection.driver.wire().output.len() >= BULK_SIZE {
            Box::pin(self.write_out()).await?;
        }
        self.interrupted = false;
        Ok(())
    }

    /// Adds a call that was encoded beforehand. `is_parsed` says that the last unnamed statement will serve for it.
    pub(crate) fn queue(&mut self, sql: &str, call: &Call, is_parsed: bool) -> Result<(), Error> {
        let Self { connection, results, unanswered, .. } = self;
        connection.queue_preamble().map_err(|error| blame(results.len() + unanswered.len(), error))?;
        connection.driver.set_open(Open::Pipeline);
        let shape = connection.statements.queue(&mut connection.driver, sql, call, is_parsed);
        unanswered.push_back((shape, call.statement().cloned()));
        Ok(())
    }

    /// Runs what is left, commits unless a transaction is open, and returns a result for each
    /// statement, in order.
    ///
    /// # Errors
    /// That of the first statement to fail, with its [index](Error::pipeline_index), or that of the commit.
    ///
    /// # Cancel safety
    /// If this is dropped after its first poll, the statements may or may not have committed.
    pub async fn finish(self) -> Result<Vec<StatementResult>, Error> {
        let (results, outcome) = self.finish_with_partial_results().await;
        outcome.map(|()| results)
    }

    /// After a failure, there are results for the statements before it.
    pub(crate) async fn finish_with_partial_results(mut self) -> (Vec<StatementResult>, Result<(), Error>) {
        let outcome = self.run_to_end().await;
        let mut results = std::mem::take(&mut self.results);
        if outcome.is_ok() {
            let Connection { statements, driver, .. } = &mut *self.connection;
            for result in results.iter_mut().filter(|result| has_unknown_types(&result.rows)) {
                Box::pin(statements.resolve_types(driver, &mut result.rows)).await;
            }
        }
        (results, outcome)
    }

    async fn run_to_end(&mut self) -> Result<(), Error> {
        self.begin_call()?;
        let driver = &mut self.connection.driver;
        if driver.open() == Open::Pipeline {
            driver.set_open(Open::Nothing);
            driver.ask_for_replies();
        }
        self.read_all().await
    }

    fn begin_call(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.interrupted, true) {
            return Err(Error::new(Misuse::Interrupted("pipeline")));
        }
        self.connection.driver.restart_timer();
        self.connection.driver.check_deadline()
    }

    async fn describe(&mut self, sql: Sql<'_>, params: Params<'_>) -> Result<Call, Error> {
        if self.connection.is_busy() {
            self.connection.driver.ask_for_replies();
            self.read_all().await?;
        }
        self.connection.driver.set_open(Open::Pipeline);
        self.connection.describe_call(sql, params).await.map_err(|error| blame(self.results.len(), error))
    }

    async fn write_out(&mut self) -> Result<(), Error> {
        while !self.connection.driver.wire().is_written() {
            self.connection.driver.wait(Until::ReadOrWritten).await?;
            while let Some(reply) = self.connection.driver.buffered_reply()? {
                self.take(reply)?;
            }
        }
        if self.connection.driver.has_failed() {
            self.connection.driver.ask_for_replies();
            self.read_all().await?;
        }
        Ok(())
    }

    async fn read_all(&mut self) -> Result<(), Error> {
        loop {
            match self.connection.driver.next_reply().await {
                Ok(Some(reply)) => self.take(reply)?,
                Ok(None) => return Ok(()),
                Err(error) => {
                    // If every statement has been answered, it was the commit that failed.
                    let Some((_, prepared)) = self.unanswered.pop_front() else { return Err(error) };
                    if let Some(statement) = prepared.filter(|_| may_be_stale(&error)) {
                        self.connection.statements.forget(&statement);
                    }
                    return Err(blame(self.results.len(), error));
                }
            }
        }
    }

    fn take(&mut self, reply: Reply) -> Result<(), Error> {
        let rows_affected = match reply {
            Reply::Other(Message::RowDescription(description)) => return self.columns(Some(&description)).map(drop),
            Reply::Other(Message::NoData) => return self.columns(None).map(drop),
            Reply::Rows(messages, count) => {
                let columns = self.columns(None)?;
                self.rows.extend(Rows::read(&mut self.connection.driver, &columns, messages, count)?);
                return Ok(());
            }
            Reply::Done(count) => count,
            Reply::Other(Message::EmptyQueryResponse) => 0,
            other => return self.connection.driver.pass_over(other),
        };
        self.results.push(StatementResult { rows: std::mem::take(&mut self.rows), rows_affected });
        self.unanswered.pop_front();
        Ok(())
    }

    /// The columns of the oldest unanswered statement. If they were to be described, this is the description.
    fn columns(&mut self, description: Option<&RowDescriptionBody>) -> Result<Arc<[Column]>, Error> {
        let Some((shape, _)) = self.unanswered.front_mut() else { return Ok(Arc::default()) };
        let Connection { statements, driver, .. } = &mut *self.connection;
        let columns = match shape {
            Shape::Known(columns) => return Ok(columns.clone()),
            Shape::Described(parsed) => statements.described(driver, parsed.as_ref(), description)?,
        };
        *shape = Shape::Known(columns.clone());
        Ok(columns)
    }
}

/// A lost connection is no one statement's fault.
fn blame(index: usize, error: Error) -> Error {
    if matches!(error.problem(), Problem::Lost { .. }) {
        error
    } else {
        Error::new(Problem::InPipeline { index, error })
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        self.connection.driver.abandon_now();
    }
}
