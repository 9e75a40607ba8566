//! What the server's replies reveal about the session.
//!
//! Most session state cannot be seen from here, so none of this decides whether to reset. It finds
//! the few things that the usual reset does not cover.

use std::collections::{BTreeMap, VecDeque};

use postgres_protocol::message::backend::{NotificationResponseBody, ParameterStatusBody};

use crate::pg::error::sqlstate::{
    DEADLOCK_DETECTED, IN_FAILED_SQL_TRANSACTION, READ_ONLY_SQL_TRANSACTION, SERIALIZATION_FAILURE,
};
use crate::pg::error::{Error, Loss, Problem, Violation};

/// A payload is at most 8,000 bytes, so this is at most 32 MiB.
const MOST_UNREAD: usize = 4_096;

/// A message on a channel that the session listens to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    process_id: i32,
    channel: String,
    payload: String,
}

impl Notification {
    pub(super) fn parse(body: &NotificationResponseBody) -> Result<Self, Violation> {
        Ok(Self { process_id: body.process_id(), channel: body.channel()?.into(), payload: body.message()?.into() })
    }

    /// The backend that sent it.
    pub fn process_id(&self) -> i32 {
        self.process_id
    }

    /// The channel's name.
    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// The text that came with it.
    pub fn payload(&self) -> &str {
        &self.payload
    }
}

/// What the current borrower was seen to do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traces {
    /// It may have made statements with SQL's `PREPARE`, which the usual reset keeps.
    pub may_have_prepared: bool,
    pub loaded_library: bool,
    /// It may have chosen the numbers that `random()` will give.
    pub set_seed: bool,
    /// It may have made or changed a sequence, or stored code in the database.
    pub may_have_changed_schema: bool,
    /// Its own SQL has committed the current [`Transaction`](crate::Transaction), or prepared it.
    pub committed: bool,
    pub write_refused: bool,
    /// The server said that the session has become read-only, or writable.
    pub mode_reported: bool,
    /// Its last error was one that the same transaction might not meet if it were run again.
    pub conflicted: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Session {
    reported: BTreeMap<String, String>,
    pub traces: Traces,
    /// How many times the server has dropped all prepared statements.
    deallocations: u64,
    /// How many commands may have changed a type's definition.
    type_changes: u64,
    notifications: VecDeque<Notification>,
    notifications_dropped: u64,
}

impl Session {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.reported.get(name).map(String::as_str)
    }

    pub fn parameters(&self) -> &BTreeMap<String, String> {
        &self.reported
    }

    /// PgBouncer's console is no database. It has no catalog to ask and no session to reset.
    pub fn is_console(&self) -> bool {
        self.parameter("server_version").is_some_and(|version| version.ends_with("/bouncer"))
    }

    pub fn deallocations(&self) -> u64 {
        self.deallocations
    }

    pub fn type_changes(&self) -> u64 {
        self.type_changes
    }

    pub fn report(&mut self, status: &ParameterStatusBody) -> Result<(), Loss> {
        let (name, value) = (status.name().map_err(Violation::from)?, status.value().map_err(Violation::from)?);
        let before = self.reported.insert(name.to_owned(), value.to_owned());
        match name {
            "client_encoding" if !matches!(value, "UTF8" | "UNICODE") => return Err(Loss::Encoding),
            "in_hot_standby" | "default_transaction_read_only" => {
                self.traces.mode_reported |= before.is_some_and(|before| before != value);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn note_command(&mut self, tag: &[u8]) {
        match tag {
            b"PREPARE" => self.traces.may_have_prepared = true,
            b"COMMIT" | b"PREPARE TRANSACTION" => self.traces.committed = true,
            b"LOAD" => self.traces.loaded_library = true,
            b"DISCARD ALL" | b"DEALLOCATE ALL" => self.deallocations += 1,
            _ if tag == b"DO" || tag.starts_with(b"CREATE ") || tag.starts_with(b"ALTER ") => {
                self.traces.may_have_prepared |= tag == b"DO";
                self.traces.may_have_changed_schema = true;
                self.type_changes += 1;
            }
            _ => {}
        }
    }

    pub(super) fn note_error(&mut self, code: &str) {
        self.traces.write_refused |= code == READ_ONLY_SQL_TRANSACTION;
        // After a conflict, any further statement in the transaction is refused with this code.
        if code != IN_FAILED_SQL_TRANSACTION {
            self.traces.conflicted = matches!(code, SERIALIZATION_FAILURE | DEADLOCK_DETECTED);
        }
    }

    pub(super) fn notify(&mut self, notification: Notification) {
        if self.notifications.len() == MOST_UNREAD {
            self.notifications.pop_front();
            self.notifications_dropped += 1;
        }
        self.notifications.push_back(notification);
    }

    /// The oldest unread notification. If some were dropped, that is reported first, once.
    pub fn take_notification(&mut self) -> Result<Option<Notification>, Error> {
        match std::mem::take(&mut self.notifications_dropped) {
            0 => Ok(self.notifications.pop_front()),
            dropped => Err(Error::new(Problem::MissedNotifications(dropped))),
        }
    }

    pub(super) fn forget_notifications(&mut self) {
        self.notifications = VecDeque::new();
        self.notifications_dropped = 0;
    }

    pub(super) fn forget_borrower(&mut self) {
        self.traces = Traces::default();
        self.forget_notifications();
    }
}
