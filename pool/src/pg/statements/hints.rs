//! Saves the round trip that would ask for the types of a statement's parameters.
//!
//! A Rust value can be encoded only for a given SQL type, and only the server knows the types. So the types
//! that a text had last time serve as a *hint*. A migration or another `search_path` can make a hint wrong,
//! so it is always checked. The statement is sent with its types left open, and with a Describe. The server
//! infers what it would on a first call, and says so in the same round trip.
//!
//! By then the statement has run. So a hint is used only where a wrong one can be taken back: see [`Risk`].

use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;
use postgres_types::{Oid, Type};

use super::arguments::{self, Params};
use super::is_built_in;
use super::lru::Lru;
use super::statement::{Source, Sql, Statement, holds_composite};
use crate::pg::error::{Error, check_text};
use crate::pg::text;
use crate::pg::wire::outbox::NO_ARGUMENTS;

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

/// What a wrong hint would cost where a statement is about to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Risk {
    /// It commits before the check, so only a plain read may use its hint.
    Commits,
    /// It can be rolled back.
    RollsBack,
    /// The same in a pipeline, which keeps no values to encode again, and so fails even if they would have come
    /// out the same. Tenants with a schema each have their own enums, so only built-in types are hinted.
    FailsPipeline,
}

/// A statement with its parameters encoded, ready to be sent on any of the pool's connections.
pub(crate) struct Call {
    pub(super) target: Target,
    pub(super) arguments: BytesMut,
}

pub(super) enum Target {
    /// To be parsed afresh, with the types that the server has just named.
    Text(Vec<Oid>),
    /// To be parsed afresh with its types open, and checked against these.
    Hinted(Statement, Arc<[Oid]>),
    Prepared(Statement),
}

impl Call {
    /// For a statement whose types are known to be right, or are fixed.
    pub fn prepared(statement: &Statement, params: Params<'_>) -> Result<Self, Error> {
        let arguments = arguments::encode(statement.params(), params)?;
        Ok(Self { target: Target::Prepared(statement.clone()), arguments })
    }

    /// `None` if the values do not suit the hint. Describing the statement then shows whose mistake that is.
    pub fn hinted(hint: &Statement, params: Params<'_>) -> Option<Self> {
        // A composite's fields can change while its id stays the same, so the check would not notice.
        let types = Some(hint.params()).filter(|types| !types.iter().any(holds_composite))?;
        let target = Target::Hinted(hint.clone(), types.iter().map(Type::oid).collect());
        Some(Self { target, arguments: arguments::encode_by_hint(types, params)? })
    }

    /// `None` unless the statement is a [raw](Statement::raw) one. Any value that suits `bytea` goes as it is.
    pub fn raw(sql: Sql<'_>, params: Params<'_>) -> Option<Result<Self, Error>> {
        let Sql::Prepared(statement) = sql else { return None };
        let Source::Raw { keep } = statement.0.source else { return None };
        let arguments =
            check_text(statement).and(arguments::encode(&vec![Type::BYTEA; statement.params().len()], params));
        let call = arguments.map(|arguments| Self { target: Target::Prepared(statement.clone()), arguments });
        Some(if keep { call } else { call.map(Self::into_text) })
    }

    pub fn internal(statement: Statement) -> Self {
        Self { target: Target::Prepared(statement), arguments: NO_ARGUMENTS.into() }
    }

    /// The same call as text, to be parsed afresh with its parameters' types named.
    pub(super) fn into_text(self) -> Self {
        let Target::Prepared(statement) = &self.target else { return self };
        Self { target: Target::Text(statement.params().iter().map(Type::oid).collect()), ..self }
    }

    /// What was remembered in order to encode it, if anything.
    pub fn statement(&self) -> Option<&Statement> {
        match &self.target {
            Target::Prepared(statement) | Target::Hinted(statement, _) => Some(statement),
            Target::Text(_) => None,
        }
    }

    pub fn arguments(&self) -> &[u8] {
        &self.arguments
    }

    /// The arguments start with their count.
    pub(super) fn has_parameters(&self) -> bool {
        !self.arguments.starts_with(&[0, 0])
    }

    /// Given that both have the same text, whether one parse of it would serve both.
    pub fn can_share_parse_with(&self, other: &Self) -> bool {
        match (&self.target, &other.target) {
            (Target::Text(own), Target::Text(others)) => own == others,
            (Target::Hinted(_, own), Target::Hinted(_, others)) => own == others,
            _ => false,
        }
    }
}

/// One of these is shared by all the connections of a pool.
pub(crate) struct Hints {
    pub(super) choice: PreparedStatements,
    statements: Mutex<Lru<Trust>>,
}

/// Where a text's hint may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Anywhere,
    WhereItRollsBack,
    /// It has been seen with two sets of types, and might go back and forth.
    Nowhere,
}

impl Hints {
    pub fn new(choice: PreparedStatements) -> Self {
        Self { choice, statements: Mutex::new(Lru::new(MOST_STATEMENTS)) }
    }

    /// Encodes a call from memory. `None` means that the server must describe the statement first.
    pub fn call(&self, sql: Sql<'_>, params: Params<'_>, risk: Risk) -> Option<Call> {
        let prepared = |statement: &Statement| {
            let is_current = !statement.params().iter().any(holds_composite);
            is_current.then(|| Call::prepared(statement, params).ok())?
        };
        match sql {
            Sql::Prepared(statement) => prepared(statement),
            Sql::Text(text) if self.choice == PreparedStatements::Named => prepared(&self.get(text)?),
            // With no values, nothing can be encoded for the wrong type. A `$` may mean that some were forgotten.
            Sql::Text(text) if params.is_empty() => {
                check_text(text).ok()?;
                let takes_none = !text.contains('$') || self.get(text)?.params().is_empty();
                takes_none.then(|| Call { target: Target::Text(Vec::new()), arguments: NO_ARGUMENTS.into() })
            }
            Sql::Text(text) => {
                let (hint, trust) = self.statements.lock().get(text)?.clone();
                let is_usable = match risk {
                    Risk::Commits => trust == Trust::Anywhere,
                    Risk::RollsBack => trust != Trust::Nowhere,
                    Risk::FailsPipeline => trust != Trust::Nowhere && hint.params().iter().all(is_built_in),
                };
                is_usable.then(|| Call::hinted(&hint, params))?
            }
        }
    }

    pub(super) fn get(&self, sql: &str) -> Option<Statement> {
        Some(self.statements.lock().get(sql)?.0.clone())
    }

    pub(super) fn remember(&self, statement: &Statement) {
        let same_types =
            |old: &Statement| old.params().iter().map(Type::oid).eq(statement.params().iter().map(Type::oid));
        let earlier = self.statements.lock().get(statement).cloned();
        let trust = match earlier {
            Some((old, trust)) if same_types(&old) => trust,
            Some(_) => Trust::Nowhere,
            None if text::is_plain_read(statement) => Trust::Anywhere,
            None => Trust::WhereItRollsBack,
        };
        self.statements.lock().insert(statement, trust, drop);
    }

    /// The server has inferred other types than the hint's.
    pub fn distrust(&self, hint: &Statement) {
        self.statements.lock().insert(hint, Trust::Nowhere, drop);
    }

    /// Only where all text stays prepared, since nothing else shows that such a statement is out of date.
    pub(super) fn forget(&self, sql: &str) {
        if self.choice == PreparedStatements::Named {
            self.statements.lock().remove(sql);
        }
    }
}
