//! One trait for everything that can run a statement, and the same methods on [`Pool`].
//!
//! They are plain functions that return futures. `#[track_caller]` does nothing on an `async fn`,
//! and the borrowing line has to pass through every wrapper to be of any use.

use std::ops::DerefMut;
use std::sync::Arc;

use crate::{Connection, Error, ErrorKind, FromRow, Lease, Params, Pool, Row, ToStatement, Transaction};

/// Writes each method once, for the trait and for the pool. `$get` gives a connection, and `$pooled`
/// says whether that goes back to a pool as soon as the call ends.
macro_rules! query_methods {
    ($vis:vis ($($receiver:tt)*), $get:expr, $pooled:expr) => {
        query_methods! { @each $vis ($($receiver)*), $get, $pooled;
            query [] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Vec<Row>;
            query_one [] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Row;
            query_opt [] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Option<Row>;
            query_as [T: FromRow] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Vec<T>;
            query_one_as [T: FromRow] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> T;
            query_opt_as [T: FromRow] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Option<T>;
            execute [] (sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> u64;
            batch_execute [] (sql: &str) -> ();
        }
    };
    (@each $vis:vis ($($receiver:tt)*), $get:expr, $pooled:expr;) => {};
    (@each $vis:vis ($($receiver:tt)*), $get:expr, $pooled:expr;
        $name:ident [$($generics:tt)*] ($($argument:ident: $type:ty),*) -> $output:ty; $($rest:tt)*
    ) => {
        #[doc = concat!("See [`Connection::", stringify!($name), "`].")]
        ///
        /// # Errors
        /// As there. A pool can also fail to [acquire](Pool::acquire) a connection, and refuses a
        /// call that leaves a transaction open, or only sets up the session, as `SET` does.
        #[track_caller]
        $vis fn $name<$($generics)*>($($receiver)*, $($argument: $type),*) -> impl Future<Output = Result<$output, Error>> + Send {
            let connection = $get;
            async move {
                let mut connection = connection.await?;
                let outcome = Connection::$name(&mut connection, $($argument),*).await;
                // These two errors would tell the caller that the statement took effect.
                let has_run = |error: &Error| matches!(error.kind(), ErrorKind::RowCount | ErrorKind::WrongMethod);
                if $pooled && outcome.as_ref().err().is_none_or(has_run) {
                    connection.check_lasting_effect()?;
                }
                outcome
            }
        }

        query_methods! { @each $vis ($($receiver)*), $get, $pooled; $($rest)* }
    };
}

impl Pool {
    query_methods!(pub (&self), self.acquire(), true);
}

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
    /// Whether each call may get another connection, as on a pool.
    const IS_POOL: bool = false;

    /// The connection, for a transaction or a series of statements.
    ///
    /// # Errors
    /// For a pool, as for [`Pool::acquire`]. The others already have one.
    #[track_caller]
    fn connection(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send, Error>> + Send;

    query_methods!((&mut self), self.connection(), Self::IS_POOL);
}

/// Only for references, so that `pool.query` on a `Pool` always means the method that takes `&self`.
macro_rules! acquires {
    ($($pool:ty),*) => {$(
        impl Client for $pool {
            const IS_POOL: bool = true;

            fn connection(&mut self) -> impl Future<Output = Result<impl DerefMut<Target = Connection> + Send, Error>> + Send {
                self.acquire()
            }
        }
    )*};
}

acquires!(&Pool, &Arc<Pool>);

impl<T: Client> Client for &mut T {
    const IS_POOL: bool = T::IS_POOL;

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
