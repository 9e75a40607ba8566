//! A PostgreSQL connection pool for tokio that is safe by default and says why it is empty.
//!
//! ```no_run
//! # async fn run() -> Result<(), pgweir::Error> {
//! let pool = pgweir::Pool::builder("postgres://app@localhost/shop").max_size(5).build()?;
//!
//! let row = pool.query_one("select $1::int4 + 1", &[&41i32]).await?;
//! assert_eq!(row.get::<_, i32>(0), 42);
//!
//! let mut transaction = pool.begin().await?;
//! transaction.execute("update stock set count = count - 1 where id = $1", &[&7i32]).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Pool`] and its [`Builder`]. A [`Lease`] is a borrowed [`Connection`], which has the
//! query methods. [`Pool::diagnose`] says why callers are waiting.
//!
//! # Features
//! | Feature | Adds |
//! |---|---|
//! | `tls` (default) | TLS, on rustls |
//! | `prometheus` | the `prometheus` module |
//! | `derive` | `#[derive(pgweir::FromRow)]` |
//! | `serde` | `Deserialize` for [`Builder`], for settings from a file or the environment |
//! | `with-uuid-1`, `with-chrono-0_4`, `with-time-0_3`, `with-jiff-0_2`, `with-serde_json-1` and others | the conversions of [`types`] with the same names |
//!
//! # The source
//! The crate `pgweir-engine` is the pool, for any kind of connection. The folder `pg` is one
//! connection to PostgreSQL. `connector.rs` joins them, `instruments` watches, and the files beside it form the public API.

mod advice;
mod batched;
mod builder;
mod client;
mod connector;
#[cfg(feature = "serde")]
mod deserialize;
mod from_row;
mod instruments;
mod investigation;
mod lease;
mod listener;
mod pg;
mod pool;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod request;
mod runtime;

pub use advice::Advice;
pub use batched::Batched;
pub use builder::{Builder, Validation};
pub use client::Client;
pub use from_row::FromRow;
pub use instruments::{Activity, Cause, Diagnosis, Holder, Metrics, Origin, Timings};
pub use investigation::{Blockage, Blocker, Caveat, Investigation, Lock};
pub use lease::Lease;
pub use listener::{ListenEvent, Listener};
pub use pg::driver::Notification;
pub use pg::error::{BoxError, DbError, Error, ErrorKind, sqlstate};
pub use pg::query::{
    CancelToken, Connection, CopyIn, CopyOut, IsolationLevel, Pipeline, RowStream, StatementResult, Transaction,
    TransactionBuilder,
};
pub use pg::statements::{Column, Params, PreparedStatements, Row, RowIndex, Statement, ToStatement};
#[cfg(feature = "derive")]
pub use pgweir_derive::FromRow;
pub use pgweir_engine::{QueueMode, QueueOrder, RetireReason, Status};
pub use pool::Pool;
/// Conversions between Rust's types and PostgreSQL's: the crate that tokio-postgres uses too.
pub use postgres_types as types;
