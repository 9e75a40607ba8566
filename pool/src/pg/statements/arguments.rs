//! Encodes a statement's parameters: their formats and then their values, as a Bind message has them.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::types::{
    array_from_sql, float4_from_sql, float8_from_sql, int2_from_sql, int4_from_sql, int8_from_sql,
};
use postgres_types::{Format, IsNull, Kind, ToSql, Type};

use crate::pg::error::{Conversion, Error, LONGEST_MESSAGE, Misuse, check_parameter_limit};

/// The parameters of a statement, as in `&[&id, &name]`.
pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

const LENGTH_SIZE: usize = size_of::<i32>();

/// Encodes values for exactly these types.
pub(crate) fn encode(types: &[Type], values: Params<'_>) -> Result<BytesMut, Error> {
    let mut output = BytesMut::with_capacity(32 * values.len() + 4);
    output.put_u16(values.len() as u16);
    for (value, sql_type) in values.iter().zip(types) {
        output.put_i16(matches!(value.encode_format(sql_type), Format::Binary).into());
    }
    encode_values(types, values, &mut output)?;
    Ok(output)
}

/// Writes a count and then each value after its length. A row of a binary `COPY` is the same.
pub(crate) fn encode_values(types: &[Type], values: Params<'_>, output: &mut BytesMut) -> Result<(), Error> {
    check_parameter_limit(values.len())?;
    if types.len() != values.len() {
        return Err(Error::new(Misuse::ParameterCount { expected: types.len(), given: values.len() }));
    }
    output.put_u16(values.len() as u16);
    for (index, (value, sql_type)) in values.iter().zip(types).enumerate() {
        put_value(*value, sql_type, index, output)?;
    }
    Ok(())
}

fn put_value(value: &dyn ToSql, sql_type: &Type, index: usize, output: &mut BytesMut) -> Result<IsNull, Error> {
    output.put_i32(-1);
    let start = output.len();
    let blame = |source| Error::new(Conversion::Parameter { number: index + 1, sql_type: sql_type.clone(), source });
    let is_null = value.to_sql_checked(sql_type, output).map_err(blame)?;
    match is_null {
        IsNull::Yes => output.truncate(start),
        IsNull::No => set_length(output, start)?,
    }
    Ok(is_null)
}

/// Fills in the length of the value that runs from `start` to the end.
fn set_length(output: &mut BytesMut, start: usize) -> Result<(), Error> {
    if output.len() > LONGEST_MESSAGE {
        return Err(Error::new(Misuse::TooLong));
    }
    let length = (output.len() - start) as u32;
    output[start - LENGTH_SIZE..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Encodes values for the types of a [hint](super::hints), which may be out of date. `None` if one does not convert.
///
/// Numbers, strings and JSON go as text. That reads the same in a wider or a related type, so the call
/// survives the usual migrations. The rest go in binary, which is exact and depends on no setting.
pub(super) fn encode_by_hint(hint: &[Type], values: Params<'_>) -> Option<BytesMut> {
    if hint.len() != values.len() {
        return None;
    }
    let mut output = BytesMut::with_capacity(32 * values.len() + 4);
    // Each format starts as text, which is zero.
    output.put_u16(values.len() as u16);
    output.put_bytes(0, 2 * values.len());
    output.put_u16(values.len() as u16);
    for (index, (value, sql_type)) in values.iter().zip(hint).enumerate() {
        let start = output.len() + LENGTH_SIZE;
        let is_null = matches!(put_value(*value, sql_type, index, &mut output).ok()?, IsNull::Yes);
        let is_binary = !is_null && matches!(value.encode_format(sql_type), Format::Binary);
        if is_binary && respell(sql_type, &mut output, start).is_none() {
            output[2 * index + 3] = 1;
        }
    }
    Some(output)
}

/// Turns the value that runs from `start` to the end from binary into text. `None` leaves it as it is.
fn respell(sql_type: &Type, output: &mut BytesMut, start: usize) -> Option<()> {
    fn replace(output: &mut BytesMut, start: usize, number: impl std::fmt::Debug) -> Option<()> {
        output.truncate(start);
        write!(output, "{number:?}").ok()
    }
    let binary = &output[start..];
    match *sql_type {
        Type::INT2 => replace(output, start, int2_from_sql(binary).ok()?)?,
        Type::INT4 => replace(output, start, int4_from_sql(binary).ok()?)?,
        Type::INT8 => replace(output, start, int8_from_sql(binary).ok()?)?,
        // Rust prints the fewest digits that read back as the same number.
        Type::FLOAT4 => replace(output, start, float4_from_sql(binary).ok().filter(|float| float.is_finite())?)?,
        Type::FLOAT8 => replace(output, start, float8_from_sql(binary).ok().filter(|float| float.is_finite())?)?,
        // It is JSON text behind the version of its format.
        Type::JSONB if binary.starts_with(&[1]) => {
            output.copy_within(start + 1.., start);
            output.truncate(output.len() - 1);
        }
        _ if is_string(sql_type) => {}
        _ if matches!(sql_type.kind(), Kind::Array(element) if is_string(element)) => {
            let text = spell_strings(binary)?;
            output.truncate(start);
            output.put_slice(text.as_bytes());
        }
        _ => return None,
    }
    set_length(output, start).ok()
}

/// Whether it is the same bytes in both forms. `name` is left out, since as text a long one would be cut short.
fn is_string(sql_type: &Type) -> bool {
    matches!(*sql_type, Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON)
        || matches!((sql_type.kind(), sql_type.name()), (Kind::Enum(_), _) | (Kind::Simple, "citext"))
}

/// Writes `{"a","b"}`. That form has one dimension, which starts at 1. It has no safe way to write a
/// NULL, since a server with `array_nulls` off reads the word as a string.
fn spell_strings(binary: &[u8]) -> Option<String> {
    let array = array_from_sql(binary).ok()?;
    let is_plain = array.dimensions().enumerate().all(|(depth, it)| Ok(depth == 0 && it.lower_bound == 1)).ok()?;
    let (mut values, mut text) = (is_plain.then(|| array.values())?, String::new());
    while let Some(value) = values.next().ok()? {
        write!(text, ",\"{}\"", str::from_utf8(value?).ok()?.replace('\\', r"\\").replace('"', "\\\"")).ok()?;
    }
    Some(format!("{{{}}}", text.trim_start_matches(',')))
}
