//! The types that your connection is given: where to connect, a message, a row, and its errors.

use std::io;
use std::net::SocketAddr;
use std::string::FromUtf8Error;

use bytes::{Bytes, TryGetError};
use pgweir_rig::Postgres;

/// Step 1: the greatest length that a message may claim. It is 1 GiB, which is also the server's own limit.
pub const LONGEST_MESSAGE: usize = 1 << 30;

/// Step 1: one message from the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Which kind of message it is, such as `b'Z'`.
    pub tag: u8,
    /// All that follows the length.
    pub body: Bytes,
}

/// Step 2: where to connect, and as whom. It has no `Debug`, which would print the password.
#[derive(Clone)]
pub struct Target {
    /// Where the server listens.
    pub address: SocketAddr,
    /// The role to log in as.
    pub user: String,
    /// That role's password.
    pub password: String,
    /// Which of the server's databases to use.
    pub database: String,
}

impl Target {
    pub(crate) fn superuser(address: SocketAddr, password: &str) -> Self {
        Self { address, user: "postgres".into(), password: password.into(), database: "postgres".into() }
    }

    pub(crate) fn of(server: &Postgres) -> Self {
        Self::superuser(server.address(), server.password())
    }

    /// The same for pgweir. With no TLS, a proxy on the way can read what it is to act on.
    pub(crate) fn builder(&self) -> pgweir::Builder {
        let Self { address, user, password, database } = self;
        pgweir::Pool::builder(format!("postgres://{user}:{password}@{address}/{database}?sslmode=disable"))
            .ignore_environment()
    }
}

/// Step 3: the values of one row, as text. `None` is SQL's NULL.
pub type Row = Vec<Option<String>>;

/// Why a call failed. `?` makes one from a [`ServerError`], and from the errors of the socket, of `frontend`'s
/// encoders, of `ScramSha256`, of `try_get_i32` and its kin, and of `String::from_utf8`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Step 1: the server has closed the socket, or the connection was found broken earlier.
    #[error("the connection is closed")]
    Closed,
    /// Step 1: the server sent something that makes no sense here. The text says what.
    #[error("the server sent {0}")]
    Protocol(&'static str),
    /// Step 1: the socket failed. postgres-protocol reports its own failures in this way too.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Step 2: the server sent an ErrorResponse.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// Step 4: a count or a length does not fit in its field of the message.
    #[error("the request is too large to send")]
    TooLarge,
}

impl From<TryGetError> for Error {
    fn from(_: TryGetError) -> Self {
        Self::Protocol("a message that is too short for its fields")
    }
}

impl From<FromUtf8Error> for Error {
    fn from(_: FromUtf8Error) -> Self {
        Self::Protocol("text that is not UTF-8")
    }
}

/// Step 2: what an ErrorResponse says.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
pub struct ServerError {
    /// The *SQLSTATE*: five characters that name the kind of error, in whatever language the message is.
    pub code: String,
    /// The error in words.
    pub message: String,
    /// Step 5: whether the server is ending the session, and not just the statement.
    pub is_fatal: bool,
}

impl ServerError {
    /// Reads the body of an ErrorResponse. Each of its fields is a letter, some text and a zero byte.
    pub fn parse(body: &[u8]) -> Self {
        let field = |letter: u8| {
            let text = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[letter]));
            String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
        };
        Self { code: field(b'C'), message: field(b'M'), is_fatal: matches!(&*field(b'V'), "FATAL" | "PANIC") }
    }
}
