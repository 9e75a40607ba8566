//! The statements that return a session to what it was when it was opened.
//!
//! They travel in front of the next borrower's first statement, in the same write and with no Sync in
//! between. If one of them fails, the server skips everything up to the Sync. So the borrower's
//! statement never runs under the last borrower's role.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use postgres_protocol::escape::escape_literal;

use crate::pg::driver::Driver;
use crate::pg::wire::outbox::NO_ARGUMENTS;
use crate::pg::wire::replies::Owner;

/// PostgreSQL's own definition of a clean session. It commits at once, so a failure of the statement
/// behind it does not undo it.
const DISCARD_ALL: &str = "DISCARD ALL";

/// The same step by step, for a session that must keep its plans or have something put back.
///
/// It has a transaction of its own, or a failure of the statement behind it would roll the reset
/// back. It names an isolation level because a standby refuses `serializable`, which may be the default.
const STEPS: [&str; 13] = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    MARK,
    "CLOSE ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ALL",
    "UNLISTEN *",
    UNLOCK,
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    DROP_STATEMENTS,
    DROP_PLANS,
    RESEED,
    "COMMIT",
];
const DROP_STATEMENTS: &str = "DEALLOCATE ALL";
const DROP_PLANS: &str = "DISCARD PLANS";
/// Not even `DISCARD ALL` undoes a borrower's choice of what `random()` will give.
const RESEED: &str = "SELECT pg_catalog.setseed";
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
    /// Those are marked with a custom setting. After a reset a custom setting reads as `''`, and only one that
    /// was never set reads as NULL.
    pub fn restore_where_found(&mut self, name: &str, value: &str) {
        let mark = format!("'pgweir.had_{:x}'", BuildHasherDefault::<DefaultHasher>::new().hash_one((name, value)));
        let (quoted_name, value) = (escape_literal(name), escape_literal(value));
        self.mark += &format!(
            ", CASE pg_catalog.current_setting({quoted_name}) WHEN {value} THEN pg_catalog.set_config({mark}, '', true) END"
        );
        self.restore(name, &format!("CASE WHEN pg_catalog.current_setting({mark}, true) IS NOT NULL THEN {value} END"));
    }
}

/// Whether this version commits `DISCARD ALL` at once, as the minor releases have since August 2022, and keeps a
/// role that was given at start-up, as they have since November 2024.
pub(super) fn has_sound_discard(server_version: &str) -> bool {
    let mut numbers = server_version.split(|next: char| !next.is_ascii_digit()).map_while(|part| part.parse().ok());
    let version = (numbers.next().unwrap_or(0u32), numbers.next().unwrap_or(0));
    matches!(version, (18.., _) | (17, 1..) | (16, 5..) | (15, 9..) | (14, 14..) | (13, 17..) | (12, 21..))
}

/// What one reset must do beyond the usual, or leave alone.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub keeps_plans: bool,
    pub reseeds: bool,
}

pub(super) struct Reset {
    presets: Presets,
    can_discard_all: bool,
    /// The start of the steps' names on the server, if it may keep them.
    prefix: Option<String>,
    /// The session's count of deallocations when they were prepared. Once it has risen, they are gone.
    prepared_at: Option<u64>,
}

impl Reset {
    pub fn new(presets: Presets, can_discard_all: bool, can_name: bool) -> Self {
        let can_discard_all = can_discard_all && presets.unlock_and_restore == UNLOCK;
        let prefix = can_name.then(|| format!("w{:x}_reset", fastrand::u64(..)));
        Self { presets, can_discard_all, prefix, prepared_at: None }
    }

    pub fn queue(&mut self, driver: &mut Driver, scope: Scope) {
        if !scope.keeps_plans {
            driver.session.plans_dropped();
            if self.can_discard_all && !scope.reseeds {
                return driver.outbox().run_unnamed(DISCARD_ALL, NO_ARGUMENTS, Owner::Reset);
            }
        }
        let mut name = self.prefix.clone().filter(|_| scope.keeps_plans);
        let deallocations = driver.session.deallocations();
        let is_prepared = name.is_some() && self.prepared_at.replace(deallocations) == Some(deallocations);
        let outbox = driver.outbox();
        for (step, letter) in STEPS.into_iter().zip('a'..) {
            let sql = match step {
                RESEED if scope.reseeds => {
                    outbox.run_unnamed(&format!("{RESEED}({})", fastrand::f64()), NO_ARGUMENTS, Owner::Reset);
                    continue;
                }
                RESEED => continue,
                DROP_STATEMENTS | DROP_PLANS if scope.keeps_plans => continue,
                MARK if self.presets.mark == MARK => continue,
                MARK => &self.presets.mark,
                UNLOCK => &self.presets.unlock_and_restore,
                other => other,
            };
            let Some(name) = &mut name else {
                outbox.run_unnamed(sql, NO_ARGUMENTS, Owner::Reset);
                continue;
            };
            name.push(letter);
            // Each Parse goes with its Bind. PgBouncer 1.24 loses its place in the replies if one Parse makes it
            // evict a statement and the very next is for a statement that it already has.
            if !is_prepared {
                outbox.parse(name, sql, [], Owner::Reset);
            }
            outbox.bind(name, NO_ARGUMENTS, Owner::Reset);
            outbox.execute(Owner::Reset);
            name.pop();
        }
    }
}
