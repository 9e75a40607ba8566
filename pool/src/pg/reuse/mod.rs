//! Keeps one borrower's session state from the next.
//!
//! [`survey`] finds out what a fresh session is like, and [`reset`] returns to it. [`Reuse`] keeps the one
//! fact on which isolation rests: whether a reset is owed.

mod reset;
pub(crate) mod survey;

pub(crate) use reset::Presets;
use reset::{Reset, Scope, has_sound_discard};
use survey::{ServerMode, Survey};

use super::driver::{Driver, Peer, Residue};
use super::text;

/// What is done to the session between borrowers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    Keep,
    Reset,
    /// The reset wipes what `after_connect` set up, so the hook runs again after each.
    ResetAndRunHook,
}

/// What the current borrower has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Use {
    /// It has named a function that takes an advisory lock for the session, which others may be waiting for.
    took_lock: bool,
    /// It has named the seed of `random()`.
    set_seed: bool,
}

pub(crate) struct Reuse {
    pub policy: Policy,
    /// What the server was when the connection was opened.
    pub mode: ServerMode,
    reset: Reset,
    /// The session may hold someone else's state. This has what that borrower did.
    owed: Option<Use>,
    /// `None` while the borrower has done nothing, so that a new session would serve it as well as this one.
    used: Option<Use>,
}

impl Reuse {
    /// A reset is owed from the start. A pooler's backends have had other clients, and a server that
    /// refuses the reset should be found out before anyone borrows.
    pub fn new(policy: Policy, driver: &Driver, survey: &Survey, can_name: bool, mode: ServerMode) -> Self {
        // `DISCARD ALL` takes a snapshot, which a standby refuses if the default level is `serializable`.
        let can_discard_all =
            !survey.is_serializable && driver.session.parameter("server_version").is_some_and(has_sound_discard);
        let reset = Reset::new(survey.presets.clone(), can_discard_all, can_name);
        Self { policy, mode, reset, owed: (policy != Policy::Keep).then(Use::default), used: Some(Use::default()) }
    }

    pub fn skip_first_reset(&mut self) {
        self.owed = None;
    }

    pub fn is_reset_owed(&self) -> bool {
        self.owed.is_some()
    }

    pub fn is_unused(&self) -> bool {
        self.used.is_none()
    }

    pub fn begin_use(&mut self) {
        self.used.get_or_insert_default();
    }

    /// A word in the text proves nothing, but all that it can do is make the reset sooner or more thorough.
    pub fn note_statement(&mut self, sql: &str) {
        let used = self.used.get_or_insert_default();
        if self.policy != Policy::Keep {
            used.took_lock |= text::mentions(sql, "advisory_lock");
            used.set_seed |= text::mentions(sql, "seed");
        }
    }

    /// The name of a setting can be a parameter.
    pub fn note_arguments(&mut self, sql: &str, arguments: &[u8]) {
        if self.policy != Policy::Keep && text::mentions(sql, "set_config") && text::contains(arguments, b"seed") {
            self.used.get_or_insert_default().set_seed = true;
        }
    }

    /// Queues the reset if one is owed, with no Sync. `keeps_plans` says that the connection has prepared
    /// statements. With `may_move`, a pooler could give us another backend before the borrower's statement
    /// runs, so the reset stays owed.
    pub fn queue_reset(&mut self, driver: &mut Driver, keeps_plans: bool, may_move: bool) {
        let Some(owed) = self.owed else { return };
        let keeps_plans = keeps_plans && driver.session.residue() == Residue::Nothing;
        self.reset.queue(driver, Scope { keeps_plans, reseeds: owed.set_seed });
        self.owed.take_if(|_| !may_move || driver.peer == Peer::Backend);
    }

    /// The borrower has left. Returns whether its reset cannot wait for the next borrower's first statement.
    pub fn borrower_left(&mut self, driver: &Driver, keeps_plans: bool) -> bool {
        if self.policy == Policy::Keep {
            return false;
        }
        let used = self.used.unwrap_or_default();
        self.owed.get_or_insert_default().set_seed |= used.set_seed;
        // PgBouncer forgets a statement that is prepared in the same write as one that drops them all.
        let drops_kept_plans = keeps_plans && driver.session.residue() == Residue::Plans;
        self.policy == Policy::ResetAndRunHook || used.took_lock || drops_kept_plans
    }

    pub fn await_next_borrower(&mut self, driver: &mut Driver) {
        // A pooler may give the next borrower a backend that we have not reset.
        if self.policy == Policy::Reset && driver.peer == Peer::Pooler {
            self.owed.get_or_insert_default();
        }
        self.used = None;
        driver.await_next_borrower();
    }
}
