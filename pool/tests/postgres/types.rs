//! Types that are not built in.

use pgweir::types::{FromSql, Kind, ToSql, Type};

use crate::support::{Database, eventually, server, value};

#[derive(Debug, PartialEq, ToSql, FromSql)]
#[postgres(name = "mood", rename_all = "lowercase")]
enum Mood {
    Sad,
    Happy,
}

#[derive(Debug, PartialEq, ToSql, FromSql)]
#[postgres(name = "positive")]
struct Positive(i32);

#[derive(Debug, PartialEq, ToSql, FromSql)]
#[postgres(name = "entry")]
struct Entry {
    moods: Vec<Mood>,
    score: Positive,
    note: Option<String>,
}

const SCHEMA: &str = "
    create type mood as enum ('sad', 'happy');
    create domain positive as int4 check (value > 0);
    create type entry as (moods mood[], gone int4, score positive, note text);
    alter type entry drop attribute gone;
    create type span as range (subtype = float8)";

fn entries() -> Vec<Entry> {
    vec![Entry { moods: vec![Mood::Happy, Mood::Sad], score: Positive(3), note: None }]
}

#[tokio::test]
async fn enums_domains_composites_and_their_arrays_go_both_ways() {
    let database = Database::with(SCHEMA).await;
    let pool = database.pool(1);
    let row = pool.query_one("select $1::entry[], $2::mood", &[&entries(), &Mood::Sad]).await.unwrap();
    assert_eq!((row.get::<_, Vec<Entry>>(0), row.get::<_, Mood>(1)), (entries(), Mood::Sad));
    assert_eq!(pool.query("select $1::positive", &[&Positive(0)]).await.unwrap_err().code(), Some("23514"));

    let kind_of =
        async |sql| pool.acquire().await.unwrap().prepare(sql).await.unwrap().columns()[0].type_().kind().clone();
    assert_eq!(kind_of("select null::span").await, Kind::Range(Type::FLOAT8));
    if server().major_version() >= 14 {
        assert_eq!(kind_of("select null::span_multirange").await, Kind::Multirange(Type::FLOAT8));
    }
}

#[tokio::test]
async fn a_prepared_stream_sees_a_new_label_or_field_and_outlasts_a_deallocation() {
    let mut database = Database::with(&format!("{SCHEMA}; create table t as select null::entry as e")).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let (entry, mood) = (lease.prepare("table t").await.unwrap(), lease.prepare("select null::mood").await.unwrap());
    let size =
        async |lease: &mut pgweir::Lease, statement| match lease.query_stream(statement, &[]).await.unwrap().columns()
            [0]
        .type_()
        .kind()
        {
            Kind::Composite(fields) => fields.len(),
            Kind::Enum(labels) => labels.len(),
            other => panic!("{other:?}"),
        };
    assert_eq!((size(&mut lease, &entry).await, size(&mut lease, &mood).await), (3, 2));
    database.run("alter type entry add attribute more int4; alter type mood add value 'calm'").await;
    assert_eq!(size(&mut lease, &entry).await, 4);
    eventually("the new label", async || size(&mut lease, &mood).await == 3).await;
    let look_ups = "select count(*) from pg_prepared_statements where statement like 'SELECT t.oid%'";
    assert_eq!(value::<i64>(&mut lease, look_ups).await, 1);
    lease.batch_execute("deallocate all").await.unwrap();
    assert_eq!(size(&mut lease, &entry).await, 4);
}

#[tokio::test]
async fn a_raw_statement_takes_and_gives_bytes_and_leaves_the_same_text_alone() {
    const SQL: &str = "select $1::mood, null::int4";
    let pool = Database::with(SCHEMA).await.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mood = lease.type_oid("mood").await.unwrap();
    let error = lease.type_oid("\"it's missing\"").await.unwrap_err();
    assert!(error.code() == Some("42704") && error.to_string().contains("it's missing"), "{error}");
    for keep in [false, true, true] {
        let raw = pgweir::Statement::raw(SQL, &[mood], keep);
        let row = lease.query_stream(&raw, &[&b"sad".as_slice()]).await.unwrap().try_next().await.unwrap().unwrap();
        assert_eq!((row.raw(0), row.raw(1), row.columns()[0].type_().oid()), (Some(&b"sad"[..]), None, mood));
        assert_eq!(lease.execute(&raw, &[]).await.unwrap_err().kind(), pgweir::ErrorKind::Usage);
        let typed = lease.prepare_cached(SQL).await.unwrap();
        assert_eq!(lease.query_one(&typed, &[&Mood::Sad]).await.unwrap().get::<_, Mood>(0), Mood::Sad);
    }
}

#[tokio::test]
async fn a_type_is_looked_up_in_the_middle_of_a_pipeline_without_committing_it() {
    let mut database = Database::with(&format!("{SCHEMA}; create table t (n int4)")).await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let mut pipeline = lease.pipeline().await.unwrap();
    pipeline.push("insert into t values (1)", &[]).await.unwrap();
    pipeline.push("select $1::entry[]", &[&entries()]).await.unwrap();
    assert_eq!(database.value::<i64>("select count(*) from t").await, 0);
    assert_eq!(pipeline.finish().await.unwrap()[1].rows[0].get::<_, Vec<Entry>>(0), entries());
}

#[tokio::test]
async fn the_conversions_behind_features_go_both_ways() {
    let database = Database::new().await;
    let (json, id) = (serde_json::json!({"a": [1, null]}), uuid::Uuid::from_u128(7));
    let moment = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
    let sql = "select $1::jsonb, $2::uuid, $3::timestamptz, $4::bytea";
    let row = database.pool(1).query_one(sql, &[&json, &id, &moment, &&[0u8, 255][..]]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (json, id, moment, vec![0u8, 255]));
}
