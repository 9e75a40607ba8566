//! Makes up what borrowers and migrations do. A script depends on its seed alone.
//!
//! Every schema may have a table `t`, functions `f` and types `mood` and `pair`, so one text means many things. Each
//! seed keeps to a few texts and one family of types, so that a text is often run again after its meaning has changed.

use fastrand::Rng;
use pgweir::types::ToSql;

use super::values::{FAMILIES, USER_DEFINED, Value, samples};

/// The tenants are also roles, so the default path leads each to its own schema. Neither may use the other's.
pub const TENANTS: [&str; 2] = ["tenant_a", "tenant_b"];
const SCHEMAS: [&str; 3] = ["public", TENANTS[0], TENANTS[1]];
const STAGES: usize = 30;
const TEXTS_FOR_EACH_SEED: usize = 5;

#[derive(Clone, Copy)]
enum Param {
    Id,
    Scalar,
    Array,
}
use Param::{Array, Id, Scalar};

const TEXTS: [(&str, &[Param]); 22] = [
    ("select * from t", &[]),
    ("select v::text, vs from t where id = $1", &[Id]),
    ("select id from t where v = $1", &[Scalar]),
    ("select * from t where v <= $1", &[Scalar]),
    ("select id from t where v = any($1)", &[Array]),
    ("select id from t where vs && $1 or v in ($2)", &[Array, Scalar]),
    ("select coalesce($1, v) as either from t", &[Scalar]),
    ("select $1 as given", &[Scalar]),
    ("select v from t union all select $1", &[Scalar]),
    ("select array_append(vs, $1) from t", &[Scalar]),
    ("select f($1)", &[Scalar]),
    ("select f($1), f(v) from t", &[Scalar]),
    ("select * from f(x => $1)", &[Array]),
    ("select * from all_of_t()", &[]),
    ("select id from tenant_a.t", &[]),
    ("select '2024-03-01 12:00'::timestamptz, '01/02/2024'::date, current_user", &[]),
    ("fetch all from c", &[]),
    ("insert into t (id, v) values ($1, $2)", &[Id, Scalar]),
    ("insert into t (id, v, vs) values (3, $1, $2) returning *", &[Scalar, Array]),
    ("update t set v = $1 where id = $2 returning v", &[Scalar, Id]),
    ("update t set vs = $1 where v is distinct from $2", &[Array, Scalar]),
    ("delete from t where v = $1", &[Scalar]),
];

#[derive(Debug)]
pub struct Query {
    pub sql: &'static str,
    pub values: Vec<Value>,
}

impl Query {
    pub fn params(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.values.iter().map(|value| &*value.rust).collect()
    }
}

/// Something that a borrower does, in or out of a transaction.
#[derive(Debug)]
pub enum Action {
    Query(Query),
    Execute(Query),
    Pipeline(Vec<Query>),
    Script(String),
}

#[derive(Debug)]
pub enum Step {
    Act(Action),
    Transaction {
        actions: Vec<Action>,
        commit: bool,
    },
    /// Another session does this while the lease is out.
    Migrate(String),
}

#[derive(Debug)]
pub enum Stage {
    Lease(Vec<Step>),
    Batch(Vec<Query>),
    Migrate(String),
}

pub fn script(seed: u64) -> Vec<Stage> {
    let mut random = Rng::with_seed(seed);
    let family = FAMILIES[seed as usize % FAMILIES.len()];
    let texts = random.choose_multiple(TEXTS, TEXTS_FOR_EACH_SEED);
    let mut author = Author { random, family, texts, columns: [None; 3], schema: 0, temporary: None };
    let mut stages = vec![Stage::Migrate(author.set_up())];
    stages.extend((0..STAGES).map(|_| author.stage()));
    stages
}

struct Author {
    random: Rng,
    family: &'static [&'static str],
    texts: Vec<(&'static str, &'static [Param])>,
    /// The type of `t.v` in each schema. This and the next two only guide the choice of values, so it does no harm
    /// that a rollback or a refusal makes them wrong.
    columns: [Option<&'static str>; 3],
    /// The schema that is first on this borrower's path.
    schema: usize,
    /// The type of `v` in this borrower's temporary `t`.
    temporary: Option<&'static str>,
}

impl Author {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn several<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.random.usize(1..=most)).map(|_| make(self)).collect()
    }

    fn set_up(&mut self) -> String {
        let mut sql = String::new();
        for schema in SCHEMAS {
            let user = if schema == "public" { "public" } else { schema };
            sql += &format!(
                "drop schema if exists {schema} cascade; create schema {schema}; grant usage on schema {schema} to {user};
                 create type {schema}.mood as enum ('sad', 'happy'); create type {schema}.pair as (a int4, b int4);
                 create domain {schema}.positive as int4 check (value > 0);
                 create domain {schema}.short as text check (length(value) <= 8);"
            );
        }
        let type_ = self.pick(self.family);
        sql + &self.new_table(0, type_) + &self.new_table(1, self.family[0]) + &overload("public", type_, "")
    }

    fn stage(&mut self) -> Stage {
        (self.schema, self.temporary) = (0, None);
        match self.random.u8(..10) {
            0..2 => Stage::Migrate(self.migration()),
            2 => Stage::Batch(self.several(5, Self::query)),
            _ => Stage::Lease(self.several(6, Self::step)),
        }
    }

    fn step(&mut self) -> Step {
        match self.random.u8(..10) {
            0 => Step::Migrate(self.migration()),
            1..4 => Step::Transaction { actions: self.several(5, |it| it.action("local")), commit: self.random.bool() },
            _ => Step::Act(self.action("session")),
        }
    }

    /// `scope` is how long a `SET` is to last.
    fn action(&mut self, scope: &str) -> Action {
        match self.random.u8(..20) {
            0..9 => Action::Query(self.query()),
            9..12 => Action::Execute(self.query()),
            12..14 => Action::Pipeline(self.several(3, Self::pipelined_query)),
            14 => Action::Script(self.migration()),
            _ => Action::Script(self.change_of_session(scope)),
        }
    }

    fn query(&mut self) -> Query {
        let (sql, params) = self.texts[self.random.usize(..self.texts.len())];
        // Now and then the application is ahead of the database, or behind it.
        let column = self.temporary.or(self.columns[self.schema]).or(self.columns[0]);
        let other = self.pick(self.family);
        let type_ = if self.random.u8(..5) == 0 { other } else { column.unwrap_or(other) };
        Query { sql, values: params.iter().map(|&param| self.value(param, type_)).collect() }
    }

    /// A setting may change between two statements that are sent together.
    fn pipelined_query(&mut self) -> Query {
        let sql = match self.random.u8(..10) {
            0 => "select set_config('TimeZone', 'Pacific/Auckland', true)",
            1 => "select set_config('search_path', 'tenant_a, public', true)",
            _ => return self.query(),
        };
        Query { sql, values: Vec::new() }
    }

    fn value(&mut self, param: Param, type_: &str) -> Value {
        let sample = self.random.choice(samples(if matches!(param, Id) { "int4" } else { type_ })).unwrap();
        match param {
            Array => sample.array,
            Scalar if self.random.u8(..8) == 0 => sample.null,
            Scalar | Id => sample.scalar,
        }
    }

    fn change_of_session(&mut self, scope: &str) -> String {
        match self.random.u8(..8) {
            0..2 => {
                self.schema = self.random.usize(1..3);
                format!("set {scope} role {}", SCHEMAS[self.schema])
            }
            2..4 => {
                self.schema = self.random.usize(..3);
                format!("set {scope} search_path = {}, public", SCHEMAS[self.schema])
            }
            4 => format!("set {scope} time zone '{}'", self.pick(&["UTC", "America/St_Johns"])),
            5 => format!("set {scope} datestyle = '{}'", self.pick(&["SQL, DMY", "ISO, MDY"])),
            6 => {
                // Each side drops a temporary table at its own time, so it must not stand in a migration's way.
                let type_ = Some(self.pick(self.family)).filter(|it| !USER_DEFINED.contains(it)).unwrap_or("text");
                self.temporary = Some(type_);
                format!("create temporary table t (id int4, v {type_}, vs {type_}[]); {}", fill("pg_temp", type_))
            }
            _ => {
                let columns = self.pick(&["1 as a, 2 as b", "2 as b, 1 as a", "'one' as a", "1::int8 as a, 2 as b, 3"]);
                format!("close all; declare c cursor with hold for select {columns}")
            }
        }
    }

    fn migration(&mut self) -> String {
        let index = self.pick(&[0, 0, 1, 2]);
        let (schema, type_, brackets) = (SCHEMAS[index], self.pick(self.family), self.pick(&["", "", "[]"]));
        if matches!(type_, "mood" | "pair") && self.random.bool() {
            return self.redefinition(index, type_);
        }
        let qualified = qualify(schema, type_);
        match self.random.u8(..10) {
            0..5 if self.columns[index].is_some() => {
                self.columns[index] = Some(type_);
                format!(
                    "delete from {schema}.t where id < 3; alter table {schema}.t
                     alter v type {qualified} using null, alter vs type {qualified}[] using null; {}",
                    fill(schema, type_)
                )
            }
            0..5 => self.new_table(index, type_),
            5 if index > 0 => {
                self.columns[index] = None;
                format!("drop table if exists {schema}.t cascade")
            }
            5 | 6 => {
                let change = self.pick(&["drop if exists extra", "add if not exists extra int4 default 7"]);
                format!("alter table if exists {schema}.t {change}")
            }
            7 | 8 => overload(schema, type_, brackets),
            _ => format!("drop function if exists {schema}.f({qualified}{brackets})"),
        }
    }

    /// Changes an enum or a composite under its old name.
    fn redefinition(&mut self, index: usize, type_: &str) -> String {
        let name = qualify(SCHEMAS[index], type_);
        match (type_, self.random.bool()) {
            ("mood", true) => format!("alter type {name} add value if not exists 'angry' before 'sad'"),
            ("mood", false) => {
                let table = self.new_table(index, "mood");
                format!("drop type {name} cascade; create type {name} as enum ('happy', 'sad'); {table}")
            }
            (_, true) => {
                format!("alter type {name} drop attribute {0}, add attribute {0} int4", self.pick(&["a", "b"]))
            }
            (_, false) => ["a to swapped", "b to a", "swapped to b"]
                .map(|rename| format!("alter type {name} rename attribute {rename};"))
                .concat(),
        }
    }

    fn new_table(&mut self, index: usize, type_: &'static str) -> String {
        let (schema, qualified) = (SCHEMAS[index], qualify(SCHEMAS[index], type_));
        self.columns[index] = Some(type_);
        format!(
            "drop table if exists {schema}.t cascade; create table {schema}.t (id int4, v {qualified}, vs {qualified}[]);
             grant all on {schema}.t to public; {}
             create function {schema}.all_of_t() returns setof {schema}.t language sql as 'table {schema}.t';",
            fill(schema, type_)
        )
    }
}

fn qualify(schema: &str, type_: &str) -> String {
    if USER_DEFINED.contains(&type_) { format!("{schema}.{type_}") } else { type_.to_owned() }
}

/// A function that says which one it is, and what it was given.
fn overload(schema: &str, type_: &str, brackets: &str) -> String {
    let argument = qualify(schema, type_) + brackets;
    format!(
        "create or replace function {schema}.f(x {argument}) returns text language sql
         as $$ select concat('{schema}.f({argument}) of ', x) $$;"
    )
}

fn fill(schema: &str, type_: &str) -> String {
    let quote = |value: &Value| format!("$${}$$", value.literal.as_ref().unwrap());
    let rows = samples(type_).into_iter().zip(1..=2);
    let rows: Vec<_> = rows.map(|(it, id)| format!("({id}, {}, {})", quote(&it.scalar), quote(&it.array))).collect();
    format!("insert into {schema}.t (id, v, vs) values {};", rows.join(", "))
}
