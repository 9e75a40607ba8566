//! The statements that return a session to what it was when it was opened.
//!
//! They travel in front of the next borrower's first statement, in the same write and with no Sync in
//! between. If one of them fails, the server skips everything up to the Sync. So the borrower's
//! statement never runs under the last borrower's role.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use postgres_protocol::escape::escape_literal;

use super::sequences::DISCARD_SEQUENCES;
use crate::pg::driver::Driver;
use crate::pg::wire::replies::Owner;
use crate::pg::wire::send::NO_ARGUMENTS;

/// `DISCARD ALL`, without the parts that would drop our prepared statements and the server's plans.
///
/// It has a transaction of its own, or a failure of the statement behind it would roll the reset
/// back. It names an isolation level because a standby refuses `serializable`, which may be the default.
const RESET: [&str; 10] = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    MARK,
    "CLOSE ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ALL",
    "UNLISTEN *",
    UNLOCK,
    "DISCARD TEMP",
    DISCARD_SEQUENCES,
    "COMMIT",
];
/// The start of a statement that most sessions do not need. See [`Presets::restore_where_found`].
const MARK: &str = "SELECT NULL";
/// Before the minor releases of late 2024, `SET SESSION AUTHORIZATION` also cleared a role that the
/// session had started with. Setting `role` to NULL is `RESET ROLE`, which puts it back.
const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all(), pg_catalog.set_config('role', NULL, false)";

/// The settings that a pooler or a login trigger had made, as the two statements that keep them through a reset.
#[derive(Clone, Debug)]
pub(crate) struct Presets {
    mark: String,
    unlock_and_restore: String,
}

impl Default for Presets {
    fn default() -> Self {
        Self { mark: MARK.into(), unlock_and_restore: UNLOCK.into() }
    }
}

impl Presets {
    /// `expression` is SQL. If it gives NULL, the setting gets its start-up value.
    pub fn restore(&mut self, name: &str, expression: &str) {
        self.unlock_and_restore += &format!(", pg_catalog.set_config({}, {expression}, false)", escape_literal(name));
    }

    /// Behind a pooler, a setting that another client has left on one backend looks just like one that
    /// the pooler makes on all. So it is put back only on the backends that have been seen to have it.
    ///
    /// Those are marked with a custom setting. A reset empties that, but nothing makes it NULL again.
    pub fn restore_where_found(&mut self, name: &str, value: &str) {
        let mark = format!("'pgweir.had_{:x}'", BuildHasherDefault::<DefaultHasher>::new().hash_one((name, value)));
        let (quoted_name, value) = (escape_literal(name), escape_literal(value));
        self.mark += &format!(
            ", CASE pg_catalog.current_setting({quoted_name}) WHEN {value} THEN pg_catalog.set_config({mark}, '', true) END"
        );
        self.restore(name, &format!("CASE WHEN pg_catalog.current_setting({mark}, true) IS NOT NULL THEN {value} END"));
    }
}

pub(super) struct Reset {
    presets: Presets,
    /// The statements' names on the server, if it may keep them.
    names: Option<[Box<str>; RESET.len()]>,
    prepared: [bool; RESET.len()],
    /// The session's count as of our last look. When it has risen, the statements must be prepared again.
    deallocations: u64,
}

impl Reset {
    pub fn new(presets: Presets, can_name: bool) -> Self {
        let prefix = fastrand::u64(..);
        let names = can_name.then(|| std::array::from_fn(|index| format!("w{prefix:x}_reset{index}").into()));
        Self { presets, names, prepared: Default::default(), deallocations: 0 }
    }

    pub fn queue(&mut self, driver: &mut Driver, spare_sequences: bool, reseed: bool) {
        if std::mem::replace(&mut self.deallocations, driver.session().deallocations()) != self.deallocations {
            self.prepared = Default::default();
        }
        let wire = driver.wire();
        for (index, sql) in RESET.into_iter().enumerate() {
            // Not even `DISCARD ALL` undoes a borrower's choice of what `random()` will give.
            if reseed && sql == "COMMIT" {
                wire.run_unnamed(
                    &format!("SELECT pg_catalog.setseed({})", fastrand::f64()),
                    NO_ARGUMENTS,
                    Owner::Reset,
                );
            }
            let sql = match sql {
                DISCARD_SEQUENCES if spare_sequences => continue,
                MARK if self.presets.mark == MARK => continue,
                MARK => &self.presets.mark,
                UNLOCK => &self.presets.unlock_and_restore,
                other => other,
            };
            let Some(names) = &self.names else {
                wire.run_unnamed(sql, NO_ARGUMENTS, Owner::Reset);
                continue;
            };
            // Each Parse goes with its Bind. PgBouncer 1.24 loses its place in the replies if one Parse makes it
            // evict a statement and the very next is for a statement that it already has.
            if !std::mem::replace(&mut self.prepared[index], true) {
                wire.parse(&names[index], sql, [], Owner::Reset);
            }
            wire.bind(&names[index], NO_ARGUMENTS, Owner::Reset);
            wire.execute(Owner::Reset);
        }
    }
}
