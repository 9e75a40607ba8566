//! Tells the two forms of a connection string apart, and reads the `key=value` one.

use super::keys::Key;
use super::options::Options;
use super::{ConfigError, foreign, uri};

/// A longer word is no driver's key. It may be part of a secret, so it is not shown.
const LONGEST_NAME: usize = 40;

pub(super) fn parse(text: &str) -> Result<Options, ConfigError> {
    let text = unwrap_pasted(text);
    match text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")) {
        Some(rest) => uri::parse(rest),
        None => foreign::form(text).map_or_else(|| parse_pairs(text), |flaw| Err(ConfigError::Syntax(flaw))),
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
        let is_word = (1..=LONGEST_NAME).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || "_-.[] ".contains(c));
        // A name that there is advice for is far more likely to be a key than the rest of a password.
        let advice = if is_word { foreign::advice_for(name, &[]) } else { None };
        if previous.is_some_and(Key::is_secret) && advice.is_none() {
            ConfigError::AfterPassword
        } else if is_word {
            ConfigError::UnknownKey { name: name.to_owned(), advice }
        } else {
            ConfigError::UnknownForm
        }
    })
}

/// The error for a word that should be followed by `=` and is not.
pub(super) fn missing_equals(previous: Option<Key>) -> ConfigError {
    match previous {
        Some(key) if key.is_secret() => ConfigError::AfterPassword,
        _ => ConfigError::Syntax("a word with no = after it; write key=value, with a value that has spaces in ' '"),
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
