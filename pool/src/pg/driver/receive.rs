//! The one place where replies are read.
//!
//! Notices, settings and notifications can come at any time, and are dealt with here. So are the
//! replies to what the connection sent for itself. The caller hears how its request ended only when
//! nothing more is owed, because a statement can still fail at its commit, after its last row.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use postgres_protocol::message::backend::{
    BIND_COMPLETE_TAG, COMMAND_COMPLETE_TAG, COPY_DATA_TAG, DATA_ROW_TAG, ERROR_RESPONSE_TAG, Message,
    NOTICE_RESPONSE_TAG, NOTIFICATION_RESPONSE_TAG, PARAMETER_DESCRIPTION_TAG, PARAMETER_STATUS_TAG,
    PARSE_COMPLETE_TAG, READY_FOR_QUERY_TAG,
};

use super::session::Notification;
use super::{Driver, Open};
use crate::pg::error::sqlstate::QUERY_CANCELED;
use crate::pg::error::{DbError, Error, Fate, Loss, Misuse, Problem, Violation};
use crate::pg::log::log;
use crate::pg::wire::Until;
use crate::pg::wire::replies::{Owner, Step, TransactionStatus};

/// A reply for the caller.
pub(crate) enum Reply {
    /// The server has reached the caller's statement, and is about to run it.
    Acknowledged,
    /// The server infers other types for that statement than its values were encoded for.
    WrongHint,
    /// This many DataRow messages.
    Rows(Bytes, usize),
    CopyData(Bytes),
    /// A statement has ended, after affecting this many rows.
    Done(u64),
    Other(Message),
}

enum Reading {
    NeedsBytes,
    Handled,
    Reply(Reply),
}

impl Driver {
    /// The next reply. After the last, it gives the request's error if it has one, or else `None`.
    pub async fn next_reply(&mut self) -> Result<Option<Reply>, Error> {
        self.waiting(Self::poll_reply).await
    }

    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Reply>, Error>> {
        loop {
            if let Some(reply) = self.buffered_reply()? {
                return Poll::Ready(Ok(Some(reply)));
            }
            if !self.is_busy() {
                break;
            }
            ready!(self.poll_wait(context, Until::Read))?;
        }
        // A step that only describes a statement is not yet the end of the caller's call.
        let failure = self.request.failure().cloned();
        if (!self.request.never_ran() || failure.is_some()) && self.request.open != Open::Pipeline {
            self.end_statement(failure.as_ref());
        }
        Poll::Ready(failure.map_or(Ok(None), Err))
    }

    /// The next reply that has already arrived.
    pub fn buffered_reply(&mut self) -> Result<Option<Reply>, Error> {
        self.check_alive()?;
        // What follows the last reply is left for later, so that a goodbye cannot fail a finished request.
        while self.is_busy() {
            match self.read_frame().map_err(|loss| self.lose(loss))? {
                Reading::NeedsBytes => break,
                Reading::Handled => {}
                Reading::Reply(reply) => return Ok(Some(reply)),
            }
        }
        Ok(None)
    }

    /// Waits for one message that the server sends unasked. No reply may be owed.
    pub async fn read_unasked(&mut self) -> Result<(), Error> {
        let progress = match self.read_frame() {
            Ok(Reading::NeedsBytes) => self.wire.wait(Until::Read).await.map_err(Loss::from),
            other => other.map(drop),
        };
        self.check_alive()?;
        progress.map_err(|loss| self.lose(loss))
    }

    /// Reads all that the server has sent unasked so far, without waiting for more.
    pub fn read_unasked_so_far(&mut self) -> Result<(), Error> {
        while let Some(read) = tokio::task::unconstrained(self.read_unasked()).now_or_never() {
            read?;
        }
        Ok(())
    }

    /// Reads to the end of the request, for callers who want only the number of rows affected.
    pub async fn finish_request(&mut self) -> Result<u64, Error> {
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
    pub fn pass_over(&mut self, reply: Reply) -> Result<(), Error> {
        let misuse = match reply {
            Reply::Other(Message::CopyOutResponse(_)) => Misuse::StrayCopyOut,
            Reply::Other(Message::CopyInResponse(_)) => {
                // In the extended protocol, a `COPY` may or may not swallow the Sync that was sent
                // behind it. The replies can then no longer be counted.
                if !matches!(self.wire.replies().oldest(), Some((Step::Query, _))) {
                    self.request.cannot_commit();
                    return Err(self.lose(Loss::StrayCopy));
                }
                self.wire.outbox.copy_fail("the client has no data to send");
                Misuse::StrayCopyIn
            }
            _ => return Ok(()),
        };
        self.request.fail(misuse);
        Ok(())
    }

    #[inline]
    fn read_frame(&mut self) -> Result<Reading, Loss> {
        let Some((frame, replies)) = self.wire.peek()? else { return Ok(Reading::NeedsBytes) };
        let (tag, length, body_length) = (frame.tag, frame.length(), frame.body.len());
        if matches!(tag, NOTICE_RESPONSE_TAG | PARAMETER_STATUS_TAG | NOTIFICATION_RESPONSE_TAG) {
            return self.handle_async_message().map(|()| Reading::Handled);
        }
        let step = replies.oldest().map(|(step, _)| step);
        let owner = replies.accept(frame);
        // Any other reply shows that the next statement has begun. So does an error with a statement's steps still owed.
        if !matches!((step, tag), (Some(Step::Sync | Step::Query), ERROR_RESPONSE_TAG | READY_FOR_QUERY_TAG)) {
            self.request.note_tag(None);
        }
        if tag == ERROR_RESPONSE_TAG {
            // An error that nobody is owed is the server's goodbye, not a breach of the protocol.
            return self.handle_error(owner.ok()).map(|()| Reading::Handled);
        }
        let reply = match (owner?, tag) {
            (Owner::Caller, DATA_ROW_TAG) => {
                let (messages, count) = self.wire.take_rows();
                return Ok(Reading::Reply(Reply::Rows(messages, count)));
            }
            (Owner::Caller, COPY_DATA_TAG) => {
                return Ok(Reading::Reply(Reply::CopyData(self.wire.take_body(length, body_length))));
            }
            (Owner::Caller, COMMAND_COMPLETE_TAG) => {
                let command = frame.body.strip_suffix(b"\0").ok_or(Violation::Malformed)?;
                self.request.note_tag(Some(command));
                self.transaction.note_tag(command);
                self.session.note_tag(command);
                Reading::Reply(Reply::Done(rows_affected(command)))
            }
            (Owner::Caller, BIND_COMPLETE_TAG) => {
                self.request.acknowledged();
                Reading::Reply(Reply::Acknowledged)
            }
            (Owner::Caller, PARAMETER_DESCRIPTION_TAG) => match self.request.check_hint(frame.body) {
                Some(true) => Reading::Handled,
                Some(false) => Reading::Reply(Reply::WrongHint),
                None => return Ok(Reading::Reply(Reply::Other(self.wire.take()?))),
            },
            (_, READY_FOR_QUERY_TAG) => {
                let status = replies.status();
                self.handle_ready(status);
                Reading::Handled
            }
            (Owner::Reset, _) => {
                // Whatever came before the reset's replies was sent to the last borrower's `LISTEN`.
                self.session.forget_notifications();
                Reading::Handled
            }
            (Owner::Begin | Owner::Upkeep, _) | (_, PARSE_COMPLETE_TAG) => Reading::Handled,
            (Owner::Caller, _) => return Ok(Reading::Reply(Reply::Other(self.wire.take()?))),
        };
        self.wire.skip(length);
        Ok(reply)
    }

    fn handle_ready(&mut self, status: TransactionStatus) {
        let is_idle = status == TransactionStatus::Idle;
        self.monitor.set_in_transaction(!is_idle);
        self.request.conclude(is_idle);
        self.transaction.note_status(status, self.request.failure().is_some());
        // `client_min_messages` can hide the warning that our cancel ended the wait for a standby.
        if self.timer.has_run_out() && self.waits_for_standby && is_idle && self.request.fate() == Fate::Unknown {
            self.request.fail(Problem::Unreplicated(None));
        }
    }

    fn handle_async_message(&mut self) -> Result<(), Loss> {
        match self.wire.take()? {
            Message::NoticeResponse(body) => {
                let notice = DbError::parse(body.fields(), &self.secrets)?;
                log_notice(&notice);
                // The server goes on to report success, although the standby may never get the commit.
                if notice.routine() == Some("SyncRepWaitForLSN") && notice.severity() == "WARNING" {
                    self.request.fail(Problem::Unreplicated(Some(notice)));
                }
            }
            Message::ParameterStatus(body) => self.session.report(&body)?,
            Message::NotificationResponse(body) => self.session.notify(Notification::parse(&body)?),
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn handle_error(&mut self, owner: Option<Owner>) -> Result<(), Loss> {
        let Message::ErrorResponse(body) = self.wire.take()? else { return Err(Violation::Malformed.into()) };
        let error = DbError::parse(body.fields(), &self.secrets)?;
        self.monitor.note_error(error.code());
        // A pooler that has lost its backend cannot know whether the statement committed.
        let is_in_doubt =
            self.request.fate() == Fate::Unknown && error.is_poolers_trouble() && !self.session.is_console();
        match owner {
            None => return Err(Loss::Dismissed(error)),
            Some(_) if error.is_fatal() || is_in_doubt => return Err(Loss::Dismissed(error)),
            Some(Owner::Reset) => return Err(Loss::ResetFailed(error)),
            Some(Owner::Upkeep) => return Err(Loss::RollbackFailed(error)),
            Some(owner) => self.transaction.note_error(&error, owner),
        }
        self.session.note_error(&error);
        let timed_out = if error.code() == QUERY_CANCELED { self.timer.explain(&error) } else { None };
        self.request.refused(timed_out.unwrap_or(Problem::Server(error)));
        Ok(())
    }
}

/// The number that ends a tag such as `INSERT 0 3`.
fn rows_affected(command: &[u8]) -> u64 {
    let last_word = command.rsplit(|byte| *byte == b' ').next().unwrap_or_default();
    str::from_utf8(last_word).ok().and_then(|word| word.parse().ok()).unwrap_or(0)
}

pub(crate) fn log_notice(notice: &DbError) {
    const TARGET: &str = "pgweir::notice";
    let (code, message) = (notice.code(), notice.discreet_message());
    match notice.severity() {
        "WARNING" => log!(warn, target: TARGET, code, "{message}"),
        "NOTICE" | "INFO" => log!(info, target: TARGET, code, "{message}"),
        _ => log!(debug, target: TARGET, code, "{message}"),
    }
}
