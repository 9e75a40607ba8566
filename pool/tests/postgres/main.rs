//! The pool and its connections against a real PostgreSQL.

mod bad_servers;
mod batched;
mod cancellation;
mod copy;
mod dead_peers;
mod differential;
mod draining;
mod hooks;
mod instruments;
mod isolation;
mod literals;
mod pipelines;
mod prepared;
mod queries;
mod reset;
mod round_trips;
mod runtimes;
mod secrets;
mod settings;
mod shutdown;
mod support;
mod text;
mod transactions;
mod types;
