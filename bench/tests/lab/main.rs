//! The `pgweir-bench` binary, run as its users run it, on real PostgreSQL.

#[cfg(feature = "external-tools")]
mod browser;
mod commands;
mod live;
#[cfg(feature = "external-tools")]
mod live_page;
mod own_server;
mod reports;
#[cfg(feature = "peers")]
mod rivals;
mod scenarios;
mod support;
mod wait;
