//! One connection to PostgreSQL, on the codecs of `postgres-protocol`. It knows nothing of the pool.
//!
//! The task that awaits a query drives the socket. All progress is kept in the connection and none
//! in a future, so any future can be dropped at any await, and the next request tidies up.
//!
//! Each folder uses only those above it:
//!
//! | Folder | Job |
//! |---|---|
//! | [`clock`], [`log`] | the time, cheaply, and the log, safely |
//! | [`config`], `tls` | reading the connection string and the certificates |
//! | [`redact`], [`text`] | taking values out of text, and the little that is read from SQL |
//! | [`error`] | all that can go wrong, and keeping secrets out of it |
//! | [`wire`] | bytes, frames, and the list of replies that are owed |
//! | [`driver`] | one request at a time: what is open, waiting, cancelling, losing the connection |
//! | [`statements`] | from SQL and parameters to messages, and from messages to rows |
//! | [`reuse`] | what a borrower left behind, and how to undo it |
//! | [`query`] | `Connection`, which holds those three, and what users call on it |
//! | [`connect`] | making one |
//!
//! `docs/architecture.md` follows one query through them.

pub(crate) mod clock;
pub(crate) mod config;
pub(crate) mod connect;
pub(crate) mod driver;
pub(crate) mod error;
pub(crate) mod log;
pub(crate) mod query;
pub(crate) mod redact;
pub(crate) mod reuse;
pub(crate) mod statements;
pub(crate) mod text;
#[cfg(feature = "tls")]
pub(crate) mod tls;
pub(crate) mod wire;
