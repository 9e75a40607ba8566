//! One connection to PostgreSQL, on the codecs of `postgres-protocol`.
//!
//! The task that awaits a query drives the socket. All progress lives in the [`Connection`] and
//! none in a future, so any future can be dropped at any await, and the next request tidies up.
//!
//! | Part | Modules |
//! |---|---|
//! | bytes, frames, and the replies that are owed | [`wire`] |
//! | the state | [`connection`], [`session`], [`monitor`], [`options`] |
//! | sending | [`request`], [`prelude`], [`prepare`], [`cache`], [`statement`], [`types`], [`text`] |
//! | receiving | [`receive`], [`row`] |
//! | what users call | [`query`], [`cancel`] |
//! | from first to last | [`config`], [`connect`], `tls`, [`release`], [`close`] |
//! | errors | [`db_error`], [`loss`], [`mistakes`], [`redact`] |
//!
//! `docs/architecture.md` follows one query through them.

pub(crate) mod cache;
pub(crate) mod cancel;
pub(crate) mod close;
pub(crate) mod config;
pub(crate) mod connect;
pub(crate) mod connection;
pub(crate) mod db_error;
pub(crate) mod loss;
pub(crate) mod mistakes;
pub(crate) mod monitor;
pub(crate) mod options;
pub(crate) mod prelude;
pub(crate) mod prepare;
pub(crate) mod query;
pub(crate) mod receive;
pub(crate) mod redact;
pub(crate) mod release;
pub(crate) mod request;
pub(crate) mod row;
pub(crate) mod session;
pub(crate) mod statement;
pub(crate) mod text;
#[cfg(feature = "tls")]
pub(crate) mod tls;
pub(crate) mod types;
pub(crate) mod wire;

pub(crate) use connection::Connection;
