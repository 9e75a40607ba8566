//! Reads `[user[:password]@][host[:port],...][/database][?key=value&...]`, the part of a URI after its scheme.
//!
//! A general URL parser does not fit: there may be several hosts, a host may be a percent-encoded folder, and
//! neither `#` nor `+` has a special meaning.

use percent_encoding::percent_decode_str;

use super::keys::Key;
use super::options::Options;
use super::syntax::{key_named, missing_equals};
use super::{ConfigError, foreign};

pub(super) fn parse(text: &str) -> Result<Options, ConfigError> {
    let (credentials, rest) = split_credentials(text);
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    if query.contains("&amp;") {
        return Err(ConfigError::Syntax("&amp; in it, as HTML and XML write it; write & alone"));
    }
    // An @ or / in a password ends the credentials early, and the rest would pass for a host or a database and
    // show up in connection errors. The real @ is then left over, somewhere that it does not belong.
    let up_to_last_at = query.rsplit_once('@').map(|(before, _)| before.split('&'));
    let is_named = |pair: &str| pair.split_once('=').is_some_and(|(name, _)| foreign::is_setting(name));
    let stray_at = location.contains('@') || up_to_last_at.is_some_and(|mut pairs| !pairs.all(is_named));
    if stray_at && text.rsplit_once('@').is_some_and(|(before, _)| before.contains(':')) {
        return Err(ConfigError::UnescapedPassword);
    }

    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut options = Options::default();
    let parts = [
        (Key::User, user),
        (Key::Password, password),
        (Key::Host, &hosts),
        (Key::Port, &ports),
        (Key::Dbname, database),
    ];
    for (key, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
        options.set(key, decode(key, part)?)?;
    }
    read_query(query, &mut options)?;
    Ok(options)
}

/// The credentials end at the first `@` that comes before any `/`, unless that `@` is in a query's value.
fn split_credentials(text: &str) -> (&str, &str) {
    let is_credentials = |before: &str| !before.contains('/') && !before.split('?').skip(1).any(is_setting);
    text.split_once('@').filter(|(before, _)| is_credentials(before)).unwrap_or(("", text))
}

fn is_setting(pair: &str) -> bool {
    pair == "ssl=true" || pair.split_once('=').is_some_and(|(name, _)| Key::named(name).is_some())
}

fn split_port(entry: &str) -> Result<(&str, &str), ConfigError> {
    let Some(bracketed) = entry.strip_prefix('[') else {
        return match entry.split_once(':') {
            Some((_, port)) if port.contains(':') => Err(ConfigError::Syntax("an IPv6 address that is not in [ ]")),
            parts => Ok(parts.unwrap_or((entry, ""))),
        };
    };
    match bracketed.split_once(']') {
        Some((host, port)) if !host.is_empty() && (port.is_empty() || port.starts_with(':')) => {
            Ok((host, port.get(1..).unwrap_or("")))
        }
        _ => Err(ConfigError::Syntax("an IPv6 host that is not written [address] or [address]:port")),
    }
}

fn read_query(query: &str, options: &mut Options) -> Result<(), ConfigError> {
    let mut previous = None;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(|| missing_equals(previous))?;
        // JDBC's spelling, which libpq accepts too.
        let (name, value) = if (name, value) == ("ssl", "true") { ("sslmode", "require") } else { (name, value) };
        let key = key_named(&percent_decode_str(name).decode_utf8_lossy(), previous)?;
        options.set(key, decode(key, value)?)?;
        previous = Some(key);
    }
    Ok(())
}

fn decode(key: Key, text: &str) -> Result<String, ConfigError> {
    let is_escape = |after: &str| after.get(..2).is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => Ok(decoded.into_owned()),
        _ if key.is_secret() => Err(ConfigError::UnescapedPassword),
        _ => Err(ConfigError::InvalidValue {
            setting: key.name(),
            expected: "percent-encoded UTF-8, with % itself written %25".to_owned(),
        }),
    }
}
