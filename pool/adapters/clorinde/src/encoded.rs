//! A call's parameters. It may be [handed to a task](crate::call), which cannot borrow them, so it keeps their bytes.

use std::sync::Arc;

use bytes::BytesMut;
use pgweir::types::{BorrowToSql, Format, IsNull, ToSql, Type, to_sql_checked};
use pgweir::{BoxError, Statement};

#[derive(Debug)]
pub(crate) struct Encoded {
    sql_type: Type,
    format: Format,
    /// A failure is kept too, so that the connection reports it as it would any parameter's.
    bytes: Result<Option<BytesMut>, Arc<dyn std::error::Error + Send + Sync>>,
}

impl Encoded {
    pub fn all(statement: &Statement, params: impl IntoIterator<Item: BorrowToSql>) -> Vec<Self> {
        // Values that are too many are kept, for the connection to count.
        let types = statement.params().iter().chain(std::iter::repeat(&Type::UNKNOWN));
        params.into_iter().zip(types).map(|(value, sql_type)| Self::new(value.borrow_to_sql(), sql_type)).collect()
    }

    pub fn borrow(values: &[Self]) -> Vec<&(dyn ToSql + Sync)> {
        values.iter().map(|value| value as _).collect()
    }

    fn new(value: &dyn ToSql, sql_type: &Type) -> Self {
        let mut output = BytesMut::new();
        let is_null = value.to_sql_checked(sql_type, &mut output).map_err(Arc::from);
        let bytes = is_null.map(|is_null| matches!(is_null, IsNull::No).then_some(output));
        Self { sql_type: sql_type.clone(), format: value.encode_format(sql_type), bytes }
    }
}

impl ToSql for Encoded {
    fn to_sql(&self, sql_type: &Type, output: &mut BytesMut) -> Result<IsNull, BoxError> {
        if *sql_type != self.sql_type {
            return Err("its type has changed since the statement was prepared, so call it again".into());
        }
        let Some(bytes) = self.bytes.as_ref().map_err(Arc::clone)? else { return Ok(IsNull::Yes) };
        output.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.format
    }

    to_sql_checked!();
}
