//! One connection to PostgreSQL, on the codecs of `postgres-protocol`. It knows nothing of pools.
//!
//! The task that awaits a query drives the socket. All progress lives in the [`Connection`] and
//! none in a future, so any future can be dropped at any await, and the next request tidies up.
//!
//! Read it in this order:
//!
//! 1. [`wire`]: bytes, frames, and the list of replies that the server owes.
//! 2. [`connection`]: the state. [`receive`] is the one place where replies are read.
//! 3. [`request`]: the one place where requests start, with the [`prelude`] in front of them.
//! 4. [`query`]: what users call.
//! 5. [`recover`]: what happens between one user and the next.
//! 6. [`config`], [`connect`] and `tls`: how a connection comes to be.

pub(crate) mod cache;
pub(crate) mod cancel;
pub(crate) mod config;
pub(crate) mod connect;
pub(crate) mod connection;
pub(crate) mod db_error;
pub(crate) mod loss;
pub(crate) mod monitor;
pub(crate) mod options;
pub(crate) mod prelude;
pub(crate) mod prepare;
pub(crate) mod query;
pub(crate) mod receive;
pub(crate) mod recover;
pub(crate) mod request;
pub(crate) mod row;
pub(crate) mod session;
pub(crate) mod statement;
#[cfg(feature = "tls")]
pub(crate) mod tls;
pub(crate) mod types;
pub(crate) mod usage;
pub(crate) mod wire;

pub(crate) use connection::Connection;
