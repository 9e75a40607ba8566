//! The settings as text, gathered from each source in turn, and read back as numbers or choices.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::keys::{Key, UNSUPPORTED};
use super::{ConfigError, Environment, SettingFile, foreign, variable};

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
    /// Sets a key from the connection string, replacing an earlier value.
    pub(super) fn set(&mut self, key: Key, text: String) -> Result<(), ConfigError> {
        check_separate(key, &text, key.name())?;
        self.store(key, text, key.name())
    }

    /// Sets a key to a value that was given by itself, and so cannot have run on into another.
    pub(super) fn set_field(&mut self, key: Key, text: String) -> Result<(), ConfigError> {
        self.store(key, text, key.name())
    }

    /// Sets a key only if no earlier source has. An empty value counts as set, as it does in libpq.
    pub(super) fn fill(&mut self, key: Key, text: &str, setting: &'static str) -> Result<(), ConfigError> {
        if self.values.contains_key(&key) {
            return Ok(());
        }
        // This stands for bytes of a variable or a file that were not UTF-8.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(ConfigError::InvalidValue { setting, expected: "text in UTF-8".to_owned() });
        }
        check_separate(key, text, setting)?;
        self.store(key, text.to_owned(), setting)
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
        check_misplaced(key, &text, setting)?;
        // A mounted secret, or a file that was saved on Windows, leaves the end of a line on the value.
        let text = if key.is_secret() { text } else { text.trim_end_matches(['\r', '\n']).to_owned() };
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

    pub(super) fn file(&self, key: Key, default: Option<PathBuf>) -> Option<SettingFile> {
        match self.text(key) {
            Some(path) => Some(SettingFile { path: path.into(), named_by: Some(key.name()) }),
            None => default.map(|path| SettingFile { path, named_by: None }),
        }
    }

    /// A whole number. A negative one reads as zero, which every such key takes to mean "not set".
    pub(super) fn count(&self, key: Key) -> Result<Option<u32>, ConfigError> {
        let expected = match key {
            Key::ConnectTimeout | Key::KeepalivesIdle | Key::KeepalivesInterval => "a whole number of seconds",
            Key::TcpUserTimeout => "a whole number of milliseconds",
            Key::Keepalives | Key::Sslsni => "1 or 0",
            _ => "a whole number",
        };
        let parse = |text: &str| text.trim().parse::<i32>().map_err(|_| self.invalid(key, expected));
        Ok(self.text(key).map(parse).transpose()?.map(|number| number.max(0).unsigned_abs()))
    }

    /// The meaning of one of `words`. An empty value is an error, so that `sslmode=$UNSET` is noticed.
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

/// Refuses a value that has swallowed the next setting. In `user= password=x` the user's name is "password=x", which
/// the server's refusal would repeat. In `/shop&sslmode=require`, the demand for TLS would be lost.
fn check_separate(key: Key, text: &str, setting: &'static str) -> Result<(), ConfigError> {
    let is_key_before = |(equals, _)| {
        let rest = text[..equals].trim_end_matches(|c: char| c.is_alphabetic() || c == '_');
        !rest.ends_with('/') && foreign::is_setting(&text[rest.len()..equals])
    };
    if !key.is_secret() && key != Key::Options && text.to_ascii_lowercase().contains("password=") {
        Err(ConfigError::RunsOn { setting, next: "the password" })
    } else if !key.is_free_text() && text.match_indices('=').any(is_key_before) {
        Err(ConfigError::RunsOn { setting, next: "another setting" })
    } else {
        Ok(())
    }
}

/// Refuses a key, a password file's line or a whole URI in a setting that later messages would quote.
fn check_misplaced(key: Key, text: &str, setting: &'static str) -> Result<(), ConfigError> {
    // The second is the first in base64, which is how many secret stores hold a file.
    let is_pem = text.contains("-----BEGIN") || text.starts_with("LS0tLS1CRUdJTi");
    if key.is_path() && (is_pem || (key == Key::Passfile && text.matches(':').count() >= 4)) {
        let remedy = match key {
            Key::Sslrootcert => "give the text to the builder's root_certificates method instead",
            _ => "save them in a file with mode 0600, and give its path",
        };
        Err(ConfigError::NotAPath { key: key.name(), setting, remedy })
    } else if matches!(key, Key::Dbname | Key::User | Key::Service) && text.contains("://") {
        Err(ConfigError::InvalidValue { setting, expected: "a name, and not a whole URI".to_owned() })
    } else {
        Ok(())
    }
}
