//! The types that a column may have, and the Rust values that an application would pass for each.

use std::fmt;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::{BufMut, BytesMut};
use pgweir::BoxError;
use pgweir::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

/// Types that a migration might swap for each other. `mood` is an enum and `pair` a composite, one of each for each
/// schema. `positive` and `short` are domains.
pub const FAMILIES: [&[&str]; 10] = [
    &["int2", "int4", "int8", "numeric", "positive"],
    &["text", "citext", "varchar(8)", "char(8)"],
    &["timestamp", "timestamptz"],
    &["pair"],
    &["float4", "float8", "numeric", "int4"],
    &["json", "jsonb", "text"],
    &["text", "citext", "mood", "short"],
    &["timestamp", "timestamptz", "date", "text"],
    &["uuid", "bytea", "text"],
    &["bool", "int4", "int8", "text"],
];
pub const USER_DEFINED: [&str; 4] = ["mood", "pair", "positive", "short"];

/// A parameter.
#[derive(Clone)]
pub struct Value {
    pub rust: Rc<dyn ToSql + Sync>,
    /// The same as it would be written between quotes, or NULL.
    pub literal: Option<String>,
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rust.fmt(f)
    }
}

/// One value in each form that a parameter can take.
pub struct Sample {
    pub scalar: Value,
    pub null: Value,
    /// The value and a NULL.
    pub array: Value,
}

fn sample<T: ToSql + Sync + Clone + 'static>(value: T, literal: &str) -> Sample {
    let array = format!("{{\"{}\",NULL}}", literal.replace('\\', r"\\").replace('"', "\\\""));
    Sample {
        array: Value { rust: Rc::new(vec![Some(value.clone()), None]), literal: Some(array) },
        null: Value { rust: Rc::new(None::<T>), literal: None },
        scalar: Value { rust: Rc::new(value), literal: Some(literal.to_owned()) },
    }
}

/// The first two are valid for the type, and are what its tables start with.
pub fn samples(type_: &str) -> Vec<Sample> {
    fn shown<T: ToSql + Sync + Clone + ToString + 'static>(values: &[T]) -> Vec<Sample> {
        values.iter().map(|it| sample(it.clone(), &it.to_string())).collect()
    }
    fn listed<T: ToSql + Sync + Clone + 'static>(values: &[(T, &str)]) -> Vec<Sample> {
        values.iter().map(|(value, literal)| sample(value.clone(), literal)).collect()
    }
    let instant = |seconds: u64| UNIX_EPOCH + Duration::from_micros(seconds * 1_000_000 + 123_456);
    match type_ {
        "bool" => shown(&[true, false]),
        "int2" => shown(&[1i16, 2, -3]),
        "int4" => shown(&[1i32, 2, -3, 16_777_217]),
        "int8" => shown(&[1i64, 2, 5_000_000_000]),
        "float4" => shown(&[0.1f32, 2.0, 2.5]),
        "float8" => shown(&[0.1f64, 2.0, 0.1 + 0.2]),
        "numeric" => listed(&[(Cents(10), "0.10"), (Cents(200), "2.00")]),
        "text" | "citext" | "varchar(8)" | "char(8)" => {
            let strings = ["Sad", "sad", "SAD", "sad ", "2", "", "NULL", "é\"'\\,{", "longer than eight"];
            shown(&strings)
        }
        "timestamp" | "timestamptz" => listed(&[
            (instant(1_709_335_800), "2024-03-01 23:30:00.123456+00"),
            (instant(0), "1970-01-01 00:00:00.123456+00"),
        ]),
        "date" => listed(&[(Day(8_826), "2024-03-01"), (Day(-1), "1999-12-31")]),
        "json" | "jsonb" => {
            let documents = [serde_json::json!({"bb": 1, "c": ["é\"", null]}), 2.into(), "sad".into(), ().into()];
            shown(&documents)
        }
        "uuid" => shown(&[1, u128::MAX].map(uuid::Uuid::from_u128)),
        "bytea" => listed(&[(&b"\0\\\xff"[..], r"\x005cff"), (b"sad", r"\x736164"), (br"\x41", r"\x5c783431")]),
        "mood" => listed(&["sad", "happy", "angry"].map(|label| (Label(label), label))),
        "pair" => listed(&[(Pair(1, 2), "(1,2)"), (Pair(2, 1), "(2,1)")]),
        "positive" => listed(&[(Positive(1), "1"), (Positive(2), "2"), (Positive(-3), "-3")]),
        "short" => listed(&["Sad", "sad", "longer than eight"].map(|text| (Short(text.to_owned()), text))),
        _ => panic!("no samples of {type_}"),
    }
}

#[derive(Clone, Debug, ToSql)]
#[postgres(name = "positive")]
struct Positive(i32);

#[derive(Clone, Debug, ToSql)]
#[postgres(name = "short")]
struct Short(String);

/// Implements `ToSql` from a test of the type and a block that writes the value.
macro_rules! encode {
    ($name:ty, |$type_:ident| $accepts:expr, |$this:ident, $chosen:pat_param, $out:ident| $write:expr) => {
        impl ToSql for $name {
            fn to_sql(&$this, $chosen: &Type, $out: &mut BytesMut) -> Result<IsNull, BoxError> {
                $write;
                Ok(IsNull::No)
            }

            fn accepts($type_: &Type) -> bool {
                $accepts
            }

            to_sql_checked!();
        }
    };
}

#[derive(Clone, Debug)]
struct Cents(u16);
encode!(Cents, |type_| *type_ == Type::NUMERIC, |self, _, out| {
    // Two digits in base 10,000, the first of weight 0, positive, shown to two places.
    [2, 0, 0, 2, self.0 / 100, self.0 % 100 * 100].into_iter().for_each(|word| out.put_u16(word))
});

/// Days since the start of 2000.
#[derive(Clone, Debug)]
struct Day(i32);
encode!(Day, |type_| *type_ == Type::DATE, |self, _, out| { out.put_i32(self.0) });

/// Unlike a derived enum this leaves the check of labels to the server, since the pool may learn of one a second late.
#[derive(Clone, Debug)]
struct Label(&'static str);
encode!(Label, |type_| matches!(type_.kind(), Kind::Enum(_)), |self, _, out| { out.put_slice(self.0.as_bytes()) });

/// The fields `a` and `b` of a composite, wherever they are in it. Any other is NULL.
#[derive(Clone, Debug)]
struct Pair(i32, i32);
encode!(Pair, |type_| matches!(type_.kind(), Kind::Composite(_)), |self, type_, out| {
    let Kind::Composite(fields) = type_.kind() else { unreachable!() };
    out.put_u32(fields.len() as u32);
    for field in fields {
        out.put_u32(field.type_().oid());
        match field.name() {
            "a" => [4, self.0].into_iter().for_each(|word| out.put_i32(word)),
            "b" => [4, self.1].into_iter().for_each(|word| out.put_i32(word)),
            _ => out.put_i32(-1),
        }
    }
});
