//! Runs reads so that none can affect another, or leave anything in the session.
//!
//! ```text
//! BEGIN READ ONLY; SAVEPOINT s;  read; ROLLBACK TO s;  read; ROLLBACK TO s; ...  ROLLBACK
//! ```
//!
//! All of it is one write with one Sync.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::tray::{Batcher, Read, ReadResult};
use crate::error::Problem;
use crate::pg::loss::Fate;
use crate::pg::request::may_be_stale;
use crate::pg::statement::encode_parameters;
use crate::{Connection, Error, Lease, Params, Pipeline};

const BEGIN: &str = "BEGIN READ ONLY";
const SAVEPOINT: &str = "SAVEPOINT s";
const UNDO_READ: &str = "ROLLBACK TO s";
/// A session's advisory locks are all that a rollback leaves behind.
const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all()";
const ROLLBACK: &str = "ROLLBACK";

/// A batch that takes longer than this, and a few round trips, has met a slow read.
const STALL: Duration = Duration::from_millis(100);

pub(super) async fn alone(connection: &mut Connection, batcher: &Batcher, sql: &str, params: Params<'_>) -> ReadResult {
    let started = Instant::now();
    connection.monitor().set_statement(sql);
    let read = async {
        let mut pipeline = connection.pipeline().await?;
        push(&mut pipeline, BEGIN).await?;
        let statement = pipeline.push_with(sql, |types, output| encode_parameters(types, params, output)).await?;
        push(&mut pipeline, UNLOCK).await?;
        push(&mut pipeline, ROLLBACK).await?;
        Ok((statement, pipeline.finish().await?.swap_remove(1).rows))
    };
    let (statement, rows) = read.await.map_err(as_error_of_read)?;
    connection.vouch_for_session();
    batcher.learn(&statement, time_in_server(connection, started));
    Ok(rows)
}

/// Answers what it can. A read that is still in `reads` at the end goes back to its caller.
pub(super) async fn together(mut lease: Lease, reads: Vec<Read>) {
    let mut reads = VecDeque::from(reads);
    let limit = STALL + 4 * lease.survey().round_trip;
    let rounds = async {
        let mut after_failure = false;
        while !reads.is_empty() {
            let Err(error) = round(&mut lease, &mut reads, after_failure).await else { return };
            // Only the server's verdict on the read itself is passed on. Anything else may be
            // another caller's doing.
            let Some(Failed { read, error }) = error else { return };
            if error.is_from_server() && !may_be_stale(&error) {
                read.answer.send(Err(error)).ok();
            }
            after_failure = true;
        }
    };
    if timeout(limit, rounds).await.is_err() {
        // Nothing says which read is the slow one. They all go alone, and that shows it.
        reads.iter().for_each(|read| read.known.took(limit));
    }
    // The callers who were just answered may be back at once. Were the connection free already, the
    // first would take it for a batch of one, and the rest would wait.
    tokio::task::yield_now().await;
}

struct Failed {
    read: Read,
    error: Error,
}

/// Sends all the reads, and answers them up to the first that fails, which the server skips the rest for.
async fn round(lease: &mut Lease, reads: &mut VecDeque<Read>, after_failure: bool) -> Result<(), Option<Failed>> {
    reads.retain(|read| !read.answer.is_closed());
    if let Some(first) = reads.front() {
        lease.monitor().set_statement(&first.known.statement);
    }
    let (started, count) = (Instant::now(), reads.len() as u32);
    let opening = if after_failure { &[ROLLBACK, BEGIN, SAVEPOINT][..] } else { &[BEGIN, SAVEPOINT] };
    let mut pipeline = lease.pipeline().await.or(Err(None))?;
    let outcome = send(&mut pipeline, opening, reads).await;
    let results = pipeline.take_results();
    drop(pipeline);

    let each_took = time_in_server(lease, started) / count.max(1);
    let answered = results.into_iter().skip(opening.len()).step_by(2);
    for (result, read) in answered.zip(std::iter::from_fn(|| reads.pop_front())) {
        read.known.took(each_took);
        read.answer.send(Ok(result.rows)).ok();
    }
    let Err(error) = outcome else {
        lease.vouch_for_session();
        return Ok(());
    };
    let next_read = opening.len() + 2 * (count as usize - reads.len());
    let read = reads.pop_front().filter(|_| error.pipeline_index() == Some(next_read));
    Err(read.map(|read| Failed { read, error: as_error_of_read(error) }))
}

async fn send(pipeline: &mut Pipeline<'_>, opening: &[&str], reads: &VecDeque<Read>) -> Result<(), Error> {
    for sql in opening {
        push(pipeline, sql).await?;
    }
    for Read { known, parameters, .. } in reads {
        pipeline.push_encoded(&known.statement, parameters).await?;
        push(pipeline, UNDO_READ).await?;
    }
    push(pipeline, UNLOCK).await?;
    push(pipeline, ROLLBACK).await?;
    pipeline.run_to_end().await
}

async fn push(pipeline: &mut Pipeline<'_>, sql: &str) -> Result<(), Error> {
    pipeline.push_with(sql, |types, output| encode_parameters(types, &[], output)).await.map(drop)
}

fn time_in_server(connection: &Connection, started: Instant) -> Duration {
    started.elapsed().saturating_sub(2 * connection.survey().round_trip)
}

/// A read is always safe to send again. It is worth it if the fault may lie with the connection.
pub(super) fn is_worth_retrying(error: &Error) -> bool {
    may_be_stale(error) || matches!(error.problem(), Problem::Lost { loss, .. } if loss.is_accident())
}

/// The caller knows of no pipeline, and a read has no outcome to be in doubt about.
fn as_error_of_read(error: Error) -> Error {
    match error.problem() {
        Problem::InPipeline { error, .. } => error.clone(),
        Problem::Lost { loss, fate } => Problem::Lost { loss: loss.clone(), fate: Fate::RolledBack.min(*fate) }.into(),
        _ => error,
    }
}
