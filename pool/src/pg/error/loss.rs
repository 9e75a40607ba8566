//! The ways in which a connection ends, and what each means for the request that was on it.

use std::io;
use std::sync::Arc;

use super::db_error::DbError;
use super::sqlstate::{ADMIN_SHUTDOWN, IDLE_IN_TRANSACTION_SESSION_TIMEOUT, IDLE_SESSION_TIMEOUT};

/// Why a connection can no longer be used.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Loss {
    #[error("the server ended the connection: {0}")]
    Dismissed(DbError),
    #[error("the server closed the connection")]
    HungUp,
    #[error("the connection failed: {0}")]
    Io(Arc<io::Error>),
    #[error("the server broke the PostgreSQL protocol with {0}")]
    Violation(#[from] Violation),
    #[error("the session could not be reset: {0}")]
    ResetFailed(DbError),
    #[error("a transaction could not be rolled back: {0}")]
    RollbackFailed(DbError),
    #[error("the statement ran out of time, and the server answered neither it nor its cancellation")]
    Silent,
    #[error("the connection was taken back, after reclaim_after or by close")]
    Severed,
    #[error("client_encoding was changed, and only UTF8 is supported")]
    Encoding,
    #[error("COPY FROM STDIN must be run with copy_in")]
    StrayCopy,
}

impl From<io::Error> for Loss {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::HungUp } else { Self::Io(Arc::new(error)) }
    }
}

impl Loss {
    pub fn cause(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Dismissed(error) | Self::ResetFailed(error) | Self::RollbackFailed(error) => Some(error),
            Self::Io(error) => Some(&**error),
            _ => None,
        }
    }

    /// Whether this is a goodbye as PostgreSQL itself sends one. A backend sends all its earlier
    /// replies first, so a reply that is missing proves that it never got that far.
    ///
    /// A pooler that shuts down may use the same code while the backend runs on. It does not name the
    /// function of PostgreSQL's that raised the error.
    pub fn is_backends_goodbye(&self) -> bool {
        let Self::Dismissed(error) = self else { return false };
        matches!(error.code(), ADMIN_SHUTDOWN | IDLE_SESSION_TIMEOUT | IDLE_IN_TRANSACTION_SESSION_TIMEOUT)
            && error.routine() == Some("ProcessInterrupts")
    }

    /// Whether a new connection would be likely to do better.
    pub fn is_accident(&self) -> bool {
        matches!(self, Self::Dismissed(_) | Self::HungUp | Self::Io(_) | Self::ResetFailed(_))
    }
}

/// What has become of a request if its connection is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Fate {
    #[default]
    #[error("the statement was not run")]
    NotRun,
    #[error("the transaction was not committed")]
    RolledBack,
    #[error("the outcome is unknown: the statement may or may not have been committed")]
    Unknown,
}

/// The server sent something that PostgreSQL would not.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("a message of type {:?} that claims to be {length} bytes long", char::from(*.tag))]
    TooLong { tag: u8, length: usize },
    #[error("an unexpected message of type {:?}", char::from(*.0))]
    Unexpected(u8),
    #[error("a malformed message")]
    Malformed,
}

/// The codecs report bad input as I/O errors.
impl From<io::Error> for Violation {
    fn from(_: io::Error) -> Self {
        Self::Malformed
    }
}
