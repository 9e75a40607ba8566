//! The `pgweir-bench` binary, run as its users run it, on real PostgreSQL.

mod commands;
mod own_server;
mod reports;
#[cfg(feature = "peers")]
mod rivals;
mod scenarios;
mod support;
mod wait;
