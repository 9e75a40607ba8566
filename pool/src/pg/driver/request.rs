//! What is known about the request that is in flight, and what that says of its outcome.
//!
//! A caller is told that a write failed only if the server's replies prove that it did.

use std::collections::VecDeque;
use std::sync::Arc;

use postgres_types::Oid;

use crate::pg::error::sqlstate::QUERY_CANCELED;
use crate::pg::error::{DbError, Error, ErrorKind, Fate, Problem};

#[derive(Default)]
pub(crate) struct Request {
    pub open: Open,
    /// What becomes of it if the connection is lost now.
    fate: Fate,
    /// The server has yet to answer its first Bind. Nothing runs before that.
    unacknowledged: bool,
    /// Its caller stopped waiting for it.
    pub(super) interrupted: bool,
    form: Form,
    /// Set while the server's latest word is the tag that ends a statement.
    last_tag: Option<Tag>,
    /// The first thing that went wrong.
    failure: Option<Error>,
    /// For each hinted statement that has yet to be described, the types that its values were encoded for.
    hints: VecDeque<Arc<[Oid]>>,
    /// The true types of a statement whose hint was wrong. While this is set, nothing may be committed.
    wrong_hint: Option<Vec<Oid>>,
}

/// An exchange in which the server waits for us to say that it is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Open {
    #[default]
    Nothing,
    /// A Sync now would commit a part of it.
    Pipeline,
    /// A script that is, or may turn out to be, a `COPY FROM STDIN`.
    CopyIn,
}

/// How the SQL was sent, which decides when the server commits it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Form {
    /// Most statements commit at the Sync, after their tag.
    #[default]
    Extended,
    /// The simple protocol commits before the last tag. With one statement, that is the only tag.
    OneStatement,
    Script,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tag {
    Commit,
    /// A read or a write of rows, which never commits by itself.
    Rows,
    /// Some of the rest do, such as `VACUUM` and `CREATE DATABASE`.
    Other,
}

impl Request {
    /// Notes that one of the caller's statements has been queued by the extended protocol.
    pub fn statement_queued(&mut self, could_commit: bool) {
        self.unacknowledged |= self.fate == Fate::NotRun;
        self.fate = self.fate.max(if could_commit { Fate::Unknown } else { Fate::RolledBack });
    }

    /// In the simple protocol, no reply comes before the statements have run.
    pub(super) fn script_queued(&mut self, form: Form) {
        (self.fate, self.form) = (Fate::Unknown, form);
    }

    pub(super) fn acknowledged(&mut self) {
        self.unacknowledged = false;
    }

    pub(super) fn fate(&self) -> Fate {
        self.fate
    }

    /// The server has shown that it skipped whatever it had not acknowledged.
    pub(super) fn rest_was_skipped(&mut self) {
        if self.unacknowledged {
            self.fate = Fate::NotRun;
        }
    }

    /// The server is waiting for data that it will never get.
    pub(super) fn cannot_commit(&mut self) {
        self.fate = Fate::RolledBack;
    }

    /// Whether its caller stopped waiting for something that could commit.
    pub fn may_commit_unseen(&self) -> bool {
        self.interrupted && self.fate == Fate::Unknown
    }

    /// Whether it is certain that none of it ran.
    pub fn never_ran(&self) -> bool {
        self.fate == Fate::NotRun
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub(super) fn fail(&mut self, problem: impl Into<Problem>) {
        self.failure.get_or_insert_with(|| Error::new(problem));
    }

    /// The server has answered with an error.
    pub(super) fn refused(&mut self, problem: Problem) {
        self.rest_was_skipped();
        // `WrongMethod` would tell the caller that the statement took effect, and this error has undone it.
        self.failure.take_if(|failure| failure.kind() == ErrorKind::WrongMethod);
        self.fail(problem);
    }

    /// `None` for a reply that shows that another statement has begun.
    pub(super) fn note_tag(&mut self, tag: Option<&[u8]>) {
        const ON_ROWS: [&[u8]; 5] = [b"SELECT", b"INSERT", b"UPDATE", b"DELETE", b"MERGE"];
        self.last_tag = tag.map(|tag| match tag {
            _ if ON_ROWS.iter().any(|word| tag.starts_with(word)) => Tag::Rows,
            b"COMMIT" | b"COMMIT PREPARED" | b"PREPARE TRANSACTION" => Tag::Commit,
            _ => Tag::Other,
        });
    }

    /// The server is ready for the next request. `is_idle` says that no transaction is open.
    ///
    /// It holds a cancel back while it commits, sends the tag, and meets the cancel afterwards, as when it
    /// logs the statement's duration. The error then follows a tag that stands.
    pub(super) fn conclude(&mut self, is_idle: bool) {
        let cancel = self.failure.as_ref().and_then(Error::as_db_error).filter(|error| error.code() == QUERY_CANCELED);
        let (Some(tag), Some(cancel)) = (self.last_tag.take(), cancel) else { return };
        match (self.form, tag) {
            (Form::Extended | Form::OneStatement, Tag::Commit) => self.failure = None,
            _ if !is_idle => {}
            (Form::OneStatement, _) => self.failure = None,
            (Form::Extended, Tag::Rows) => {}
            // Nothing says whether it stopped the next statement, or came after the last had committed.
            _ => self.failure = Some(Error::new(Problem::LateCancel(DbError::clone(cancel)))),
        }
    }

    /// Has the server's next description of parameters compared with these types.
    pub fn expect_types(&mut self, types: Arc<[Oid]>) {
        self.hints.push_back(types);
    }

    /// Compares the body of a ParameterDescription with its hint. `None` if it has no hint.
    pub(super) fn check_hint(&mut self, description: &[u8]) -> Option<bool> {
        let hint = self.hints.pop_front()?;
        let (types, _) = description.get(size_of::<u16>()..).unwrap_or_default().as_chunks();
        let types = types.iter().copied().map(Oid::from_be_bytes);
        let is_right = types.clone().eq(hint.iter().copied());
        if !is_right {
            self.wrong_hint = Some(types.collect());
        }
        Some(is_right)
    }

    pub fn has_unchecked_hints(&self) -> bool {
        !self.hints.is_empty()
    }

    pub fn wrong_hint(&self) -> Option<&[Oid]> {
        self.wrong_hint.as_deref()
    }

    /// The wrong hint did no harm, or what it did is being undone.
    pub fn forget_hints(&mut self) {
        (self.hints, self.wrong_hint) = Default::default();
    }

    /// Its caller is gone. Only its hints still matter, because its work could yet be committed.
    pub(super) fn disown(&mut self) {
        *self = Self { hints: std::mem::take(&mut self.hints), wrong_hint: self.wrong_hint.take(), ..Self::default() };
    }
}
