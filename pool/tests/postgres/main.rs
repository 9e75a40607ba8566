//! The pool and its connections against a real PostgreSQL.

mod bad_servers;
mod batched;
mod cancellation;
mod copy;
mod dead_peers;
mod deadlines;
mod differential;
mod draining;
mod errors;
mod holding;
mod hooks;
mod instruments;
mod investigation;
mod isolation;
mod listening;
mod literals;
mod overload;
mod owned;
mod pipelines;
mod prepared;
mod queries;
mod reset;
mod retries;
mod round_trips;
mod rows;
mod runtimes;
mod secrets;
#[cfg(all(feature = "derive", feature = "prometheus", feature = "serde"))]
mod service;
mod settings;
mod shutdown;
mod spans;
mod support;
mod text;
mod transactions;
mod types;
