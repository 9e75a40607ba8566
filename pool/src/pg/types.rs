//! Looks up the types that are not built in: enums, domains, composites, ranges and their arrays.

use std::collections::HashMap;
use std::sync::Arc;

use postgres_types::{Field, Kind, Oid, Type};

use super::Connection;
use super::receive::Reply;
use super::row::Row;
use super::statement::{Column, Described, Statement, encode_parameters};
use crate::error::Error;

/// Each temporary table is a type, so the map could otherwise grow for as long as the session lasts.
const MOST_REMEMBERED: usize = 4096;

/// `rngmultitypid` is read through JSON because it does not exist before PostgreSQL 14.
const LOOK_UP: &str = "\
    SELECT t.oid, t.typname::text, n.nspname::text, t.typtype, \
      CASE WHEN t.typtype = 'd' THEN t.typbasetype \
           WHEN t.typtype IN ('r', 'm') THEN (SELECT r.rngsubtype FROM pg_catalog.pg_range r \
             WHERE r.rngtypid = t.oid OR pg_catalog.to_jsonb(r) ->> 'rngmultitypid' = t.oid::text) \
           WHEN t.typcategory = 'A' THEN NULLIF(t.typelem, 0) END, \
      CASE WHEN t.typtype = 'e' \
        THEN ARRAY(SELECT e.enumlabel::text FROM pg_catalog.pg_enum e \
          WHERE e.enumtypid = t.oid ORDER BY e.enumsortorder) \
        ELSE ARRAY(SELECT a.attname::text FROM pg_catalog.pg_attribute a \
          WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) END, \
      ARRAY(SELECT a.atttypid FROM pg_catalog.pg_attribute a \
        WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) \
    FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace WHERE t.oid = ANY($1)";

const LOOK_UP_COLUMNS: [Type; 7] =
    [Type::OID, Type::TEXT, Type::TEXT, Type::CHAR, Type::OID, Type::TEXT_ARRAY, Type::OID_ARRAY];

/// A type as the catalog has it, with other types by number.
struct Entry {
    name: String,
    schema: String,
    class: u8,
    /// The base of a domain, or the element of an array or a range.
    inner: Option<Oid>,
    /// An enum's labels, or a composite's field names.
    labels: Vec<String>,
    fields: Vec<Oid>,
}

impl Entry {
    fn read(row: &Row) -> Result<(Oid, Self), Error> {
        let entry = Self {
            name: row.try_get(1)?,
            schema: row.try_get(2)?,
            class: row.try_get::<_, i8>(3)? as u8,
            inner: row.try_get(4)?,
            labels: row.try_get(5)?,
            fields: row.try_get(6)?,
        };
        Ok((row.try_get(0)?, entry))
    }
}

impl Connection {
    /// A type that is not known converts to nothing, which is an error and never a wrong value.
    pub(super) fn type_of(&self, oid: Oid) -> Type {
        self.known_type(oid).unwrap_or_else(|| Type::new(format!("type {oid}"), oid, Kind::Simple, String::new()))
    }

    fn known_type(&self, oid: Oid) -> Option<Type> {
        Type::from_oid(oid).or_else(|| self.types.get(&oid).cloned())
    }

    /// Makes these types known, at one round trip for each level of nesting among the new ones.
    pub(super) async fn learn_types(&mut self, wanted: Vec<Oid>) -> Result<(), Error> {
        if self.types.len() > MOST_REMEMBERED {
            self.types.clear();
        }
        let (mut entries, mut missing) = (HashMap::new(), wanted.clone());
        loop {
            missing.retain(|oid| self.known_type(*oid).is_none() && !entries.contains_key(oid));
            if missing.is_empty() {
                break;
            }
            for row in self.look_up(&std::mem::take(&mut missing)).await? {
                let (oid, entry) = Entry::read(&row)?;
                missing.extend(entry.inner.iter().chain(&entry.fields));
                entries.insert(oid, entry);
            }
        }
        for oid in wanted {
            self.build_type(oid, &mut entries);
        }
        Ok(())
    }

    async fn look_up(&mut self, oids: &[Oid]) -> Result<Vec<Row>, Error> {
        let column = |sql_type| Column { name: Box::default(), sql_type, table_oid: 0, column_id: 0 };
        let statement = Statement(Arc::new(Described {
            sql: LOOK_UP.into(),
            name: None,
            parameters: [Type::OID_ARRAY].into(),
            columns: LOOK_UP_COLUMNS.map(column).into(),
            dialect: self.session.dialect,
        }));
        // This query is not the caller's, so it changes nothing about what is at stake.
        let (fate, reset_owed) = (self.exchange.fate, self.reset.owed);
        self.queue_statement(&statement, |output| encode_parameters(statement.params(), &[&oids], output))?;
        (self.exchange.fate, self.reset.owed) = (fate, reset_owed);
        self.ask_for_replies();
        let mut rows = Vec::new();
        while let Some(reply) = self.next_reply().await? {
            if let Reply::Rows(messages, count) = reply {
                rows.extend(self.rows(&statement.0.columns, messages, count)?);
            }
        }
        Ok(rows)
    }

    /// Each entry is taken out as it is built, so the recursion ends whatever the catalog says.
    fn build_type(&mut self, oid: Oid, entries: &mut HashMap<Oid, Entry>) -> Type {
        let Some(entry) = entries.remove(&oid) else { return self.type_of(oid) };
        let kind = match (entry.class, entry.inner.map(|inner| self.build_type(inner, entries))) {
            (b'e', _) => Kind::Enum(entry.labels),
            (b'p', _) => Kind::Pseudo,
            (b'c', _) => {
                let fields = entry.labels.into_iter().zip(entry.fields);
                Kind::Composite(fields.map(|(name, oid)| Field::new(name, self.build_type(oid, entries))).collect())
            }
            (b'd', Some(base)) => Kind::Domain(base),
            (b'r', Some(element)) => Kind::Range(element),
            (b'm', Some(element)) => Kind::Multirange(element),
            (_, Some(element)) => Kind::Array(element),
            (_, None) => Kind::Simple,
        };
        let built = Type::new(entry.name, oid, kind, entry.schema);
        self.types.insert(oid, built.clone());
        built
    }
}
