//! Many statements in flight at once, as one transaction.
//!
//! There is one Sync, at the end. Anything that needs an answer before then, such as preparing a
//! new statement, asks with a Flush, which commits nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use crate::error::{Error, Problem};
use crate::pg::Connection;
use crate::pg::mistakes::{Conversion, Misuse};
use crate::pg::receive::Reply;
use crate::pg::row::Row;
use crate::pg::statement::{Column, Params, Statement, encode_parameters};
use crate::pg::wire::replies::Owner;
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
    unanswered: VecDeque<Statement>,
    /// The columns of the oldest of those, if the server has just described them.
    columns: Option<Arc<[Column]>>,
    rows: Vec<Row>,
    results: Vec<StatementResult>,
    /// False during a call, so it stays false if one fails or is dropped.
    whole: bool,
    /// Something has been queued that needs a Sync.
    open: bool,
}

impl Connection {
    /// Starts a pipeline. `query_timeout` applies to each call on it.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn pipeline(&mut self) -> Result<Pipeline<'_>, Error> {
        self.settle().await?;
        (self.in_pipeline, self.replaceable) = (true, false);
        Ok(Pipeline {
            connection: self,
            unanswered: VecDeque::new(),
            columns: None,
            rows: Vec::new(),
            results: Vec::new(),
            whole: true,
            open: false,
        })
    }
}

impl Pipeline<'_> {
    /// Adds a statement. This waits only to prepare a text that is new to the connection, or for a
    /// full socket. An error may be that of an earlier statement, and ends the pipeline.
    ///
    /// # Cancel safety
    /// If this is dropped, the pipeline can no longer be finished, and is rolled back.
    pub async fn push(&mut self, sql: &str, params: Params<'_>) -> Result<(), Error> {
        self.connection.note_statement(sql);
        self.push_with(sql, |types, output| encode_parameters(types, params, output)).await?;
        self.connection.exchange.dialect_in_doubt = true;
        Ok(())
    }

    /// The same with parameters that were encoded for `statement`, perhaps on another connection.
    pub(crate) async fn push_encoded(&mut self, statement: &Statement, parameters: &[u8]) -> Result<(), Error> {
        let copy = |types: &[Type], output: &mut BytesMut| {
            if types != statement.params() {
                return Err(Conversion::TypesChanged.into());
            }
            output.extend_from_slice(parameters);
            Ok(())
        };
        self.push_with(statement, copy).await.map(drop)
    }

    #[inline]
    pub(crate) async fn push_with(
        &mut self,
        sql: &str,
        parameters: impl FnOnce(&[Type], &mut BytesMut) -> Result<(), Error>,
    ) -> Result<Statement, Error> {
        self.begin_call()?;
        let statement = match self.connection.cached(sql) {
            Some(statement) => statement,
            None => Box::pin(self.prepare(sql)).await?,
        };
        self.open = true;
        if let Err(error) = self.connection.queue_statement(&statement, |output| parameters(statement.params(), output))
        {
            self.connection.evict_if_stale(sql, &error);
            return Err(self.blame(self.results.len() + self.unanswered.len(), error));
        }
        self.unanswered.push_back(statement.clone());
        if self.connection.wire.output.len() >= BULK_SIZE {
            Box::pin(self.write_out()).await?;
        }
        self.whole = true;
        Ok(statement)
    }

    /// Runs what is left, commits unless a transaction is open, and returns a result for each
    /// statement, in order. An error says which statement it came from.
    ///
    /// # Cancel safety
    /// If this is dropped after its first poll, the statements may or may not have committed.
    pub async fn finish(mut self) -> Result<Vec<StatementResult>, Error> {
        self.run_to_end().await?;
        Ok(self.take_results())
    }

    pub(crate) async fn run_to_end(&mut self) -> Result<(), Error> {
        self.begin_call()?;
        self.seal();
        self.read_all().await
    }

    /// The results so far. After a failure, those of the statements before it.
    pub(crate) fn take_results(&mut self) -> Vec<StatementResult> {
        std::mem::take(&mut self.results)
    }

    #[inline]
    fn begin_call(&mut self) -> Result<(), Misuse> {
        self.connection.start_clock();
        if std::mem::take(&mut self.whole) { Ok(()) } else { Err(Misuse::Interrupted("pipeline")) }
    }

    fn seal(&mut self) {
        if std::mem::take(&mut self.open) {
            self.connection.wire.sync(Owner::Caller);
            self.connection.in_pipeline = false;
        }
    }

    async fn prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        if !self.connection.wire.replies.is_settled() {
            self.connection.wire.flush();
            self.read_all().await?;
        }
        self.open = true;
        self.connection.prepare_afresh(sql).await.map_err(|error| self.blame(self.results.len(), error))
    }

    async fn write_out(&mut self) -> Result<(), Error> {
        while !self.connection.wire.is_written() {
            self.connection.wait(Until::ReadOrWritten).await?;
            while let Some(reply) = self.connection.buffered_reply()? {
                self.take(reply)?;
            }
        }
        if self.connection.exchange.failure.is_some() {
            self.connection.wire.flush();
            self.read_all().await?;
        }
        Ok(())
    }

    async fn read_all(&mut self) -> Result<(), Error> {
        loop {
            match self.connection.next_reply().await {
                Ok(Some(reply)) => self.take(reply)?,
                Ok(None) => return Ok(()),
                Err(error) => {
                    // With every statement answered, it was the commit that failed.
                    let Some(statement) = self.unanswered.pop_front() else { return Err(error) };
                    self.connection.evict_if_stale(&statement, &error);
                    return Err(self.blame(self.results.len(), error));
                }
            }
        }
    }

    #[inline]
    fn take(&mut self, reply: Reply) -> Result<(), Error> {
        let Some(statement) = self.unanswered.front() else { return Ok(()) };
        let rows_affected = match reply {
            Reply::Rows(messages, count) => {
                let columns = self.columns.as_ref().unwrap_or(&statement.0.columns);
                self.rows.extend(self.connection.rows(columns, messages, count)?);
                return Ok(());
            }
            Reply::Other(Message::RowDescription(description)) => {
                self.columns = Some(self.connection.columns_as_run(statement, &description)?);
                return Ok(());
            }
            Reply::Done(count) => count,
            Reply::Other(Message::EmptyQueryResponse) => 0,
            other => return self.connection.pass_over(other),
        };
        self.results.push(StatementResult { rows: std::mem::take(&mut self.rows), rows_affected });
        self.unanswered.pop_front();
        self.columns = None;
        Ok(())
    }

    fn blame(&self, index: usize, error: Error) -> Error {
        if self.connection.is_closed() { error } else { Problem::InPipeline { index, error }.into() }
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        self.connection.in_pipeline = self.open;
        if self.open {
            self.connection.abandon();
            self.connection.wire.write_now();
        }
    }
}
