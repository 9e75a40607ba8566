//! The rows of a result. They share the buffer that they were read into, and decode on demand.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use postgres_types::{FromSql, WrongType};
use sealed::Miss;

use super::statement::Column;
use crate::pg::driver::{Driver, Reply};
use crate::pg::error::{Conversion, Error, Misuse, Violation};
use crate::pg::wire::frame::HEADER_LENGTH;

/// One row of a result.
#[derive(Clone)]
pub struct Row {
    block: Arc<Block>,
    number: usize,
}

/// The rows that one read brought. Sharing all but a number makes a row cheap to make and to drop.
#[derive(Clone)]
struct Block {
    columns: Arc<[Column]>,
    /// Each row has a count, then each value after its length, which is -1 for NULL.
    messages: Bytes,
    /// Where each value's length is, row after row.
    starts: Vec<u32>,
}

/// Gives the rows of a block in order.
pub(crate) struct Rows {
    block: Arc<Block>,
    numbers: Range<usize>,
}

impl Rows {
    /// Checks whole DataRow messages against the columns, so that reading a value cannot go out of bounds.
    pub fn read(driver: &mut Driver, columns: &Arc<[Column]>, messages: Bytes, count: usize) -> Result<Self, Error> {
        Self::new(columns.clone(), messages, count).map_err(|violation| driver.lose(violation.into()))
    }

    /// All the rows of one of the connection's own queries.
    pub async fn read_all(driver: &mut Driver, columns: &Arc<[Column]>) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        while let Some(reply) = driver.next_reply().await? {
            if let Reply::Rows(messages, count) = reply {
                rows.extend(Self::read(driver, columns, messages, count)?);
            }
        }
        Ok(rows)
    }

    fn new(columns: Arc<[Column]>, messages: Bytes, count: usize) -> Result<Self, Violation> {
        let (mut starts, mut next) = (Vec::with_capacity((count * columns.len()).min(messages.len() / 4)), 0);
        for _ in 0..count {
            let end = next + 1 + length_at(&messages, next + 1).ok_or(Violation::Malformed)? as usize;
            index_values(&messages, next + HEADER_LENGTH..end, columns.len(), &mut starts)?;
            next = end;
        }
        Ok(Self { block: Arc::new(Block { columns, messages, starts }), numbers: 0..count })
    }
}

/// Notes where each value of one row starts, and checks that they fill the row exactly.
#[inline]
fn index_values(bytes: &[u8], row: Range<usize>, width: usize, starts: &mut Vec<u32>) -> Result<(), Violation> {
    let count = (width as u16).to_be_bytes();
    let mut next = row.start + count.len();
    for _ in 0..width {
        starts.push(next as u32);
        next += 4 + length_at(bytes, next).ok_or(Violation::Malformed)?.max(0) as usize;
    }
    if next == row.end && bytes[row].starts_with(&count) { Ok(()) } else { Err(Violation::Malformed) }
}

impl Iterator for Rows {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        self.numbers.next().map(|number| Row { block: self.block.clone(), number })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.numbers.size_hint()
    }
}

/// A column's position from 0, or its name.
pub trait RowIndex: sealed::Find {}

impl<T: sealed::Find + ?Sized> RowIndex for T {}

mod sealed {
    pub enum Miss {
        Absent,
        Repeated,
    }

    pub trait Find: std::fmt::Debug {
        fn find_in(&self, columns: &[super::Column]) -> Result<usize, Miss>;
    }
}

impl sealed::Find for usize {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Result<usize, Miss> {
        if *self < columns.len() { Ok(*self) } else { Err(Miss::Absent) }
    }
}

/// SQL folds unquoted names to lower case, so a name that differs only in case matches too.
impl sealed::Find for str {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Result<usize, Miss> {
        if let Some(exact) = columns.iter().position(|column| column.name() == self) {
            return if columns[exact].is_repeated { Err(Miss::Repeated) } else { Ok(exact) };
        }
        let mut alike = (0..columns.len()).filter(|index| columns[*index].name().eq_ignore_ascii_case(self));
        let first = alike.next().ok_or(Miss::Absent)?;
        alike.next().map_or(Ok(first), |_| Err(Miss::Repeated))
    }
}

impl<T: sealed::Find + ?Sized> sealed::Find for &T {
    #[inline]
    fn find_in(&self, columns: &[Column]) -> Result<usize, Miss> {
        T::find_in(self, columns)
    }
}

impl Row {
    /// A row of a binary `COPY`, which is laid out like the body of a DataRow.
    pub(crate) fn from_copy(columns: Arc<[Column]>, messages: Bytes) -> Result<Self, Violation> {
        let mut starts = Vec::with_capacity(columns.len());
        index_values(&messages, 0..messages.len(), columns.len(), &mut starts)?;
        Ok(Self { block: Arc::new(Block { columns, messages, starts }), number: 0 })
    }

    /// Gives the rows of one result the same columns, now that more is known of their types.
    pub(super) fn retype(rows: &mut [Self], columns: &Arc<[Column]>) {
        for neighbours in rows.chunk_by_mut(|one, other| Arc::ptr_eq(&one.block, &other.block)) {
            let block = Arc::new(Block { columns: columns.clone(), ..Block::clone(&neighbours[0].block) });
            neighbours.iter_mut().for_each(|row| row.block = block.clone());
        }
    }

    /// Its columns.
    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.block.columns
    }

    /// The number of columns.
    pub fn len(&self) -> usize {
        self.columns().len()
    }

    /// Whether it has no columns.
    pub fn is_empty(&self) -> bool {
        self.columns().is_empty()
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

    /// The value of a column, by position or by name.
    ///
    /// # Errors
    /// If no column or several have that name, or its type does not convert to `T`. NULL converts only to an `Option`.
    #[inline]
    pub fn try_get<'row, I: RowIndex, T: FromSql<'row>>(&'row self, index: I) -> Result<T, Error> {
        let position = index.find_in(self.columns()).map_err(|miss| self.explain(miss, &index))?;
        let Column { name, sql_type, .. } = &self.columns()[position];
        let value = if T::accepts(sql_type) {
            T::from_sql_nullable(sql_type, self.raw(position))
        } else {
            Err(WrongType::new::<T>(sql_type.clone()).into())
        };
        let blame = |source| Conversion::Column { name: name.to_string(), sql_type: sql_type.clone(), source };
        value.map_err(|source| Error::new(blame(source)))
    }

    /// The bytes of a column as the server sent them, or `None` for NULL.
    ///
    /// # Panics
    /// If the row has no such position.
    #[inline]
    pub fn raw(&self, position: usize) -> Option<&[u8]> {
        let Block { columns, messages, starts } = &*self.block;
        let start = starts[self.number * columns.len()..][..columns.len()][position] as usize;
        let length = usize::try_from(length_at(messages, start)?).ok()?;
        Some(&messages[start + 4..][..length])
    }

    #[cold]
    fn explain(&self, miss: Miss, index: &dyn fmt::Debug) -> Error {
        let (wanted, names) = (format!("{index:?}"), self.columns().iter().map(|column| column.name().to_owned()));
        Error::new(match miss {
            Miss::Absent => Misuse::NoSuchColumn { wanted, available: names.collect() },
            Miss::Repeated => Misuse::RepeatedColumn(wanted),
        })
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
        formatter.debug_map().entries(self.columns().iter().map(|column| (column.name(), column.type_()))).finish()
    }
}
