//! The little that is read from a statement's text. SQL is never parsed here, so each answer errs on the safe side.

use crate::pg::redact::{self, Backslash};

const QUERIES: [&str; 4] = ["select", "with", "values", "table"];
const WRITES: [&str; 4] = ["insert", "update", "delete", "merge"];

fn is_among(word: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| word.eq_ignore_ascii_case(choice))
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|next: char| !next.is_alphanumeric() && next != '_').filter(|word| !word.is_empty())
}

/// Whether its first word, after any comments and brackets, is one of these.
fn starts_with(mut sql: &str, choices: &[&str]) -> bool {
    loop {
        sql = sql.trim_start_matches(|next: char| next.is_whitespace() || next == '(');
        let comment = match sql.get(..2) {
            Some("--") => sql.split_once(['\n', '\r']),
            // Comments nest, so the first `*/` may not be the end of one that holds another.
            Some("/*") => sql[2..].split_once("*/").filter(|(inside, _)| !inside.contains("/*")),
            _ => return words(sql).next().is_some_and(|first| sql.starts_with(first) && is_among(first, choices)),
        };
        let Some((_, rest)) = comment else { return false };
        sql = rest;
    }
}

pub(crate) fn is_query(sql: &str) -> bool {
    starts_with(sql, &QUERIES)
}

/// Whether it writes nothing, unless a function that it calls does. `WITH` can hold a write, and `INTO` makes a table.
pub(crate) fn is_plain_read(sql: &str) -> bool {
    let has_word = |choices: &[&str]| words(sql).any(|word| is_among(word, choices));
    is_query(sql) && !has_word(&["into"]) && !(has_word(&["with"]) && has_word(&WRITES))
}

pub(crate) fn is_write(sql: &str) -> bool {
    starts_with(sql, &WRITES)
}

/// Whether it reads or writes rows, and so neither commits nor ends a transaction.
pub(crate) fn is_on_rows(sql: &str) -> bool {
    is_query(sql) || is_write(sql)
}

/// Whether it surely does not commit, and the server plans it. The server then refuses to run a
/// prepared form of it whose columns have changed. It makes no such check for `FETCH` or `EXECUTE`.
pub(crate) fn is_ordinary(sql: &str) -> bool {
    is_on_rows(sql) || starts_with(sql, &["begin", "savepoint", "rollback"])
}

/// A `;` in a string or a comment is taken for the start of another statement.
pub(crate) fn is_one_statement(sql: &str) -> bool {
    !sql.trim_end().trim_end_matches(';').contains(';')
}

/// How many of its statements are a `ROLLBACK TO` a savepoint.
pub(crate) fn partial_rollbacks(sql: &str, backslash: impl FnOnce() -> Backslash) -> usize {
    if !mentions(sql, "rollback") {
        return 0;
    }
    redact::literals_given(sql, backslash()).split(';').filter(|statement| is_partial_rollback(statement)).count()
}

fn is_partial_rollback(statement: &str) -> bool {
    starts_with(statement, &["rollback"]) && words(statement).take(3).any(|word| is_among(word, &["to"]))
}

pub(crate) fn ends_transaction(statement: &str) -> bool {
    let has_two_phases = words(statement).nth(1).is_some_and(|word| is_among(word, &["transaction"]));
    (starts_with(statement, &["commit", "end", "rollback", "abort"]) && !is_partial_rollback(statement))
        || (starts_with(statement, &["prepare"]) && has_two_phases)
}

/// Whether a script ends its transaction, and then does more than begin another.
pub(crate) fn goes_on_after_ending(script: &str) -> bool {
    // The transaction's settings may not have been sent yet, and they could change what a backslash means.
    let mut readings = [Backslash::Ordinary, Backslash::Escape].into_iter();
    readings.any(|backslash| has_work_after_ending(&redact::literals_given(script, backslash)))
}

fn has_work_after_ending(masked: &str) -> bool {
    let mut is_in_body = false;
    let mut statements = masked.split(';').filter(|statement| !statement.trim().is_empty());
    let has_ended = statements.any(|statement| {
        // The body of a `BEGIN ATOMIC` function is not quoted, and has an `END` of its own.
        let mut pairs = words(statement).zip(words(statement).skip(1));
        is_in_body |= pairs.any(|(one, next)| is_among(one, &["begin"]) && is_among(next, &["atomic"]));
        ends_transaction(statement) && !std::mem::take(&mut is_in_body)
    });
    has_ended && statements.any(|statement| !starts_with(statement, &["begin", "start"]))
}

/// Whether it has this word anywhere, in any case.
pub(crate) fn mentions(sql: &str, word: &str) -> bool {
    contains(sql.as_bytes(), word.as_bytes())
}

/// The same for bytes. `word` must not be empty.
pub(crate) fn contains(bytes: &[u8], word: &[u8]) -> bool {
    bytes.windows(word.len()).any(|piece| piece[0] | 0x20 == word[0] | 0x20 && piece.eq_ignore_ascii_case(word))
}
