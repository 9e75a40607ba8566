//! Runs diesel's queries, and gives it their rows and errors.

use diesel::connection::{InstrumentationEvent as Event, StrQueryHelper};
use diesel::pg::{Pg, PgMetadataLookup, PgQueryBuilder, PgTypeMetadata, PgValue};
use diesel::query_builder::bind_collector::RawBytesBindCollector;
use diesel::query_builder::{AsQuery, QueryBuilder, QueryFragment};
use diesel::result::{DatabaseErrorInformation, DatabaseErrorKind, Error, QueryResult, SqlState};
use diesel::row::{PartialRow, RowIndex, RowSealed};
use diesel_async::{AsyncConnection, AsyncConnectionCore, SimpleAsyncConnection};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use pgweir::{ErrorKind, Params, RowStream, Statement};

use crate::{Connection, Level};

/// A query is not `Send`, so it is encoded before the server can be asked for the ids of its custom types. They get
/// stand-ins from here up, and each parameter is then declared with its true id. The stand-ins stay inside arrays and
/// composites, where PostgreSQL 14 and later pass over any id that is not built in.
const FIRST_STAND_IN: u32 = 0xFF00_0000;

#[derive(Default)]
struct TypeNames(Vec<String>);

impl PgMetadataLookup for TypeNames {
    fn lookup_type(&mut self, name: &str, schema: Option<&str>) -> PgTypeMetadata {
        let quoted = schema.into_iter().chain([name]).map(|part| format!("\"{}\"", part.replace('"', "\"\"")));
        let (name, stand_in) = (quoted.collect::<Vec<_>>().join("."), FIRST_STAND_IN + self.0.len() as u32);
        self.0.extend([name.clone(), name + "[]"]);
        PgTypeMetadata::new(stand_in, stand_in + 1)
    }
}

pub(crate) type Guard = tokio::sync::OwnedMappedMutexGuard<Level, pgweir::Connection>;
type Rows<'conn> = BoxStream<'conn, QueryResult<Row>>;
type Step<T> = for<'call> fn(Guard, &'call Statement, Params<'call>) -> BoxFuture<'call, Result<T, pgweir::Error>>;

impl Connection {
    fn run<T: 'static>(&mut self, query: &dyn QueryFragment<Pg>, send: Step<T>) -> BoxFuture<'_, QueryResult<T>> {
        self.instrumentation().on_connection_event(Event::start_query(&diesel::debug_query(&query)));
        let (mut sql, mut binds, mut names) = <(PgQueryBuilder, RawBytesBindCollector<Pg>, TypeNames)>::default();
        let encoded = query.to_sql(&mut sql, &Pg).and(query.collect_binds(&mut binds, &mut names, &Pg));
        let (sql, keep) = (sql.finish(), encoded.and(query.is_safe_to_cache_prepared(&Pg)));
        Box::pin(async move {
            let outcome = async {
                let (keep, mut connection, mut oids) = (keep? && self.keeps_statements, self.lock().await, Vec::new());
                for metadata in binds.metadata {
                    let oid = metadata.oid().map_err(|error| Error::SerializationError(error.into()))?;
                    oids.push(match oid.checked_sub(FIRST_STAND_IN).and_then(|index| names.0.get(index as usize)) {
                        Some(name) => connection.type_oid(name).await.map_err(convert)?,
                        None => oid,
                    });
                }
                let params: Vec<_> = binds.binds.iter().map(|bytes| bytes as _).collect();
                send(connection, &Statement::raw(&sql, &oids, keep), &params).await.map_err(convert)
            };
            let (outcome, text) = (outcome.await, StrQueryHelper::new(&sql));
            self.instrumentation().on_connection_event(Event::finish_query(&text, outcome.as_ref().err()));
            outcome
        })
    }
}

impl SimpleAsyncConnection for Connection {
    async fn batch_execute(&mut self, sql: &str) -> QueryResult<()> {
        let text = StrQueryHelper::new(sql);
        self.instrumentation().on_connection_event(Event::start_query(&text));
        let outcome = self.lock().await.batch_execute(sql).await.map_err(convert);
        self.instrumentation().on_connection_event(Event::finish_query(&text, outcome.as_ref().err()));
        outcome
    }
}

impl AsyncConnectionCore for Connection {
    type ExecuteFuture<'conn, 'query> = BoxFuture<'conn, QueryResult<usize>>;
    type LoadFuture<'conn, 'query> = BoxFuture<'conn, QueryResult<Rows<'conn>>>;
    type Stream<'conn, 'query> = Rows<'conn>;
    type Row<'conn, 'query> = Row;
    type Backend = Pg;

    fn load<'c, 'q, T: AsQuery<Query: QueryFragment<Pg>> + 'q>(&'c mut self, query: T) -> Self::LoadFuture<'c, 'q> {
        let rows = self.run(&query.as_query(), |connection, sql, params| Box::pin(stream(connection, sql, params)));
        Box::pin(async { Ok(rows.await? as Rows<'c>) })
    }

    fn execute_returning_count<'c, 'q, T: QueryFragment<Pg> + 'q>(&'c mut self, sql: T) -> Self::ExecuteFuture<'c, 'q> {
        self.run(&sql, |mut guard, sql, params| Box::pin(async move { Ok(guard.execute(sql, params).await? as _) }))
    }
}

/// `get_result` takes one row and drops the rest, but a statement can still fail, or be cancelled, until it ends.
/// diesel does not say which call it is serving, so a write's rows are read to their end first, and so are any others
/// that fit in 64 KiB. More are streamed, and outside a transaction are left to finish if only one row is read.
async fn stream(connection: Guard, sql: &Statement, params: Params<'_>) -> Result<Rows<'static>, pgweir::Error> {
    let limit = if sql.to_ascii_lowercase().contains("returning") { usize::MAX } else { 64 * 1024 };
    let (commits, mut rest) = (!connection.in_transaction(), RowStream::on(connection, sql, params).await?);
    let (first, mut ahead, mut size) = (rest.try_next().await?, Vec::new(), 0);
    while let Some(row) = if size < limit { rest.try_next().await? } else { None } {
        // On the wire, a row has a header of 7 bytes, and each value has a length of 4.
        size += 7 + (0..row.len()).map(|at| 4 + row.raw(at).map_or(0, <[u8]>::len)).sum::<usize>();
        ahead.push(Ok(row));
    }
    let runtime = (commits && size >= limit).then(tokio::runtime::Handle::current);
    let unread = scopeguard::guard(rest, |rest| drop(runtime.map(|runtime| runtime.spawn(rest.count()))));
    let rest = stream::once(async { stream::iter(ahead).chain(scopeguard::ScopeGuard::into_inner(unread)) }).flatten();
    Ok(stream::iter(first).map(Ok).chain(rest.map_err(convert)).map_ok(Row).boxed())
}

pub struct Row(pgweir::Row);

/// A row, a position in it, and the id of that column's type.
pub struct Field<'row>(&'row pgweir::Row, usize, std::num::NonZeroU32);

impl RowSealed for Row {}

impl<'conn> diesel::row::Row<'conn, Pg> for Row {
    type Field<'row>
        = Field<'row>
    where
        'conn: 'row;
    type InnerPartialRow = Self;

    fn field_count(&self) -> usize {
        self.0.len()
    }

    fn get<'row, I>(&'row self, index: I) -> Option<Field<'row>>
    where
        'conn: 'row,
        Self: RowIndex<I>,
    {
        self.idx(index).and_then(|at| Some(Field(&self.0, at, self.0.columns()[at].type_().oid().try_into().ok()?)))
    }

    fn partial_row(&self, range: std::ops::Range<usize>) -> PartialRow<'_, Self> {
        PartialRow::new(self, range)
    }
}

impl RowIndex<usize> for Row {
    fn idx(&self, position: usize) -> Option<usize> {
        (position < self.0.len()).then_some(position)
    }
}

impl RowIndex<&str> for Row {
    fn idx(&self, name: &str) -> Option<usize> {
        self.0.columns().iter().position(|column| column.name() == name)
    }
}

impl<'row> diesel::row::Field<'row, Pg> for Field<'row> {
    fn field_name(&self) -> Option<&str> {
        Some(self.0.columns()[self.1].name())
    }

    fn value(&self) -> Option<PgValue<'_>> {
        Some(PgValue::new(self.0.raw(self.1)?, &self.2))
    }
}

pub(crate) fn convert(error: pgweir::Error) -> Error {
    let kind = match (error.kind(), error.code().unwrap_or_default()) {
        (ErrorKind::RolledBack, _) => return Error::TransactionRolledBackByDatabase,
        // Not for `OutcomeUnknown`, because programs repeat a write after this kind.
        (ErrorKind::Disconnected, _) => DatabaseErrorKind::ClosedConnection,
        (_, "23001") => DatabaseErrorKind::RestrictViolation,
        (_, "23502") => DatabaseErrorKind::NotNullViolation,
        (_, "23503") => DatabaseErrorKind::ForeignKeyViolation,
        (_, "23505") => DatabaseErrorKind::UniqueViolation,
        (_, "23514") => DatabaseErrorKind::CheckViolation,
        (_, "23P01") => DatabaseErrorKind::ExclusionViolation,
        (_, "25006") => DatabaseErrorKind::ReadOnlyTransaction,
        (_, "40001") => DatabaseErrorKind::SerializationFailure,
        _ => DatabaseErrorKind::Unknown,
    };
    Error::DatabaseError(kind, Box::new(Information(error.to_string(), error)))
}

/// diesel prints the message, so it is pgweir's text, which leaves out the values that the server quotes.
struct Information(String, pgweir::Error);

macro_rules! fields {
    ($($theirs:ident = $ours:ident),*) => {
        $(fn $theirs(&self) -> Option<&str> { self.1.as_db_error()?.$ours() })*
    };
}

impl DatabaseErrorInformation for Information {
    fields!(details = detail, hint = hint, table_name = table, column_name = column, constraint_name = constraint);

    fn message(&self) -> &str {
        &self.0
    }

    fn statement_position(&self) -> Option<i32> {
        self.1.as_db_error()?.position()?.try_into().ok()
    }

    fn sqlstate(&self) -> Option<SqlState> {
        self.1.code()?.parse().ok()
    }
}
