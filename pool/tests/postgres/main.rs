//! The pool and its connections against a real PostgreSQL.

mod bad_servers;
mod batched;
mod cancellation;
mod copy;
mod dead_peers;
mod instruments;
mod isolation;
mod pipelines;
mod queries;
mod settings;
mod shutdown;
mod statement_cache;
mod support;
mod transactions;
mod types;
