//! Mistakes in a call, which are found without harm to the connection.

use postgres_types::Type;

use crate::error::BoxError;

/// The protocol counts parameters in 16 bits.
const MOST_PARAMETERS: usize = u16::MAX as usize;
/// The server drops a connection that sends a message of a gibibyte.
pub(crate) const LONGEST_MESSAGE: usize = (1 << 30) - (1 << 20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("the statement takes {expected} parameter(s) but was given {given}")]
    ParameterCount { expected: usize, given: usize },
    #[error("{0} parameters are more than PostgreSQL's limit of 65535; pass an array, as in `= any($1)`")]
    TooManyParameters(usize),
    #[error("the statement or its parameters are longer than PostgreSQL's limit of 1 GiB")]
    TooLong,
    #[error("the SQL contains a NUL character")]
    Nul,
    #[error("no column {wanted}; the row has {available:?}")]
    NoSuchColumn { wanted: String, available: Vec<String> },
    #[error("the COPY TO STDOUT was run and its data discarded; use copy_out")]
    StrayCopyOut,
    #[error("COPY FROM STDIN must be run with copy_in")]
    StrayCopyIn,
    #[error("the statement was run, but it is not a {0}")]
    NotCopy(&'static str),
    #[error("send_row needs a COPY with (FORMAT binary)")]
    NotBinary,
    #[error("an earlier call on this {0} failed or was dropped, so it cannot go on")]
    Interrupted(&'static str),
    #[error("a savepoint cannot set an isolation level or access mode, and a transaction is already open")]
    OptionsInsideTransaction,
    #[error("it left a transaction open")]
    HookLeftTransaction,
}

/// A value could not be turned into or out of its SQL type.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Conversion {
    #[error("cannot send parameter ${number} as {sql_type}: {source}")]
    Parameter { number: usize, sql_type: Type, source: BoxError },
    #[error("cannot read column {name:?} of type {sql_type}: {source}")]
    Column { name: String, sql_type: Type, source: BoxError },
    #[error("the types of the statement's parameters changed after they were encoded")]
    TypesChanged,
}

/// Whether the protocol can carry this text.
pub(crate) fn check_text(sql: &str) -> Result<(), Misuse> {
    if sql.len() > LONGEST_MESSAGE {
        Err(Misuse::TooLong)
    } else if sql.as_bytes().contains(&0) {
        Err(Misuse::Nul)
    } else {
        Ok(())
    }
}

/// Whether the protocol can carry this many parameters.
#[inline]
pub(crate) fn check_parameter_limit(count: usize) -> Result<(), Misuse> {
    if count > MOST_PARAMETERS { Err(Misuse::TooManyParameters(count)) } else { Ok(()) }
}
