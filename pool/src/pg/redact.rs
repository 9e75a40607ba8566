//! Takes values out of text that is about to be shown.

use std::borrow::Cow;

/// What a backslash means in a string that has no `E` before it. `standard_conforming_strings` decides that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backslash {
    Ordinary,
    Escape,
    /// A string with one before a quote may or may not end there, so it is taken never to end.
    Unknown,
}

/// SQL with `?` in place of each string and number, and without its comments.
///
/// The text may have been cut off anywhere. Whatever is left open hides all that follows.
pub(crate) fn literals(sql: &str) -> String {
    literals_given(sql, Backslash::Unknown)
}

/// Like [`literals`], for a session whose strings are known to be read in this way.
pub(crate) fn literals_given(mut sql: &str, backslash: Backslash) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_' || character == '$';
    let mut shown = String::with_capacity(sql.len());
    let mut has_e = false;
    while let Some(first) = sql.chars().next() {
        let word = sql.find(|character| !is_in_word(character)).unwrap_or(sql.len());
        let up_to = |end: &str, from: usize| sql[from..].find(end).map_or(sql.len(), |at| from + at + end.len());
        let (length, replacement) = match first {
            '\'' if has_e && backslash == Backslash::Ordinary => (string_length(sql, Backslash::Escape), Some("?")),
            '\'' => (string_length(sql, backslash), Some("?")),
            '"' => (up_to("\"", 1), None),
            '0'..='9' => (sql.find(|next| !is_in_word(next) && next != '.').unwrap_or(sql.len()), Some("?")),
            '$' if !sql[1..].starts_with(|next: char| next.is_ascii_digit()) => {
                let tag = up_to("$", 1);
                (up_to(&sql[..tag], tag), Some("?"))
            }
            '-' if sql.starts_with("--") => (sql.find(['\n', '\r']).map_or(sql.len(), |at| at + 1), Some(" ")),
            '/' if sql.starts_with("/*") => (comment_length(sql), Some(" ")),
            _ => (word.max(first.len_utf8()), None),
        };
        // A string can go on in another pair of quotes on the next line, and its `E` then covers that too.
        let may_go_on = first == '\'' || first.is_whitespace() || sql.starts_with("--");
        has_e = sql.starts_with("E'") || sql.starts_with("e'") || (has_e && may_go_on);
        shown.push_str(replacement.unwrap_or(&sql[..length]));
        sql = &sql[length..];
    }
    shown
}

/// Masked SQL on one line, cut to what is enough to recognise a statement by.
pub(crate) fn shortened(masked: &str) -> String {
    let mut line = masked.split_whitespace().collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(120));
    line
}

/// Comments nest, so the first `*/` may not be the end.
fn comment_length(sql: &str) -> usize {
    let (mut depth, mut end) = (1, 2);
    while depth > 0 && end < sql.len() {
        (depth, end) = match sql.as_bytes()[end..] {
            [b'/', b'*', ..] => (depth + 1, end + 2),
            [b'*', b'/', ..] => (depth - 1, end + 2),
            _ => (depth, end + 1),
        };
    }
    end
}

fn string_length(sql: &str, backslash: Backslash) -> usize {
    let mut end = 1;
    loop {
        end += match (&sql.as_bytes()[end..], backslash) {
            ([], _) | ([b'\\', b'\'', ..], Backslash::Unknown) => return sql.len(),
            ([b'\'', b'\'', ..], _) | ([b'\\', _, ..], Backslash::Escape) => 2,
            ([b'\'', ..], _) => return end + 1,
            _ => 1,
        };
    }
}

/// Whether the server puts values in these, in any of its languages.
fn is_quote(character: char) -> bool {
    matches!(character, '"' | '«' | '»' | '„' | '“' | '”')
}

/// Like [`quoted`], for a message about a setting. The first thing quoted is the setting's name if a colon
/// follows it, as in `invalid value for parameter "work_mem": "lots"`, or if the caller knows so.
pub(crate) fn all_but_setting(message: &str, names_it_first: bool) -> Cow<'_, str> {
    match message.splitn(3, is_quote).collect::<Vec<_>>()[..] {
        [before, name, after] if names_it_first || after.trim_start().starts_with(':') => {
            // A number that is out of range comes before the name, with no quotes.
            format!("{}\"{name}\"{}", literals(before), quoted(after)).into()
        }
        _ => quoted(message),
    }
}

/// A message from the server without all that lies between its first quote and its last.
pub(crate) fn quoted(message: &str) -> Cow<'_, str> {
    match (message.split_once(is_quote), message.rsplit_once(is_quote)) {
        (Some((before, _)), Some((_, after))) => format!("{before}(value withheld){after}").into(),
        _ => message.into(),
    }
}

/// A message from the server with `?` for each number, apart from a type's length and a parameter's position. One that
/// `is_about_value` also loses what follows its colon, unless that only says that a text had a NUL byte.
pub(crate) fn unquoted(message: &str, is_about_value: bool) -> String {
    // A lone word before the colon is the name of a function.
    let (words, rest) = match message.split_once(": ").filter(|(words, _)| is_about_value && words.contains(' ')) {
        Some((words, "0x00")) => (words, ": 0x00"),
        Some((words, _)) => (words, ": (value withheld)"),
        None => (message, ""),
    };
    let is_gap = |character: char| !character.is_alphanumeric() && character != '_';
    let shown = words.split_inclusive(is_gap).fold(String::new(), |shown, piece| {
        let is_value = piece.starts_with(|first: char| first.is_ascii_digit())
            && !["(", "$", "bind parameter "].iter().any(|lead| shown.ends_with(lead));
        if is_value { shown + "?" + &piece[piece.trim_end_matches(is_gap).len()..] } else { shown + piece }
    });
    shown + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_literal_or_comment_is_left_and_all_else_is() {
        for (sql, shown) in [
            ("select $1::int4, t2.a$b from \"it's 1\"", "select $1::int4, t2.a$b from \"it's 1\""),
            ("set local app.key = 's''3' -- c\n; select 4111.5e3, 0x1F", "set local app.key = ?  ; select ?, ?"),
            ("do $x$ s $$ ' $x$; select $$s$$, é", "do ?; select ?, é"),
            (r"select E's\' s', 's'", "select E?"),
            ("select /* s */ 1 /* s /* s */ s */ 's'", "select   ?   ?"),
            ("select /* s /* s */ é", "select  "),
            ("alter role r password 'cut of", "alter role r password ?"),
            ("select $tag", "select ?"),
        ] {
            assert_eq!(super::literals(sql), shown);
        }
    }
}
