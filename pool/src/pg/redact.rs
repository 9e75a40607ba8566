//! Takes secrets out of text that is about to be shown.

use std::borrow::Cow;

/// `ALTER ROLE` and its kin take no parameters, so a password may be in the SQL itself. The text is
/// cut at the first quote after that word.
pub(super) fn password(mut sql: String) -> String {
    const WORD: &str = "password";
    let Some(start) = sql.to_ascii_lowercase().find(WORD) else { return sql };
    let (before, rest) = sql.split_at(start);
    let opens_literal =
        |(at, found): &(usize, &str)| *found == "'" || !rest[at + 1..].starts_with(|next: char| next.is_ascii_digit());
    let inside_literal = before.matches('\'').count() % 2 == 1;
    let quote = rest.match_indices(['\'', '$']).find(opens_literal).map(|(at, _)| at);
    if let Some(cut) = if inside_literal { Some(WORD.len()) } else { quote } {
        sql.replace_range(start + cut.., "(withheld)");
    }
    sql
}

/// A message from the server without all that lies between its first quote and its last, in any of its languages.
pub(super) fn quoted(message: &str) -> Cow<'_, str> {
    let is_quote = |character| matches!(character, '"' | '«' | '»' | '„' | '“' | '”');
    match (message.split_once(is_quote), message.rsplit_once(is_quote)) {
        (Some((before, _)), Some((_, after))) => format!("{before}(value withheld){after}").into(),
        _ => message.into(),
    }
}
