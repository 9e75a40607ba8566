//! Runs reads so that none can affect another, or leave anything in the session.
//!
//! ```text
//! BEGIN READ ONLY; SAVEPOINT s;  read; ROLLBACK TO s; unlock;  read; ROLLBACK TO s; unlock; ...  ROLLBACK
//! ```
//!
//! All of it is one write with one Sync. Reads with the same text share one parse. That parse is made
//! after all their callers have arrived, so it is as fresh as one of each caller's own would be.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::pending::{Batcher, Read, ReadResult};
use crate::pg::error::{Fate, Problem};
use crate::pg::log::log;
use crate::pg::statements::{Call, Risk, Sql, has_unknown_types};
use crate::{Connection, Error, Lease, Params, Pipeline, Statement};

/// A batch that takes longer than this, and a few round trips, has met a slow read.
const STALL: Duration = Duration::from_millis(100);
/// Its own, `UNDO_READ`'s and `UNLOCK`'s.
const RESULTS_PER_READ: usize = 3;

/// One of the statements that go around the reads.
struct Fence(LazyLock<Call>);

macro_rules! fences {
    ($($(#[$about:meta])* $name:ident $sql:literal)*) => {$(
        $(#[$about])*
        static $name: Fence = Fence(LazyLock::new(|| Call::internal(Statement::internal($sql))));
    )*};
}

fences! {
    BEGIN "BEGIN READ ONLY"
    SAVEPOINT "SAVEPOINT s"
    UNDO_READ "ROLLBACK TO s"
    /// A session's advisory locks are all that a rollback leaves behind.
    UNLOCK "SELECT pg_catalog.pg_advisory_unlock_all()"
    ROLLBACK "ROLLBACK"
}

impl Fence {
    fn queue(&self, pipeline: &mut Pipeline<'_>) -> Result<(), Error> {
        pipeline.queue(self.0.statement().expect("a fence is a prepared statement"), &self.0, false)
    }
}

pub(super) async fn alone(
    connection: &mut Connection,
    batcher: &Batcher,
    sql: Sql<'_>,
    params: Params<'_>,
) -> ReadResult {
    let started = Instant::now();
    let read = async {
        let mut pipeline = connection.pipeline().await?.never_commits();
        pipeline.note_statement(sql.text());
        BEGIN.queue(&mut pipeline)?;
        pipeline.add(sql, params, Risk::RollsBack).await?;
        UNLOCK.queue(&mut pipeline)?;
        ROLLBACK.queue(&mut pipeline)?;
        Ok(pipeline.finish().await?.swap_remove(1).rows)
    };
    let rows = read.await.map_err(as_error_of_read)?;
    batcher.learn(sql.text(), time_in_server(connection, started));
    Ok(rows)
}

/// Answers what it can. A read that is dropped unanswered goes back to its caller, to be sent alone.
pub(super) async fn together(mut lease: Lease, mut reads: Vec<Read>) {
    // Side by side, reads with the same text can share a parse.
    reads.sort_by_key(|read| Arc::as_ptr(&read.known));
    let mut reads = VecDeque::from(reads);
    let limit = STALL + 4 * lease.driver.monitor.round_trip();
    let rounds = async {
        while !reads.is_empty() {
            if round(&mut lease, &mut reads).await == Round::CannotGoOn {
                break;
            }
        }
    };
    if timeout(limit, rounds).await.is_err() {
        // Nothing says which read is the slow one. Each now goes alone, and that will show it.
        reads.iter().for_each(|read| read.known.took(limit));
    }
    // The callers who were just answered may be back at once. If the connection were free already,
    // the first of them would take it for a batch of one, and the rest would have to wait.
    tokio::task::yield_now().await;
}

#[derive(PartialEq, Eq)]
enum Round {
    /// Every read was answered, or one failed and the server skipped those behind it.
    Ended,
    /// The failure was not any one read's.
    CannotGoOn,
}

/// Sends all the reads, and answers them up to the first that fails.
async fn round(lease: &mut Lease, reads: &mut VecDeque<Read>) -> Round {
    reads.retain(|read| !read.answer.is_closed());
    let (started, sent) = (Instant::now(), reads.len());
    // After a read has failed, the last round's transaction is still open, and its locks are still held.
    let opening =
        if lease.in_transaction() { &[&ROLLBACK, &UNLOCK, &BEGIN, &SAVEPOINT][..] } else { &[&BEGIN, &SAVEPOINT] };
    let (results, outcome) = match queue_all(lease, opening, reads).await {
        Ok(pipeline) => pipeline.finish_with_partial_results().await,
        Err(error) => (Vec::new(), Err(error)),
    };
    // The results are those of the opening, and then each read's, followed by those of its fences.
    let failed_at = results.len().checked_sub(opening.len());
    let each_took = time_in_server(lease, started) / sent.max(1) as u32;
    for result in results.into_iter().skip(opening.len()).step_by(RESULTS_PER_READ).take(sent) {
        let Some(read) = reads.pop_front() else { break };
        read.known.took(each_took);
        // In a failed transaction no type can be looked up.
        if !has_unknown_types(&result.rows) {
            read.send(Ok(result.rows));
        }
    }
    let Err(error) = outcome else { return Round::Ended };
    let is_a_reads_fault = error.is_from_server() && failed_at == Some(RESULTS_PER_READ * (sent - reads.len()));
    let Some(read) = reads.pop_front().filter(|_| is_a_reads_fault) else {
        log!(debug, %error, "a batch failed, so its reads will be sent alone");
        return Round::CannotGoOn;
    };
    // If what we remembered of its types may be to blame, it is described afresh when it goes alone.
    if !error.may_be_stale() {
        read.send(Err(as_error_of_read(error)));
    }
    Round::Ended
}

async fn queue_all<'lease>(
    lease: &'lease mut Lease,
    opening: &[&Fence],
    reads: &VecDeque<Read>,
) -> Result<Pipeline<'lease>, Error> {
    let mut pipeline = lease.pipeline().await?.never_commits();
    for fence in opening {
        fence.queue(&mut pipeline)?;
    }
    let mut last: Option<&Read> = None;
    for read in reads {
        let is_same_text = last.is_some_and(|last| Arc::ptr_eq(&last.known, &read.known));
        if !is_same_text {
            pipeline.note_statement(&read.known.sql);
        }
        let is_parsed = is_same_text && last.is_some_and(|last| read.call.can_share_parse_with(&last.call));
        pipeline.queue(&read.known.sql, &read.call, is_parsed)?;
        UNDO_READ.queue(&mut pipeline)?;
        UNLOCK.queue(&mut pipeline)?;
        last = Some(read);
    }
    ROLLBACK.queue(&mut pipeline)?;
    Ok(pipeline)
}

fn time_in_server(connection: &Connection, started: Instant) -> Duration {
    started.elapsed().saturating_sub(2 * connection.driver.monitor.round_trip())
}

/// A read is always safe to send again. It is worth it if the fault may lie with the connection, or
/// with what we remembered of the statement.
pub(super) fn is_worth_retrying(error: &Error) -> bool {
    error.may_be_stale() || matches!(error.problem(), Problem::Lost { loss, .. } if loss.is_accident())
}

/// Drops the pipeline's index, which would mean nothing to the caller. A read commits nothing, so a lost
/// connection is never `OutcomeUnknown`.
fn as_error_of_read(error: Error) -> Error {
    match error.problem() {
        Problem::InPipeline { error, .. } => error.clone(),
        Problem::Lost { loss, fate } => {
            Error::new(Problem::Lost { loss: loss.clone(), fate: Fate::RolledBack.min(*fate) })
        }
        _ => error,
    }
}
