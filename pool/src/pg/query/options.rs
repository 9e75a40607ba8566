//! What a connection is told beyond its connection string, and what it shares with the rest of its pool.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Connection;
use crate::pg::driver::Tracer;
use crate::pg::error::{BoxError, Error};
use crate::pg::statements::{Hints, PreparedStatements};
use crate::pg::wire::dial::Resolver;

pub(crate) type PasswordSource = Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;
pub(crate) type Hook = Arc<dyn for<'c> Fn(&'c mut Connection) -> BoxFuture<'c, Result<(), Error>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    /// Overrides the connection string's.
    pub connect_timeout: Option<Duration>,
    pub query_timeout: Option<Duration>,
    pub reset_session: bool,
    pub statement_cache: usize,
    pub prepared_statements: PreparedStatements,
    /// Sent at start-up, which makes them the values that a reset returns to.
    pub settings: Vec<(String, String)>,
    pub password: Option<PasswordSource>,
    pub resolver: Option<Resolver>,
    pub after_connect: Option<Hook>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connect_timeout: None,
            query_timeout: None,
            reset_session: true,
            statement_cache: 256,
            prepared_statements: PreparedStatements::Auto,
            settings: Vec::new(),
            password: None,
            resolver: None,
            after_connect: None,
        }
    }
}

/// One of these is shared by all the connections of a pool.
pub(crate) struct Context {
    pub options: Options,
    /// For each address, as in libpq. It also limits the pool's own work on an open connection.
    pub connect_timeout: Duration,
    pub hints: Arc<Hints>,
    pub tracer: Arc<dyn Tracer>,
}
