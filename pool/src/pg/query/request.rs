//! Starts a request: settles the last one, encodes the call, and queues it behind the *preamble*.
//!
//! The preamble is what the connection has been putting off: the reset, and a transaction's `BEGIN`.
//!
//! A request is sent again only on proof that the server never ran it, and for two reasons. Either
//! what we remembered about its statement was out of date, or it was a lease's first and the session
//! had just died.

use std::sync::Arc;

use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use super::Connection;
use crate::pg::driver::{BeginCall, Open, Reply};
use crate::pg::error::{Error, Misuse, Problem, check_parameter_limit, check_text};
use crate::pg::statements::{Call, Column, Params, Reading, Risk, Shape, Sql, Statement};
use crate::pg::text;

/// After a restart, the first replacement may be another of the connections that died.
const MOST_REPLACEMENTS: u32 = 3;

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
        self.driver.timer.check_deadline()?;
        self.driver.settle().await?;
        self.driver.end_statement(None);
        self.statements.begin_request(&self.driver);
        Ok(())
    }

    pub(super) fn note_statement(&mut self, sql: &str) {
        self.driver.begin_statement(sql);
        self.reuse.note_statement(sql);
    }

    /// Has this SQL described afresh the next time that it is run.
    pub(crate) fn forget_statement(&mut self, sql: &str) {
        self.statements.forget(sql);
    }

    fn has_preamble(&self) -> bool {
        self.reuse.is_reset_owed() || self.driver.transaction.has_begin_to_send()
    }

    /// `is_own_step` says that the borrower's statement will follow only in a later round trip.
    pub(super) fn queue_preamble(&mut self, is_own_step: bool) -> Result<(), Error> {
        let Self { driver, statements, reuse, .. } = self;
        let is_first = !driver.is_busy();
        let holds_backend = driver.transaction.is_open() || driver.request.open == Open::Pipeline;
        reuse.queue_reset(driver, statements.keeps_plans(), is_own_step && !holds_backend);
        if is_first {
            statements.queue_closes(driver);
        }
        for setting in driver.transaction.deferred_begin().iter().flat_map(|begin| &begin.settings) {
            reuse.note_arguments("set_config", setting);
        }
        driver.queue_begin()
    }

    pub(super) fn queue_call(&mut self, sql: &str, call: &Call, is_parsed: bool) -> Result<Shape, Error> {
        self.queue_preamble(false)?;
        self.reuse.note_arguments(sql, call.arguments());
        Ok(self.statements.queue(&mut self.driver, sql, call, is_parsed))
    }

    pub(super) async fn describe_call(&mut self, sql: Sql<'_>, params: Params<'_>) -> Result<(Call, Statement), Error> {
        check_parameter_limit(params.len())?;
        check_text(sql.text())?;
        self.queue_preamble(true)?;
        self.statements.describe_call(&mut self.driver, sql, params).await
    }

    /// Sends a statement, and returns its columns once the server has accepted it.
    ///
    /// If it went by a hint that was wrong, the call is returned too. Its caller must read the
    /// replies to their end, and then [`judge_hint`](Self::judge_hint).
    pub(super) async fn start_statement(
        &mut self,
        sql: Sql<'_>,
        params: Params<'_>,
        reading: Reading,
    ) -> Result<(Arc<[Column]>, Option<Box<Call>>), Error> {
        let mut retry = self.begin_request(sql.text()).await?;
        let risk = if self.in_transaction() { Risk::RollsBack } else { Risk::Commits };
        let mut recalled = self.statements.recall(sql, params, reading, risk);
        loop {
            let sent = self.send_statement(sql, params, recalled.as_ref()).await;
            let (call, has_wrong_hint) = (recalled.take(), self.driver.request.wrong_hint().is_some());
            if let Some(hint) = call.as_ref().and_then(Call::statement).filter(|_| has_wrong_hint) {
                self.statements.hints.distrust(hint);
            }
            let error = match sent {
                Ok(columns) => return Ok((columns, call.filter(|_| has_wrong_hint).map(Box::new))),
                Err(error) => error,
            };
            let is_stale = self.driver.request.never_ran()
                && match call {
                    Some(_) if has_wrong_hint => error.is_from_server(),
                    Some(_) => self.statements.stays_prepared(sql) && error.may_be_stale(),
                    None => false,
                };
            if !is_stale {
                Box::pin(self.replace_or_fail(&mut retry, sql.text(), error)).await?;
                continue;
            }
            self.statements.forget(sql.text());
            // The error has failed the transaction, so it is too late to try again.
            if self.in_transaction() {
                self.driver.request.forget_hints();
                return Err(if has_wrong_hint { Error::new(Problem::TypesChanged) } else { error });
            }
            self.settle().await?;
            self.note_statement(sql.text());
        }
    }

    async fn send_statement(
        &mut self,
        sql: Sql<'_>,
        params: Params<'_>,
        recalled: Option<&Call>,
    ) -> Result<Arc<[Column]>, Error> {
        let shape = match recalled {
            Some(call) => self.queue_call(sql.text(), call, false)?,
            None => {
                let (call, _) = Box::pin(self.describe_call(sql, params)).await?;
                self.queue_call(sql.text(), &call, true)?
            }
        };
        self.driver.ask_for_replies();
        // A statement is described before it is acknowledged, and a portal afterwards.
        let (mut description, mut awaited) = (None, if matches!(shape, Shape::Known(_)) { 1 } else { 2 });
        while awaited > 0 {
            match self.driver.next_reply().await? {
                Some(Reply::WrongHint) => continue,
                Some(Reply::Other(Message::RowDescription(body))) => description = Some(body),
                _ => {}
            }
            awaited -= 1;
        }
        match shape {
            Shape::Known(columns) => Ok(columns),
            Shape::Described(parsed) => {
                self.statements.described(&mut self.driver, parsed.as_ref(), description.as_ref())
            }
        }
    }

    /// A statement has run by a hint that was wrong. Its outcome stands if the true types would have changed nothing.
    pub(super) async fn judge_hint<T>(
        &mut self,
        call: &Call,
        params: Params<'_>,
        outcome: Result<T, Error>,
    ) -> Result<T, Error> {
        let types = self.driver.request.wrong_hint().unwrap_or_default().to_vec();
        let was_cut_short = outcome.as_ref().is_err_and(|error| !error.is_from_server());
        if was_cut_short || self.statements.is_unaffected(&mut self.driver, call, types, params).await {
            self.driver.request.forget_hints();
            return outcome;
        }
        if outcome.is_ok() && !self.in_transaction() {
            return Err(Error::new(Problem::RanWithOldTypes));
        }
        // With a wrong hint on record, this fails the transaction.
        self.driver.settle().await?;
        Err(Error::new(Problem::TypesChanged))
    }

    /// Sends SQL by the simple protocol, which takes several statements and no parameters.
    ///
    /// Poolers want a Sync between the preamble and a script. After a Sync the script would run even
    /// if the preamble had failed, so the preamble takes a round trip of its own. That also finds a
    /// dead session while it is still certain that the script has not run.
    pub(super) async fn start_script(&mut self, sql: &str) -> Result<(), Error> {
        check_text(sql)?;
        if self.driver.transaction.has_settings() && text::goes_on_after_ending(sql) {
            return Err(Error::new(Misuse::OutlivesSettings));
        }
        let mut retry = self.begin_request(sql).await?;
        while self.has_preamble() || retry.replacements_left > 0 {
            match Box::pin(self.send_preamble()).await {
                Ok(()) => break,
                Err(error) => Box::pin(self.replace_or_fail(&mut retry, sql, error)).await?,
            }
        }
        self.driver.queue_script(sql);
        if text::mentions(sql, "stdin") {
            self.driver.request.open = Open::CopyIn;
        }
        Ok(())
    }

    /// One round trip, which carries the preamble if there is one.
    pub(crate) async fn send_preamble(&mut self) -> Result<(), Error> {
        self.queue_preamble(false)?;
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
            let described = match self.queue_preamble(true) {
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
            begin: self.driver.transaction.deferred_begin().cloned(),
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
        let is_safe = self.driver.loss().is_some_and(|loss| loss.is_accident()) && self.driver.request.never_ran();
        let supplier = self.home.as_ref().and_then(|home| home.supplier.clone());
        let Some(supplier) = supplier.filter(|_| is_safe && retry.replacements_left > 0) else { return Err(error) };
        retry.replacements_left -= 1;
        supplier.replace(self, error).await?;
        if let Some(begin) = &retry.begin {
            self.driver.transaction.begin(begin.clone());
        }
        self.settle().await?;
        self.note_statement(sql);
        Ok(())
    }
}
