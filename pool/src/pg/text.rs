//! Guesses from a statement's text. SQL is never parsed here, so each errs on the side that is only slower.

#[inline]
pub(super) fn may_set_search_path(sql: &str) -> bool {
    sql.contains("search_path") || sql.contains("SEARCH_PATH")
}

pub(super) fn may_copy_in(sql: &str) -> bool {
    sql.as_bytes().windows(5).any(|word| word.eq_ignore_ascii_case(b"stdin"))
}

/// Whether it has a quoted string, or a dollar-quoted one.
pub(super) fn has_literal(sql: &str) -> bool {
    sql.contains('\'') || sql.split('$').skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

/// Whether it may have a literal such as `'now'` or `'today'`. `now()` is a function, and is called on each run.
pub(super) fn may_name_relative_time(sql: &str) -> bool {
    let is_in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    sql.split_inclusive(|character| !is_in_word(character)).any(|piece| {
        let word = piece.trim_end_matches(|character| !is_in_word(character));
        !piece.ends_with('(')
            && ["now", "today", "tomorrow", "yesterday"].iter().any(|time| word.eq_ignore_ascii_case(time))
    })
}
