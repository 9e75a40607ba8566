//! Keeps `currval` and `lastval` from giving an earlier borrower's number.
//!
//! `DISCARD SEQUENCES` does that. But it also throws away the numbers that a sequence with `CACHE 1000`
//! has set aside for the session, and each borrow would then use up a thousand. So where there is such a
//! sequence, the reset leaves it out until something is seen to read the last value.
//!
//! The leases that are under way at that moment catch up before their next statement, unless that
//! would also take away a number of their own.

use super::schema::Schema;
use crate::pg::driver::{Driver, Open};
use crate::pg::statements::text;
use crate::pg::wire::replies::Owner;
use crate::pg::wire::send::NO_ARGUMENTS;

pub(super) const DISCARD_SEQUENCES: &str = "DISCARD SEQUENCES";

/// Whose last values one session holds.
#[derive(Default)]
pub(super) struct LastValues {
    /// The last reset left the earlier borrowers' in place.
    are_inherited: bool,
    borrower_may_have_drawn: bool,
    /// They are to be discarded in front of the statement that was just noted.
    is_discard_due: bool,
}

impl LastValues {
    pub fn note_reset(&mut self, spared_sequences: bool) {
        self.are_inherited = spared_sequences;
    }

    pub fn note_statement(&mut self, schema: &Schema, sql: &str) {
        // The discard would take a snapshot, and some of these must come before a transaction's first.
        if text::is_control(sql) {
            return;
        }
        let spares = schema.spares_sequences();
        self.is_discard_due = !spares && !self.borrower_may_have_drawn;
        // The text need not be read where there is nothing to inherit.
        self.borrower_may_have_drawn = self.borrower_may_have_drawn
            || !(spares || self.are_inherited)
            || schema.reads_may_draw()
            || !text::is_one_read(sql)
            || text::mentions(sql, "nextval")
            || text::mentions(sql, "setval");
    }

    pub fn has_discard_to_send(&self) -> bool {
        self.is_discard_due && self.are_inherited
    }

    pub fn queue_discard(&mut self, driver: &mut Driver) {
        if self.has_discard_to_send() && !driver.in_failed_transaction() {
            // Statements such as `VACUUM` refuse to share a transaction that they did not ask for.
            let statements: &[_] = if driver.in_transaction() || driver.open() == Open::Pipeline {
                &[DISCARD_SEQUENCES]
            } else {
                &["BEGIN ISOLATION LEVEL READ COMMITTED", DISCARD_SEQUENCES, "COMMIT"]
            };
            statements.iter().for_each(|sql| driver.wire().run_unnamed(sql, NO_ARGUMENTS, Owner::Upkeep));
        }
        self.is_discard_due = false;
    }

    pub fn await_next_borrower(&mut self) {
        *self = Self { are_inherited: self.are_inherited, ..Self::default() };
    }
}
