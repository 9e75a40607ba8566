//! The ways in which a connection ends, and what each means for the request that was on it.

use std::io;
use std::sync::Arc;

use super::db_error::DbError;
use super::wire::frame::Violation;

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
    #[error("the last user's session state could not be reset: {0}")]
    ResetFailed(DbError),
    #[error("a transaction could not be begun or rolled back: {0}")]
    TransactionControlFailed(DbError),
    #[error("the server answered neither the statement nor its cancellation after query_timeout")]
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
    pub fn db_error(&self) -> Option<&DbError> {
        match self {
            Self::Dismissed(error) | Self::ResetFailed(error) | Self::TransactionControlFailed(error) => Some(error),
            _ => None,
        }
    }

    /// Whether the backend itself ended the conversation, with all its earlier replies sent first.
    /// Only then does a missing reply prove anything. A proxy's errors have other codes.
    pub fn is_last_word(&self) -> bool {
        const TERMINATED: &str = "57P01";
        const IDLE_TOO_LONG: &str = "57P05";
        const IDLE_IN_TRANSACTION_TOO_LONG: &str = "25P03";
        match self {
            Self::Dismissed(error) => matches!(error.code(), TERMINATED | IDLE_TOO_LONG | IDLE_IN_TRANSACTION_TOO_LONG),
            Self::ResetFailed(_) | Self::TransactionControlFailed(_) => true,
            _ => false,
        }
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
