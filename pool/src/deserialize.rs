//! Reads a [`Builder`] from a file or the environment, through serde.
//!
//! It is written by hand because a derive cannot do three things: take numbers that arrive as text, as they do from
//! the environment; name the key in every error; and keep values, which may be passwords, out of errors.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

use crate::pg::config::{Key, advice_for};
use crate::{Builder, PreparedStatements, QueueOrder, Validation};

/// Applies one value, or says what the value should have been.
type Apply = fn(Builder, &str) -> Result<Builder, &'static str>;

/// The pool's own keys. Any other must be `settings`, or a key of the connection string.
const POOL_KEYS: &[(&str, Apply)] = &[
    ("url", |mut builder, text| {
        builder.connection_string = text.to_owned();
        Ok(builder)
    }),
    ("root_certificates", |builder, text| Ok(builder.root_certificates(text))),
    ("pool_name", |builder, text| Ok(builder.name(text))),
    ("name", |mut builder, text| {
        builder.fields.has_bare_name = true;
        Ok(builder.name(text))
    }),
    ("max_size", |builder, text| Ok(builder.max_size(number(text)?))),
    ("min_idle", |builder, text| Ok(builder.min_idle(number(text)?))),
    ("max_waiters", |builder, text| Ok(builder.max_waiters(number(text)?))),
    ("statement_cache", |builder, text| Ok(builder.statement_cache(number(text)?))),
    ("acquire_timeout", |builder, text| Ok(builder.acquire_timeout(limit(text)?))),
    ("max_lifetime", |builder, text| Ok(builder.max_lifetime(limit(text)?))),
    ("idle_timeout", |builder, text| Ok(builder.idle_timeout(limit(text)?))),
    ("keepalive", |builder, text| Ok(builder.keepalive(limit(text)?))),
    ("leak_threshold", |builder, text| Ok(builder.leak_threshold(limit(text)?))),
    ("reclaim_after", |builder, text| Ok(builder.reclaim_after(limit(text)?))),
    ("query_timeout", |builder, text| Ok(builder.query_timeout(limit(text)?))),
    ("slow_statement", |builder, text| Ok(builder.slow_statement(limit(text)?))),
    ("queue_order", |builder, text| {
        Ok(builder.queue_order(match word(text).as_str() {
            "adaptive" => QueueOrder::Adaptive,
            "fifo" => QueueOrder::Fifo,
            _ => return Err("\"adaptive\" or \"fifo\""),
        }))
    }),
    ("connect_timeout", |builder, text| {
        // A bare number is seconds, as it is in the connection string.
        let limit = duration(text).or(number(text).ok().map(Duration::from_secs));
        Ok(builder.connect_timeout(limit.ok_or("a duration such as \"500ms\" or \"10s\"")?))
    }),
    ("reset_session", |builder, text| Ok(builder.reset_session(switch(text).ok_or("true or false")?))),
    ("validation", |builder, text| {
        Ok(builder.validation(match limit(text) {
            Ok(silence) => silence.map_or(Validation::Off, Validation::PingAfter),
            Err(_) if word(text) == "always" => Validation::Always,
            Err(_) => return Err("\"off\", \"always\", or the silence after which to ping, such as \"500ms\""),
        }))
    }),
    ("prepared_statements", |builder, text| {
        Ok(builder.prepared_statements(match word(text).as_str() {
            "auto" => PreparedStatements::Auto,
            "named" => PreparedStatements::Named,
            "unnamed" => PreparedStatements::Unnamed,
            _ => return Err("\"auto\", \"named\" or \"unnamed\""),
        }))
    }),
];

fn word(text: &str) -> String {
    text.trim().to_lowercase()
}

fn number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().or(Err("a whole number, zero or more"))
}

fn switch(text: &str) -> Option<bool> {
    match word(text).as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero())
}

/// A bare number is refused, since other pools read it as seconds or as milliseconds, and 0 as either off or at once.
fn limit(text: &str) -> Result<Option<Duration>, &'static str> {
    // Some YAML parsers turn an unquoted `off` into `false`.
    if ["off", "none", "never", "false"].contains(&word(text).as_str()) {
        return Ok(None);
    }
    duration(text).map(Some).ok_or("\"off\", or a duration above zero with its unit, such as \"500ms\" or \"10min\"")
}

/// The connection string has bare numbers for its durations, and 1 or 0 for its switches. Here both forms work.
fn as_in_connection_string(key: Key, text: String) -> String {
    let converted = match key {
        Key::KeepalivesIdle | Key::KeepalivesInterval => duration(&text).map(|time| time.as_millis().div_ceil(1000)),
        Key::TcpUserTimeout => duration(&text).map(|time| time.as_micros().div_ceil(1000)),
        Key::Keepalives | Key::Sslsni => switch(&text).map(u128::from),
        _ => None,
    };
    converted.map_or(text, |number| number.to_string())
}

/// With the feature `serde`. The keys are `url`, the names of the methods that take plain values, and the keys of the
/// connection string, such as `host`, `password` and `sslmode`. A duration is text such as `"500ms"`, or `"off"`.
///
/// ```
/// let text = r#"{ "host": "db", "password": "p@ss word", "max_size": 5, "acquire_timeout": "500ms" }"#;
/// let builder: pgweir::Builder = serde_json::from_str(text)?;
/// # Ok::<(), serde_json::Error>(())
/// ```
impl<'de> Deserialize<'de> for Builder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Table)
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Builder;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a table of pool settings, or a connection string")
    }

    /// serde's own refusal of a string would quote it, password and all.
    fn visit_str<E: Error>(self, url: &str) -> Result<Builder, E> {
        Ok(Builder::new(url.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Builder, A::Error> {
        let mut builder = Builder::new(String::new());
        while let Some(name) = map.next_key::<String>()? {
            builder = map.next_value_seed(Entry { name: &name, builder })?;
        }
        Ok(builder)
    }
}

/// One key's value. Errors are raised while it is being read, so that the format can add the line.
struct Entry<'name> {
    name: &'name str,
    builder: Builder,
}

impl<'de> DeserializeSeed<'de> for Entry<'_> {
    type Value = Builder;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Builder, D::Error> {
        let Entry { name, mut builder } = self;
        let must_be = |expected| D::Error::custom(format_args!("{name} must be {expected}"));
        if name == "settings" {
            let settings = Option::<BTreeMap<String, Option<Scalar>>>::deserialize(value);
            let expected = "a table of server settings, with quotes around any decimal number, list or name with a dot";
            let settings = settings.map_err(|_| must_be(expected))?;
            let given = settings.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.into_text())));
            return Ok(given.fold(builder, |builder, (name, text)| builder.setting(name, text)));
        }
        let value = Option::deserialize(value).map_err(|_| must_be("one value, in quotes unless it is a whole number"));
        if Key::named(name) == Some(Key::Password) {
            builder.fields.password_was_unquoted = matches!(value, Ok(Some(Scalar::Number(_) | Scalar::Switch(_))));
        }
        // Templates leave the variables that they do not use empty.
        let text = value.map(|value| value.map(Scalar::into_text).filter(|text| !text.is_empty()));
        if let Some((_, apply)) = POOL_KEYS.iter().find(|(key, _)| *key == name) {
            let Some(text) = text? else { return Ok(builder) };
            apply(builder, &text).map_err(must_be)
        } else if let Some(key) = Key::named(name) {
            let Some(text) = text? else { return Ok(builder) };
            Ok(builder.field(key, as_in_connection_string(key, text)))
        } else {
            let keys: Vec<&str> = POOL_KEYS.iter().map(|&(key, _)| key).chain(["settings"]).collect();
            let all = || format!("the keys are those of the connection string, and {}", keys.join(", "));
            let advice = advice_for(name, &keys).unwrap_or_else(all);
            Err(D::Error::custom(format_args!("unknown pool setting \"{name}\": {advice}")))
        }
    }
}

/// A decimal is refused, since `1.10` would become `1.1`.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(i64),
    Switch(bool),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
            Self::Switch(switch) => switch.to_string(),
        }
    }
}
