//! What a statement gave, in a form that can be compared between two drivers and two databases.

use fallible_iterator::FallibleIterator;
use pgweir::types::{FromSql, Kind, Type};
use pgweir::{BoxError, ErrorKind};

use crate::hints::is_wrong_hint;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The rows, sorted, and the count of those affected. Most methods give only one of the two.
    Done { rows: Option<Vec<String>>, count: Option<u64> },
    /// The server's SQLSTATE.
    Failed(String),
    /// The driver would not convert a parameter to the type that the server wants.
    Refused,
    /// pgweir found that its hint was wrong, which it may do once for a text.
    WrongHint,
    /// Anything else, which is never right.
    Broken(String),
}

impl Answer {
    pub const NOTHING: Answer = Answer::Done { rows: None, count: None };

    pub fn of_rows(rows: &[pgweir::Row], count: Option<u64>) -> Answer {
        let show = |row: &pgweir::Row| {
            let columns = row.columns().iter().enumerate();
            columns.map(|(index, column)| cell(column.name(), column.type_(), row.try_get(index))).collect()
        };
        Answer::done(rows.iter().map(show).collect(), count)
    }

    pub fn done(mut rows: Vec<String>, count: Option<u64>) -> Answer {
        rows.sort();
        Answer::Done { rows: Some(rows), count }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Answer::Done { .. })
    }

    /// Whether all that pgweir's answer says is as in the oracle's, which says everything.
    pub fn agrees_with(&self, oracles: &Answer) -> bool {
        match (self, oracles) {
            (Answer::Done { rows, count }, Answer::Done { rows: all_rows, count: full_count }) => {
                (rows.is_none() || rows == all_rows) && (count.is_none() || count == full_count)
            }
            (Answer::Broken(_), _) => false,
            _ => self == oracles,
        }
    }
}

impl From<pgweir::Error> for Answer {
    fn from(error: pgweir::Error) -> Answer {
        match (error.kind(), error.code()) {
            _ if is_wrong_hint(&error) => Answer::WrongHint,
            (ErrorKind::Server, Some(code)) => Answer::Failed(code.to_owned()),
            (ErrorKind::Conversion, _) => Answer::Refused,
            _ => Answer::Broken(error.to_string()),
        }
    }
}

impl From<tokio_postgres::Error> for Answer {
    fn from(error: tokio_postgres::Error) -> Answer {
        let is_wrong_type = std::error::Error::source(&error).is_some_and(|it| it.is::<pgweir::types::WrongType>());
        match error.code() {
            Some(code) => Answer::Failed(code.code().to_owned()),
            None if is_wrong_type => Answer::Refused,
            None => panic!("the oracle broke: {error:?}"),
        }
    }
}

pub fn cell(name: &str, type_: &Type, value: Result<Shown, impl std::fmt::Display>) -> String {
    let value = value.map_or_else(|error| error.to_string(), |shown| shown.0);
    format!("{name} {}.{} = {value}; ", type_.schema(), type_.name())
}

/// Any value, as its bytes. Arrays and composites are taken apart, by the driver's idea of their type: that shows
/// stale fields, and leaves out the ids of types, which differ between databases.
pub struct Shown(String);

impl FromSql<'_> for Shown {
    fn from_sql(type_: &Type, raw: &[u8]) -> Result<Shown, BoxError> {
        let show = |type_, raw| Shown::from_sql_nullable(type_, raw).map(|shown| shown.0);
        Ok(Shown(match type_.kind() {
            Kind::Array(element) => {
                let array = postgres_protocol::types::array_from_sql(raw)?;
                let elements: Vec<_> = array.values().collect()?;
                let shown = elements.into_iter().map(|raw| Ok(Shown::from_sql_nullable(element, raw)?.0));
                format!("[{}]", shown.collect::<Result<Vec<_>, BoxError>>()?.join(", "))
            }
            Kind::Composite(fields) => {
                let (mut rest, mut shown) = (&raw[4..], Vec::new());
                for field in fields {
                    // Each field starts with the id of its type.
                    rest = rest.get(4..).ok_or("a field is missing")?;
                    let length = i32::from_be_bytes(rest.split_off(..4).unwrap().try_into()?);
                    let value = usize::try_from(length).ok().and_then(|length| rest.split_off(..length));
                    shown.push(format!("{}: {}", field.name(), show(field.type_(), value)?));
                }
                format!("({}){}", shown.join(", "), rest.escape_ascii())
            }
            _ => format!("'{}'", raw.escape_ascii()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Shown, BoxError> {
        Ok(Shown("NULL".to_owned()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
