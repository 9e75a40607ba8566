//! Turns SQL and parameters into messages, and the server's descriptions into columns.
//!
//! PostgreSQL resolves names, checks schema rights, folds constants and infers types when it parses
//! a statement, and nothing on our side can tell when that has gone stale. So SQL that is given as
//! text is parsed on every call, and its rows are read with the columns that the server describes for
//! that very call. Only a [`Statement`] stays prepared, because its user has asked for that.

pub(crate) mod arguments;
mod hints;
mod lru;
mod prepared;
mod row;
mod statement;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

pub use arguments::Params;
use fallible_iterator::FallibleIterator;
pub use hints::PreparedStatements;
use hints::Target;
pub(crate) use hints::{Call, Hints, Risk};
use postgres_protocol::message::backend::{Message, RowDescriptionBody};
use postgres_types::{Oid, Type};
use prepared::{Entry, Prepared, Stage};
pub(crate) use row::Rows;
pub use row::{Row, RowIndex};
pub use statement::{Column, Sql, Statement, ToStatement};
use statement::{Described, Source};
use types::{Types, is_placeholder};

use super::driver::{Driver, Peer, Reply};
use super::error::{Error, Violation};
use super::text;
use super::wire::outbox::UNNAMED;
use super::wire::replies::Owner;
use crate::pg::log::log;

/// Wider results are rare, and an idle connection should not hold on to their columns.
const MOST_COLUMNS_KEPT: usize = 32;

/// What one connection knows about statements.
pub(crate) struct Statements {
    pub hints: Arc<Hints>,
    prepared: Prepared,
    pub types: Types,
    /// The columns of the last result. The next often has the same, and can then share them.
    last_columns: Arc<[Column]>,
    /// Whether the server's unnamed statement is still that of the last call given as text.
    unnamed_is_text: bool,
    /// The session's counts as of our last look. When one has risen, what it covers is forgotten.
    deallocations: u64,
    type_changes: u64,
}

/// When the caller will need the types of a result's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// After the last row. By then the connection is free to look up a type that it does not know.
    AtTheEnd,
    /// After other statements too, which could change a type.
    InPipeline,
    /// While the rows are still arriving.
    Streaming,
}

/// Where a queued statement's columns will come from.
#[derive(Debug)]
pub(crate) enum Shape {
    Known(Arc<[Column]>),
    /// From the server's next description. For a prepared statement whose Parse has just been sent,
    /// this holds the statement and its name, since the description will show that the Parse succeeded.
    Described(Option<(Statement, Arc<str>)>),
}

impl Statements {
    pub fn new(hints: Arc<Hints>, capacity: usize) -> Self {
        let (types, last_columns) = Default::default();
        Self {
            hints,
            prepared: Prepared::new(capacity),
            types,
            last_columns,
            unnamed_is_text: false,
            deallocations: 0,
            type_changes: 0,
        }
    }

    /// Drops what has gone out of date since the last request.
    pub fn begin_request(&mut self, driver: &Driver) {
        self.prepared.begin_request();
        self.refresh(driver);
    }

    pub fn refresh(&mut self, driver: &Driver) {
        self.forget_deallocated(driver);
        if std::mem::replace(&mut self.type_changes, driver.session.type_changes()) != self.type_changes {
            self.types.clear();
        }
        self.types.refresh();
    }

    fn forget_deallocated(&mut self, driver: &Driver) {
        let seen = std::mem::replace(&mut self.deallocations, driver.session.deallocations());
        if seen != self.deallocations && self.can_name(driver) {
            self.prepared.clear();
        }
    }

    async fn learn(&mut self, driver: &mut Driver, wanted: Vec<Oid>) -> Result<(), Error> {
        self.forget_deallocated(driver);
        self.types.learn(driver, &mut self.prepared, wanted).await
    }

    /// Whether the user has asked for plans to be kept on this connection, by preparing a statement.
    pub fn keeps_plans(&self) -> bool {
        self.prepared.keeps_users() || self.hints.choice == PreparedStatements::Named
    }

    /// After an error the server skips a Close too. So they are sent only in front of a request's statements.
    pub fn queue_closes(&mut self, driver: &mut Driver) {
        self.prepared.queue_closes(driver.outbox());
    }

    /// Whether the server may keep statements for us.
    pub fn can_name(&self, driver: &Driver) -> bool {
        match self.hints.choice {
            PreparedStatements::Auto => driver.peer == Peer::Backend,
            choice => choice == PreparedStatements::Named,
        }
    }

    pub fn stays_prepared(&self, sql: Sql<'_>) -> bool {
        match sql {
            Sql::Prepared(statement) => statement.0.source != Source::Raw { keep: false },
            Sql::Text(_) => self.hints.choice == PreparedStatements::Named,
        }
    }

    /// The statement that this connection has prepared for this SQL, if it has one.
    pub fn cached(&mut self, sql: Sql<'_>) -> Option<Statement> {
        let (statement, _) = self.prepared.get(sql.text())?;
        (!matches!(statement.0.source, Source::Raw { .. }) && *statement.0.declared == *sql.declared())
            .then(|| statement.clone())
    }

    /// Encodes a call from memory. `None` means that the server must [`describe`](Self::describe) it first.
    pub fn recall(&mut self, sql: Sql<'_>, params: Params<'_>, reading: Reading, risk: Risk) -> Option<Call> {
        if let Some(call) = Call::raw(sql, params) {
            return call.ok();
        }
        // The connection's own copy may have been prepared again since the caller's was made.
        let own = if self.stays_prepared(sql) { self.cached(sql) } else { None };
        let columns_will_be_known = match reading {
            Reading::AtTheEnd => true,
            // A later statement could change a composite's fields, so they must be looked up beforehand.
            Reading::InPipeline => match own.clone().or_else(|| self.hints.get(sql.text())) {
                Some(seen) => !seen.returns_composite(),
                None => matches!(sql, Sql::Prepared(_)) || !text::is_query(sql.text()),
            },
            // No type can be looked up while rows arrive, so the columns must be certain already.
            Reading::Streaming => {
                let entry = own.as_ref().and_then(|own| self.prepared.get(own));
                let are_known = |columns| oids(columns).all(|oid| self.types.find(oid).is_some());
                entry.is_some_and(|(_, entry)| matches!(&entry.stage, Stage::Fixed(columns) if are_known(columns)))
            }
        };
        columns_will_be_known.then(|| self.hints.call(own.as_ref().map_or(sql, Sql::Prepared), params, risk))?
    }

    /// Asks the server for a statement's types, and encodes a call with them. No reply may be owed,
    /// apart from those to a preamble.
    pub async fn describe_call(
        &mut self,
        driver: &mut Driver,
        sql: Sql<'_>,
        params: Params<'_>,
    ) -> Result<(Call, Statement), Error> {
        let keep = self.stays_prepared(sql);
        let mut statement = self.describe(driver, sql.text(), sql.declared(), keep).await?;
        if let Some(call) = Call::raw(sql, params) {
            return Ok((call?, statement));
        }
        let mut call = Call::prepared(&statement, params);
        // An enum may have gained a label since it was looked up.
        if call.is_err() && !statement.params().iter().all(is_built_in) {
            self.types.clear();
            statement = self.describe(driver, sql.text(), sql.declared(), keep).await?;
            call = Call::prepared(&statement, params);
        }
        let call = call?;
        // The server still has it, unless a pooler or a look-up of types came between. One that gives rows is parsed
        // again all the same, since a migration in the meantime would be an error.
        let has_plain_types = statement.columns().is_empty() && statement.params().iter().all(is_built_in);
        self.unnamed_is_text = !keep && has_plain_types && driver.peer == Peer::Backend;
        Ok((if keep { call } else { call.into_text() }, statement))
    }

    /// Whether a hinted call would have been the same bytes if it had been encoded for these types.
    pub async fn is_unaffected(
        &mut self,
        driver: &mut Driver,
        call: &Call,
        oids: Vec<Oid>,
        params: Params<'_>,
    ) -> bool {
        // After a failure nothing can be looked up, and only the types that are known already can be tried.
        if driver.request.failure().is_none()
            && let Err(error) = self.learn(driver, oids.clone()).await
        {
            log!(warn, %error, "could not look up the type of a parameter");
        }
        let types: Vec<_> = oids.into_iter().map(|oid| self.types.get(oid)).collect();
        !types.iter().any(is_placeholder) && arguments::encode_by_hint(&types, params).as_ref() == Some(&call.arguments)
    }

    /// Takes one round trip, and more for types that are not known. With `keep`, the statement stays prepared.
    pub async fn describe(
        &mut self,
        driver: &mut Driver,
        sql: &str,
        declared: &[Type],
        keep: bool,
    ) -> Result<Statement, Error> {
        self.refresh(driver);
        let name = if keep && self.can_name(driver) { self.prepared.new_name(sql.len()) } else { None };
        // If this future is dropped, nothing else will know the name.
        self.prepared.close_later(name.clone());
        driver.outbox().parse(name.as_deref().unwrap_or(UNNAMED), sql, declared.iter().map(Type::oid), Owner::Caller);
        driver.outbox().describe_statement(name.as_deref().unwrap_or(UNNAMED));
        driver.ask_for_replies();

        let (mut parameters, mut description) = (Vec::new(), None);
        while let Some(reply) = driver.next_reply().await? {
            match reply {
                Reply::Other(Message::ParameterDescription(body)) => {
                    parameters = body.parameters().collect().map_err(|_| driver.lose(Violation::Malformed.into()))?;
                }
                Reply::Other(Message::RowDescription(body)) => description = Some(body),
                _ => {}
            }
        }
        let columns = self.columns(driver, description.as_ref())?;
        self.learn(driver, parameters.iter().copied().chain(oids(&columns)).collect()).await?;
        let statement = Statement(Arc::new(Described {
            sql: sql.into(),
            declared: declared.into(),
            parameters: parameters.into_iter().map(|oid| self.types.get(oid)).collect(),
            columns: self.with_known_types(&columns),
            source: Source::Server,
        }));
        if declared.is_empty() {
            self.hints.remember(&statement);
        }
        if keep {
            self.prepared.claim(name.as_ref());
            let stage = stage_once_parsed(driver, &statement, &columns, name.is_some());
            self.prepared.insert(&statement, Entry { name, stage });
        }
        Ok(statement)
    }

    /// Queues a call, with no Sync. `is_parsed` says that the last call given as text in this request had
    /// the same text and parameter types, so that its Parse can serve again.
    pub fn queue(&mut self, driver: &mut Driver, sql: &str, call: &Call, is_parsed: bool) -> Shape {
        // Inside a transaction only `COMMIT` and its kin commit, and they take no parameters.
        let could_commit = !driver.transaction.is_open() || !(call.has_parameters() || text::is_ordinary(sql));
        self.forget_deallocated(driver);
        let mut is_described = false;
        let entry = match &call.target {
            Target::Text(_) | Target::Hinted(..) if is_parsed && self.unnamed_is_text => None,
            Target::Hinted(_, types) => {
                driver.outbox().parse(UNNAMED, sql, [], Owner::Caller);
                driver.outbox().describe_statement(UNNAMED);
                driver.request.expect_types(types.clone());
                (self.unnamed_is_text, is_described) = (true, true);
                None
            }
            Target::Text(types) => {
                driver.outbox().parse(UNNAMED, sql, types.iter().copied(), Owner::Caller);
                self.unnamed_is_text = true;
                None
            }
            Target::Prepared(statement) => {
                self.queue_parse_if_needed(driver, statement).map(|found| (statement, found))
            }
        };
        let name = entry.as_ref().map_or(UNNAMED, |(_, (name, _))| name);
        driver.outbox().bind(name, &call.arguments, Owner::Caller);
        let shape = match entry {
            // Any other type may have been looked up again since.
            Some((_, (_, Stage::Fixed(columns)))) if columns.iter().map(Column::type_).all(is_built_in) => {
                Shape::Known(columns)
            }
            Some((statement, (name, Stage::Sent { .. }))) => Shape::Described(Some((statement.clone(), name))),
            _ => Shape::Described(None),
        };
        if matches!(shape, Shape::Described(_)) && !is_described {
            driver.outbox().describe_portal(UNNAMED);
        }
        driver.outbox().execute(Owner::Caller);
        driver.request.statement_queued(could_commit);
        if call.has_parameters() {
            driver.secrets.add(&call.arguments);
        }
        shape
    }

    /// Returns the statement's name on this connection, or `None` if it has been parsed as the unnamed one.
    fn queue_parse_if_needed(&mut self, driver: &mut Driver, statement: &Statement) -> Option<(Arc<str>, Stage)> {
        let types = || statement.params().iter().map(Type::oid);
        if let Some((own, Entry { name: Some(name), stage })) = self.prepared.get(statement)
            && own.params().iter().map(Type::oid).eq(types())
        {
            return Some((name.clone(), stage.clone()));
        }
        let name = if self.can_name(driver) { self.prepared.new_name(statement.weight()) } else { None };
        driver.outbox().parse(name.as_deref().unwrap_or(UNNAMED), statement, types(), Owner::Caller);
        self.unnamed_is_text &= name.is_some();
        let (name, stage) = (name?, self.prepared.sent());
        self.prepared.insert(statement, Entry { name: Some(name.clone()), stage: stage.clone() });
        Some((name, stage))
    }

    /// Takes in the description that a [`Shape::Described`] was waiting for.
    pub fn described(
        &mut self,
        driver: &mut Driver,
        parsed: Option<&(Statement, Arc<str>)>,
        description: Option<&RowDescriptionBody>,
    ) -> Result<Arc<[Column]>, Error> {
        let columns = self.columns(driver, description)?;
        if let Some((statement, name)) = parsed
            && let Some((_, entry)) = self.prepared.get(statement)
            && entry.name.as_ref() == Some(name)
        {
            entry.stage = stage_once_parsed(driver, statement, &columns, true);
        }
        Ok(columns)
    }

    /// A type that has not been looked up gets a placeholder.
    fn columns(
        &mut self,
        driver: &mut Driver,
        description: Option<&RowDescriptionBody>,
    ) -> Result<Arc<[Column]>, Error> {
        let Some(description) = description else { return Ok(Arc::default()) };
        let mut last = self.last_columns.iter();
        let is_same = description.fields().all(|field| {
            let origin = (field.name(), field.type_oid(), field.table_oid(), field.column_id());
            Ok(last.next().is_some_and(|old| origin == (old.name(), old.type_().oid(), old.table_oid, old.column_id)))
        });
        if is_same.unwrap_or(false) && last.next().is_none() {
            return Ok(self.last_columns.clone());
        }
        let columns = description.fields().map(|field| {
            let (sql_type, table_oid, column_id) =
                (self.types.get(field.type_oid()), field.table_oid(), field.column_id());
            Ok(Column { name: field.name().into(), sql_type, table_oid, column_id, is_repeated: false })
        });
        let mut columns: Vec<_> = columns.collect().map_err(|_| driver.lose(Violation::Malformed.into()))?;
        let mut last_with_name = HashMap::with_capacity(columns.len());
        for Column { name, is_repeated, .. } in &mut columns {
            if let Some(earlier) = last_with_name.insert(&**name, is_repeated) {
                *earlier = true;
            }
        }
        let columns = Arc::<[_]>::from(columns);
        if columns.len() <= MOST_COLUMNS_KEPT && columns.iter().map(Column::type_).all(is_built_in) {
            self.last_columns = columns.clone();
        }
        Ok(columns)
    }

    fn with_known_types(&self, columns: &[Column]) -> Arc<[Column]> {
        columns
            .iter()
            .map(|column| Column { sql_type: self.types.get(column.type_().oid()), ..column.clone() })
            .collect()
    }

    /// Looks up the types that were unknown when a result's rows arrived. Its request must be over.
    ///
    /// The statement has run and may be committed, so a failure here must not be reported as its
    /// failure. The rows keep their placeholders, and it is reading those columns that fails.
    pub async fn resolve_types(&mut self, driver: &mut Driver, rows: &mut [Row]) {
        let Some(columns) = rows.first().map(Row::columns) else { return };
        match self.learn(driver, oids(columns).collect()).await {
            Ok(()) => Row::retype(rows, &self.with_known_types(rows[0].columns())),
            Err(error) => log!(warn, %error, "could not look up the type of a column"),
        }
    }

    /// The server has refused this SQL in a way that something out of date could explain.
    pub fn forget(&mut self, sql: &str) {
        self.hints.forget(sql);
        self.prepared.remove(sql);
        self.types.clear();
    }
}

/// Whether a result has a column whose type has yet to be looked up.
pub(crate) fn has_unknown_types(rows: &[Row]) -> bool {
    rows.first().is_some_and(|row| row.columns().iter().map(Column::type_).any(is_placeholder))
}

/// Decides whether a prepared statement's columns can be trusted on later runs. Behind a pooler they
/// cannot, because it may prepare the statement again on another backend, with other columns.
fn stage_once_parsed(driver: &Driver, sql: &str, columns: &Arc<[Column]>, is_named: bool) -> Stage {
    let server_checks = is_named && driver.peer == Peer::Backend && text::is_ordinary(sql);
    if server_checks { Stage::Fixed(columns.clone()) } else { Stage::Parsed }
}

fn is_built_in(sql_type: &Type) -> bool {
    Type::from_oid(sql_type.oid()).is_some()
}

fn oids(columns: &[Column]) -> impl Iterator<Item = Oid> {
    columns.iter().map(|column| column.type_().oid())
}
