//! Reading rows into the user's own types.

use postgres_types::FromSqlOwned;

use crate::pg::error::Misuse;
use crate::{Connection, Error, Params, Row, ToStatement};

/// A type that can be made from a row.
///
/// Tuples of up to twelve values take the columns by position. With the feature `derive`,
/// `#[derive(pgweir::FromRow)]` takes them by the names of a struct's fields.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a row",
    note = "for a row of one column, use a tuple of one, as in `({Self},)`",
    note = "for a struct, use `#[derive(pgweir::FromRow)]`, which needs the feature `derive`"
)]
pub trait FromRow: Sized {
    /// Reads one row.
    ///
    /// # Errors
    /// If a column is missing or does not convert. [`Error::other`] wraps an error of your own.
    fn from_row(row: &Row) -> Result<Self, Error>;
}

macro_rules! tuples {
    ($($value:ident $index:tt),* ;) => {};
    ($($value:ident $index:tt),* ; $next:ident $next_index:tt $($rest:tt)*) => {
        /// The row must have exactly as many columns, so that one which is added in the middle is noticed.
        impl<$($value: FromSqlOwned,)* $next: FromSqlOwned> FromRow for ($($value,)* $next,) {
            fn from_row(row: &Row) -> Result<Self, Error> {
                if row.len() != $next_index + 1 {
                    return Err(Error::new(Misuse::TupleWidth { values: $next_index + 1, columns: row.len() }));
                }
                Ok(($(row.try_get($index)?,)* row.try_get($next_index)?,))
            }
        }

        tuples!($($value $index,)* $next $next_index; $($rest)*);
    };
}

tuples!(; A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);

impl Connection {
    /// Runs a statement and reads each of its rows into a `T`.
    ///
    /// # Errors
    /// As for [any call](Self#errors), and the first of [`FromRow::from_row`]. The statement has then run.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn query_as<T: FromRow>(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<Vec<T>, Error> {
        self.query(sql, params).await?.iter().map(T::from_row).collect()
    }

    /// Like [`query_one`](Self::query_one), with the row read into a `T` as by [`query_as`](Self::query_as).
    /// It has the errors and the cancel safety of both.
    pub async fn query_one_as<T: FromRow>(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<T, Error> {
        T::from_row(&self.query_one(sql, params).await?)
    }

    /// The same for [`query_opt`](Self::query_opt).
    pub async fn query_opt_as<T: FromRow>(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<Option<T>, Error> {
        self.query_opt(sql, params).await?.as_ref().map(T::from_row).transpose()
    }
}
