//! Tells the two forms of a connection string apart, and reads the `key=value` one.

use super::keys::Key;
use super::options::Options;
use super::{ConfigError, uri};

pub(super) fn parse(text: &str) -> Result<Options, ConfigError> {
    let text = unwrap_pasted(text);
    match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
        Some(rest) => uri::parse(rest),
        None => parse_pairs(text),
    }
}

/// Removes what comes along when a string is copied from a dashboard or an env file: space, a byte-order mark, the
/// word `psql`, and one pair of quotes. No valid string starts with any of these.
fn unwrap_pasted(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let text = text.strip_prefix("psql ").map_or(text, str::trim_start);
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).map_or(text, str::trim)
}

/// Looks up a key. `previous` is the key before it, if that one's value had no closing quote to mark its end.
pub(super) fn key_named(name: &str, previous: Option<Key>) -> Result<Key, ConfigError> {
    Key::named(name).ok_or_else(|| {
        let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        if previous.is_some_and(Key::is_secret) && !(is_word && Key::resembles_one(name)) {
            ConfigError::AfterPassword
        } else if is_word {
            ConfigError::UnknownKey(name.to_owned())
        } else {
            ConfigError::UnknownForm
        }
    })
}

/// The error for a word that should be followed by `=` and is not.
pub(super) fn missing_equals(previous: Option<Key>) -> ConfigError {
    match previous {
        Some(key) if key.is_secret() => ConfigError::AfterPassword,
        _ => ConfigError::Syntax("a key with no = after it"),
    }
}

fn parse_pairs(mut rest: &str) -> Result<Options, ConfigError> {
    let mut options = Options::default();
    let mut previous = None;
    if !rest.is_empty() && !rest.contains('=') {
        return Err(ConfigError::UnknownForm);
    }
    while !rest.is_empty() {
        let (name, after) = rest.split_at(rest.find(|c| c == '=' || is_space(c)).unwrap_or(rest.len()));
        let after = after.trim_start_matches(is_space).strip_prefix('=').ok_or_else(|| missing_equals(previous))?;
        let key = key_named(name, previous)?;
        let after = after.trim_start_matches(is_space);
        let (value, remainder) = take_value(after)?;
        options.set(key, value)?;
        // A quote inside a quoted password ends it early, and leaves the rest hard up against that quote.
        let ended_clearly = after.starts_with('\'') && remainder.starts_with(is_space);
        previous = (!ended_clearly).then_some(key);
        rest = remainder.trim_start_matches(is_space);
    }
    Ok(options)
}

/// Splits off one value, which runs to the next space or is in single quotes. A backslash escapes in either.
fn take_value(text: &str) -> Result<(String, &str), ConfigError> {
    let quoted = text.starts_with('\'');
    let mut chars = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => break,
            None if quoted => return Err(ConfigError::Syntax("a quoted value with no closing quote")),
            Some(c) if quoted || !is_space(c) => value.push(c),
            _ => break,
        }
    }
    Ok((value, chars.as_str()))
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace()
}
