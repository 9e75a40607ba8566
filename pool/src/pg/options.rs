//! What a connection is told beyond its connection string.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Connection;
use crate::error::{BoxError, Error};

/// Whether statements stay prepared on the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PreparedStatements {
    /// `Named` when talking to PostgreSQL itself, and `Unnamed` behind a proxy such as PgBouncer.
    #[default]
    Auto,
    /// Parse each statement once per connection. A proxy must support this, as PgBouncer does from
    /// 1.21 with `max_prepared_statements`.
    Named,
    /// Remember only its types, and send its text with every run. Still one round trip.
    Unnamed,
}

pub(crate) type PasswordSource = Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;
pub(crate) type Hook = Arc<dyn for<'c> Fn(&'c mut Connection) -> BoxFuture<'c, Result<(), Error>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    /// Overrides the connection string's.
    pub connect_timeout: Option<Duration>,
    pub query_timeout: Option<Duration>,
    pub reset_session: bool,
    /// A user's first statement that provably never ran is sent again on a new socket, if the server
    /// gives one within this time.
    pub reopen_within: Option<Duration>,
    pub statement_cache: usize,
    pub prepared_statements: PreparedStatements,
    /// Sent at start-up, which makes them the values that a reset returns to.
    pub settings: Vec<(String, String)>,
    pub password: Option<PasswordSource>,
    pub after_connect: Option<Hook>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connect_timeout: None,
            query_timeout: None,
            reset_session: true,
            reopen_within: None,
            statement_cache: 256,
            prepared_statements: PreparedStatements::Auto,
            settings: Vec::new(),
            password: None,
            after_connect: None,
        }
    }
}
