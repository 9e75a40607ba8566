//! Many statements in flight at once, as one transaction.
//!
//! There is one Sync, at the end. Anything that needs an answer before then, such as describing a
//! new statement or checking hints before the commit, asks with a Flush, which commits nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use postgres_protocol::message::backend::{Message, RowDescriptionBody};

use super::Connection;
use crate::pg::driver::{Open, Reply};
use crate::pg::error::{Error, Misuse, Problem};
use crate::pg::statements::{
    Call, Column, Params, Reading, Risk, Row, Rows, Shape, Sql, Statement, ToStatement, has_unknown_types,
};
use crate::pg::text;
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
    /// The statements that have been sent and not answered. Each has what was remembered in order to encode it.
    unanswered: VecDeque<(Shape, Option<Statement>)>,
    /// The rows of the oldest of those, so far.
    rows: Vec<Row>,
    results: Vec<StatementResult>,
    /// The texts that it has had described. Each serves as a hint for its own repeats, whatever the pool remembers.
    described: HashMap<Box<str>, Statement>,
    /// Whether its Sync may commit. Inside a transaction it does not, unless a statement has ended that.
    sync_commits: bool,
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
        let (unanswered, rows, results, described) = Default::default();
        let sync_commits = !self.in_transaction();
        Ok(Pipeline { connection: self, unanswered, rows, results, described, sync_commits, interrupted: false })
    }
}

impl Pipeline<'_> {
    /// Adds a statement. This waits only for a full socket, or where the server must first be asked for types.
    ///
    /// # Errors
    /// An error may be that of an earlier statement. It ends the pipeline.
    ///
    /// # Cancel safety
    /// If this is dropped, the pipeline can no longer be finished, and is rolled back.
    pub async fn push(&mut self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<(), Error> {
        let sql = sql.to_sql_source();
        self.begin_call()?;
        self.note_statement(sql.text());
        // A query may change `search_path`, and with it the types of the other texts.
        if !self.described.is_empty() && !self.described.contains_key(sql.text()) && !text::is_write(sql.text()) {
            self.described.clear();
        }
        let is_on_rows = text::is_on_rows(sql.text());
        if !is_on_rows {
            if self.connection.driver.transaction.has_settings() && text::ends_transaction(sql.text()) {
                return Err(Error::new(Misuse::OutlivesSettings));
            }
            // It may commit, or end the transaction.
            self.sync_commits = true;
            self.check_hints().await?;
        }
        self.add(sql, params, if is_on_rows { Risk::FailsPipeline } else { Risk::Commits }).await?;
        self.interrupted = false;
        Ok(())
    }

    /// For a pipeline that ends in a `ROLLBACK`. Its hints can then be checked along with its results.
    pub(crate) fn never_commits(mut self) -> Self {
        self.sync_commits = false;
        self
    }

    pub(crate) fn note_statement(&mut self, sql: &str) {
        self.connection.note_statement(sql);
    }

    /// Encodes and queues a statement that has been noted already.
    pub(crate) async fn add(&mut self, sql: Sql<'_>, params: Params<'_>, risk: Risk) -> Result<(), Error> {
        let recalled = match (sql, self.described.get(sql.text())) {
            (Sql::Text(_), Some(hint)) if !params.is_empty() && !hint.returns_composite() => Call::hinted(hint, params),
            _ => self.connection.statements.recall(sql, params, Reading::InPipeline, risk),
        };
        let call = match recalled {
            Some(call) => call,
            None => Box::pin(self.describe(sql, params)).await?,
        };
        self.queue(sql.text(), &call, false)?;
        if self.connection.driver.outbox().unwritten() >= BULK_SIZE {
            Box::pin(self.write_out()).await?;
        }
        Ok(())
    }

    /// Adds a call that was encoded beforehand. `is_parsed` says that the last unnamed statement will serve for it.
    pub(crate) fn queue(&mut self, sql: &str, call: &Call, is_parsed: bool) -> Result<(), Error> {
        let Self { connection, results, unanswered, .. } = self;
        let index = results.len() + unanswered.len();
        let shape = connection.queue_call(sql, call, is_parsed).map_err(|error| blame(index, error))?;
        connection.driver.request.open = Open::Pipeline;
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
        if self.sync_commits {
            self.check_hints().await?;
        }
        let driver = &mut self.connection.driver;
        if std::mem::take(&mut driver.request.open) == Open::Pipeline {
            driver.ask_for_replies();
        }
        let outcome = self.read_all().await;
        if self.connection.driver.request.wrong_hint().is_some() {
            // With a wrong hint on record, this fails the transaction.
            self.connection.driver.settle().await?;
        }
        outcome
    }

    async fn check_hints(&mut self) -> Result<(), Error> {
        if self.connection.driver.request.has_unchecked_hints() {
            self.connection.driver.ask_for_replies();
            Box::pin(self.read_all()).await?;
        }
        Ok(())
    }

    fn begin_call(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.interrupted, true) {
            return Err(Error::new(Misuse::Interrupted("pipeline")));
        }
        self.connection.driver.restart_timer();
        self.connection.driver.timer.check_deadline()
    }

    async fn describe(&mut self, sql: Sql<'_>, params: Params<'_>) -> Result<Call, Error> {
        if self.connection.is_busy() {
            self.connection.driver.ask_for_replies();
            self.read_all().await?;
        }
        self.connection.driver.request.open = Open::Pipeline;
        let described = self.connection.describe_call(sql, params).await;
        let (call, statement) = described.map_err(|error| blame(self.results.len(), error))?;
        if call.statement().is_none() && text::is_on_rows(sql.text()) {
            self.described.insert(sql.text().into(), statement);
        }
        Ok(call)
    }

    async fn write_out(&mut self) -> Result<(), Error> {
        while !self.connection.driver.is_written() {
            self.connection.driver.wait(Until::ReadOrWritten).await?;
            while let Some(reply) = self.connection.driver.buffered_reply()? {
                self.take(reply)?;
            }
        }
        if self.connection.driver.request.failure().is_some() {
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
                    if let Some(statement) = prepared.filter(|_| error.may_be_stale()) {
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
            Reply::WrongHint => {
                if let Some((_, Some(hint))) = self.unanswered.front() {
                    self.connection.statements.hints.distrust(hint);
                }
                return Err(blame(self.results.len(), Error::new(Problem::TypesChanged)));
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
