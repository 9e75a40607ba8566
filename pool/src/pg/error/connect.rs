//! Why a connect failed, at each place that was tried, and whether trying again could help.

use std::fmt;
use std::io;
use std::time::Duration;

use super::sqlstate::{PROTOCOL_VIOLATION, TOO_MANY_CONNECTIONS};
use super::{BoxError, DbError, Error, ErrorKind, Loss, Problem, Violation};
use crate::pg::config::{AuthMethod, NoPassword, Target};

/// postgres-protocol refuses more, so that an impostor cannot keep the client hashing for minutes.
pub(crate) const MAX_SCRAM_ITERATIONS: u32 = 100_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot look up the host name: {0}")]
    Resolve(io::Error),
    #[error(transparent)]
    Io(io::Error),
    #[error("the server closed the connection during login")]
    HungUp,
    #[error("no answer within connect_timeout ({0:?})")]
    TimedOut(Duration),
    #[error("this does not look like a PostgreSQL server: it sent {0}")]
    NotPostgres(#[from] Violation),
    #[error(transparent)]
    Refused(DbError),
    #[cfg(feature = "tls")]
    #[error("the server does not support TLS, and sslmode requires it")]
    TlsDeclined,
    /// Its text is not shown, since nothing yet proves who wrote it.
    #[cfg(feature = "tls")]
    #[error("the server answered the request for TLS with an error")]
    TlsRequestFailed,
    #[cfg(feature = "tls")]
    #[error(transparent)]
    TlsSetup(#[from] crate::pg::tls::TlsError),
    #[cfg(feature = "tls")]
    #[error("TLS failed: {0}{advice}", advice = crate::pg::tls::advice_for(.0))]
    Tls(rustls::Error),
    #[error("the server asks for a password, but the settings and PGPASSWORD have none, and {0}")]
    NoPassword(NoPassword),
    #[error("{0}; {1}")]
    WrongPassword(DbError, &'static str),
    #[error("the password contains a NUL character")]
    NulInPassword,
    #[error("the password callback failed: {0}")]
    PasswordCallback(BoxError),
    #[error("the server asks for {0} authentication, which is not supported")]
    UnsupportedAuth(&'static str),
    #[error("the server uses the authentication method \"{0}\", which require_auth does not allow")]
    AuthNotAllowed(AuthMethod),
    #[error("channel_binding=require, but the server does not offer SCRAM with channel binding over TLS")]
    NoChannelBinding,
    #[error("the server failed SCRAM authentication: {0}")]
    Scram(io::Error),
    #[error(
        "the role's password is stored with {0} SCRAM iterations, and the limit is {MAX_SCRAM_ITERATIONS}: \
         lower scram_iterations on the server, and set the password again"
    )]
    ScramIterations(u32),
    #[error("the server skipped the step of SCRAM in which it proves that it knows the password")]
    ScramUnfinished,
    #[error("the server is not what target_session_attrs={0} asks for")]
    WrongMode(Target),
    #[error(transparent)]
    Unusable(Loss),
    #[error(transparent)]
    FirstQuery(Error),
    #[error("the after_connect hook failed: {0}")]
    Hook(Error),
    #[error(
        "the server refuses the reset that runs between borrowers: {0}. Grant what it needs, or turn it off \
         with reset_session(false)"
    )]
    Reset(DbError),
    #[error("the after_connect hook or the password callback panicked: {0}")]
    Panicked(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        #[cfg(feature = "tls")]
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            return Self::Tls(tls.clone());
        }
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::HungUp } else { Self::Io(error) }
    }
}

impl Failure {
    pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Self::Panicked(text.unwrap_or("no message").to_owned())
    }

    fn cause(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Refused(error) | Self::WrongPassword(error, _) | Self::Reset(error) => Some(error),
            Self::Resolve(error) | Self::Io(error) => Some(error),
            Self::PasswordCallback(error) => Some(&**error),
            Self::Hook(error) | Self::FirstQuery(error) => error.origin(),
            _ => None,
        }
    }

    /// Whether someone has to change something before a connect can succeed.
    pub fn is_permanent(&self) -> bool {
        /// Login, database, privilege and setting. Too many clients, or starting up, will pass.
        const CLASSES: [&str; 6] = ["28", "3D", "42", "22", "0A", "55P02"];
        /// PgBouncer gives one code to all its errors, and does not translate them.
        const FROM_PGBOUNCER: [&str; 4] = ["authentication failed", "unsupported startup", "no such ", "SSL required"];
        match self {
            Self::Refused(error) if error.code() == PROTOCOL_VIOLATION => {
                FROM_PGBOUNCER.iter().any(|words| error.message().contains(words))
            }
            Self::Refused(error) | Self::Reset(error) => error.is_in_class(&CLASSES),
            Self::Hook(error) => match error.kind() {
                ErrorKind::Server => error.as_db_error().is_some_and(|error| error.is_in_class(&CLASSES)),
                kind => matches!(kind, ErrorKind::Usage | ErrorKind::Conversion | ErrorKind::RowCount),
            },
            Self::Resolve(_) | Self::Io(_) | Self::HungUp | Self::TimedOut(_) => false,
            Self::PasswordCallback(_) | Self::WrongMode(_) | Self::FirstQuery(_) | Self::Panicked(_) => false,
            #[cfg(feature = "tls")]
            Self::TlsRequestFailed => false,
            _ => true,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct ConnectError {
    attempts: Vec<(String, Failure)>,
    pub permanent: bool,
}

impl ConnectError {
    pub fn single(place: &impl fmt::Display, failure: Failure) -> Self {
        Self { permanent: failure.is_permanent(), attempts: vec![(place.to_string(), failure)] }
    }

    pub fn push(&mut self, place: String, failure: Failure) {
        self.attempts.push((place, failure));
    }

    pub fn append(&mut self, later: Self) {
        self.permanent |= later.permanent;
        self.attempts.retain(|(place, _)| later.attempts.iter().all(|(again, _)| again != place));
        self.attempts.extend(later.attempts);
    }

    /// What a server said is worth more than another host's being down.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let mut causes = self.attempts.iter().filter_map(|(_, failure)| failure.cause());
        causes.clone().find(|cause| cause.is::<DbError>()).or(causes.next())
    }
}

impl Error {
    /// Whether it is a failed connect that waiting will not cure, as with a wrong password.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.problem(), Problem::Connect(error) if error.permanent)
    }

    /// Whether the server is up, and allows no more connections.
    pub(crate) fn is_connection_limit(&self) -> bool {
        self.as_db_error()
            .is_some_and(|it| it.code() == TOO_MANY_CONNECTIONS || it.message().contains("max_client_conn"))
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (place, failure)) in self.attempts.iter().enumerate() {
            let lead = if index == 0 { "cannot connect to" } else { "; nor to" };
            write!(formatter, "{lead} {place}: {failure}")?;
        }
        Ok(())
    }
}

impl std::error::Error for ConnectError {}
