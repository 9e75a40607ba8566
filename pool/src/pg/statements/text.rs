//! The little that is read from a statement's text. SQL is never parsed here, so each answer errs on the safe side.

/// Whether its first word is one of these. Text that starts with a comment has none.
fn starts_with(sql: &str, words: &[&str]) -> bool {
    let first = sql.trim_start().split(|next: char| !next.is_ascii_alphabetic()).next().unwrap_or_default();
    words.iter().any(|word| first.eq_ignore_ascii_case(word))
}

pub(crate) fn is_query(sql: &str) -> bool {
    starts_with(sql, &["select", "with", "values", "table"])
}

/// A `;` in a string or a comment is taken for the start of another statement.
fn is_one_statement(sql: &str) -> bool {
    !sql.trim_end().trim_end_matches(';').contains(';')
}

/// `WITH` is left out, because it may hold a write.
pub(crate) fn is_one_read(sql: &str) -> bool {
    starts_with(sql, &["select", "values", "table"]) && is_one_statement(sql)
}

/// Whether it is about the session or its transaction, and evaluates no expression.
pub(crate) fn is_control(sql: &str) -> bool {
    const WORDS: [&str; 10] =
        ["begin", "start", "savepoint", "release", "rollback", "commit", "set", "reset", "show", "lock"];
    starts_with(sql, &WORDS) && is_one_statement(sql)
}

/// Whether it surely does not commit, and the server plans it. The server then refuses to run a
/// prepared form of it whose columns have changed. It makes no such check for `FETCH` or `EXECUTE`.
pub(crate) fn is_ordinary(sql: &str) -> bool {
    is_query(sql) || starts_with(sql, &["insert", "update", "delete", "merge", "begin", "savepoint", "rollback"])
}

/// Whether it has this word anywhere, in any case. `word` is in lower case.
pub(crate) fn mentions(sql: &str, word: &str) -> bool {
    sql.as_bytes()
        .windows(word.len())
        .any(|piece| piece[0] | 0x20 == word.as_bytes()[0] && piece.eq_ignore_ascii_case(word.as_bytes()))
}
