//! The settings as text, gathered from each source in turn, and read back as numbers or choices.

use std::collections::BTreeMap;

use super::keys::{Key, UNSUPPORTED};
use super::{ConfigError, Environment, variable};

/// It has no `Debug`, because it holds the password.
#[derive(Default)]
pub(super) struct Options {
    values: BTreeMap<Key, Value>,
}

struct Value {
    text: String,
    /// The key's name or the variable's, so that an error points at what its reader has to change.
    setting: &'static str,
}

impl Options {
    /// Sets a key, replacing an earlier value.
    pub(super) fn set(&mut self, key: Key, text: String) -> Result<(), ConfigError> {
        self.store(key, text, key.name())
    }

    /// Sets a key only if no earlier source has. An empty value counts as set, as it does in libpq.
    pub(super) fn fill(&mut self, key: Key, text: &str, setting: &'static str) -> Result<(), ConfigError> {
        if self.values.contains_key(&key) { Ok(()) } else { self.store(key, text.to_owned(), setting) }
    }

    pub(super) fn fill_from(&mut self, environment: &Environment) -> Result<(), ConfigError> {
        for (key, name) in Key::ALL.iter().filter_map(|&key| Some((key, key.variable()?))) {
            if let Some(text) = variable(environment, name) {
                self.fill(key, text, name)?;
            }
        }
        Ok(())
    }

    fn store(&mut self, key: Key, text: String, setting: &'static str) -> Result<(), ConfigError> {
        if text.contains('\0') {
            return Err(ConfigError::InvalidValue { setting, expected: "free of NUL characters".to_owned() });
        }
        // `user= password=x` makes "password=x" the user's name, which the server's refusal would then repeat.
        if !key.is_secret() && key != Key::Options && text.to_ascii_lowercase().contains("password=") {
            return Err(ConfigError::SwallowedPassword(setting));
        }
        // The older spelling of sslmode takes its place, so that the usual order of precedence holds.
        match key {
            Key::Requiressl if setting != key.name() && self.values.contains_key(&Key::Sslmode) => None,
            Key::Requiressl => {
                let mode = if text.starts_with('1') { "require" } else { "prefer" };
                self.values.insert(Key::Sslmode, Value { text: mode.to_owned(), setting })
            }
            _ => self.values.insert(key, Value { text, setting }),
        };
        Ok(())
    }

    pub(super) fn refuse_unsupported(&self) -> Result<(), ConfigError> {
        for &(key, feature, harmless) in UNSUPPORTED {
            if self.text(key).is_some_and(|text| !harmless.iter().any(|word| word.eq_ignore_ascii_case(text))) {
                return Err(self.unsupported(key, feature));
            }
        }
        Ok(())
    }

    /// The value, unless it is missing or empty.
    pub(super) fn text(&self, key: Key) -> Option<&str> {
        self.values.get(&key).map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    /// A whole number. A negative one reads as zero, which every such key takes to mean "no value of mine".
    pub(super) fn count(&self, key: Key) -> Result<Option<u32>, ConfigError> {
        let parse = |text: &str| text.trim().parse::<i32>().map_err(|_| self.invalid(key, "a whole number"));
        Ok(self.text(key).map(parse).transpose()?.map(|number| number.max(0).unsigned_abs()))
    }

    /// The meaning of one of `words`. An empty value is an error, lest `sslmode=$UNSET` quietly mean the default.
    pub(super) fn choice<T: Copy>(&self, key: Key, words: &[(&str, T)]) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.values.get(&key) else { return Ok(None) };
        match words.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.text.trim())) {
            Some(&(_, meaning)) => Ok(Some(meaning)),
            None => {
                let words: Vec<&str> = words.iter().map(|&(word, _)| word).collect();
                Err(self.invalid(key, &format!("one of {}", words.join(", "))))
            }
        }
    }

    pub(super) fn invalid(&self, key: Key, expected: &str) -> ConfigError {
        ConfigError::InvalidValue { setting: self.setting(key), expected: expected.to_owned() }
    }

    pub(super) fn unsupported(&self, key: Key, feature: &'static str) -> ConfigError {
        ConfigError::Unsupported { setting: self.setting(key), feature }
    }

    pub(super) fn setting(&self, key: Key) -> &'static str {
        self.values.get(&key).map_or(key.name(), |value| value.setting)
    }
}
