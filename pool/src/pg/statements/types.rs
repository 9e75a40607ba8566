//! Looks up the types that are not built in: enums, domains, composites, ranges and their arrays.
//!
//! A definition can change while its number stays the same. An enum gains labels and a domain gets
//! another name, so they are looked up again after a second. A composite that was read with its old
//! fields would give wrong values, so it is looked up for each request.

use std::collections::HashMap;
use std::sync::Arc;

use postgres_types::{Field, Kind, Oid, Type};

use super::arguments;
use super::prepared::Prepared;
use super::row::{Row, Rows};
use super::statement::{Column, holds_composite};
use crate::pg::clock::now;
use crate::pg::driver::Driver;
use crate::pg::error::Error;
use crate::pg::wire::outbox::UNNAMED;
use crate::pg::wire::replies::Owner;

/// Each temporary table is a type, so the map could otherwise grow for as long as the session lasts.
const MOST_REMEMBERED: usize = 4096;
/// In nanoseconds.
const KEPT_FOR: u64 = 900_000_000;

/// `rngmultitypid` is read through JSON because it does not exist before PostgreSQL 14.
///
/// A repeatable-read transaction sees the catalog as it was, but gets values as they are now. So a
/// field's name, which also shows whether it has been dropped, comes from a function that is up to date.
///
/// The subquery hides the number of ids from the planner, which would otherwise plan each run afresh.
const LOOK_UP: &str = "\
    SELECT t.oid, t.typname::text, n.nspname::text, t.typtype, \
      CASE WHEN t.typtype = 'd' THEN t.typbasetype \
           WHEN t.typtype IN ('r', 'm') THEN (SELECT r.rngsubtype FROM pg_catalog.pg_range r \
             WHERE r.rngtypid = t.oid OR pg_catalog.to_jsonb(r) ->> 'rngmultitypid' = t.oid::text) \
           WHEN t.typcategory = 'A' THEN NULLIF(t.typelem, 0) END, \
      CASE WHEN t.typtype = 'e' \
        THEN ARRAY(SELECT e.enumlabel::text FROM pg_catalog.pg_enum e \
          WHERE e.enumtypid = t.oid ORDER BY e.enumsortorder) \
        ELSE coalesce(fields.names, '{}') END, \
      coalesce(fields.types, '{}') \
    FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace, LATERAL ( \
      SELECT pg_catalog.array_agg(f.object_names[3] ORDER BY a.attnum), pg_catalog.array_agg(a.atttypid ORDER BY a.attnum) \
      FROM pg_catalog.pg_attribute a, \
        pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::regclass, a.attrelid, a.attnum) f \
      WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND f.object_names[3] NOT LIKE '........pg.dropped.%' \
    ) fields (names, types) \
    WHERE t.oid = ANY((SELECT $1::pg_catalog.oid[])::pg_catalog.oid[])";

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

/// The definitions that one connection has looked up.
#[derive(Default)]
pub(crate) struct Types {
    /// Each with the last moment at which it may be used.
    known: HashMap<Oid, (Type, u64)>,
    /// The ids of the types that have been asked for by name, likewise.
    named: HashMap<Box<str>, (Oid, u64)>,
    /// When the current request began. No definition expires in the middle of one.
    as_of: u64,
}

/// Stands in for a type that is not known. It converts to nothing, so it gives an error and never a wrong value.
pub(super) fn placeholder(oid: Oid) -> Type {
    Type::new(format!("type {oid}"), oid, Kind::Simple, String::new())
}

pub(super) fn is_placeholder(sql_type: &Type) -> bool {
    sql_type.schema().is_empty()
}

impl Types {
    /// Lets go of the definitions that are too old for a request that begins now.
    pub fn refresh(&mut self) {
        if self.known.len() + self.named.len() > MOST_REMEMBERED {
            self.clear();
        }
        if !self.known.is_empty() {
            self.as_of = now();
        }
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.named.clear();
    }

    pub fn id_of(&self, name: &str) -> Option<Oid> {
        self.named.get(name).filter(|(_, good_until)| now() <= *good_until).map(|(oid, _)| *oid)
    }

    pub fn remember_id(&mut self, name: &str, oid: Oid) {
        self.named.insert(name.into(), (oid, now() + KEPT_FOR));
    }

    pub fn get(&self, oid: Oid) -> Type {
        self.find(oid).unwrap_or_else(|| placeholder(oid))
    }

    pub fn find(&self, oid: Oid) -> Option<Type> {
        let fresh = || self.known.get(&oid).filter(|(_, good_until)| self.as_of <= *good_until);
        Type::from_oid(oid).or_else(|| Some(fresh()?.0.clone()))
    }

    /// Makes these types known, at one round trip for each level of nesting among the new ones.
    pub(super) async fn learn(
        &mut self,
        driver: &mut Driver,
        prepared: &mut Prepared,
        wanted: Vec<Oid>,
    ) -> Result<(), Error> {
        if self.known.is_empty() {
            self.as_of = now();
        }
        let (mut entries, mut missing) = (HashMap::new(), wanted.clone());
        loop {
            missing.retain(|oid| self.find(*oid).is_none() && !entries.contains_key(oid));
            if missing.is_empty() {
                break;
            }
            for row in look_up(driver, prepared, &std::mem::take(&mut missing)).await? {
                let (oid, entry) = Entry::read(&row)?;
                missing.extend(entry.inner.iter().chain(&entry.fields));
                entries.insert(oid, entry);
            }
        }
        for oid in wanted {
            self.build(oid, &mut entries);
        }
        Ok(())
    }

    /// Each entry is taken out as it is built, so the recursion ends whatever the catalog says.
    fn build(&mut self, oid: Oid, entries: &mut HashMap<Oid, Entry>) -> Type {
        let Some(entry) = entries.remove(&oid) else { return self.get(oid) };
        let kind = match (entry.class, entry.inner.map(|inner| self.build(inner, entries))) {
            (b'e', _) => Kind::Enum(entry.labels),
            (b'p', _) => Kind::Pseudo,
            (b'c', _) => {
                let fields = entry.labels.into_iter().zip(entry.fields);
                Kind::Composite(fields.map(|(name, oid)| Field::new(name, self.build(oid, entries))).collect())
            }
            (b'd', Some(base)) => Kind::Domain(base),
            (b'r', Some(element)) => Kind::Range(element),
            (b'm', Some(element)) => Kind::Multirange(element),
            (_, Some(element)) => Kind::Array(element),
            (_, None) => Kind::Simple,
        };
        let built = Type::new(entry.name, oid, kind, entry.schema);
        let kept_for = match built.kind() {
            Kind::Simple => u64::MAX,
            _ if holds_composite(&built) => 0,
            _ => KEPT_FOR,
        };
        self.known.insert(oid, (built.clone(), self.as_of.saturating_add(kept_for)));
        built
    }
}

/// Planning this costs several times as much as running it, so it stays prepared wherever the user's statements do.
async fn look_up(driver: &mut Driver, prepared: &mut Prepared, oids: &[Oid]) -> Result<Vec<Row>, Error> {
    let columns: Arc<[Column]> = LOOK_UP_COLUMNS.map(Column::unnamed).into();
    let (arguments, kept) = (arguments::encode(&[Type::OID_ARRAY], &[&oids])?, prepared.look_up.take());
    let name = kept.clone().or_else(|| prepared.keeps_users().then(|| prepared.new_name(LOOK_UP.len()))?);
    // If this fails or is dropped, the next look-up starts again under a new name.
    prepared.close_later(name.clone());
    if kept.is_none() {
        driver.outbox().parse(name.as_deref().unwrap_or(UNNAMED), LOOK_UP, [], Owner::Caller);
    }
    driver.outbox().bind(name.as_deref().unwrap_or(UNNAMED), &arguments, Owner::Caller);
    driver.outbox().execute(Owner::Caller);
    driver.ask_for_replies();
    let rows = Rows::read_all(driver, &columns).await?;
    prepared.claim(name.as_ref());
    prepared.look_up = name;
    Ok(rows)
}
