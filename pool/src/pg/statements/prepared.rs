//! The statements that are prepared on one connection, and their names on the server.

use std::sync::Arc;

use super::lru::Lru;
use super::statement::{Column, Source, Statement};
use crate::pg::wire::outbox::Outbox;

pub(super) struct Prepared {
    entries: Lru<Entry>,
    /// Random, so that behind a pooler which shares backends a name never finds someone else's SQL.
    prefix: u64,
    names_used: u64,
    /// Names that the server may still hold. The next request closes them.
    to_close: Vec<Arc<str>>,
    /// Counts the connection's requests.
    request: u64,
    /// Whether the server has been asked to keep a statement of the user's.
    keeps_users: bool,
    /// The name of the query that looks up types, if the server has it.
    pub look_up: Option<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// `None` if the server is not to keep it.
    pub name: Option<Arc<str>>,
    pub stage: Stage,
}

#[derive(Clone)]
pub(super) enum Stage {
    /// Its Parse was sent in this request. If that fails, the server skips the rest of the request,
    /// so until then the name is safe to use. After that it is not.
    Sent { request: u64 },
    /// The server has it. Its columns must be asked for on each run.
    Parsed,
    /// The server has it, and would refuse to run it with any other columns than these.
    Fixed(Arc<[Column]>),
}

impl Prepared {
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: Lru::new(capacity),
            prefix: fastrand::u64(..),
            names_used: 0,
            to_close: Vec::new(),
            request: 0,
            keeps_users: false,
            look_up: None,
        }
    }

    pub fn begin_request(&mut self) {
        self.request += 1;
    }

    /// No name is used twice, so a late Close can only hit the statement that it was meant for.
    pub fn new_name(&mut self, weight: usize) -> Option<Arc<str>> {
        self.names_used += 1;
        self.entries.could_hold(weight).then(|| format!("w{:x}_{}", self.prefix, self.names_used).into())
    }

    pub fn sent(&self) -> Stage {
        Stage::Sent { request: self.request }
    }

    /// The usable entry for this text, with the statement that it was prepared as.
    pub fn get(&mut self, sql: &str) -> Option<&mut (Statement, Entry)> {
        let current = self.request;
        self.entries.get(sql).filter(|(_, entry)| !matches!(entry.stage, Stage::Sent { request } if request != current))
    }

    pub fn insert(&mut self, statement: &Statement, entry: Entry) {
        self.keeps_users |= entry.name.is_some() && statement.0.source != Source::Internal;
        self.entries.insert(statement, entry, |evicted| self.to_close.extend(evicted.name));
    }

    pub fn remove(&mut self, sql: &str) {
        self.to_close.extend(self.entries.remove(sql).and_then(|entry| entry.name));
    }

    /// The server has dropped them all.
    pub fn clear(&mut self) {
        self.entries.clear();
        (self.keeps_users, self.look_up) = (false, None);
    }

    pub fn keeps_users(&self) -> bool {
        self.keeps_users
    }

    /// Has a name closed, unless it is [claimed](Self::claim) first.
    pub fn close_later(&mut self, name: Option<Arc<str>>) {
        self.to_close.extend(name);
    }

    pub fn claim(&mut self, name: Option<&Arc<str>>) {
        self.to_close.retain(|other| Some(other) != name);
    }

    pub fn queue_closes(&mut self, outbox: &mut Outbox) {
        self.to_close.drain(..).for_each(|name| outbox.close_statement(&name));
    }
}
