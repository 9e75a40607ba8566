//! What travels in front of a request, in the same write: the reset, Closes and `BEGIN`.
//!
//! No Sync separates the prelude from the request. If any of it fails, the server skips the
//! request, so a statement never runs under the last user's role or outside its transaction.

use postgres_protocol::escape::escape_literal;

use super::Connection;
use super::cache::StatementCache;
use super::session::Session;
use super::wire::Wire;
use super::wire::replies::Owner;
use super::wire::send::UNNAMED;

/// `DISCARD ALL` without the part that would drop our prepared statements. It has a transaction of
/// its own, or a failure of the statement behind it would roll the reset back.
const RESET: [&str; 9] = [
    "BEGIN",
    "CLOSE ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ALL",
    "UNLISTEN *",
    "SELECT pg_catalog.pg_advisory_unlock_all()",
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    "COMMIT",
];

/// A proxy applies these with `SET` on its client's behalf, so `RESET ALL` loses them.
const SET_BY_PROXY: [&str; 6] =
    ["client_encoding", "application_name", "TimeZone", "DateStyle", "IntervalStyle", "standard_conforming_strings"];

#[derive(Default)]
pub(crate) struct Reset {
    /// The last user's state is still in the session.
    pub owed: bool,
    /// The statements of [`RESET`], once they are prepared.
    names: Vec<Box<str>>,
    restore: Option<String>,
}

impl Reset {
    /// Has each reset end by putting back the settings that the session began with.
    pub fn restore_settings(&mut self, session: &Session, own: &[(String, String)]) {
        let reported = SET_BY_PROXY.into_iter().filter_map(|name| Some((name, session.parameter(name)?)));
        let calls: Vec<_> = reported
            .chain(own.iter().map(|(name, value)| (name.as_str(), value.as_str())))
            .map(|(name, value)| {
                format!("pg_catalog.set_config({}, {}, false)", escape_literal(name), escape_literal(value))
            })
            .collect();
        self.restore = Some(format!("SELECT {}", calls.join(", ")));
    }

    pub fn forget_statements(&mut self) {
        self.names.clear();
    }

    #[inline]
    fn queue(&mut self, wire: &mut Wire, names: Option<&mut StatementCache>) {
        let mut unprepared = names.filter(|_| self.names.is_empty());
        for (index, sql) in RESET.into_iter().enumerate() {
            if let (Some(restore), true) = (&self.restore, index == RESET.len() - 1) {
                run_unnamed(wire, restore, Owner::Reset);
            }
            // Each Parse goes with its Bind. PgBouncer 1.24 loses its place in the replies if one Parse makes it
            // evict a statement and the very next is for a statement that it already has.
            if let Some(cache) = &mut unprepared {
                let name = cache.new_name();
                wire.parse(&name, sql, &[], Owner::Reset);
                self.names.push(name);
            }
            match self.names.get(index) {
                Some(name) => wire.run(name, Owner::Reset),
                None => run_unnamed(wire, sql, Owner::Reset),
            }
        }
    }
}

fn run_unnamed(wire: &mut Wire, sql: &str, owner: Owner) {
    wire.parse(UNNAMED, sql, &[], owner);
    wire.run(UNNAMED, owner);
}

impl Connection {
    #[inline]
    pub(super) fn queue_prelude(&mut self) {
        if std::mem::take(&mut self.reset.owed) {
            self.reset.queue(&mut self.wire, self.named_statements.then_some(&mut self.statements));
        }
        for name in self.statements.to_close.drain(..) {
            self.wire.close_statement(&name, Owner::Connection);
        }
        if let Some(begin) = self.deferred_begin.take() {
            run_unnamed(&mut self.wire, &begin, Owner::Connection);
        }
    }
}
