//! Why connection settings could not be read.

use std::path::PathBuf;

/// A connection string, service file or `PG*` variable that cannot be used. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The text is in neither of the two forms.
    #[error("a connection string is a URI that starts with postgres:// or postgresql://, or key=value pairs")]
    UnknownForm,
    /// The text breaks a rule of its form.
    #[error("the connection string has {0}")]
    Syntax(&'static str),
    /// A URI's password seems to hold a character that has a meaning in URIs.
    #[error(
        "the URI's password seems to need percent-encoding: write @ as %40, / as %2F, % as %25 and & as %26 \
         (as must a user or database name)"
    )]
    UnescapedPassword,
    /// What follows an unquoted password is not a setting, so it may be the rest of the password.
    #[error(
        "what follows the password is not a known key (it is not shown, in case it is part of the password); \
         a password with spaces goes in single quotes, and in a URI & is written %26"
    )]
    AfterPassword,
    /// The next setting ended up inside this one's value.
    #[error(
        "the value of {setting} runs on into {next}; pairs have spaces between them, a URI has ? before its first \
         setting and & before each other, and an empty value is written ''"
    )]
    RunsOn {
        /// The key, or the variable that the value came from.
        setting: &'static str,
        /// What it swallowed.
        next: &'static str,
    },
    /// libpq has no such key.
    #[error("unknown connection setting \"{name}\": {}", advice.as_deref().unwrap_or("libpq has no such key, so remove it"))]
    UnknownKey {
        /// The key.
        name: String,
        /// What to write instead.
        advice: Option<String>,
    },
    /// A file's contents were given in place of its path.
    #[error("{key} is a path, but {setting} holds a file's contents; {remedy}")]
    NotAPath {
        /// The key.
        key: &'static str,
        /// The key again, or the variable that the value came from.
        setting: &'static str,
        /// What to do.
        remedy: &'static str,
    },
    /// A value is not one that its key takes.
    #[error("{setting} must be {expected}")]
    InvalidValue {
        /// The key, or the variable that the value came from.
        setting: &'static str,
        /// What it takes.
        expected: String,
    },
    /// libpq has this feature and pgweir does not. Ignoring it could weaken security or change behaviour.
    #[error("{setting} asks for {feature}, which pgweir does not support")]
    Unsupported {
        /// The key, or the variable that the value came from.
        setting: &'static str,
        /// What was asked for.
        feature: &'static str,
    },
    /// The settings demand TLS, and the crate was built without it.
    #[error("the settings demand TLS, but pgweir was built without its \"tls\" feature")]
    TlsNotBuilt,
    /// Anyone can get a certificate from a public authority, so those prove nothing unless the name is checked.
    #[error("sslrootcert=system needs sslmode=verify-full")]
    WeakModeForSystemRoots,
    /// A list does not have one entry for each host.
    #[error("{setting} has {entries} entries for {hosts} hosts")]
    ListMismatch {
        /// `port` or `hostaddr`.
        setting: &'static str,
        /// The length of that list.
        entries: usize,
        /// The number of hosts.
        hosts: usize,
    },
    /// No user was given, and the process's account has no name.
    #[error("no user is given, and the operating system has no name for this account")]
    NoUser,
    /// A file or the environment gives `name`, and nothing names the database.
    #[error(
        "the setting \"name\" is the pool's name, and no database is given; write dbname for the database, or pool_name for the pool"
    )]
    NameWithoutDatabase,
    /// No service file defines the service.
    #[error("service \"{0}\" is not defined in PGSERVICEFILE, ~/.pg_service.conf or PGSYSCONFDIR/pg_service.conf")]
    UnknownService(String),
    /// A service file could not be opened.
    #[error("could not read the service file, {file}: {cause}")]
    UnreadableServiceFile {
        /// The file, as far as it is safe to show.
        file: String,
        /// The operating system's reason.
        cause: std::io::ErrorKind,
    },
    /// A line of the chosen service is wrong.
    #[error("line {line} of the service file {}: {cause}", path.display())]
    InServiceFile {
        /// The file.
        path: PathBuf,
        /// The line's number, from 1.
        line: usize,
        /// What is wrong with it.
        cause: Box<ConfigError>,
    },
}
