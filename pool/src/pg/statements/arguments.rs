//! Encodes a statement's parameters: their formats and then their values, as a Bind message has them.
//!
//! A Rust value can be encoded only for a given SQL type, and only the server knows the types. To
//! ask it takes a round trip. So for SQL given as text, the types that it had last time serve as a
//! *hint*. A migration or another `search_path` can make a hint wrong, and each kind of value is
//! sent in a way that keeps its meaning even then:
//!
//! | Value | How it is sent | If the hint is wrong |
//! |---|---|---|
//! | numbers, `bool`, `uuid`, `date` and the like | in binary, with its type named | the server casts it, or refuses |
//! | strings, JSON, enums, NULL, and a time that suits both kinds of timestamp | as text, with its type left open | the server reads it as the type that it infers now |
//! | anything else | not by hint: the server is asked first | |

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike};
use fallible_iterator::FallibleIterator;
use postgres_protocol::types::{array_from_sql, timestamp_from_sql};
use postgres_types::{Format, IsNull, Kind, Oid, ToSql, Type};

use crate::pg::error::{Conversion, Error, LONGEST_MESSAGE, Misuse, check_parameter_limit};

/// The parameters of a statement, as in `&[&id, &name]`.
pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// In a Parse message, this leaves a parameter's type for the server to infer.
const OPEN: Oid = 0;
const LENGTH_SIZE: usize = size_of::<i32>();
/// PostgreSQL counts time from the year 2000.
const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;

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

/// Encodes values for types that may be out of date. Returns the types to name in the Parse too.
///
/// `None` means that the server must be asked. A real mistake in the values is then met again, and reported.
pub(super) fn encode_by_hint(hint: &[Type], values: Params<'_>) -> Option<(Vec<Oid>, BytesMut)> {
    if hint.len() != values.len() {
        return None;
    }
    let (mut named, mut output) = (vec![OPEN; hint.len()], BytesMut::with_capacity(32 * values.len() + 4));
    // Each format starts as text, which is zero.
    output.put_u16(values.len() as u16);
    output.put_bytes(0, 2 * values.len());
    output.put_u16(values.len() as u16);
    for (index, (value, sql_type)) in values.iter().zip(hint).enumerate() {
        let start = output.len() + LENGTH_SIZE;
        let is_null = matches!(put_value(*value, sql_type, index, &mut output).ok()?, IsNull::Yes);
        if is_null || matches!(value.encode_format(sql_type), Format::Text) {
            continue;
        }
        if needs_its_type_named(*value, sql_type)? {
            named[index] = sql_type.oid();
            output[2 * index + 3] = 1;
        } else if !is_its_own_text(sql_type) {
            let binary = output.split_off(start);
            put_as_text(sql_type, &binary, &mut output)?;
            set_length(&mut output, start).ok()?;
        }
    }
    Some((named, output))
}

/// Whether a value goes in binary with its type named, or as text. `None` if neither is known to be safe.
///
/// A Rust type such as `i32` stands for one SQL type, so to name that type says just what the value
/// means. Other values suit several types, and the only way to find out is to try them.
fn needs_its_type_named(value: &dyn ToSql, hint: &Type) -> Option<bool> {
    let (element, is_array) = if let Kind::Array(element) = hint.kind() { (element, true) } else { (hint, false) };
    let also_suits =
        |scalar, array| value.to_sql_checked(if is_array { array } else { scalar }, &mut BytesMut::new()).is_ok();
    // A dynamic value from a query builder takes any type, and may write other bytes for each.
    let takes_anything = match *element {
        Type::FLOAT8 => also_suits(&Type::FLOAT4, &Type::FLOAT4_ARRAY),
        _ => also_suits(&Type::FLOAT8, &Type::FLOAT8_ARRAY),
    };
    let has_one_meaning = match *element {
        _ if takes_anything => return None,
        Type::TIMESTAMP => !also_suits(&Type::TIMESTAMPTZ, &Type::TIMESTAMPTZ_ARRAY),
        Type::TIMESTAMPTZ => !also_suits(&Type::TIMESTAMP, &Type::TIMESTAMP_ARRAY),
        Type::BOOL | Type::CHAR | Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8 => {
            true
        }
        Type::NUMERIC | Type::UUID | Type::DATE | Type::TIME | Type::INTERVAL | Type::BYTEA | Type::INET => true,
        _ => false,
    };
    // Nearly every type can be assigned to a string. That need not give the string that the value itself would write.
    if has_one_meaning && also_suits(&Type::TEXT, &Type::TEXT_ARRAY) { None } else { Some(has_one_meaning) }
}

/// Whether its binary form and its text form are the same bytes, and are read alike. A `name` that is too
/// long is refused in binary, but as text it is cut short.
fn is_its_own_text(sql_type: &Type) -> bool {
    matches!(*sql_type, Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON)
        || matches!((sql_type.kind(), sql_type.name()), (Kind::Enum(_), _) | (Kind::Simple, "citext"))
}

/// `None` for a type or a value that has no text form here.
fn put_as_text(sql_type: &Type, binary: &[u8], output: &mut BytesMut) -> Option<()> {
    match (sql_type, sql_type.kind()) {
        _ if is_its_own_text(sql_type) => output.put_slice(binary),
        // It starts with the version of its format.
        (&Type::JSONB, _) => output.put_slice(binary.strip_prefix(&[1])?),
        // Written in UTC with a `Z`, which `timestamptz` obeys and `timestamp` ignores. Both then hold
        // just what the binary form would have given them.
        (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => {
            let micros = timestamp_from_sql(binary).ok()?.checked_add(MICROS_FROM_1970_TO_2000)?;
            let time = DateTime::from_timestamp_micros(micros).filter(|time| (1..=9999).contains(&time.year()))?;
            write!(output, "{time:?}").ok()?;
        }
        (_, Kind::Array(element)) => put_array_as_text(element, binary, output)?,
        _ => return None,
    }
    Some(())
}

/// Writes `{"a","b"}`. That form has one dimension, which starts at 1. It has no safe way to write a
/// NULL, since a server with `array_nulls` off reads the word as a string.
fn put_array_as_text(element: &Type, binary: &[u8], output: &mut BytesMut) -> Option<()> {
    let array = array_from_sql(binary).ok()?;
    if !array.dimensions().enumerate().all(|(depth, dimension)| Ok(depth == 0 && dimension.lower_bound == 1)).ok()? {
        return None;
    }
    let (mut values, mut text) = (array.values().enumerate(), BytesMut::new());
    output.put_u8(b'{');
    while let Some((index, value)) = values.next().ok()? {
        output.put_slice(if index == 0 { b"" } else { b"," });
        text.clear();
        put_as_text(element, value?, &mut text)?;
        output.put_u8(b'"');
        for &byte in &text {
            if byte == b'"' || byte == b'\\' {
                output.put_u8(b'\\');
            }
            output.put_u8(byte);
        }
        output.put_u8(b'"');
    }
    output.put_u8(b'}');
    Some(())
}
