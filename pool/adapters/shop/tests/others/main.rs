//! What `docs/with-others.md` says, against a real server and the real libraries.

mod actix;
mod clorinde;
mod diesel;
mod pgvector;
mod refinery;
mod sea_query;
mod support;
mod template;
