//! Mistakes in a setting or a call, which are found without harm to the connection.

use std::time::Duration;

use postgres_types::Type;

use super::{BoxError, Error};

/// The protocol counts parameters in 16 bits.
const MOST_PARAMETERS: usize = u16::MAX as usize;
/// The server drops a connection that sends a message of a gibibyte.
pub(crate) const LONGEST_MESSAGE: usize = (1 << 30) - (1 << 20);
/// The most bytes in a name, unless the server was compiled with another `NAMEDATALEN`.
pub(crate) const LONGEST_NAME: usize = 63;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadSetting {
    #[error("{0} must be more than zero")]
    Zero(&'static str),
    #[error("{0} must be more than zero; None switches it off")]
    ZeroForOff(&'static str),
    #[error("min_idle ({min_idle}) is more than max_size ({max_size})")]
    MinAboveMax { min_idle: usize, max_size: usize },
    #[error("keepalive ({keepalive:?}) would never come round, since max_lifetime is {max_lifetime:?}")]
    KeepaliveTooLate { keepalive: Duration, max_lifetime: Duration },
    #[error("{0:?} cannot be given as a session setting")]
    Reserved(String),
    #[error("the value of the session setting {0:?} contains a NUL character")]
    Nul(String),
    #[error("cannot start the pool's background thread: {0}")]
    NoThread(std::io::Error),
}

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
    #[error("a channel's name must have from 1 to {LONGEST_NAME} bytes, and one has {0}")]
    ChannelName(usize),
    #[error(
        "a notification that was sent as a test did not reach the listener; a pooler in transaction mode does \
         that, so listen through a pool that connects directly or in session mode"
    )]
    Deaf,
    #[error("no column {wanted}; the row has {available:?}")]
    NoSuchColumn { wanted: String, available: Vec<String> },
    #[error("the row has more than one column {0}; give each an alias, as in `b.id as b_id`, or read it by position")]
    RepeatedColumn(String),
    #[error("a tuple of {values} cannot be read from a row of {columns} column(s)")]
    TupleWidth { values: usize, columns: usize },
    #[error("the COPY TO STDOUT was run and its data discarded; use copy_out")]
    StrayCopyOut,
    #[error("COPY FROM STDIN must be run with copy_in")]
    StrayCopyIn,
    #[error("the statement was run, but it is not a {0}")]
    NotCopy(&'static str),
    #[error("{0} needs a COPY with (FORMAT binary)")]
    NotBinary(&'static str),
    #[error("{0} column type(s) were given, and the rows of the COPY have another number of columns")]
    CopyWidth(usize),
    #[error("an earlier call on this {0} failed or was dropped, so it cannot go on")]
    Interrupted(&'static str),
    #[error(
        "a savepoint cannot have an isolation level, an access mode or settings, and a transaction is already open"
    )]
    OptionsInsideTransaction,
    #[error(
        "a transaction that SQL's BEGIN opened is still open, so commit() could not commit; write transaction() in \
         place of that BEGIN, or SAVEPOINT here"
    )]
    InsideRawTransaction,
    #[error("the transaction was prepared and is not committed yet; drop it, and run COMMIT PREPARED")]
    CommitAfterPrepare,
    #[error(
        "this would end the transaction and go on without its settings, so it was not sent; make the COMMIT or \
         ROLLBACK the end of a script, and send the rest in another call"
    )]
    OutlivesSettings,
    #[error("it left a transaction open")]
    HookLeftTransaction,
    #[error(
        "the call left a transaction open, so it was rolled back: each call on a Pool may get another \
         connection, so use pool.begin()"
    )]
    PoolCallLeftTransaction,
    #[error(
        "the call only set up a session, as SET and LISTEN do, and a Pool resets the session after each call; run it \
         on a lease from pool.acquire(), or use Builder::setting, a transaction's setting or pool.listen()"
    )]
    PoolCallHadNoEffect,
}

/// A value could not be turned into or out of its SQL type.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Conversion {
    #[error("cannot send parameter ${number} as {sql_type}: {source}")]
    Parameter { number: usize, sql_type: Type, source: BoxError },
    #[error("cannot read column {name:?} of type {sql_type}: {source}")]
    Column { name: String, sql_type: Type, source: BoxError },
}

/// Whether the protocol can carry this text.
pub(crate) fn check_text(sql: &str) -> Result<(), Error> {
    if sql.len() > LONGEST_MESSAGE {
        Err(Error::new(Misuse::TooLong))
    } else if sql.as_bytes().contains(&0) {
        Err(Error::new(Misuse::Nul))
    } else {
        Ok(())
    }
}

/// Whether the protocol can carry this many parameters.
pub(crate) fn check_parameter_limit(count: usize) -> Result<(), Error> {
    if count > MOST_PARAMETERS { Err(Error::new(Misuse::TooManyParameters(count))) } else { Ok(()) }
}
