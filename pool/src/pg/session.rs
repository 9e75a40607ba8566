//! What the server's replies reveal about the session.
//!
//! Most session state is invisible from here, so none of this decides whether to reset. It finds
//! the few things that the usual reset does not cover.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::loss::Loss;
use super::query::notification::Notification;

/// These change how a statement's literals are read, which happens once, when it is prepared.
const DIALECT: [&str; 4] = ["TimeZone", "DateStyle", "IntervalStyle", "standard_conforming_strings"];

/// What a server can be used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerMode {
    pub standby: bool,
    pub read_only: bool,
}

/// A fingerprint of the settings in [`DIALECT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialect(u64);

/// What the current user was seen to do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traces {
    pub ran_set: bool,
    /// May have made statements with SQL's `PREPARE`, which only `DISCARD ALL` removes.
    pub may_have_prepared: bool,
    /// Nothing unloads a library.
    pub loaded_library: bool,
    pub moved_search_path: bool,
    pub write_refused: bool,
    pub mode_reported: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Session {
    reported: BTreeMap<String, String>,
    pub dialect: Dialect,
    pub traces: Traces,
    pub notifications: VecDeque<Notification>,
}

impl Session {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.reported.get(name).map(String::as_str)
    }

    /// Takes in a ParameterStatus.
    pub fn report(&mut self, name: &str, value: &str) -> Result<(), Loss> {
        let before = self.reported.insert(name.to_owned(), value.to_owned());
        match name {
            "client_encoding" if !matches!(value, "UTF8" | "UNICODE") => return Err(Loss::Encoding),
            "in_hot_standby" | "default_transaction_read_only" => {
                self.traces.mode_reported |= before.is_some_and(|before| before != value);
            }
            _ if DIALECT.contains(&name) => {
                let mut hasher = DefaultHasher::new();
                DIALECT.map(|name| self.parameter(name)).hash(&mut hasher);
                self.dialect = Dialect(hasher.finish());
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` before PostgreSQL 14, which must be asked.
    pub fn reported_mode(&self) -> Option<ServerMode> {
        let is_on = |name| self.parameter(name).map(|value| value == "on");
        let standby = is_on("in_hot_standby")?;
        Some(ServerMode { standby, read_only: standby || is_on("default_transaction_read_only")? })
    }

    /// Takes in a command's tag. True if the server has dropped all prepared statements.
    #[inline]
    pub fn note_command(&mut self, tag: &[u8]) -> bool {
        match tag {
            b"SET" => self.traces.ran_set = true,
            b"PREPARE" | b"DO" => self.traces.may_have_prepared = true,
            b"LOAD" => self.traces.loaded_library = true,
            b"DISCARD ALL" | b"DEALLOCATE ALL" => return true,
            _ => {}
        }
        false
    }
}
