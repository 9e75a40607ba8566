//! A throwaway PostgreSQL and a fault proxy, for tests and benchmarks.
//!
//! - [`Postgres`] is a private server that leaves nothing behind, however its owner ends.
//! - [`Proxy`] stands between a client and a server and misbehaves as networks do.
//! - [`PgBouncer`] and [`Authority`] add a pooler and TLS certificates.
//!
//! Nothing here knows of the pool, so the rig treats every client alike.

mod binaries;
mod certificates;
mod error;
mod pgbouncer;
mod postgres;
mod proxy;
mod sandbox;

pub use binaries::binaries;
pub use certificates::{Authority, Identity};
pub use error::Error;
pub use pgbouncer::PgBouncer;
pub use postgres::{Postgres, PostgresBuilder};
pub use proxy::{Cut, Proxy, Stall};
