//! Makes pgweir's connection and the wire track's look alike, so that a pool and its tests can run on either.

use std::time::Duration;

use futures_util::future::BoxFuture;
use pgweir::BoxError;
use pgweir::types::ToSql;

use crate::driver::AnyConnection;
use crate::wire::Target;
use crate::{Connection, Driver};

/// Opens a pool's connections.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub target: Target,
    /// `None` for pgweir's.
    pub driver: Option<Driver>,
}

impl Dialer {
    pub async fn connect(&self) -> Result<Box<dyn Session>, BoxError> {
        // Limiting a connect is the pool's work, so pgweir's own limit is put out of the way.
        const NO_LIMIT: Duration = Duration::from_secs(86_400);
        Ok(match self.driver {
            Some(driver) => Box::new((driver.connect)(&self.target).await?),
            None => Box::new(self.target.builder().connect_timeout(NO_LIMIT).connect().await?),
        })
    }
}

type Call<'call, T> = BoxFuture<'call, Result<T, BoxError>>;

/// The methods of [`Connection`], and what the tests and the lab need besides.
#[allow(missing_docs)]
pub trait Session: Send + Sync {
    /// Runs SQL, and returns the first value of its answer, if it has one.
    fn run<'call>(&'call mut self, sql: &'call str) -> Call<'call, Option<String>>;
    /// Runs a statement whose one parameter is a number.
    fn execute<'call>(&'call mut self, sql: &'call str, number: &'call (dyn ToSql + Sync)) -> Call<'call, ()>;
    fn backend_pid(&self) -> i32;
    fn is_closed(&self) -> bool;
    fn is_busy(&self) -> bool;
    fn in_transaction(&self) -> bool;
    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}

impl Session for pgweir::Connection {
    fn run<'call>(&'call mut self, sql: &'call str) -> Call<'call, Option<String>> {
        Box::pin(async { Ok(self.simple_query(sql).await?.first().and_then(|row| row.get(0))) })
    }

    fn execute<'call>(&'call mut self, sql: &'call str, number: &'call (dyn ToSql + Sync)) -> Call<'call, ()> {
        Box::pin(async move { Ok(self.execute(sql, &[number]).await.map(drop)?) })
    }

    fn backend_pid(&self) -> i32 {
        self.backend_pid()
    }

    fn is_closed(&self) -> bool {
        self.is_closed()
    }

    fn is_busy(&self) -> bool {
        self.is_busy()
    }

    fn in_transaction(&self) -> bool {
        self.in_transaction()
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(Self::close(*self))
    }
}

impl Session for AnyConnection {
    fn run<'call>(&'call mut self, sql: &'call str) -> Call<'call, Option<String>> {
        Box::pin(async { Ok(self.simple_query(sql).await?.into_iter().flatten().next().flatten()) })
    }

    fn execute<'call>(&'call mut self, sql: &'call str, number: &'call (dyn ToSql + Sync)) -> Call<'call, ()> {
        // These connections send values as text, and a number's `Debug` is its text.
        Box::pin(async move { Ok(self.query(sql, &[Some(&format!("{number:?}"))]).await.map(drop)?) })
    }

    fn backend_pid(&self) -> i32 {
        (**self).backend_pid()
    }

    fn is_closed(&self) -> bool {
        (**self).is_closed()
    }

    fn is_busy(&self) -> bool {
        (**self).is_busy()
    }

    fn in_transaction(&self) -> bool {
        (**self).in_transaction()
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        (*self).close()
    }
}

/// What a lease dereferences to: a [`Connection`] in the workshop's pools, and pgweir's own in pgweir.
#[allow(missing_docs)]
pub trait HasSession: 'static {
    fn session(&self) -> &(dyn Session + 'static);
    fn session_mut(&mut self) -> &mut (dyn Session + 'static);
}

impl HasSession for Connection {
    fn session(&self) -> &(dyn Session + 'static) {
        &*self.0
    }

    fn session_mut(&mut self) -> &mut (dyn Session + 'static) {
        &mut *self.0
    }
}

impl HasSession for pgweir::Connection {
    fn session(&self) -> &(dyn Session + 'static) {
        self
    }

    fn session_mut(&mut self) -> &mut (dyn Session + 'static) {
        self
    }
}
