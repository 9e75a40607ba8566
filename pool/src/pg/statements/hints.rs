//! What the whole pool remembers of the SQL that it has seen, so that a call needs no round trip to describe it.

use bytes::BytesMut;
use pgweir_engine::Mutex;
use postgres_types::Oid;

use super::arguments::{self, Params};
use super::lru::Lru;
use super::statement::{Sql, Statement, holds_composite};
use crate::pg::error::{Error, check_text};
use crate::pg::wire::send::NO_ARGUMENTS;

const MOST_STATEMENTS: usize = 4096;

/// Which statements stay prepared on the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PreparedStatements {
    /// SQL given as text is parsed on each call. A [`Statement`] stays prepared, unless there is a
    /// pooler such as PgBouncer in between.
    #[default]
    Auto,
    /// All SQL is treated as a [`Statement`], and stays prepared even behind a pooler. The pooler must
    /// support that, as PgBouncer does from 1.21 with `max_prepared_statements`.
    Named,
    /// Nothing stays prepared. This is for a pooler that goes unnoticed.
    Unnamed,
}

/// A statement with its parameters encoded, ready to be sent on any of the pool's connections.
pub(crate) struct Call {
    pub(super) target: Target,
    pub(super) arguments: BytesMut,
}

pub(super) enum Target {
    /// To be parsed afresh, with these types named.
    Text(Vec<Oid>),
    Prepared(Statement),
}

impl Call {
    /// For a statement whose types are known to be right, or are fixed.
    pub fn prepared(statement: &Statement, params: Params<'_>) -> Result<Self, Error> {
        let arguments = arguments::encode(statement.params(), params)?;
        Ok(Self { target: Target::Prepared(statement.clone()), arguments })
    }

    pub fn internal(statement: Statement) -> Self {
        Self { target: Target::Prepared(statement), arguments: NO_ARGUMENTS.into() }
    }

    /// The same call as text, to be parsed afresh with its parameters' types named.
    pub(super) fn into_text(self) -> Self {
        let Target::Prepared(statement) = &self.target else { return self };
        Self { target: Target::Text(statement.params().iter().map(|sql_type| sql_type.oid()).collect()), ..self }
    }

    pub fn statement(&self) -> Option<&Statement> {
        if let Target::Prepared(statement) = &self.target { Some(statement) } else { None }
    }

    pub fn size(&self) -> usize {
        self.arguments.len()
    }

    /// The arguments start with their count.
    pub(super) fn has_parameters(&self) -> bool {
        !self.arguments.starts_with(&[0, 0])
    }

    /// Given that both have the same text, whether one parse of it would serve both.
    pub fn can_share_parse_with(&self, other: &Self) -> bool {
        matches!((&self.target, &other.target), (Target::Text(own), Target::Text(others)) if own == others)
    }
}

pub(crate) struct Hints {
    pub(super) choice: PreparedStatements,
    statements: Mutex<Lru<()>>,
}

impl Hints {
    pub fn new(choice: PreparedStatements) -> Self {
        Self { choice, statements: Mutex::new(Lru::new(MOST_STATEMENTS)) }
    }

    /// Encodes a call from memory. `None` means that the server must describe the statement first.
    pub fn call(&self, sql: Sql<'_>, params: Params<'_>) -> Option<Call> {
        let prepared = |statement: &Statement| {
            let is_current = !statement.params().iter().any(holds_composite);
            is_current.then(|| Call::prepared(statement, params).ok())?
        };
        let (types, arguments) = match sql {
            Sql::Prepared(statement) => return prepared(statement),
            Sql::Text(text) if self.choice == PreparedStatements::Named => return prepared(&self.get(text)?),
            // Without a `$` it has no parameters, so there is nothing to ask about.
            Sql::Text(text) if params.is_empty() && !text.contains('$') => {
                check_text(text).ok()?;
                arguments::encode_by_hint(&[], &[])?
            }
            Sql::Text(text) => arguments::encode_by_hint(self.get(text)?.params(), params)?,
        };
        Some(Call { target: Target::Text(types), arguments })
    }

    pub(super) fn get(&self, sql: &str) -> Option<Statement> {
        Some(self.statements.lock().get(sql)?.0.clone())
    }

    pub(super) fn remember(&self, statement: &Statement) {
        self.statements.lock().insert(statement, (), drop);
    }

    pub(super) fn forget(&self, sql: &str) {
        self.statements.lock().remove(sql);
    }
}
