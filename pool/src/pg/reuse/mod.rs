//! Keeps one borrower's session state from the next.
//!
//! [`survey`] finds out what a fresh session is like, and [`schema`] what stored code may do to it.
//! [`verdict`] decides what a borrower's leftovers call for, and [`reset`] undoes them. [`Reuse`] keeps
//! the one fact on which isolation rests: whether a reset is owed.

mod reset;
mod schema;
mod sequences;
pub(crate) mod survey;
mod verdict;

use std::sync::Arc;

use pgweir_engine::Condition;
pub(crate) use reset::Presets;
use reset::Reset;
pub(crate) use schema::Schema;
use sequences::LastValues;
use survey::ServerMode;
use verdict::{Leftovers, ResetNeed, classify_release};

use super::driver::{Driver, Peer, Traces};
use super::statements::text;

/// What is done to the session between borrowers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    Keep,
    Reset,
    /// The reset wipes what `after_connect` set up, so the hook runs again after each.
    ResetAndRunHook,
}

/// What the current borrower has done so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    /// Nothing, so a new session would serve it as well as this one.
    Nothing,
    /// Only work that was all rolled back and holds no lock.
    LeftNoTrace,
    Anything,
    /// It has named a function that takes an advisory lock for the session.
    TookLock,
}

pub(crate) struct Reuse {
    policy: Policy,
    reset: Reset,
    /// The session may hold someone else's state. Only the methods here change this.
    reset_owed: bool,
    used: Use,
    schema: Arc<Schema>,
    last_values: LastValues,
    /// Whether the reset that is owed must also give `random()` a new seed.
    is_seeded: bool,
    /// What the server was when the connection was opened.
    mode: ServerMode,
    /// Whether `after_connect` uses SQL's `PREPARE`.
    hook_prepares: bool,
}

impl Reuse {
    /// A reset is owed from the start. A pooler's backends have had other clients, and a server that
    /// refuses the reset should be found out before anyone borrows.
    pub fn new(policy: Policy, presets: Presets, can_name: bool, schema: Arc<Schema>, mode: ServerMode) -> Self {
        let reset = Reset::new(presets, can_name);
        Self {
            policy,
            reset,
            reset_owed: policy != Policy::Keep,
            used: Use::Anything,
            schema,
            last_values: LastValues::default(),
            is_seeded: false,
            mode,
            hook_prepares: false,
        }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn mode(&self) -> ServerMode {
        self.mode
    }

    pub fn is_reset_owed(&self) -> bool {
        self.reset_owed
    }

    pub fn has_discard_to_send(&self) -> bool {
        self.last_values.has_discard_to_send()
    }

    pub fn is_unused(&self) -> bool {
        self.used == Use::Nothing
    }

    pub fn begin_use(&mut self) {
        if self.used != Use::TookLock {
            self.used = Use::Anything;
        }
    }

    pub fn note_statement(&mut self, driver: &mut Driver, sql: &str) {
        driver.session_mut().traces.set_seed |= text::mentions(sql, "seed");
        self.schema.note_statement(sql);
        self.last_values.note_statement(&self.schema, sql);
        if self.policy == Policy::Reset && text::mentions(sql, "advisory_lock") {
            self.used = Use::TookLock;
        }
    }

    /// Spares the next borrower a reset, after work that was all rolled back and holds no lock.
    pub fn vouch_for_session(&mut self, driver: &Driver) {
        let traces = driver.session().traces;
        let is_stored_code_in_doubt = self.schema.sets_seed() || self.schema.is_stale();
        let outlasts_rollback =
            self.must_deallocate(traces) || traces.loaded_library || traces.set_seed || is_stored_code_in_doubt;
        // With a hook, that work has also freed any lock that the hook took. And a pooler has other backends.
        if self.policy == Policy::Reset && driver.peer() == Peer::Backend && !outlasts_rollback {
            self.used = Use::LeftNoTrace;
        }
    }

    /// Queues the reset if one is owed, with no Sync.
    pub fn queue_reset(&mut self, driver: &mut Driver) {
        if std::mem::take(&mut self.reset_owed) {
            let spare_sequences = self.schema.spares_sequences();
            self.reset.queue(driver, spare_sequences, self.is_seeded || self.schema.sets_seed());
            self.last_values.note_reset(spare_sequences);
        }
    }

    /// Queues what a reset that spared the sequences left undone, if the next statement calls for it.
    pub fn queue_discard(&mut self, driver: &mut Driver) {
        self.last_values.queue_discard(driver);
    }

    /// Queues the reset in front of a round trip that only describes a statement. After that round trip
    /// a pooler may give us another backend, unless a transaction holds this one, so the reset stays owed.
    pub fn queue_reset_before_own_step(&mut self, driver: &mut Driver, keeps_backend: bool) {
        let was_owed = self.reset_owed;
        self.queue_reset(driver);
        self.reset_owed = was_owed && driver.peer() == Peer::Pooler && !keeps_backend;
    }

    /// The borrower has left. This does no I/O.
    #[inline]
    pub fn inspect(&mut self, driver: &mut Driver) -> Condition {
        if self.used == Use::Nothing && !driver.in_transaction() { Condition::Ready } else { self.inspect_used(driver) }
    }

    fn inspect_used(&mut self, driver: &mut Driver) -> Condition {
        let parting = driver.end_lease();
        self.is_seeded = (self.is_seeded && self.reset_owed) || driver.session().traces.set_seed;
        self.reset_owed |= self.policy != Policy::Keep && self.used != Use::LeftNoTrace;
        let reset = match (self.policy, self.used) {
            _ if !self.reset_owed => ResetNeed::None,
            (Policy::ResetAndRunHook, _) | (_, Use::TookLock) => ResetNeed::Now,
            _ if self.schema.prepares() || self.schema.is_stale() => ResetNeed::Now,
            _ => ResetNeed::Later,
        };
        let condition =
            classify_release(Leftovers { loss: driver.loss(), parting, traces: driver.session().traces, reset });
        if matches!(condition, Condition::Ready | Condition::Untidy) {
            self.await_next_borrower(driver);
        }
        condition
    }

    /// Whether statements made with SQL's `PREPARE` must be dropped. The hook's own must go too, or it
    /// would find their names taken when it ran again.
    pub fn must_deallocate(&self, traces: Traces) -> bool {
        traces.may_have_prepared || self.hook_prepares || self.schema.prepares()
    }

    pub fn hook_ran(&mut self, driver: &Driver) {
        self.hook_prepares = driver.session().traces.may_have_prepared;
    }

    /// The pool has done all that the session needed.
    pub fn cleaned(&mut self, driver: &mut Driver) {
        // A pooler may give the next borrower a backend that we have not reset.
        self.reset_owed |= self.policy == Policy::Reset && driver.peer() == Peer::Pooler;
        self.await_next_borrower(driver);
    }

    fn await_next_borrower(&mut self, driver: &mut Driver) {
        self.used = Use::Nothing;
        self.last_values.await_next_borrower();
        driver.await_next_borrower();
    }
}
