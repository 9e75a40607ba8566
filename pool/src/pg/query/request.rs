//! Starts a request: settles the last one, encodes the call, and queues it behind the *preamble*.
//!
//! The preamble is what the connection has been putting off: the reset, and a transaction's `BEGIN`.
//!
//! A request is sent again only on proof that the server never ran it, and for two reasons. Either
//! what we remembered about its statement was out of date, or it was a lease's first and the session
//! had just died.

use std::sync::Arc;

use pgweir_engine::{RetireReason, Unfit};
use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use super::Connection;
use super::connection::Home;
use crate::pg::driver::{BeginCall, Open, Reply};
use crate::pg::error::{Error, Loss, check_parameter_limit, check_text};
use crate::pg::statements::{Call, Column, Params, Reading, Shape, Sql, Statement, text};

/// After a restart, the first replacement may be another of the connections that died.
const MOST_REPLACEMENTS: u32 = 3;

/// Whether a change of schema since a statement was described, or the statement's loss, could explain this.
pub(crate) fn may_be_stale(error: &Error) -> bool {
    const CLASSES: [&str; 6] = ["0A", "26", "42", "22", "08P01", "XX"];
    error.is_from_server() && error.as_db_error().is_some_and(|error| error.is_in_class(&CLASSES))
}

/// A lease's first request may move to another session if its own turns out to be dead. A `BEGIN`
/// that was waiting to be sent must move with it.
struct Retry {
    replacements_left: u32,
    begin: Option<BeginCall>,
}

impl Connection {
    /// Readies the connection for a call of the borrower's.
    pub(super) async fn settle(&mut self) -> Result<(), Error> {
        self.reuse.begin_use();
        self.driver.check_deadline()?;
        self.driver.settle().await?;
        self.driver.end_statement(None);
        self.statements.begin_request(&self.driver);
        Ok(())
    }

    pub(super) fn note_statement(&mut self, sql: &str) {
        self.driver.begin_statement(sql);
        self.reuse.note_statement(&mut self.driver, sql);
    }

    /// Has this SQL described afresh the next time that it is run.
    pub(crate) fn forget_statement(&mut self, sql: &str) {
        self.statements.forget(sql);
    }

    fn has_preamble(&self) -> bool {
        self.reuse.is_reset_owed() || self.driver.has_begin_to_send() || self.reuse.has_discard_to_send()
    }

    pub(super) fn queue_preamble(&mut self) -> Result<(), Error> {
        self.reuse.queue_reset(&mut self.driver);
        self.driver.queue_begin()?;
        self.reuse.queue_discard(&mut self.driver);
        Ok(())
    }

    /// The same in front of a step that only describes the borrower's statement.
    fn queue_preamble_to_describe(&mut self) -> Result<(), Error> {
        let keeps_backend = self.driver.in_transaction() || self.driver.open() == Open::Pipeline;
        self.reuse.queue_reset_before_own_step(&mut self.driver, keeps_backend);
        self.driver.queue_begin()
    }

    pub(super) async fn describe_call(&mut self, sql: Sql<'_>, params: Params<'_>) -> Result<Call, Error> {
        check_parameter_limit(params.len())?;
        check_text(sql.text())?;
        self.queue_preamble_to_describe()?;
        self.statements.describe_call(&mut self.driver, sql, params).await
    }

    /// Sends a statement, and returns its columns once the server has accepted it.
    pub(super) async fn start_statement(
        &mut self,
        sql: Sql<'_>,
        params: Params<'_>,
        reading: Reading,
    ) -> Result<Arc<[Column]>, Error> {
        let mut retry = self.begin_request(sql.text()).await?;
        let mut recalled = self.statements.recall(sql, params, reading);
        loop {
            let from_memory = recalled.is_some() && (!params.is_empty() || self.statements.stays_prepared(sql));
            let error = match self.send_statement(sql, params, recalled.take()).await {
                Ok(columns) => return Ok(columns),
                Err(error) => error,
            };
            let is_stale = from_memory && self.driver.never_ran() && may_be_stale(&error);
            if is_stale {
                self.statements.forget(sql.text());
            }
            // Inside a transaction, the error has already failed it.
            if is_stale && !self.driver.in_transaction() {
                self.settle().await?;
                self.note_statement(sql.text());
            } else {
                Box::pin(self.replace_or_fail(&mut retry, sql.text(), error)).await?;
            }
        }
    }

    async fn send_statement(
        &mut self,
        sql: Sql<'_>,
        params: Params<'_>,
        recalled: Option<Call>,
    ) -> Result<Arc<[Column]>, Error> {
        let call = match recalled {
            Some(call) => call,
            None => Box::pin(self.describe_call(sql, params)).await?,
        };
        self.queue_preamble()?;
        let shape = self.statements.queue(&mut self.driver, sql.text(), &call, false);
        drop(call);
        self.driver.ask_for_replies();
        // The first reply is the acknowledgement, and the second is the description.
        self.driver.next_reply().await?;
        match shape {
            Shape::Known(columns) => Ok(columns),
            Shape::Described(parsed) => {
                let description = match self.driver.next_reply().await? {
                    Some(Reply::Other(Message::RowDescription(body))) => Some(body),
                    _ => None,
                };
                self.statements.described(&mut self.driver, parsed.as_ref(), description.as_ref())
            }
        }
    }

    /// Sends SQL by the simple protocol, which takes several statements and no parameters.
    ///
    /// Poolers want a Sync between the preamble and a script. After a Sync the script would run even
    /// if the preamble had failed, so the preamble takes a round trip of its own. That also finds a
    /// dead session while it is still certain that the script has not run.
    pub(super) async fn start_script(&mut self, sql: &str) -> Result<(), Error> {
        check_text(sql)?;
        let mut retry = self.begin_request(sql).await?;
        while self.has_preamble() || retry.replacements_left > 0 {
            match Box::pin(self.send_preamble()).await {
                Ok(()) => break,
                Err(error) => Box::pin(self.replace_or_fail(&mut retry, sql, error)).await?,
            }
        }
        self.driver.queue_script(sql);
        if text::mentions(sql, "stdin") {
            self.driver.set_open(Open::CopyIn);
        }
        Ok(())
    }

    /// One round trip, which carries the preamble if there is one.
    pub(super) async fn send_preamble(&mut self) -> Result<(), Error> {
        self.queue_preamble()?;
        if self.driver.is_busy() {
            self.driver.ask_for_replies();
            return self.driver.finish_request().await.map(drop);
        }
        self.driver.ping().await
    }

    /// Prepares a statement without running it.
    pub(super) async fn start_prepare(&mut self, sql: &str, declared: &[Type]) -> Result<Statement, Error> {
        check_text(sql)?;
        let mut retry = self.begin_request(sql).await?;
        loop {
            let described = match self.queue_preamble_to_describe() {
                Ok(()) => self.statements.describe(&mut self.driver, sql, declared, true).await,
                Err(error) => Err(error),
            };
            match described {
                Ok(statement) => {
                    self.driver.end_statement(None);
                    return Ok(statement);
                }
                Err(error) => Box::pin(self.replace_or_fail(&mut retry, sql, error)).await?,
            }
        }
    }

    async fn begin_request(&mut self, sql: &str) -> Result<Retry, Error> {
        let is_replaceable = self.reuse.is_unused() && self.home.as_ref().is_some_and(|home| home.supplier.is_some());
        let mut retry = Retry {
            replacements_left: if is_replaceable { MOST_REPLACEMENTS } else { 0 },
            begin: self.driver.deferred_begin().cloned(),
        };
        self.settle().await?;
        self.note_statement(sql);
        // A goodbye that has already arrived is read now, before anything is sent that could be in doubt.
        if !self.driver.is_silent()
            && let Err(error) = self.driver.read_unasked_so_far()
        {
            Box::pin(self.replace_or_fail(&mut retry, sql, error)).await?;
        }
        Ok(retry)
    }

    /// The pool's probe misses a goodbye that is still on its way. If that is what a lease's first
    /// request met, the pool supplies another connection, and the borrower is none the wiser.
    async fn replace_or_fail(&mut self, retry: &mut Retry, sql: &str, error: Error) -> Result<(), Error> {
        self.driver.end_statement(Some(&error));
        let loss = self.driver.loss().filter(|loss| loss.is_accident() && self.driver.never_ran());
        let (Some(loss), Some(Home { slot, supplier: Some(supplier) }), 1..) =
            (loss, &self.home, retry.replacements_left)
        else {
            return Err(error);
        };
        retry.replacements_left -= 1;
        tracing::debug!(target: "pgweir", %error, "replacing a connection that died before its first statement");
        let unfit = match loss {
            Loss::ResetFailed(_) => Unfit::Unclean(error),
            _ => Unfit::Retire(RetireReason::Broken),
        };
        let replacement = supplier.replace(*slot, unfit, self.driver.time_left()).await?;
        let dead = std::mem::replace(self, replacement);
        self.driver.set_deadline(dead.driver.deadline().cloned());
        if let Some(begin) = &retry.begin {
            self.driver.defer_begin(begin.clone());
        }
        self.settle().await?;
        self.note_statement(sql);
        Ok(())
    }
}
