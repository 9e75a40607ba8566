//! One row of a result. It shares the buffer that it was read into, and decodes on demand.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use postgres_types::{FromSql, WrongType};
use smallvec::SmallVec;

use super::statement::Column;
use super::usage::{Conversion, Misuse};
use super::wire::frame::Violation;
use crate::error::Error;

/// One row of a result.
#[derive(Clone)]
pub struct Row {
    columns: Arc<[Column]>,
    /// A count, then each value after its length, which is -1 for NULL.
    body: Bytes,
    /// Where each value's length is. Most rows are narrow enough for this not to allocate.
    starts: SmallVec<[u32; 8]>,
}

/// A column's position from 0, or its name.
pub trait RowIndex: fmt::Debug {
    /// Where the column is among these.
    fn find_in(&self, columns: &[Column]) -> Option<usize>;
}

impl RowIndex for usize {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Option<usize> {
        Some(*self).filter(|index| *index < columns.len())
    }
}

/// SQL folds unquoted names to lower case, so a name that differs only in case matches too.
impl RowIndex for str {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Option<usize> {
        let exact = columns.iter().position(|column| column.name() == self);
        exact.or_else(|| columns.iter().position(|column| column.name().eq_ignore_ascii_case(self)))
    }
}

impl<T: RowIndex + ?Sized> RowIndex for &T {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Option<usize> {
        T::find_in(self, columns)
    }
}

impl Row {
    /// Checks the body against the columns, so that reading a value cannot go out of bounds.
    #[inline]
    pub(crate) fn new(columns: Arc<[Column]>, body: Bytes) -> Result<Self, Violation> {
        let mut starts = SmallVec::with_capacity(columns.len());
        let mut next = 2;
        for _ in 0..columns.len() {
            starts.push(next as u32);
            next += 4 + length_at(&body, next).ok_or(Violation::Malformed)?.max(0) as usize;
        }
        if next != body.len() || body[..2] != (columns.len() as u16).to_be_bytes() {
            return Err(Violation::Malformed);
        }
        Ok(Self { columns, body, starts })
    }

    /// Its columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of columns.
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    /// Whether it has no columns.
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// The value of a column, by position or by name.
    ///
    /// # Panics
    /// If [`try_get`](Self::try_get) would return an error.
    #[inline]
    #[track_caller]
    pub fn get<'row, I: RowIndex, T: FromSql<'row>>(&'row self, index: I) -> T {
        match self.try_get(index) {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }

    /// The same, with an error if there is no such column or its type does not convert to `T`.
    /// NULL converts only to an `Option`.
    #[inline]
    pub fn try_get<'row, I: RowIndex, T: FromSql<'row>>(&'row self, index: I) -> Result<T, Error> {
        let Some(position) = index.find_in(&self.columns) else { return Err(self.no_such_column(&index)) };
        let Column { name, sql_type, .. } = &self.columns[position];
        let value = if T::accepts(sql_type) {
            T::from_sql_nullable(sql_type, self.raw(position))
        } else {
            Err(WrongType::new::<T>(sql_type.clone()).into())
        };
        value.map_err(|source| Conversion::Column { name: name.to_string(), sql_type: sql_type.clone(), source }.into())
    }

    #[inline]
    fn raw(&self, position: usize) -> Option<&[u8]> {
        let start = self.starts[position] as usize;
        let length = usize::try_from(length_at(&self.body, start)?).ok()?;
        Some(&self.body[start + 4..][..length])
    }

    #[cold]
    fn no_such_column(&self, index: &dyn fmt::Debug) -> Error {
        let available = self.columns.iter().map(|column| column.name().to_owned()).collect();
        Misuse::NoSuchColumn { wanted: format!("{index:?}"), available }.into()
    }
}

#[inline]
fn length_at(body: &[u8], start: usize) -> Option<i32> {
    body.get(start..)?.first_chunk().copied().map(i32::from_be_bytes)
}

/// Shows the columns and not the values.
impl fmt::Debug for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Row ")?;
        formatter.debug_map().entries(self.columns.iter().map(|column| (column.name(), column.type_()))).finish()
    }
}
