//! What the server's replies reveal about the session.
//!
//! Most session state cannot be seen from here, so none of this decides whether to reset. It finds
//! the few things that the usual reset does not cover.

use std::collections::{BTreeMap, VecDeque};

use postgres_protocol::message::backend::{NotificationResponseBody, ParameterStatusBody};

use crate::pg::error::sqlstate::READ_ONLY_SQL_TRANSACTION;
use crate::pg::error::{DbError, Error, Loss, Problem, Violation};
use crate::pg::redact::Backslash;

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

/// The worst that the session has been seen to hold, beyond what every reset removes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Residue {
    #[default]
    Nothing,
    /// Statements from SQL's `PREPARE`, or plans that may be out of date. A reset that keeps plans would leave them.
    Plans,
    /// Nothing unloads one.
    Library,
}

/// A sign that the server may have turned read-only or writable. It may also be the borrower's own doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ModeSign {
    Reported,
    WriteRefused,
}

/// What the current borrower's commands have been, going by their tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Commands {
    #[default]
    None,
    /// Their whole effect is on the session.
    OnlySetUp,
    Other,
}

#[derive(Debug, Default)]
pub(crate) struct Session {
    reported: BTreeMap<String, String>,
    residue: Residue,
    mode_sign: Option<ModeSign>,
    commands: Commands,
    /// How many times the server has dropped all prepared statements.
    deallocations: u64,
    /// How many commands may have changed a type's definition.
    type_changes: u64,
    notifications: VecDeque<Notification>,
    notifications_dropped: u64,
    /// For an owner who reads all the time. Only a burst that arrives during one of its queries can pile up.
    pub keeps_all_notifications: bool,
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

    pub fn backslash(&self) -> Backslash {
        if self.parameter("standard_conforming_strings") == Some("off") {
            Backslash::Escape
        } else {
            Backslash::Ordinary
        }
    }

    pub fn residue(&self) -> Residue {
        self.residue
    }

    /// A reset that drops every plan and prepared statement has been queued.
    pub fn plans_dropped(&mut self) {
        self.deallocations += 1;
        if self.residue == Residue::Plans {
            self.residue = Residue::Nothing;
        }
    }

    pub fn mode_sign(&self) -> Option<ModeSign> {
        self.mode_sign
    }

    /// Whether the borrower has run something, and the reset will undo all of it.
    pub fn was_only_set_up(&self) -> bool {
        self.commands == Commands::OnlySetUp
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
            "in_hot_standby" | "default_transaction_read_only" if before.as_ref().is_some_and(|old| old != value) => {
                self.mode_sign = self.mode_sign.max(Some(ModeSign::Reported));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn note_tag(&mut self, tag: &[u8]) {
        self.commands = self.commands.max(match tag {
            b"BEGIN" | b"START TRANSACTION" | b"COMMIT" => Commands::None,
            b"SET" | b"SET CONSTRAINTS" | b"LISTEN" | b"PREPARE" | b"DECLARE CURSOR" => Commands::OnlySetUp,
            _ => Commands::Other,
        });
        self.deallocations += u64::from(matches!(tag, b"DISCARD ALL" | b"DEALLOCATE ALL"));
        self.type_changes += u64::from(tag == b"DO" || tag.starts_with(b"CREATE ") || tag.starts_with(b"ALTER "));
        self.residue = self.residue.max(match tag {
            b"PREPARE" | b"DO" => Residue::Plans,
            b"LOAD" => Residue::Library,
            _ => Residue::Nothing,
        });
    }

    pub(super) fn note_error(&mut self, error: &DbError) {
        if error.code() == READ_ONLY_SQL_TRANSACTION {
            self.mode_sign = Some(ModeSign::WriteRefused);
        }
        if error.may_be_stale() {
            self.residue = self.residue.max(Residue::Plans);
        }
    }

    pub(super) fn notify(&mut self, notification: Notification) {
        if self.notifications.len() == MOST_UNREAD && !self.keeps_all_notifications {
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
        (self.mode_sign, self.commands) = Default::default();
        // A library that is still there by now is the hook's, and every borrower is meant to have it.
        self.residue = self.residue.min(Residue::Plans);
        self.forget_notifications();
    }
}
