//! The one place where replies are read.
//!
//! Notices, settings and notifications can come at any time and are dealt with here. So are the
//! replies to the prelude. An error is held back until nothing more is owed, and so is success,
//! because a statement can still fail at its commit after its last row.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use postgres_protocol::message::backend::{
    BIND_COMPLETE_TAG, CLOSE_COMPLETE_TAG, COMMAND_COMPLETE_TAG, COPY_DATA_TAG, DATA_ROW_TAG, ERROR_RESPONSE_TAG,
    Message, NOTICE_RESPONSE_TAG, NOTIFICATION_RESPONSE_TAG, PARAMETER_STATUS_TAG, PARSE_COMPLETE_TAG,
    READY_FOR_QUERY_TAG,
};
use tokio::time::{Instant, timeout_at};

use super::Connection;
use super::cancel::{BETWEEN_CANCELS, CANCEL_LIMIT};
use super::db_error::DbError;
use super::loss::{Fate, Loss};
use super::mistakes::Misuse;
use super::query::notification::Notification;
use super::row::Rows;
use super::statement::Column;
use super::wire::Until;
use super::wire::frame::Violation;
use super::wire::replies::{Owner, Step, TransactionStatus};
use crate::error::{Error, ErrorKind, Problem};

const QUERY_CANCELED: &str = "57014";
const READ_ONLY_TRANSACTION: &str = "25006";
/// How long after `query_timeout` the server has to act on the cancel.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

/// The request that is in flight.
#[derive(Default)]
pub(super) struct Exchange {
    /// What becomes of it if the connection is lost now.
    pub fate: Fate,
    /// The server's reply to its Bind, or to its mark, has yet to come. Nothing runs before that.
    pub unacknowledged: bool,
    pub has_parameters: bool,
    /// It may be a `COPY FROM STDIN` that has not been ended.
    pub may_copy_in: bool,
    /// Part of a pipeline has run, and any setting that it changed is not reported until its end.
    pub dialect_in_doubt: bool,
    /// The first thing that went wrong.
    pub failure: Option<Error>,
    pub deadline: Option<Instant>,
    cancelling_until: Option<Instant>,
}

/// A reply for the caller.
pub(super) enum Reply {
    /// The server has reached the caller's statement.
    Acknowledged,
    /// This many DataRow messages.
    Rows(Bytes, usize),
    CopyData(Bytes),
    /// A statement has ended, after affecting this many rows.
    Done(u64),
    Other(Message),
}

impl Connection {
    /// The next reply. After the last, it gives the request's error if it has one, or else `None`.
    #[inline]
    pub(super) async fn next_reply(&mut self) -> Result<Option<Reply>, Error> {
        loop {
            if let Some(reply) = self.buffered_reply()? {
                return Ok(Some(reply));
            }
            if self.wire.replies.is_settled() {
                return self.exchange.failure.clone().map_or(Ok(None), Err);
            }
            self.wait(Until::Read).await?;
        }
    }

    /// The next reply that has already arrived.
    #[inline]
    pub(super) fn buffered_reply(&mut self) -> Result<Option<Reply>, Error> {
        self.check_alive()?;
        // What follows the last reply is left for later: a goodbye must not fail a finished request.
        while !self.wire.replies.is_settled() {
            match self.read_frame() {
                Ok(Progress::NeedsBytes) => break,
                Ok(Progress::Handled) => {}
                Ok(Progress::Reply(reply)) => return Ok(Some(reply)),
                Err(loss) => return Err(self.lose(loss)),
            }
        }
        Ok(None)
    }

    /// Reads to the end of the request, for callers who want only the number of rows affected.
    pub(super) async fn finish_request(&mut self) -> Result<u64, Error> {
        let mut affected = 0;
        while let Some(reply) = self.next_reply().await? {
            match reply {
                Reply::Done(count) => affected = count,
                other => self.pass_over(other)?,
            }
        }
        Ok(affected)
    }

    /// Deals with a reply that the caller has no use for. Any statement can turn out to be a `COPY`.
    pub(super) fn pass_over(&mut self, reply: Reply) -> Result<(), Error> {
        let misuse = match reply {
            Reply::Other(Message::CopyOutResponse(_)) => Misuse::StrayCopyOut,
            Reply::Other(Message::CopyInResponse(_)) => {
                // This `COPY` may or may not swallow the Sync that was sent behind it, so the
                // replies can no longer be counted.
                if !matches!(self.wire.replies.oldest(), Some((Step::Query, _))) {
                    return Err(self.lose(Loss::StrayCopy));
                }
                self.wire.copy_fail("the client has no data to send");
                Misuse::StrayCopyIn
            }
            _ => return Ok(()),
        };
        self.exchange.failure.get_or_insert(misuse.into());
        Ok(())
    }

    #[inline]
    pub(super) fn rows(&mut self, columns: &Arc<[Column]>, messages: Bytes, count: usize) -> Result<Rows, Error> {
        Rows::new(columns.clone(), messages, count).map_err(|violation| self.lose(violation.into()))
    }

    #[inline]
    pub(super) fn read_frame(&mut self) -> Result<Progress, Loss> {
        let Some((frame, replies)) = self.wire.peek()? else { return Ok(Progress::NeedsBytes) };
        let (tag, length, body_length) = (frame.tag, frame.length(), frame.body.len());
        if matches!(tag, NOTICE_RESPONSE_TAG | PARAMETER_STATUS_TAG | NOTIFICATION_RESPONSE_TAG) {
            return self.overhear().map(|()| Progress::Handled);
        }
        let owner = replies.accept(frame);
        if tag == ERROR_RESPONSE_TAG {
            return self.note_error(owner.ok()).map(|()| Progress::Handled);
        }
        let reply = match (owner?, tag) {
            (Owner::Caller, DATA_ROW_TAG) => {
                let (messages, count) = self.wire.take_rows();
                Reply::Rows(messages, count)
            }
            (Owner::Caller, COPY_DATA_TAG) => Reply::CopyData(self.wire.take_body(length, body_length)),
            (Owner::Caller, COMMAND_COMPLETE_TAG) => {
                let command = frame.body.strip_suffix(b"\0").ok_or(Violation::Malformed)?;
                let affected = rows_affected(command);
                if self.session.note_command(command) {
                    self.statements.evict_all();
                    self.reset.forget_statements();
                }
                self.wire.skip(length);
                Reply::Done(affected)
            }
            (Owner::Caller, BIND_COMPLETE_TAG | CLOSE_COMPLETE_TAG) => {
                self.exchange.unacknowledged = false;
                self.wire.skip(length);
                Reply::Acknowledged
            }
            (_, READY_FOR_QUERY_TAG) => {
                self.monitor.set_in_transaction(replies.status() != TransactionStatus::Idle);
                self.wire.skip(length);
                return Ok(Progress::Handled);
            }
            (Owner::Reset | Owner::Connection, _) | (_, PARSE_COMPLETE_TAG) => {
                self.wire.skip(length);
                return Ok(Progress::Handled);
            }
            (Owner::Caller, _) => Reply::Other(self.wire.take()?),
        };
        Ok(Progress::Reply(reply))
    }

    fn overhear(&mut self) -> Result<(), Loss> {
        match self.wire.take()? {
            Message::NoticeResponse(body) => log_notice(&DbError::parse(body.fields(), self.exchange.has_parameters)?),
            Message::ParameterStatus(body) => {
                self.session.report(body.name().map_err(Violation::from)?, body.value().map_err(Violation::from)?)?;
            }
            Message::NotificationResponse(body) => {
                let for_last_user = self.reset.owed || matches!(self.wire.replies.oldest(), Some((_, Owner::Reset)));
                if !for_last_user {
                    self.session.notifications.push_back(Notification::parse(&body)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn note_error(&mut self, owner: Option<Owner>) -> Result<(), Loss> {
        let Message::ErrorResponse(body) = self.wire.take()? else { return Err(Violation::Malformed.into()) };
        let error = DbError::parse(body.fields(), self.exchange.has_parameters)?;
        let cause = match owner.filter(|_| !error.is_fatal()) {
            None => return Err(Loss::Dismissed(error)),
            Some(Owner::Reset) => return Err(Loss::ResetFailed(error)),
            Some(Owner::Connection) => return Err(Loss::TransactionControlFailed(error)),
            Some(Owner::Caller) => match self.dialer.options.query_timeout {
                Some(limit) if self.exchange.cancelling_until.is_some() && error.code() == QUERY_CANCELED => {
                    Problem::QueryTimeout { limit, error }
                }
                _ => {
                    self.session.traces.write_refused |= error.code() == READ_ONLY_TRANSACTION;
                    Problem::Server(error)
                }
            },
        };
        // A wrong method's error says that the statement ran, which is no longer true.
        self.exchange.failure.take_if(|failure| failure.kind() == ErrorKind::WrongMethod);
        self.exchange.failure.get_or_insert(cause.into());
        Ok(())
    }

    /// Waits on the server, which is what counts as running SQL.
    #[inline]
    pub(super) async fn wait(&mut self, until: Until) -> Result<(), Error> {
        let waited = match self.exchange.deadline {
            None => {
                let _busy = self.monitor.busy();
                self.wire.wait(until).await.map_err(Loss::from)
            }
            Some(deadline) => Box::pin(self.wait_or_cancel(until, deadline)).await,
        };
        self.check_alive()?;
        waited.map_err(|loss| self.lose(loss))
    }

    /// A statement that is late is cancelled and then still waited for, since only the server can
    /// say whether it was stopped or got through.
    async fn wait_or_cancel(&mut self, until: Until, deadline: Instant) -> Result<(), Loss> {
        let _busy = self.monitor.busy();
        // The clock is read first because a statement that keeps sending never has to wait.
        if Instant::now() < deadline
            && let Ok(waited) = timeout_at(deadline, self.wire.wait(until)).await
        {
            return Ok(waited?);
        }
        let now = Instant::now();
        if now >= *self.exchange.cancelling_until.get_or_insert(now + CANCEL_PATIENCE) {
            return Err(Loss::Silent);
        }
        self.monitor.claim_cancel(self.monitor.user());
        self.backend.cancel(CANCEL_LIMIT).await.ok();
        self.exchange.deadline = Some(Instant::now() + BETWEEN_CANCELS);
        Ok(())
    }

    /// Starts `query_timeout` afresh, unless it has already run out.
    #[inline]
    pub(super) fn start_clock(&mut self) {
        if let (Some(limit), None) = (self.dialer.options.query_timeout, self.exchange.cancelling_until) {
            self.exchange.deadline = Instant::now().checked_add(limit);
        }
    }

    #[inline]
    pub(super) fn check_alive(&mut self) -> Result<(), Error> {
        if self.loss.is_none() && !self.monitor.is_severed() {
            return Ok(());
        }
        Err(self.lose(Loss::Severed))
    }

    /// Gives the connection up. The first cause is the one that is kept and reported.
    #[cold]
    pub(super) fn lose(&mut self, loss: Loss) -> Error {
        let loss = self.loss.get_or_insert(loss).clone();
        if self.exchange.unacknowledged && loss.is_last_word() {
            self.exchange.fate = Fate::NotRun;
        }
        self.monitor.set_in_transaction(false);
        Problem::Lost { loss, fate: self.exchange.fate }.into()
    }
}

pub(super) enum Progress {
    NeedsBytes,
    Handled,
    Reply(Reply),
}

/// The number that ends a tag such as `INSERT 0 3`.
#[inline]
fn rows_affected(command: &[u8]) -> u64 {
    let last_word = command.rsplit(|byte| *byte == b' ').next().unwrap_or_default();
    str::from_utf8(last_word).ok().and_then(|word| word.parse().ok()).unwrap_or(0)
}

pub(super) fn log_notice(notice: &DbError) {
    const TARGET: &str = "pgweir::notice";
    let (code, message) = (notice.code(), notice.discreet_message());
    match notice.severity() {
        "WARNING" => tracing::warn!(target: TARGET, code, "{message}"),
        "NOTICE" | "INFO" => tracing::info!(target: TARGET, code, "{message}"),
        _ => tracing::debug!(target: TARGET, code, "{message}"),
    }
}
