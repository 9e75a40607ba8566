//! A throwaway PostgreSQL and a fault proxy, for tests and benchmarks.
//!
//! - [`Postgres`] is a private server that leaves nothing behind, however its owner ends.
//! - [`Proxy`] stands between a client and a server and misbehaves as networks do.
//! - [`Pooler`] is a private [`PgBouncer`] or Pgpool-II.
//! - [`Authority`] makes TLS certificates.
//!
//! Nothing here knows of the pool, so the rig treats every client alike.

mod binaries;
mod certificates;
mod error;
mod pooler;
mod postgres;
mod proxy;
mod sandbox;

pub use binaries::binaries;
pub use certificates::{Authority, Identity};
pub use error::Error;
pub use pooler::{PgBouncer, Pooler};
pub use postgres::{Postgres, PostgresBuilder};
pub use proxy::{Chunk, Cut, Proxy, Side, Stall};
