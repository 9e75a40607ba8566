//! Asks the server for a statement's types, which the parameters cannot be encoded without.

use std::sync::Arc;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{Message, RowDescriptionBody};
use postgres_types::{Oid, Type};

use super::Connection;
use super::mistakes::check_text;
use super::receive::Reply;
use super::statement::{Column, Described, Statement};
use super::text;
use super::wire::frame::Violation;
use super::wire::replies::Owner;
use super::wire::send::UNNAMED;
use crate::error::Error;

impl Connection {
    /// The statement for this text, if the cache has one that is good for the session as it is now.
    #[inline]
    pub(super) fn cached(&mut self, sql: &str) -> Option<Statement> {
        self.statements.get(sql, self.session.dialect).filter(|statement| !self.depends_on_schema(&statement.0))
    }

    /// With a schema for each tenant, one text has each schema's own enums and domains in turn.
    #[inline]
    fn depends_on_schema(&self, described: &Described) -> bool {
        let mut types = described.parameters.iter().chain(described.columns.iter().map(Column::type_));
        self.session.traces.moved_search_path && types.any(|sql_type| Type::from_oid(sql_type.oid()).is_none())
    }

    /// Describes a statement in one round trip, and caches it. No reply may be owed.
    pub(super) async fn prepare_afresh(&mut self, sql: &str) -> Result<Statement, Error> {
        check_text(sql)?;
        // Literals become constants as the statement is parsed, and a named statement keeps them.
        let literals_may_go_stale =
            text::has_literal(sql) && (self.exchange.dialect_in_doubt || text::may_name_relative_time(sql));
        let keep = self.named_statements && self.statements.is_enabled() && !literals_may_go_stale;
        let name = keep.then(|| self.statements.new_name());
        // Behind a proxy the statement may run on another backend, which then needs the reset too.
        let reset_again = self.reset.owed && self.survey.behind_proxy && !self.in_transaction() && !self.in_pipeline;
        self.queue_prelude();
        self.reset.owed = reset_again;
        self.wire.parse(name.as_deref().unwrap_or(UNNAMED), sql, &[], Owner::Caller);
        self.wire.describe_statement(name.as_deref().unwrap_or(UNNAMED));
        self.ask_for_replies();
        // Until the statement is in the cache, this future is all that knows its name.
        let unclaimed = Unclaimed { connection: self, name };
        unclaimed.finish(sql).await
    }

    /// Ends a step of the connection's own, without committing a pipeline that is under way.
    pub(super) fn ask_for_replies(&mut self) {
        if self.in_pipeline { self.wire.flush() } else { self.wire.sync(Owner::Caller) }
    }

    /// The columns that an unnamed statement really has, which are nearly always those remembered.
    pub(super) fn columns_as_run(
        &mut self,
        statement: &Statement,
        description: &RowDescriptionBody,
    ) -> Result<Arc<[Column]>, Error> {
        let mut remembered = statement.columns().iter();
        let same = description.fields().all(|field| {
            Ok(remembered.next().is_some_and(|old| old.name() == field.name() && old.type_().oid() == field.type_oid()))
        });
        if same.unwrap_or(false) && remembered.next().is_none() {
            return Ok(statement.0.columns.clone());
        }
        self.statements.evict(statement);
        self.columns(description)
    }

    pub(super) fn columns(&mut self, description: &RowDescriptionBody) -> Result<Arc<[Column]>, Error> {
        let columns = description.fields().map(|field| {
            Ok(Column {
                name: field.name().into(),
                sql_type: self.type_of(field.type_oid()),
                table_oid: field.table_oid(),
                column_id: field.column_id(),
            })
        });
        let columns: Result<Vec<_>, _> = columns.collect();
        columns.map(Arc::from).map_err(|error| self.lose(Violation::from(error).into()))
    }
}

/// A statement that the server may hold and the cache does not. Dropping this has it closed.
struct Unclaimed<'connection> {
    connection: &'connection mut Connection,
    name: Option<Box<str>>,
}

impl Unclaimed<'_> {
    async fn finish(mut self, sql: &str) -> Result<Statement, Error> {
        let connection = &mut *self.connection;
        let (mut parameters, mut description) = (Ok(Vec::new()), None);
        while let Some(reply) = connection.next_reply().await? {
            match reply {
                Reply::Other(Message::ParameterDescription(body)) => parameters = body.parameters().collect(),
                Reply::Other(Message::RowDescription(body)) => description = Some(body),
                _ => {}
            }
        }
        let columns = description.as_ref().map(|body| body.fields().map(|field| Ok(field.type_oid())).collect());
        let (Ok(parameters), Ok(columns)): (_, Result<Vec<Oid>, _>) = (parameters, columns.unwrap_or(Ok(Vec::new())))
        else {
            return Err(connection.lose(Violation::Malformed.into()));
        };
        connection.learn_types([&parameters[..], &columns].concat()).await?;

        let columns = description.map_or(Ok(Arc::default()), |body| connection.columns(&body))?;
        let described = Described {
            sql: sql.into(),
            name: None,
            parameters: parameters.into_iter().map(|oid| connection.type_of(oid)).collect(),
            columns,
            dialect: connection.session.dialect,
        };
        if connection.depends_on_schema(&described) {
            return Ok(Statement(Arc::new(described)));
        }
        let statement = Statement(Arc::new(Described { name: self.name.take(), ..described }));
        connection.statements.insert(statement.clone());
        Ok(statement)
    }
}

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        self.connection.statements.to_close.extend(self.name.take());
    }
}
