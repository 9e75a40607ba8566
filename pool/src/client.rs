//! One trait for everything that can run a statement.
//!
//! Its methods are plain functions that return futures. `#[track_caller]` does nothing on an
//! `async fn`, and the borrowing line has to pass through every wrapper to be of any use.

use std::ops::DerefMut;

use crate::{Connection, Error, Lease, Params, Pool, Row, Transaction};

/// A [`Pool`], a [`Lease`], a [`Connection`] or a [`Transaction`], for functions that take any.
///
/// ```no_run
/// use pgweir::{Client, Error, Pool};
///
/// async fn stock(mut client: impl Client, id: i32) -> Result<i64, Error> {
///     client.query_one("select count from stock where id = $1", &[&id]).await?.try_get(0)
/// }
///
/// # async fn run(pool: Pool) -> Result<(), Error> {
/// stock(&pool, 7).await?;
/// let mut lease = pool.acquire().await?;
/// stock(&mut lease, 7).await?;
/// stock(&mut lease.transaction().await?, 7).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// Each method is as its namesake on [`Connection`].
pub trait Client: Send {
    /// The connection, for a transaction or a series of statements. A pool acquires one.
    #[track_caller]
    fn connection(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send, Error>> + Send;

    /// See [`Connection::query`].
    #[track_caller]
    fn query(&mut self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        let connection = self.connection();
        async move { connection.await?.query(sql, params).await }
    }

    /// See [`Connection::query_one`].
    #[track_caller]
    fn query_one(&mut self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Row, Error>> + Send {
        let connection = self.connection();
        async move { connection.await?.query_one(sql, params).await }
    }

    /// See [`Connection::query_opt`].
    #[track_caller]
    fn query_opt(&mut self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        let connection = self.connection();
        async move { connection.await?.query_opt(sql, params).await }
    }

    /// See [`Connection::execute`].
    #[track_caller]
    fn execute(&mut self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<u64, Error>> + Send {
        let connection = self.connection();
        async move { connection.await?.execute(sql, params).await }
    }

    /// See [`Connection::batch_execute`].
    #[track_caller]
    fn batch_execute(&mut self, sql: &str) -> impl Future<Output = Result<(), Error>> + Send {
        let connection = self.connection();
        async move { connection.await?.batch_execute(sql).await }
    }
}

/// Only for a reference, so that `pool.query` on a `Pool` always means the method that takes `&self`.
impl Client for &Pool {
    fn connection(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send, Error>> + Send {
        self.acquire()
    }
}

impl<T: Client> Client for &mut T {
    fn connection(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send, Error>> + Send {
        T::connection(self)
    }
}

macro_rules! already_connected {
    ($($holder:ty),*) => {$(
        impl Client for $holder {
            async fn connection(&mut self) -> Result<impl DerefMut<Target = Connection> + Send, Error> {
                let connection: &mut Connection = self;
                Ok(connection)
            }
        }
    )*};
}

already_connected!(Connection, Lease, Transaction<'_>);
