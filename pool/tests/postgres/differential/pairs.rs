//! A column changes between every pair of types, under texts that the pool has run before.
//!
//! Each call must store and return what tokio-postgres does, apart from one loud failure that stores nothing.

use std::time::UNIX_EPOCH;

use bytes::BytesMut;
use futures_util::future::join_all;
use pgweir::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use pgweir::{BoxError, Pool};

use super::TIME_ZONE;
use super::answer::Answer;
use super::oracle::session;
use crate::hints::Way;
use crate::support::Database;

/// Each type with a value of its own, so that one which is sent for the wrong type shows.
const TYPES: [(&str, &str); 31] = [
    ("bool", "t"),
    ("int2", "1"),
    ("int4", "2"),
    ("int8", "1234"),
    ("oid", "4"),
    ("float4", "0.1"),
    ("float8", "0.30000000000000004"),
    ("numeric", "12.34"),
    ("money", "5.67"),
    ("text", "sad"),
    ("varchar(8)", "8"),
    ("char(8)", "true"),
    ("citext", "2024-03-01"),
    ("name", "{1,2}"),
    ("\"char\"", "c"),
    ("bytea", r"\x61626364"),
    ("uuid", "30313233-3435-3637-3839-616263646566"),
    ("json", "[1,  2]"),
    ("jsonb", "9"),
    ("date", "2024-03-02"),
    ("time", "12:30"),
    ("timestamp", "2024-03-03 01:00"),
    ("timestamptz", "2024-03-04 02:00+00"),
    ("interval", "3 days"),
    ("inet", "10.0.0.1"),
    ("mood", "happy"),
    ("positive", "10"),
    ("pair", "(1,2)"),
    ("int4[]", "{11,12}"),
    ("text[]", "{13,14}"),
    ("int4range", "[15,16)"),
];
const SCHEMA: &str = "
    create extension citext; create type mood as enum ('sad', 'happy'); create type pair as (a int4, b int4);
    create domain positive as int4 check (value > 0); create unlogged table t (v int4)";
const WRITE: &str = "insert into t values ($1) returning v::text";
const READ: &str = "select coalesce($1, (select v from t))::text";
/// How many databases share the pairs, since most of the time goes on waiting for round trips.
const LANES: usize = 4;

/// A value in the binary form of each type that it suits, as the server wrote it.
#[derive(Clone, Debug)]
struct Suits(Vec<(Type, Vec<u8>)>);

impl FromSql<'_> for Suits {
    fn from_sql(type_: &Type, raw: &[u8]) -> Result<Suits, BoxError> {
        Ok(Suits(vec![(type_.clone(), raw.to_vec())]))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Suits {
    fn to_sql(&self, type_: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let type_ = if let pgweir::types::Kind::Domain(base) = type_.kind() { base } else { type_ };
        let form = self.0.iter().find(|(own, _)| own.oid() == type_.oid());
        out.extend_from_slice(&form.ok_or_else(|| pgweir::types::WrongType::new::<Suits>(type_.clone()))?.1);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// What a program would pass for this type, if postgres-types has something for it.
fn standard(type_: &str, otherwise: &Suits) -> Box<dyn ToSql + Sync> {
    match type_ {
        "bool" => Box::new(true),
        "int2" => Box::new(1i16),
        "int4" => Box::new(2i32),
        "int8" => Box::new(3i64),
        "oid" => Box::new(4u32),
        "float4" => Box::new(0.1f32),
        "float8" => Box::new(2.0f64),
        "text" | "name" => Box::new("happy"),
        "varchar(8)" | "char(8)" | "citext" => Box::new("12 "),
        "bytea" => Box::new(b"abc".to_vec()),
        "uuid" => Box::new(uuid::Uuid::from_u128(7)),
        "json" | "jsonb" => Box::new(serde_json::json!([1, "é"])),
        "date" => Box::new(chrono::NaiveDate::default()),
        "time" => Box::new(chrono::NaiveTime::default()),
        "timestamp" => Box::new(chrono::NaiveDateTime::default()),
        "timestamptz" => Box::new(UNIX_EPOCH),
        "inet" => Box::new(std::net::IpAddr::from([127, 0, 0, 1])),
        "int4[]" => Box::new(vec![1, 2]),
        "text[]" => Box::new(vec!["1", "2"]),
        _ => Box::new(otherwise.clone()),
    }
}

#[tokio::test]
async fn no_change_of_a_columns_type_makes_a_hint_store_or_return_anything_else() {
    let counts = join_all((0..LANES).map(lane)).await;
    let (agreed, excused) = counts.into_iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    println!("{agreed} calls succeeded as in tokio-postgres, and {excused} failed once first");
    assert!(agreed > 5_000 && excused > 0, "{agreed} and {excused}");
}

async fn lane(lane: usize) -> (usize, usize) {
    let mut database = Database::with(SCHEMA).await;
    database.run(&format!("set time zone '{TIME_ZONE}'")).await;
    let (mut oracle, mut samples) = (session(&database, TIME_ZONE).await, Vec::new());
    for (type_, literal) in TYPES {
        samples.push((type_, database.value::<Suits>(&format!("select '{literal}'::{type_}")).await));
    }
    let (mut agreed, mut excused) = (0, 0);
    for (from, old) in samples.iter().skip(lane).step_by(LANES) {
        let pool = database.builder().max_size(1).setting("TimeZone", TIME_ZONE).build().unwrap();
        for (to, new) in samples.iter().filter(|(to, _)| to != from) {
            let values = [standard(from, old), Box::new(Suits([old.0.clone(), new.0.clone()].concat()))];
            // Each call has a text of its own, so that each meets a hint that nothing has corrected yet.
            let text = |sql: &str, number: usize, way: Way| format!("{sql} -- to {to}, {number}, {way:?}");
            let calls = || values.iter().enumerate().flat_map(|value| [(WRITE, value), (READ, value)]);
            database.run(&format!("alter table t drop v, add v {from}")).await;
            for (sql, (number, _)) in calls() {
                for way in Way::ALL {
                    learn(&pool, &text(sql, number, way)).await;
                }
            }
            database.run(&format!("alter table t alter v type {to} using null")).await;
            for (sql, (number, value)) in calls() {
                let transaction = oracle.transaction().await.unwrap();
                let theirs = transaction.query(sql, &[&**value]).await.map_err(Answer::from);
                let theirs = theirs.map(|rows| rows.iter().map(|row| row.get(0)).collect::<Vec<_>>());
                transaction.rollback().await.unwrap();
                for way in Way::ALL {
                    let text = text(sql, number, way);
                    let mut ours = way.run(&pool, &text, &[&**value]).await.map_err(Answer::from);
                    if ours == Err(Answer::WrongHint) {
                        excused += 1;
                        ours = way.run(&pool, &text, &[&**value]).await.map_err(Answer::from);
                    }
                    assert_eq!(ours, theirs, "{value:?} after {from}: {text}");
                    agreed += usize::from(ours.is_ok());
                }
                let stored = database.observer.query("delete from t returning v::text", &[]).await.unwrap();
                let expected = theirs.ok().filter(|_| sql == WRITE).unwrap_or_default();
                let expected: Vec<_> = Way::ALL.iter().flat_map(|_| expected.clone()).collect();
                let stored: Vec<Option<String>> = stored.iter().map(|row| row.get(0)).collect();
                assert_eq!(stored, expected, "{value:?} from {from} to {to}");
            }
        }
    }
    (agreed, excused)
}

/// A call with its parameter left out is described, and remembered, and then refused.
async fn learn(pool: &Pool, sql: &str) {
    assert_eq!(pool.execute(sql, &[]).await.unwrap_err().kind(), pgweir::ErrorKind::Usage, "{sql}");
}
