//! The server over real HTTP, on real PostgreSQL.

mod admin;
mod binary;
#[cfg(feature = "external-tools")]
mod browser;
#[cfg(feature = "external-tools")]
mod external_tools;
#[cfg(feature = "external-tools")]
mod live_page;
mod routes;
mod support;
