//! The one error type. Its `Display` names the cause in full, and never a password or a parameter.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::builder::BadSetting;
use crate::engine::diagnosis::{Diagnosis, Rounded, Shortage};
use crate::pg::config::ConfigError;
use crate::pg::connect::error::ConnectError;
use crate::pg::db_error::DbError;
use crate::pg::loss::{Fate, Loss};
use crate::pg::mistakes::{Conversion, Misuse};

/// Any error, as a password callback may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Anything that can go wrong in this crate. Match on [`kind`](Self::kind) or [`code`](Self::code).
#[derive(Clone)]
pub struct Error(Arc<Problem>);

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection came free within `acquire_timeout`.
    TimedOut,
    /// `max_waiters` callers were already waiting.
    QueueFull,
    /// The pool has been closed.
    Closed,
    /// The connection string or a setting is wrong.
    Config,
    /// A connection could not be made.
    Connect,
    /// The server refused the statement. [`Error::code`] says why.
    Server,
    /// The connection was lost, and nothing that this call sent was committed.
    Disconnected,
    /// The connection was lost, and the statement or transaction may have been committed.
    OutcomeUnknown,
    /// The statement was cancelled on the server after `query_timeout`.
    QueryTimeout,
    /// The server broke the protocol, and nothing that this call sent was committed.
    Protocol,
    /// The call itself was wrong, as with too few parameters or a column that does not exist.
    Usage,
    /// A value could not be converted to or from its SQL type.
    Conversion,
    /// `query_one` or `query_opt` got the wrong number of rows. The statement did run.
    RowCount,
    /// A `COPY TO` was given to a query method, or a query to a copy method. The statement did run.
    WrongMethod,
    /// `commit` found that the transaction had failed, and rolled it back.
    RolledBack,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("no connection within {}: {shortage}", Rounded(*.limit))]
    TimedOut { limit: Duration, shortage: Arc<Shortage<Error>> },
    #[error("too many callers are waiting for a connection (max_waiters): {0}")]
    QueueFull(Arc<Shortage<Error>>),
    #[error("the pool is closed")]
    Closed,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Setting(#[from] BadSetting),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Server(DbError),
    #[error("{loss}; {fate}")]
    Lost { loss: Loss, fate: Fate },
    #[error("the statement was cancelled after query_timeout ({limit:?})")]
    QueryTimeout { limit: Duration, error: DbError },
    #[error(transparent)]
    Misuse(#[from] Misuse),
    #[error(transparent)]
    Conversion(#[from] Conversion),
    #[error("the statement returned {0} rows where one was expected")]
    RowCount(u64),
    #[error("the transaction was rolled back, because a statement in it had failed")]
    RolledBack,
    #[error("statement {index} of the pipeline, counting from 0: {error}")]
    InPipeline { index: usize, error: Error },
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        match self.problem() {
            Problem::TimedOut { .. } => ErrorKind::TimedOut,
            Problem::QueueFull(_) => ErrorKind::QueueFull,
            Problem::Closed => ErrorKind::Closed,
            Problem::Config(_) | Problem::Setting(_) => ErrorKind::Config,
            Problem::Connect(_) => ErrorKind::Connect,
            Problem::Server(_) => ErrorKind::Server,
            Problem::Misuse(Misuse::StrayCopyOut | Misuse::NotCopy(_)) => ErrorKind::WrongMethod,
            Problem::Lost { loss: Loss::StrayCopy, .. } | Problem::Misuse(_) => ErrorKind::Usage,
            Problem::Lost { fate: Fate::Unknown, .. } => ErrorKind::OutcomeUnknown,
            Problem::Lost { loss: Loss::Violation(_), .. } => ErrorKind::Protocol,
            Problem::Lost { .. } => ErrorKind::Disconnected,
            Problem::QueryTimeout { .. } => ErrorKind::QueryTimeout,
            Problem::Conversion(_) => ErrorKind::Conversion,
            Problem::RowCount(_) => ErrorKind::RowCount,
            Problem::RolledBack => ErrorKind::RolledBack,
            Problem::InPipeline { error, .. } => error.kind(),
        }
    }

    /// The SQLSTATE, if the server gave one, such as `23505` for a unique violation.
    pub fn code(&self) -> Option<&str> {
        self.as_db_error().map(DbError::code)
    }

    /// All that the server said, if it said anything.
    pub fn as_db_error(&self) -> Option<&DbError> {
        match self.problem() {
            Problem::Server(error) | Problem::QueryTimeout { error, .. } => Some(error),
            Problem::Lost { loss, .. } => loss.db_error(),
            Problem::Connect(error) => error.db_error(),
            Problem::InPipeline { error, .. } => error.as_db_error(),
            _ => None,
        }
    }

    /// Why the pool was empty, for [`ErrorKind::TimedOut`] and [`ErrorKind::QueueFull`].
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        self.shortage().map(|shortage| &*shortage.diagnosis)
    }

    /// For the same two, the last connect's error, if it failed.
    pub fn connect_error(&self) -> Option<&Self> {
        self.shortage()?.connect_error.as_ref()
    }

    /// Which statement of a [`Pipeline`](crate::Pipeline) failed, counting from 0.
    pub fn pipeline_index(&self) -> Option<usize> {
        match self.problem() {
            Problem::InPipeline { index, .. } => Some(*index),
            _ => None,
        }
    }

    fn shortage(&self) -> Option<&Shortage<Self>> {
        match self.problem() {
            Problem::TimedOut { shortage, .. } | Problem::QueueFull(shortage) => Some(shortage),
            _ => None,
        }
    }

    pub(crate) fn problem(&self) -> &Problem {
        &self.0
    }

    /// Whether it is a connect error that waiting will not cure.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.problem(), Problem::Connect(error) if error.permanent)
    }

    pub(crate) fn is_from_server(&self) -> bool {
        self.kind() == ErrorKind::Server
    }
}

macro_rules! from_problems {
    ($($source:ty),*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            #[cold]
            fn from(source: $source) -> Self {
                Self(Arc::new(source.into()))
            }
        }
    )*};
}

from_problems!(Problem, ConfigError, BadSetting, ConnectError, Misuse, Conversion);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

/// This is what `unwrap` and a `main` that returns an error print, so it reads like `Display`.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind())
    }
}

/// There is no `source`: the message has it all, and a reporter would print it twice.
impl std::error::Error for Error {}
