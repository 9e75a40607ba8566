//! A PostgreSQL connection pool for tokio that is safe by default and says why it is empty.
//!
//! ```no_run
//! # async fn run() -> Result<(), pgweir::Error> {
//! let pool = pgweir::Pool::builder("postgres://app@localhost/shop").max_size(5).build()?;
//!
//! let row = pool.query_one("select $1::int4 + 1", &[&41i32]).await?;
//! assert_eq!(row.get::<_, i32>(0), 42);
//!
//! let mut lease = pool.acquire().await?;
//! let mut transaction = lease.transaction().await?;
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
//! | `serde` | `Deserialize` for [`Builder`], for settings from a file or the environment |
//! | `with-uuid-1`, `with-chrono-0_4`, `with-time-0_3`, `with-jiff-0_2`, `with-serde_json-1` and others | the conversions of [`types`] with the same names |
//!
//! # The source
//! `engine` is the pool, for any kind of connection. `pg` is one connection to PostgreSQL. Neither
//! imports the other. The files beside this one join them and form the public API.

mod advice;
mod batched;
mod builder;
mod client;
mod connector;
#[cfg(feature = "serde")]
mod deserialize;
mod engine;
mod error;
mod lease;
mod pg;
mod platform;
mod pool;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod time;

/// Conversions between Rust's types and PostgreSQL's: the crate that tokio-postgres uses too.
pub use postgres_types as types;

pub use advice::Advice;
pub use batched::Batched;
pub use builder::Builder;
pub use client::Client;
pub use engine::diagnosis::{Cause, Diagnosis};
pub use engine::holder::{Activity, Holder};
pub use engine::metrics::{Metrics, RetireReason, Status};
pub use engine::settings::Validation;
pub use engine::timings::Timings;
pub use error::{BoxError, Error, ErrorKind};
pub use lease::Lease;
pub use pg::cancel::CancelToken;
pub use pg::connection::Connection;
pub use pg::db_error::DbError;
pub use pg::options::PreparedStatements;
pub use pg::query::copy::{CopyIn, CopyOut};
pub use pg::query::notification::Notification;
pub use pg::query::pipeline::{Pipeline, StatementResult};
pub use pg::query::stream::RowStream;
pub use pg::query::transaction::{IsolationLevel, Transaction, TransactionBuilder};
pub use pg::row::{Row, RowIndex};
pub use pg::statement::{Column, Params, Statement};
pub use pool::Pool;
