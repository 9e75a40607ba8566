//! The connection's transaction: whether one is open, and whether it is still the one that its guard began.

use std::borrow::Cow;

use bytes::Bytes;

use super::session::Session;
use crate::pg::error::sqlstate::{DEADLOCK_DETECTED, IN_FAILED_SQL_TRANSACTION, SERIALIZATION_FAILURE};
use crate::pg::error::{DbError, Error, Problem, Secrets};
use crate::pg::text;
use crate::pg::wire::outbox::{NO_ARGUMENTS, Outbox};
use crate::pg::wire::replies::{Owner, TransactionStatus};

const SET_LOCAL: &str = "SELECT pg_catalog.set_config($1, $2, true)";

#[derive(Default)]
pub(crate) struct TransactionState {
    /// As of the last ReadyForQuery.
    status: TransactionStatus,
    begin: Begin,
    /// `None` unless a [`Transaction`](crate::Transaction) guard exists.
    work: Option<Work>,
    /// How that guard began.
    call: Option<BeginCall>,
    /// It rises each time that the guard's own SQL ends the transaction.
    endings: u64,
    /// Its settings went with the transaction that its own SQL ended, and that SQL may have opened another.
    owes_settings: bool,
    /// How many `ROLLBACK TO` the request has. Their tag is `ROLLBACK` too, though they end nothing.
    partial_rollbacks: usize,
    /// The last error was one that the same work might not meet if it were run again.
    conflicted: bool,
}

/// How far a `BEGIN` has got. It waits to share a write with the first statement.
#[derive(Clone, Debug, Default)]
enum Begin {
    /// None is on its way. The server's own status says whether a transaction is open.
    #[default]
    Nothing,
    Deferred,
    Sent,
    /// The transaction's statements must now fail too, or each would be committed by itself.
    Refused(DbError),
}

#[derive(Clone, Debug)]
pub(crate) struct BeginCall {
    pub sql: Cow<'static, str>,
    /// The encoded name and value of each setting that lasts for the transaction.
    pub settings: Vec<Bytes>,
}

/// What has become of the work done under a guard. The borrower's own SQL can end it early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// None has been lost. Its own `COMMIT` may have stored some already.
    Sound,
    /// By `PREPARE TRANSACTION`, after which someone else decides.
    Prepared,
    RolledBack,
}

impl TransactionState {
    /// Exact only when no reply is owed.
    pub fn is_open(&self) -> bool {
        !matches!(self.begin, Begin::Nothing) || self.status != TransactionStatus::Idle
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.begin, Begin::Refused(_)) || self.status == TransactionStatus::Failed
    }

    pub fn work(&self) -> Option<Work> {
        self.work
    }

    pub fn endings(&self) -> u64 {
        self.endings
    }

    /// Work whose own SQL has ended the transaction may be partly stored.
    pub fn is_worth_repeating(&self) -> bool {
        self.conflicted && self.endings == 0
    }

    /// A guard has been made.
    pub fn begin(&mut self, call: BeginCall) {
        let (begin, work) = (Begin::Deferred, Some(Work::Sound));
        *self = Self { status: self.status, begin, work, call: Some(call), ..Self::default() };
    }

    /// The guard, or the borrower, is gone.
    pub fn end(&mut self) {
        (self.work, self.call, self.owes_settings) = (None, None, false);
        if matches!(self.begin, Begin::Deferred) {
            self.begin = Begin::Nothing;
        }
    }

    pub fn deferred_begin(&self) -> Option<&BeginCall> {
        self.call.as_ref().filter(|_| matches!(self.begin, Begin::Deferred))
    }

    pub fn has_settings(&self) -> bool {
        self.call.as_ref().is_some_and(|call| !call.settings.is_empty())
    }

    pub fn has_begin_to_send(&self) -> bool {
        self.owes_settings || matches!(self.begin, Begin::Deferred | Begin::Refused(_))
    }

    pub(super) fn queue_begin(&mut self, outbox: &mut Outbox, secrets: &mut Secrets) -> Result<(), Error> {
        if let Begin::Refused(error) = &self.begin {
            return Err(Error::new(Problem::Server(error.clone())));
        }
        let (is_deferred, owes_settings) = (self.deferred_begin().is_some(), std::mem::take(&mut self.owes_settings));
        if let Some(BeginCall { sql, settings }) = self.call.as_ref().filter(|_| is_deferred || owes_settings) {
            if is_deferred {
                outbox.run_unnamed(sql, NO_ARGUMENTS, Owner::Begin);
            }
            for setting in settings {
                outbox.run_unnamed(SET_LOCAL, setting, Owner::Begin);
                secrets.add(setting);
            }
            self.begin = Begin::Sent;
        }
        Ok(())
    }

    /// Gives up a `BEGIN` that is on its way. Returns whether the server may have a transaction to roll back.
    pub(super) fn withdraw_begin(&mut self, is_busy: bool) -> bool {
        match std::mem::take(&mut self.begin) {
            Begin::Deferred => false,
            Begin::Refused(_) => is_busy || self.is_open(),
            Begin::Sent | Begin::Nothing => true,
        }
    }

    pub(super) fn begin_request(&mut self) {
        self.partial_rollbacks = 0;
    }

    pub(super) fn note_statement(&mut self, sql: &str, session: &Session) {
        if self.work.is_some() {
            self.partial_rollbacks += text::partial_rollbacks(sql, || session.backslash());
        }
    }

    pub(super) fn note_tag(&mut self, tag: &[u8]) {
        let Some(work) = &mut self.work else { return };
        match tag {
            b"ROLLBACK" if self.partial_rollbacks > 0 => return self.partial_rollbacks -= 1,
            b"ROLLBACK" => *work = Work::RolledBack,
            b"PREPARE TRANSACTION" => *work = Work::Prepared,
            b"COMMIT" => {}
            _ => return,
        }
        (self.endings, self.owes_settings) = (self.endings + 1, self.has_settings());
    }

    pub(super) fn note_error(&mut self, error: &DbError, owner: Owner) {
        // Unless the guard has been dropped meanwhile.
        if owner == Owner::Begin && matches!(self.begin, Begin::Sent) {
            self.begin = Begin::Refused(error.clone());
        }
        // After a conflict, any further statement in the transaction is refused with this code.
        if error.code() != IN_FAILED_SQL_TRANSACTION {
            self.conflicted = matches!(error.code(), SERIALIZATION_FAILURE | DEADLOCK_DETECTED);
        }
    }

    pub(super) fn note_status(&mut self, status: TransactionStatus, has_failed: bool) {
        self.status = status;
        if matches!(self.begin, Begin::Sent) {
            self.begin = Begin::Nothing;
        }
        // The guard's own SQL has ended it. Another takes its place, or each later statement would commit by itself,
        // and without the guard's settings.
        if self.call.is_some() && !self.is_open() {
            self.begin = Begin::Deferred;
            self.endings += 1;
            // No tag says so when a `COMMIT` fails.
            if has_failed {
                self.work = Some(Work::RolledBack);
            }
        }
    }
}
