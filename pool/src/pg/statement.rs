//! A statement as the server described it, and the encoding of its parameters.

use std::ops::Deref;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use postgres_types::{Format, IsNull, Oid, ToSql, Type};

use super::mistakes::{Conversion, LONGEST_MESSAGE, Misuse, check_parameter_limit};
use super::session::Dialect;
use crate::error::Error;

/// The parameters of a statement, as in `&[&id, &name]`.
pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A statement's text with the types of its parameters and columns.
///
/// It dereferences to the text, so it can be passed wherever SQL is, on any connection.
#[derive(Clone, Debug)]
pub struct Statement(pub(crate) Arc<Described>);

#[derive(Debug)]
pub(crate) struct Described {
    pub sql: Arc<str>,
    /// `None` if it is parsed again for each run.
    pub name: Option<Box<str>>,
    pub parameters: Box<[Type]>,
    pub columns: Arc<[Column]>,
    pub dialect: Dialect,
}

/// One column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub(crate) name: Box<str>,
    pub(crate) sql_type: Type,
    pub(crate) table_oid: Oid,
    pub(crate) column_id: i16,
}

impl Column {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn type_(&self) -> &Type {
        &self.sql_type
    }

    /// The table that it comes straight from, if any.
    pub fn table_oid(&self) -> Option<Oid> {
        Some(self.table_oid).filter(|oid| *oid != 0)
    }

    /// Its number in that table.
    pub fn column_id(&self) -> Option<i16> {
        Some(self.column_id).filter(|id| *id != 0)
    }
}

impl Statement {
    /// The types of `$1`, `$2` and so on.
    pub fn params(&self) -> &[Type] {
        &self.0.parameters
    }

    /// The columns of its rows.
    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }
}

impl Deref for Statement {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.sql
    }
}

/// Writes the part of a Bind message that holds the parameters: their formats, then their values.
#[inline]
pub(crate) fn encode_parameters(types: &[Type], values: Params<'_>, output: &mut BytesMut) -> Result<(), Error> {
    check_count(types, values)?;
    output.put_u16(values.len() as u16);
    for (value, sql_type) in values.iter().zip(types) {
        output.put_i16(matches!(value.encode_format(sql_type), Format::Binary).into());
    }
    encode_values(types, values, output)
}

/// Writes a count and then each value after its length. A row of a binary `COPY` is the same.
#[inline]
pub(crate) fn encode_values(types: &[Type], values: Params<'_>, output: &mut BytesMut) -> Result<(), Error> {
    check_count(types, values)?;
    let first = output.len();
    output.put_u16(values.len() as u16);
    for (index, (value, sql_type)) in values.iter().zip(types).enumerate() {
        output.put_i32(-1);
        let start = output.len();
        match value.to_sql_checked(sql_type, output) {
            Ok(_) if output.len() - first > LONGEST_MESSAGE => return Err(Misuse::TooLong.into()),
            Ok(IsNull::Yes) => output.truncate(start),
            Ok(IsNull::No) => {
                let length = (output.len() - start) as u32;
                output[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
            Err(source) => {
                return Err(Conversion::Parameter { number: index + 1, sql_type: sql_type.clone(), source }.into());
            }
        }
    }
    Ok(())
}

#[inline]
fn check_count(types: &[Type], values: Params<'_>) -> Result<(), Misuse> {
    let (expected, given) = (types.len(), values.len());
    check_parameter_limit(given)?;
    if expected == given { Ok(()) } else { Err(Misuse::ParameterCount { expected, given }) }
}
