//! The parameters that a message from the server might repeat, and the message without them.
//!
//! PostgreSQL's own messages put a value in a few known places. A message from stored code, such as that of
//! `RAISE`, can have one anywhere, and from any statement of the transaction, so it is compared with the values.

use std::borrow::Cow;
use std::cmp::Reverse;

use bytes::Buf;

use crate::pg::text;

/// An idle connection keeps this much room. With more parameters than that, any word counts as one.
const MOST_BYTES: usize = 4096;
/// A shorter value would be found inside ordinary words.
const SHORTEST_SOUGHT: usize = 4;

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

    pub(super) fn is_one_quoted_in(&self, message: &str) -> bool {
        self.texts().any(|value| message.contains(&format!("\"{value}\"")))
    }

    /// The message with `?` for each value that it has in full.
    pub(super) fn mask_values(&self, message: &str) -> String {
        let mut values: Vec<_> = self.texts().filter(|value| value.len() >= SHORTEST_SOUGHT).collect();
        // One value may be a part of another.
        values.sort_by_key(|value| Reverse(value.len()));
        let forms = values.into_iter().flat_map(|value| [value.to_owned(), value.to_uppercase(), value.to_lowercase()]);
        forms.fold(message.to_owned(), |message, form| message.replace(&form, "?"))
    }

    /// The values that are text. Each statement's are a count of formats, the formats, a count of values and the values.
    fn texts(&self) -> impl Iterator<Item = &str> {
        let (mut rest, mut left) = (&self.values[..], 0);
        let values = std::iter::from_fn(move || {
            while left == 0 {
                let formats = rest.try_get_u16().ok()?;
                rest.split_off(..2 * usize::from(formats))?;
                left = rest.try_get_u16().ok()?;
            }
            left -= 1;
            let length = rest.try_get_i32().ok()?;
            rest.split_off(..length.max(0) as usize)
        });
        values.filter_map(|value| str::from_utf8(value).ok())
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
