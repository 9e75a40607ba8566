//! Starts a request: settles the last one, finds the statement, and queues it behind the prelude.
//!
//! A request is sent again only if the server provably never ran it, and for two reasons: its
//! cached statement was out of date, or it was a user's first and the session had just died.

use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;

use super::Connection;
use super::loss::Fate;
use super::mistakes::{check_parameter_limit, check_text};
use super::receive::{Exchange, Reply};
use super::statement::{Column, Params, Statement, encode_parameters};
use super::text;
use super::wire::replies::Owner;
use super::wire::send::UNNAMED;
use crate::error::{Error, ErrorKind};

/// The protocol has no message that aborts. Asking about a portal that does not exist does it, and
/// this name then explains the error in the server's log.
const ABORT: &str = "pgweir: pipeline dropped before finish";

/// Whether a change of schema under a prepared statement, or the statement's loss, could explain this.
pub(crate) fn may_be_stale(error: &Error) -> bool {
    const CLASSES: [&str; 6] = ["0A", "26", "42", "22", "08P01", "XX"];
    // A parameter's type is remembered from before, and its column may since have another.
    error.kind() == ErrorKind::Conversion
        || (error.is_from_server() && error.as_db_error().is_some_and(|error| error.is_in_class(&CLASSES)))
}

impl Connection {
    /// Reads the replies that an earlier, dropped request left behind, and starts a new exchange.
    #[inline]
    pub(super) async fn settle(&mut self) -> Result<(), Error> {
        self.used = true;
        self.abandon();
        self.exchange = Exchange::default();
        self.check_alive()?;
        if !self.wire.replies.is_settled() {
            self.start_clock();
            // Its failure has nobody left to be told to. The loss of the connection does.
            Box::pin(self.finish_request()).await.ok();
            self.check_alive()?;
            self.exchange = Exchange::default();
        }
        self.start_clock();
        Ok(())
    }

    /// Fails a pipeline or a `COPY` that was left unfinished. The server would wait for the rest for ever.
    #[inline]
    pub(super) fn abandon(&mut self) {
        if std::mem::take(&mut self.in_pipeline) {
            self.wire.describe_portal(ABORT, Owner::Caller);
            self.wire.sync(Owner::Caller);
        }
        if std::mem::take(&mut self.exchange.may_copy_in) && !self.wire.replies.is_settled() {
            self.wire.copy_fail("the client did not finish the copy");
        }
    }

    /// Sends a statement, and returns its columns once the server has accepted it.
    #[inline]
    pub(super) async fn start_statement(&mut self, sql: &str, params: Params<'_>) -> Result<Arc<[Column]>, Error> {
        check_parameter_limit(params.len())?;
        let mut retry = self.begin_request(sql).await?;
        loop {
            let cached = self.cached(sql);
            let was_cached = cached.is_some();
            let error = match self.send_statement(sql, cached, params).await {
                Ok(columns) => return Ok(columns),
                Err(error) => error,
            };
            let never_ran = self.exchange.unacknowledged || !error.is_from_server();
            // Evicting the statement makes sure that this happens once at most.
            let evicted = was_cached && never_ran && self.evict_if_stale(sql, &error);
            // An error from the server has failed the transaction, if there is one.
            if !evicted || (error.is_from_server() && self.in_transaction()) {
                Box::pin(self.reopen_or_fail(&mut retry, error)).await?;
            }
            self.settle().await?;
        }
    }

    /// Sends SQL by the simple protocol, which takes several statements and no parameters.
    pub(super) async fn start_script(&mut self, sql: &str) -> Result<(), Error> {
        check_text(sql)?;
        let mut retry = self.begin_request(sql).await?;
        loop {
            self.queue_prelude();
            // The simple protocol has no reply that comes before the statement runs.
            self.wire.mark();
            self.wire.query(sql, Owner::Caller);
            (self.exchange.fate, self.exchange.unacknowledged) = (Fate::Unknown, true);
            self.exchange.may_copy_in = text::may_copy_in(sql);
            let Err(error) = self.next_reply().await else { return Ok(()) };
            Box::pin(self.reopen_or_fail(&mut retry, error)).await?;
            self.settle().await?;
        }
    }

    /// Prepares a statement without running it.
    pub(super) async fn start_prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        let mut retry = self.begin_request(sql).await?;
        loop {
            match self.prepare_afresh(sql).await {
                Ok(statement) => return Ok(statement),
                Err(error) => Box::pin(self.reopen_or_fail(&mut retry, error)).await?,
            }
            self.settle().await?;
        }
    }

    #[inline]
    async fn begin_request(&mut self, sql: &str) -> Result<Option<Retry>, Error> {
        self.settle().await?;
        self.note_statement(sql);
        Ok(std::mem::take(&mut self.replaceable).then(|| Retry { begin: self.deferred_begin.clone() }))
    }

    #[inline]
    pub(super) fn note_statement(&mut self, sql: &str) {
        self.monitor.set_statement(sql);
        self.session.traces.moved_search_path |= text::may_set_search_path(sql);
    }

    #[inline]
    async fn send_statement(
        &mut self,
        sql: &str,
        cached: Option<Statement>,
        params: Params<'_>,
    ) -> Result<Arc<[Column]>, Error> {
        let statement = match cached {
            Some(statement) => statement,
            None => Box::pin(self.prepare_afresh(sql)).await?,
        };
        let queued = self.queue_statement(&statement, |output| encode_parameters(statement.params(), params, output));
        // Even if the parameters were refused, a prelude may have been queued and needs its Sync.
        if !self.wire.replies.is_settled() {
            self.wire.sync(Owner::Caller);
        }
        queued?;
        self.exchange.unacknowledged = true;
        self.next_reply().await?;
        if statement.0.name.is_none()
            && let Some(Reply::Other(Message::RowDescription(body))) = self.next_reply().await?
        {
            return self.columns_as_run(&statement, &body);
        }
        Ok(statement.0.columns.clone())
    }

    /// Queues the prelude and one statement, with no Sync.
    #[inline]
    pub(super) fn queue_statement(
        &mut self,
        statement: &Statement,
        parameters: impl FnOnce(&mut BytesMut) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // Inside a transaction only `COMMIT` commits, and it has neither parameters nor columns.
        let has_parameters = !statement.params().is_empty();
        let cannot_commit = self.in_transaction() && (has_parameters || !statement.columns().is_empty());
        self.queue_prelude();
        let name = statement.0.name.as_deref();
        if name.is_none() {
            self.wire.parse(UNNAMED, statement, statement.params(), Owner::Caller);
        }
        self.wire.bind(name.unwrap_or(UNNAMED), Owner::Caller, parameters)?;
        if name.is_none() {
            // The server checks that a named statement's columns have not changed. Here we must.
            self.wire.describe_portal(UNNAMED, Owner::Caller);
        }
        self.wire.execute(Owner::Caller);
        self.exchange.has_parameters |= has_parameters;
        self.exchange.fate = self.exchange.fate.max(if cannot_commit { Fate::RolledBack } else { Fate::Unknown });
        Ok(())
    }

    /// Drops a cached statement if it may be why a request was refused.
    #[cold]
    pub(super) fn evict_if_stale(&mut self, sql: &str, error: &Error) -> bool {
        let stale = may_be_stale(error);
        if stale {
            self.statements.evict(sql);
            self.types.clear();
        }
        stale
    }

    /// A probe misses a goodbye that is still on its way. If that is what a user's first request
    /// met, a new session takes this one's place, and the user is none the wiser.
    async fn reopen_or_fail(&mut self, retry: &mut Option<Retry>, error: Error) -> Result<(), Error> {
        let harmless = self.exchange.fate == Fate::NotRun && self.loss.as_ref().is_some_and(|loss| loss.is_accident());
        let Some(Retry { begin }) = retry.take().filter(|_| harmless) else { return Err(error) };
        tracing::debug!(target: "pgweir", %error, "replacing a connection that died before its first statement");
        let (monitor, statement) = (self.monitor.clone(), self.monitor.statement());
        self.say_goodbye_briefly().await;
        *self = self.dialer.reconnect(&monitor).await?;
        (self.deferred_begin, self.replaceable) = (begin, false);
        monitor.set_statement(&statement.unwrap_or_default());
        Ok(())
    }
}

/// The right to move a request to a new session, with what must move along.
struct Retry {
    begin: Option<std::borrow::Cow<'static, str>>,
}
