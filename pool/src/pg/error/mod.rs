//! The one error type. Its `Display` names the cause in full, and never a password or a value.

pub(crate) mod connect;
mod db_error;
mod loss;
mod mistakes;
mod secrets;
pub mod sqlstate;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use db_error::DbError;
pub(crate) use loss::{Fate, Loss, Violation};
pub(crate) use mistakes::{
    BadSetting, Conversion, LONGEST_MESSAGE, LONGEST_NAME, Misuse, check_parameter_limit, check_text,
};
pub(crate) use secrets::Secrets;

use super::config::ConfigError;
use connect::ConnectError;

/// Any error, as a password callback may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Anything that can go wrong in this crate. Match on [`kind`](Self::kind) or [`code`](Self::code).
///
/// Its [`source`](std::error::Error::source) is the server's [`DbError`], the conversion's own
/// error, or the I/O error, where there is one.
#[derive(Clone)]
pub struct Error(Arc<Problem>);

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection came free within `acquire_timeout`, or in time for the deadline of `within` or `until`.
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
    /// The statement or transaction may have been committed. The connection was lost, or a cancel
    /// arrived around the commit, or a lone `SELECT` ran with its values encoded for types that have changed.
    OutcomeUnknown,
    /// The statement was stopped by `query_timeout` or by the deadline of `within` or `until`, and was not committed.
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
    /// `commit` found that the transaction had failed, or that its own SQL had rolled it back.
    RolledBack,
    /// Notifications were lost. Those that follow will still arrive.
    MissedNotifications,
    /// It wraps an error of your own: see [`Error::other`].
    Other,
}

/// What the pool was doing when a caller ran out of time. Only the pool knows more of it than its text.
pub(crate) trait Shortage: Any + fmt::Display + fmt::Debug + Send + Sync {}

/// Displays a duration with no more digits than a reader needs.
pub(crate) struct Rounded(pub Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What is left of a deadline of one second would otherwise read "1000ms".
        let time = if (999_500..1_000_000).contains(&self.0.as_micros()) { Duration::from_secs(1) } else { self.0 };
        write!(formatter, "{:.*?}", usize::from((1..10).contains(&time.as_secs())), time)
    }
}

/// The size of the caller's own limit, if that was what was full.
struct FullLimit(Option<usize>);

impl fmt::Display for FullLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |most| write!(formatter, ", because the limit of limited({most}) was full"))
    }
}

const TOO_MANY: &str = "too many callers are waiting for a connection (max_waiters)";
const NO_ROOM: &str = "every caller is refused";
const CHANGED: &str = "the types of the statement's parameters have changed, and its values were sent for the old ones";
const DESCRIBED_FIRST: &str = "From now on the pool asks for its types first, so call it again";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("no connection within {}{}: {shortage}", Rounded(*.limit), FullLimit(*.full))]
    TimedOut { limit: Duration, full: Option<usize>, shortage: Arc<dyn Shortage> },
    #[error("{}{}: {shortage}", if *.full == Some(0) { NO_ROOM } else { TOO_MANY }, FullLimit(*.full))]
    QueueFull { full: Option<usize>, shortage: Arc<dyn Shortage> },
    #[error("min_idle connections were not open within {}: {shortage}", Rounded(*.limit))]
    NotFilled { limit: Duration, shortage: Arc<dyn Shortage> },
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
    #[error("the statement did not finish within {} of the call, counting the wait: {shortage}", Rounded(*.limit))]
    Deadline { limit: Duration, error: Option<DbError>, shortage: Arc<dyn Shortage> },
    #[error(
        "no answer on a new connection within {}. If that is time enough, then the server or the network is down, or \
         a pooler has no backend free: {shortage}",
        Rounded(*.limit)
    )]
    Unanswered { limit: Duration, shortage: Arc<dyn Shortage> },
    #[error("the commit was cancelled while it waited for a synchronous standby, so a failover could lose it")]
    Unreplicated(Option<DbError>),
    #[error("a cancel arrived just after a statement had ended; {}", Fate::Unknown)]
    LateCancel(DbError),
    #[error("{CHANGED}, so nothing that it did will be committed. {DESCRIBED_FIRST}")]
    TypesChanged,
    #[error(
        "{CHANGED}. It ran outside a transaction, so if it calls a function that writes, that was committed. \
         {DESCRIBED_FIRST}"
    )]
    RanWithOldTypes,
    #[error(transparent)]
    Misuse(#[from] Misuse),
    #[error(transparent)]
    Conversion(#[from] Conversion),
    #[error("the statement returned {0} rows where one was expected")]
    RowCount(u64),
    #[error("the transaction was rolled back, because a statement in it had failed or was a ROLLBACK")]
    RolledBack,
    #[error("{0} notifications were dropped, because too many were unread")]
    MissedNotifications(u64),
    #[error("statement {index} of the pipeline, counting from 0: {error}")]
    InPipeline { index: usize, error: Error },
    #[error("{0}")]
    Other(BoxError),
}

impl Error {
    /// There are no `From` impls for the private causes. They would keep the compiler from inferring
    /// the error type of a user's closure or async block.
    #[cold]
    pub(crate) fn new(problem: impl Into<Problem>) -> Self {
        Self(Arc::new(problem.into()))
    }

    /// Wraps an error of your own, so that an `after_connect` hook or a `FromRow` impl can return it.
    /// [`source`](std::error::Error::source) gives it back.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::new(Problem::Other(error.into()))
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        match self.problem() {
            Problem::TimedOut { .. } | Problem::NotFilled { .. } | Problem::Unanswered { .. } => ErrorKind::TimedOut,
            Problem::QueueFull { .. } => ErrorKind::QueueFull,
            Problem::Closed => ErrorKind::Closed,
            Problem::Config(_) | Problem::Setting(_) => ErrorKind::Config,
            Problem::Connect(_) => ErrorKind::Connect,
            Problem::Server(_) => ErrorKind::Server,
            Problem::Misuse(Misuse::StrayCopyOut | Misuse::NotCopy(_)) => ErrorKind::WrongMethod,
            Problem::Lost { loss: Loss::StrayCopy, .. } | Problem::Misuse(_) => ErrorKind::Usage,
            Problem::Lost { fate: Fate::Unknown, .. }
            | Problem::Unreplicated(_)
            | Problem::LateCancel(_)
            | Problem::RanWithOldTypes => ErrorKind::OutcomeUnknown,
            Problem::Lost { loss: Loss::Violation(_), .. } => ErrorKind::Protocol,
            Problem::Lost { .. } => ErrorKind::Disconnected,
            Problem::QueryTimeout { .. } | Problem::Deadline { .. } => ErrorKind::QueryTimeout,
            Problem::Conversion(_) | Problem::TypesChanged => ErrorKind::Conversion,
            Problem::RowCount(_) => ErrorKind::RowCount,
            Problem::RolledBack => ErrorKind::RolledBack,
            Problem::MissedNotifications(_) => ErrorKind::MissedNotifications,
            Problem::InPipeline { error, .. } => error.kind(),
            Problem::Other(_) => ErrorKind::Other,
        }
    }

    /// The SQLSTATE, if the server gave one. [`sqlstate`] has names for the common ones.
    pub fn code(&self) -> Option<&str> {
        self.as_db_error().map(DbError::code)
    }

    /// All that the server said, if it said anything.
    pub fn as_db_error(&self) -> Option<&DbError> {
        self.origin()?.downcast_ref()
    }

    /// How many rows there were, for [`ErrorKind::RowCount`].
    pub fn row_count(&self) -> Option<u64> {
        match self.problem() {
            Problem::RowCount(count) => Some(*count),
            _ => None,
        }
    }

    /// Which statement of a [`Pipeline`](crate::Pipeline) failed, counting from 0.
    pub fn pipeline_index(&self) -> Option<usize> {
        match self.problem() {
            Problem::InPipeline { index, .. } => Some(*index),
            _ => None,
        }
    }

    pub(crate) fn shortage(&self) -> Option<&dyn Shortage> {
        match self.problem() {
            Problem::TimedOut { shortage, .. }
            | Problem::NotFilled { shortage, .. }
            | Problem::Deadline { shortage, .. }
            | Problem::Unanswered { shortage, .. }
            | Problem::QueueFull { shortage, .. } => Some(&**shortage),
            Problem::InPipeline { error, .. } => error.shortage(),
            _ => None,
        }
    }

    pub(crate) fn problem(&self) -> &Problem {
        &self.0
    }

    pub(crate) fn is_from_server(&self) -> bool {
        self.kind() == ErrorKind::Server
    }

    /// Whether something that we remembered about the statement could be to blame.
    pub(crate) fn may_be_stale(&self) -> bool {
        match self.problem() {
            Problem::Server(error) => error.may_be_stale(),
            Problem::InPipeline { error, .. } => error.may_be_stale(),
            other => matches!(other, Problem::TypesChanged),
        }
    }
}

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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.as_db_error().map_or(self.origin()?, |error| error.as_source()))
    }
}

impl Error {
    /// The private types in between are skipped, so that one `downcast_ref` finds the cause.
    fn origin(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self.problem() {
            Problem::Server(error)
            | Problem::QueryTimeout { error, .. }
            | Problem::Deadline { error: Some(error), .. }
            | Problem::LateCancel(error)
            | Problem::Unreplicated(Some(error)) => Some(error),
            Problem::Lost { loss, .. } => loss.cause(),
            Problem::Connect(error) => error.cause(),
            Problem::Conversion(Conversion::Parameter { source, .. } | Conversion::Column { source, .. })
            | Problem::Other(source) => Some(&**source),
            Problem::InPipeline { error, .. } => error.origin(),
            _ => None,
        }
    }
}
