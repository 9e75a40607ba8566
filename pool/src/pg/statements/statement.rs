//! A prepared statement, and the two forms in which SQL can be given.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use postgres_types::{Kind, Oid, Type};

use super::types::placeholder;
use crate::pg::redact;

/// A prepared statement, from `prepare` or `prepare_cached`. It can be run on any connection of its pool.
///
/// The server parses it once on each connection and may reuse its plan, which makes a short query
/// about a third cheaper. In return it has PostgreSQL's rules for prepared statements: parameter
/// types and literals such as `'now'` are fixed when it is parsed, and so are the tables that its
/// names mean, until one of them is altered or `search_path` changes.
///
/// If a migration makes the server refuse it, it is prepared again. Inside a transaction, that first
/// refusal is an error.
///
/// It dereferences to its text.
#[derive(Clone)]
pub struct Statement(pub(super) Arc<Described>);

/// A statement's text, with what the server said about it.
pub(super) struct Described {
    pub sql: Arc<str>,
    /// The types that were given to `prepare_typed`.
    pub declared: Box<[Type]>,
    pub parameters: Box<[Type]>,
    pub columns: Arc<[Column]>,
    pub source: Source,
}

/// How a statement was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// The server has described it.
    Server,
    /// It is the pool's own, so nobody has asked for it to outlast a reset.
    Internal,
    /// By [`Statement::raw`].
    Raw { keep: bool },
}

/// One column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub(crate) name: Box<str>,
    pub(crate) sql_type: Type,
    pub(crate) table_oid: Oid,
    pub(crate) column_id: i16,
    /// A later column of the result has the same name.
    pub(crate) is_repeated: bool,
}

impl Column {
    pub(crate) fn unnamed(sql_type: Type) -> Self {
        Self { name: Box::default(), sql_type, table_oid: 0, column_id: 0, is_repeated: false }
    }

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
    /// One of the pool's own, which has no parameters and whose rows nobody reads.
    pub(crate) fn internal(sql: &str) -> Self {
        let (declared, parameters, columns) = Default::default();
        Self(Arc::new(Described { sql: sql.into(), declared, parameters, columns, source: Source::Internal }))
    }

    /// For a library that converts values itself, and so needs only the ids of their types. This takes no round
    /// trip: the statement is parsed when it first runs on a connection, and with `keep` it stays prepared there.
    ///
    /// Give each parameter as the bytes of its binary form, and read the rows with [`Row::raw`](crate::Row::raw).
    /// A stream of them looks up no type. Its [`columns`](Self::columns) are empty.
    pub fn raw(sql: &str, parameters: &[Oid], keep: bool) -> Self {
        let parameters: Box<[_]> =
            parameters.iter().map(|oid| Type::from_oid(*oid).unwrap_or_else(|| placeholder(*oid))).collect();
        let (declared, columns, source) = (parameters.clone(), Arc::default(), Source::Raw { keep });
        Self(Arc::new(Described { sql: sql.into(), declared, parameters, columns, source }))
    }

    /// The types of `$1`, `$2` and so on.
    pub fn params(&self) -> &[Type] {
        &self.0.parameters
    }

    /// The columns of its rows, as they were when it was prepared.
    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    pub(crate) fn returns_composite(&self) -> bool {
        self.columns().iter().map(Column::type_).any(holds_composite)
    }

    /// Roughly the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        self.len() + 64 * (self.params().len() + self.columns().len())
    }
}

/// A composite's fields can be renamed or swapped at any time, so a type that holds one is never remembered.
pub(super) fn holds_composite(sql_type: &Type) -> bool {
    match sql_type.kind() {
        Kind::Array(inner) | Kind::Domain(inner) | Kind::Range(inner) | Kind::Multirange(inner) => {
            holds_composite(inner)
        }
        other => matches!(other, Kind::Composite(_)),
    }
}

/// Shows the text with its literals masked.
impl fmt::Debug for Statement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Statement").field(&redact::literals(self)).finish()
    }
}

impl Deref for Statement {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.sql
    }
}

/// SQL as text, which is parsed afresh on each call, or a [`Statement`].
pub trait ToStatement: Sync {
    #[doc(hidden)]
    fn to_sql_source(&self) -> Sql<'_>;
}

/// Public only because [`ToStatement`] returns it. Other crates cannot name it.
#[derive(Clone, Copy, Debug)]
pub enum Sql<'sql> {
    Text(&'sql str),
    Prepared(&'sql Statement),
}

impl<'sql> Sql<'sql> {
    pub(crate) fn text(self) -> &'sql str {
        match self {
            Self::Text(text) => text,
            Self::Prepared(statement) => statement,
        }
    }

    pub(super) fn declared(self) -> &'sql [Type] {
        match self {
            Self::Text(_) => &[],
            Self::Prepared(statement) => &statement.0.declared,
        }
    }
}

impl ToStatement for str {
    fn to_sql_source(&self) -> Sql<'_> {
        Sql::Text(self)
    }
}

impl ToStatement for Statement {
    fn to_sql_source(&self) -> Sql<'_> {
        Sql::Prepared(self)
    }
}

macro_rules! through_deref {
    ($([$($generics:tt)*] $pointer:ty),*) => {$(
        impl<$($generics)*> ToStatement for $pointer {
            fn to_sql_source(&self) -> Sql<'_> {
                (**self).to_sql_source()
            }
        }
    )*};
}

through_deref!(
    [] String,
    [] Cow<'_, str>,
    [T: ToStatement + ?Sized] &T,
    [T: ToStatement + ?Sized] &mut T,
    [T: ToStatement + ?Sized] Box<T>,
    [T: ToStatement + Send + ?Sized] Arc<T>,
    [T: ToStatement + Send] LazyLock<T>
);
