//! The server over real HTTP, on real PostgreSQL.

mod admin;
mod binary;
#[cfg(feature = "external-tools")]
mod external_tools;
mod routes;
mod support;
