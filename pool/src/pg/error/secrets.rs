//! The parameters that a message from the server might repeat, and the message without them.
//!
//! PostgreSQL's own messages put a value in double quotes. A message from stored code, such as that of
//! `RAISE`, can have one anywhere, and from any statement of the transaction, so it is compared with the values.

use std::borrow::Cow;

use crate::pg::text;

/// An idle connection keeps this much room. With more parameters than that, any word counts as one.
const MOST_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct Secrets {
    in_request: bool,
    /// The transaction's parameters, as they were sent.
    values: Vec<u8>,
    /// There have been more than `values` holds.
    is_partial: bool,
}

impl Secrets {
    pub fn add(&mut self, arguments: &[u8]) {
        if self.values.len() + arguments.len() > MOST_BYTES {
            return self.add_unseen();
        }
        self.in_request = true;
        self.values.extend_from_slice(arguments);
    }

    /// For values that are too many to keep, such as the data of a `COPY`.
    pub fn add_unseen(&mut self) {
        (self.in_request, self.is_partial) = (true, true);
    }

    pub fn begin_request(&mut self, in_transaction: bool) {
        self.in_request = false;
        if !in_transaction {
            self.values.clear();
            self.is_partial = false;
        }
    }

    pub(super) fn are_in_request(&self) -> bool {
        self.in_request
    }

    pub(super) fn are_in_transaction(&self) -> bool {
        self.is_partial || !self.values.is_empty()
    }

    /// The message with `?` for each word that could be part of a value. Numbers, times and ids are sent in
    /// binary, where they cannot be found, so a word with a digit always goes.
    pub(super) fn mask_words(&self, message: &str) -> String {
        let is_secret = |word: &str| {
            self.is_partial || word.contains(char::is_numeric) || text::contains(&self.values, word.as_bytes())
        };
        let is_gap = |character: char| !character.is_alphanumeric();
        let pieces = message.split_inclusive(is_gap).map(|piece| match piece.trim_end_matches(is_gap) {
            word if !word.is_empty() && is_secret(word) => format!("?{}", &piece[word.len()..]).into(),
            _ => Cow::from(piece),
        });
        pieces.collect()
    }
}
