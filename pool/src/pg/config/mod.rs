//! Where to connect and how, read as libpq reads it: the connection string, then the service file, then the
//! environment, then the defaults. Settings that are given by field come before all of these.
//!
//! No error and no `Debug` output holds a password or a piece of one. Since a mistyped string can put a password
//! anywhere, errors name keys and never quote values.

mod choices;
mod error;
mod file;
mod foreign;
mod hosts;
mod keys;
mod options;
mod passfile;
mod service;
mod syntax;
#[cfg(test)]
mod tests;
mod transport;
mod uri;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use choices::{AllowedAuth, AuthMethod, ChannelBinding, SslMode, Target};
pub use error::ConfigError;
pub(crate) use file::SettingFile;
#[cfg(feature = "serde")]
pub(crate) use foreign::advice_for;
pub(crate) use hosts::{Address, Host};
pub(crate) use keys::Key;
pub(crate) use passfile::NoPassword;
#[cfg(feature = "tls")]
pub(crate) use transport::{Roots, TlsVersion};
pub(crate) use transport::{TcpSettings, TlsSettings};

const SETTING_VARIABLES: [(&str, &str); 3] = [("datestyle", "PGDATESTYLE"), ("timezone", "PGTZ"), ("geqo", "PGGEQO")];

/// The `PG*` variables, and `HOME` or on Windows `APPDATA`. Without that, no file is read unless it is named.
pub(crate) type Environment = HashMap<String, String>;

/// A password, which `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Secret(Vec<u8>);

impl Secret {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Secret {
        Secret(text.into_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Settings that are given one at a time, and so need no quoting. It has no `Debug`, because it holds the password.
#[derive(Clone, Default)]
pub(crate) struct Fields {
    pub(crate) values: Vec<(Key, String)>,
    /// PEM text, which takes the place of `sslrootcert`.
    pub(crate) root_certificates: Option<Arc<[u8]>>,
    /// A file's parser gave the password as something other than text. It may have read `007` as 7.
    pub(crate) password_was_unquoted: bool,
    /// A file or a variable such as `DB_NAME` gave `name`. That names the pool, but may be meant for the database.
    pub(crate) has_bare_name: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// Never empty.
    pub(crate) hosts: Vec<Host>,
    pub(crate) shuffle_hosts: bool,
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) application_name: Option<String>,
    pub(crate) options: Option<String>,
    /// The limit for each address.
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) tcp: TcpSettings,
    pub(crate) tls: TlsSettings,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) allowed_auth: AllowedAuth,
    pub(crate) target: Target,
    pub(crate) password: Option<Secret>,
    pub(crate) password_was_unquoted: bool,
    /// Session settings from the environment.
    pub(crate) settings: Vec<(String, String)>,
    passfile: Option<SettingFile>,
}

impl Config {
    /// Reads a URI or `key=value` pairs. The only file that it opens is the service file, if a service is named.
    pub(crate) fn parse(text: &str, fields: Fields, environment: &Environment) -> Result<Config, ConfigError> {
        let mut options = syntax::parse(text)?;
        for (key, value) in fields.values {
            options.set_field(key, value)?;
        }
        service::apply(&mut options, environment)?;
        options.fill_from(environment)?;
        options.refuse_unsupported()?;

        if fields.has_bare_name && options.text(Key::Dbname).is_none() {
            return Err(ConfigError::NameWithoutDatabase);
        }
        let setting = |(name, from): (&str, &str)| {
            let value = variable(environment, from).filter(|value| !value.eq_ignore_ascii_case("default"))?;
            Some((name.to_owned(), value.to_owned()))
        };
        let owned = |key| options.text(key).map(str::to_owned);
        let user = owned(Key::User).or_else(|| whoami::username().ok()).ok_or(ConfigError::NoUser)?;
        Ok(Config {
            hosts: hosts::list(&options)?,
            shuffle_hosts: options.choice(Key::LoadBalanceHosts, &[("disable", false), ("random", true)])?
                == Some(true),
            database: owned(Key::Dbname).unwrap_or_else(|| user.clone()),
            user,
            application_name: owned(Key::ApplicationName).or_else(|| owned(Key::FallbackApplicationName)),
            options: owned(Key::Options),
            connect_timeout: options.count(Key::ConnectTimeout)?.filter(|&n| n > 0).map(transport::seconds),
            tcp: TcpSettings::read(&options)?,
            tls: TlsSettings::read(&options, fields.root_certificates, environment)?,
            channel_binding: options.choice(Key::ChannelBinding, ChannelBinding::WORDS)?.unwrap_or_default(),
            allowed_auth: options.text(Key::RequireAuth).map_or(Ok(AllowedAuth::ANY), AllowedAuth::parse)?,
            target: options.choice(Key::TargetSessionAttrs, Target::WORDS)?.unwrap_or_default(),
            password: owned(Key::Password).map(Secret::from),
            password_was_unquoted: fields.password_was_unquoted,
            settings: SETTING_VARIABLES.into_iter().filter_map(setting).collect(),
            passfile: options.file(Key::Passfile, personal_file(environment, ".pgpass", "pgpass.conf")),
        })
    }

    /// The password file is read each time, so that a rotated password is picked up. This blocks.
    pub(crate) fn password_from_file(&self, host: &Host) -> Result<Secret, NoPassword> {
        let wanted = [&host.name_in_passfile(), &host.port.to_string(), &self.database, &self.user];
        passfile::look_up(self.passfile.as_ref().ok_or(NoPassword::NoFile)?, wanted.map(String::as_str))
    }
}

/// A variable's value. Deployment templates often leave unused ones empty, so empty counts as unset.
fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// Where libpq looks for one of the user's files.
fn personal_file(environment: &Environment, on_unix: &str, on_windows: &str) -> Option<PathBuf> {
    Some(if cfg!(windows) {
        Path::new(variable(environment, "APPDATA")?).join("postgresql").join(on_windows)
    } else {
        Path::new(variable(environment, "HOME")?).join(on_unix)
    })
}
