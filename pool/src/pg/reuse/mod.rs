//! Keeps one borrower's session state from the next.
//!
//! [`survey`] finds out what a fresh session is like, and [`reset`] returns to it. [`Reuse`] keeps the one
//! fact on which isolation rests: whether a reset is owed.

mod reset;
pub(crate) mod survey;

use pgweir_engine::{Condition, RetireReason};
pub(crate) use reset::Presets;
use reset::{Reset, Scope, has_sound_discard};
use survey::{ServerMode, Survey};

use super::driver::{Driver, ModeSign, Parting, Peer, Residue};
use super::error::Loss;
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

    /// The borrower has left. Decides what the connection needs before its next. This does no I/O.
    #[inline]
    pub fn inspect(&mut self, driver: &mut Driver, keeps_plans: bool) -> Condition {
        if self.is_unused() && !driver.transaction.is_open() {
            return Condition::Ready;
        }
        self.inspect_used(driver, keeps_plans)
    }

    fn inspect_used(&mut self, driver: &mut Driver, keeps_plans: bool) -> Condition {
        let (used, resets) = (self.used.unwrap_or_default(), self.policy != Policy::Keep);
        if resets {
            self.owed.get_or_insert_default().set_seed |= used.set_seed;
        }
        let (parting, residue) = (driver.end_lease(), driver.session.residue());
        // PgBouncer forgets a statement that is prepared in the same write as one that drops them all.
        let drops_kept_plans = keeps_plans && residue == Residue::Plans;
        let condition = match (driver.loss(), parting, driver.session.mode_sign()) {
            (Some(Loss::Silent), ..) => Condition::Unfit(RetireReason::Unresponsive),
            (Some(Loss::ResetFailed(_)), ..) => Condition::Unfit(RetireReason::Unclean),
            (Some(Loss::Encoding | Loss::StrayCopy | Loss::RollbackFailed(_)), ..) => {
                Condition::Unfit(RetireReason::Tainted)
            }
            (Some(_), ..) => Condition::Unfit(RetireReason::Broken),
            (_, Parting::Cancelled, _) => Condition::Unfit(RetireReason::Cancelled),
            _ if resets && residue == Residue::Library => Condition::Unfit(RetireReason::Tainted),
            (_, Parting::GaveUp, _) => Condition::Abandoned,
            // That may be the borrower's own doing, or the first sign of a failover. Only the server can say.
            (.., Some(ModeSign::WriteRefused)) => Condition::Suspect,
            (_, Parting::Unfinished, _) | (.., Some(ModeSign::Reported)) => Condition::Dirty,
            _ if !resets => Condition::Ready,
            _ if self.policy == Policy::ResetAndRunHook || used.took_lock || drops_kept_plans => Condition::Dirty,
            _ => Condition::Untidy,
        };
        if matches!(condition, Condition::Ready | Condition::Untidy) {
            self.used = None;
            driver.await_next_borrower();
        }
        condition
    }

    /// The pool has done all that the session needed.
    pub fn cleaned(&mut self, driver: &mut Driver) {
        // A pooler may give the next borrower a backend that we have not reset.
        if self.policy == Policy::Reset && driver.peer == Peer::Pooler {
            self.owed.get_or_insert_default();
        }
        self.used = None;
        driver.await_next_borrower();
    }
}
