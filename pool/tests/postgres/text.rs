//! SQL that is passed as text means what it means at that moment, whoever ran the same text before.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::BytesMut;
use pgweir::Pool;
use pgweir::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio::time::sleep;

use crate::support::{Database, millis, value};

#[tokio::test]
async fn a_fetch_gives_the_columns_of_this_borrowers_cursor() {
    let pool = Database::new().await.pool(1);
    for columns in
        ["7 as credit, 100 as debit", "100 as debit, 7 as credit", "'wider' as note, 0 as debit, 7 as credit"]
    {
        let mut lease = pool.acquire().await.unwrap();
        let mut transaction = lease.transaction().await.unwrap();
        transaction.batch_execute(&format!("declare c cursor for select {columns}")).await.unwrap();
        let row = transaction.query_one("fetch 100 from c", &[]).await.unwrap();
        assert_eq!(row.get::<_, i32>("credit"), 7, "{columns}");
    }
}

#[tokio::test]
async fn a_role_that_may_not_use_a_schema_is_refused_what_another_role_has_run() {
    let mut database = Database::with("create schema vault; create table vault.keys as select 7 as key").await;
    let user = database.user();
    database.run(&format!("create role {user}; grant select on vault.keys to {user}")).await;
    // With no "$user" in the path, a change of role does not change the path, which would have the server parse again.
    let pool = database.builder().max_size(1).setting("search_path", "public").build().unwrap();
    let sql = "select key from vault.keys";
    assert_eq!(value::<i32>(&pool, sql).await, 7);

    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute(&format!("set role {user}")).await.unwrap();
    assert_eq!(lease.query(sql, &[]).await.unwrap_err().code(), Some("42501"));
}

#[tokio::test]
async fn a_delete_finds_the_temporary_table_that_now_hides_the_permanent_one() {
    let mut database = Database::with("create table items as select generate_series(1, 2) as id").await;
    let pool = database.pool(1);
    // A session's first temporary table changes its path, which would have the server parse again.
    pool.batch_execute("create temporary table earlier ()").await.unwrap();
    let sql = "delete from items where id = $1";
    assert_eq!(pool.execute(sql, &[&1]).await.unwrap(), 1);

    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("create temporary table items as select 2 as id").await.unwrap();
    assert_eq!(lease.execute(sql, &[&2]).await.unwrap(), 1);
    assert_eq!(database.value::<i64>("select count(*) from items").await, 1, "the permanent row is kept");
    assert_eq!(value::<i64>(lease, "select count(*) from pg_temp.items").await, 0);
}

#[tokio::test]
async fn a_table_that_is_added_earlier_on_the_path_is_the_one_that_is_read() {
    let mut database = Database::with("create schema tenant; create table public.rates as select 1 as rate").await;
    let pool = database.builder().max_size(1).setting("search_path", "tenant,public").build().unwrap();
    assert_eq!(value::<i32>(&pool, "select rate from rates").await, 1);
    database.run("create table tenant.rates as select 2 as rate").await;
    assert_eq!(value::<i32>(&pool, "select rate from rates").await, 2);
}

#[tokio::test]
async fn an_instant_is_stored_unchanged_when_its_column_gains_or_loses_a_time_zone() {
    let mut database = Database::with("create table events (at timestamp)").await;
    let pool = database.builder().max_size(1).setting("TimeZone", "Asia/Tokyo").build().unwrap();
    let instant = UNIX_EPOCH + Duration::from_micros(1_700_000_000_123_456);
    for type_ in ["timestamp", "timestamptz", "timestamp"] {
        database.run(&format!("truncate events; alter table events alter at type {type_}")).await;
        pool.execute("insert into events values ($1)", &[&instant]).await.unwrap();
        assert_eq!(database.value::<SystemTime>("select at from events").await, instant, "{type_}");
        assert_eq!(pool.execute("select from events where at = $1", &[&instant]).await.unwrap(), 1, "{type_}");
    }
}

#[tokio::test]
async fn a_comparison_ignores_case_once_its_column_is_citext() {
    let schema = "create extension citext; create table users as select 'Ann@example.com'::text as email";
    let mut database = Database::with(schema).await;
    let pool = database.pool(1);
    for (type_, found) in [("text", 0), ("citext", 1), ("text", 0)] {
        database.run(&format!("alter table users alter email type {type_}")).await;
        let one = pool.execute("select from users where email = $1", &[&"ann@example.com"]).await.unwrap();
        let any = pool.execute("select from users where email = any($1)", &[&vec!["ann@example.com"]]).await.unwrap();
        assert_eq!((one, any), (found, found), "{type_}");
    }
}

#[tokio::test]
async fn a_null_in_an_array_stays_null_where_the_server_would_read_the_word_as_a_string() {
    let pool = Database::new().await.builder().setting("array_nulls", "off").build().unwrap();
    for _ in 0..2 {
        let row = pool.query_one("select ($1::text[])[1]", &[&vec![None::<&str>]]).await.unwrap();
        assert_eq!(row.get::<_, Option<&str>>(0), None);
    }
}

#[tokio::test]
async fn a_value_that_suits_a_number_and_a_string_is_written_as_its_column_now_asks() {
    #[derive(Debug)]
    struct Open;
    impl ToSql for Open {
        fn to_sql(&self, type_: &Type, out: &mut BytesMut) -> Result<IsNull, pgweir::BoxError> {
            if *type_ == Type::INT4 { 1.to_sql(type_, out) } else { "open".to_sql(type_, out) }
        }

        fn accepts(type_: &Type) -> bool {
            matches!(*type_, Type::INT4 | Type::TEXT)
        }

        to_sql_checked!();
    }
    let mut database = Database::with("create table orders (state int4)").await;
    let pool = database.pool(1);
    for (type_, stored) in [("int4", "1"), ("text", "open")] {
        database.run(&format!("alter table orders alter state type {type_}")).await;
        let row = pool.query_one("insert into orders values ($1) returning state::text", &[&Open]).await.unwrap();
        assert_eq!(row.get::<_, &str>(0), stored);
    }
}

#[tokio::test]
async fn tenants_that_are_chosen_by_role_and_have_an_enum_each_can_take_turns() {
    let mut database = Database::new().await;
    let tenants = ["a", "b"].map(|letter| format!("{}_{letter}", database.user()));
    for tenant in &tenants {
        let schema = format!(
            "create role {tenant}; create schema authorization {tenant}; set role {tenant};
             create type state as enum ('open'); create table orders as select 'open'::state; reset role"
        );
        database.run(&schema).await;
    }
    let pool = database.pool(1);
    for tenant in tenants.iter().cycle().take(6) {
        let mut lease = pool.acquire().await.unwrap();
        let mut transaction = lease.transaction().await.unwrap();
        transaction.batch_execute(&format!("set local role {tenant}")).await.unwrap();
        let row = transaction.query_one("select * from orders", &[]).await.unwrap();
        assert_eq!(row.columns()[0].type_().schema(), tenant);
        transaction.commit().await.unwrap();
    }
}

#[tokio::test]
async fn a_function_that_returns_a_tables_rows_gives_its_new_column() {
    let mut database = Database::with(
        "create table users as select 1 as id;
         create function everyone() returns setof users language sql as 'select * from users'",
    )
    .await;
    let pool = database.pool(1);
    assert_eq!(pool.query_one("select * from everyone()", &[]).await.unwrap().len(), 1);
    database.run("alter table users add name text default 'new'").await;
    assert_eq!(pool.query_one("select * from everyone()", &[]).await.unwrap().get::<_, &str>("name"), "new");
}

#[derive(Debug, PartialEq, ToSql, FromSql)]
#[postgres(name = "balance")]
struct Balance {
    credit: i32,
    debit: i32,
}

const BALANCE: Balance = Balance { credit: 7, debit: 100 };
const CREATE_BALANCE: &str = "create type balance as (credit int4, debit int4)";
const MOVE_CREDIT_LAST: &str = "alter type balance drop attribute credit, add attribute credit int4";

#[tokio::test]
async fn a_composite_is_read_by_the_fields_that_it_has_now() {
    let mut database = Database::with(CREATE_BALANCE).await;
    let pool = database.pool(1);
    let sql = r#"select b, array[b] from json_populate_record(null::balance, '{"credit": 7, "debit": 100}') b"#;
    for migration in ["", MOVE_CREDIT_LAST] {
        database.run(migration).await;
        let row = pool.query_one(sql, &[]).await.unwrap();
        assert_eq!((row.get(0), row.get(1)), (BALANCE, vec![BALANCE]), "{migration}");
    }
}

/// Such a transaction reads the catalog as it was, but the server writes values as they are now.
#[tokio::test]
async fn a_composite_that_changes_under_a_repeatable_read_transaction_is_not_read_by_its_old_fields() {
    let mut database = Database::with(CREATE_BALANCE).await;
    let mut lease = database.pool(1).acquire().await.unwrap();
    lease.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    database.run(MOVE_CREDIT_LAST).await;
    let sql = r#"select json_populate_record(null::balance, '{"credit": 7, "debit": 100}')"#;
    let read = lease.query_one(sql, &[]).await.unwrap().try_get::<_, Balance>(0);
    assert_eq!(read.map_err(|error| error.kind()), Err(pgweir::ErrorKind::Conversion));
}

#[tokio::test]
async fn a_composite_is_written_by_the_fields_that_it_has_now() {
    let mut database = Database::with(CREATE_BALANCE).await;
    let pool = database.pool(1);
    for migration in ["", MOVE_CREDIT_LAST] {
        database.run(migration).await;
        let row = pool.query_one("select ($1::balance).credit", &[&BALANCE]).await.unwrap();
        assert_eq!(row.get::<_, i32>(0), BALANCE.credit, "{migration}");
    }
}

/// A derived enum converts only if its variants are exactly the labels that the pool believes the type to have.
#[tokio::test]
async fn an_enums_new_label_is_known_a_second_later() {
    #[derive(Debug, PartialEq, ToSql, FromSql)]
    #[postgres(name = "mood", rename_all = "lowercase")]
    enum Mood {
        Sad,
        Happy,
    }
    let mut database = Database::with("create type mood as enum ('sad')").await;
    let (reader, writer) = (database.pool(1), database.pool(1));
    let (read, write) = ("select enum_last(null::mood)", "select $1::mood::text");
    reader.query_one(read, &[]).await.unwrap();
    writer.query_one(write, &[&Mood::Happy]).await.expect_err("the type has no such label yet");

    database.run("alter type mood add value 'happy'").await;
    sleep(millis(1_100)).await;
    assert_eq!(value::<Mood>(&reader, read).await, Mood::Happy);
    assert_eq!(writer.query_one(write, &[&Mood::Happy]).await.unwrap().get::<_, &str>(0), "happy");
}

/// From its sixth run a prepared statement may get one plan for all values, which here is a scan of the table.
#[tokio::test]
async fn a_rare_value_gets_a_plan_of_its_own_after_many_runs_with_a_common_one() {
    let database = Database::with(
        "create table jobs as select 'done'::text as state, n from generate_series(1, 20000) n;
         insert into jobs values ('stuck', 0); create index on jobs (state); analyze jobs",
    )
    .await;
    let pool = database.pool(1);
    let sql = "select n from jobs where state = $1 limit 1";
    for _ in 0..10 {
        pool.query_one(sql, &[&"done"]).await.unwrap();
    }

    let mut lease = pool.acquire().await.unwrap();
    let mut transaction = lease.transaction().await.unwrap();
    let scanned = "select seq_tup_read from pg_stat_xact_user_tables where relname = 'jobs'";
    let before: i64 = value(&mut transaction, scanned).await;
    transaction.query_one(sql, &[&"stuck"]).await.unwrap();
    assert_eq!(value::<i64>(&mut transaction, scanned).await - before, 0, "rows scanned in sequence");
}

#[tokio::test]
async fn inserts_of_many_lengths_do_not_pile_up_in_the_backend() {
    let pool = Database::with("create table points (x int4, y int4)").await.pool(1);
    for length in 1..=256 {
        let rows: Vec<String> = (0..length).map(|row| format!("(${}, ${})", 2 * row + 1, 2 * row + 2)).collect();
        let params: Vec<&(dyn ToSql + Sync)> = vec![&7; 2 * length];
        pool.execute(&format!("insert into points values {}", rows.join(", ")), &params).await.unwrap();
    }
    if let Some(megabytes) = backend_megabytes(&pool).await {
        assert!(megabytes < 8, "the backend holds {megabytes} MiB");
    }
    let kept = "select count(*) from pg_prepared_statements where statement like 'insert%'";
    assert_eq!(value::<i64>(&pool, kept).await, 0);
}

/// The server can tell from version 14.
async fn backend_megabytes(pool: &Pool) -> Option<i64> {
    if value(pool, "select to_regclass('pg_backend_memory_contexts') is null").await {
        return None;
    }
    Some(value(pool, "select sum(total_bytes)::int8 >> 20 from pg_backend_memory_contexts").await)
}

#[tokio::test]
async fn a_domains_new_name_is_known_a_second_later() {
    let mut database = Database::with("create domain old as int4; create table t as select array[1::old]").await;
    let pool = database.pool(1);
    pool.query_one("table t", &[]).await.unwrap();
    database.run("alter domain old rename to fresh").await;
    sleep(millis(1_100)).await;
    assert_eq!(pool.query_one("table t", &[]).await.unwrap().columns()[0].type_().name(), "_fresh");
}

#[tokio::test]
async fn a_name_that_is_too_long_is_refused_and_not_cut_short() {
    let pool = Database::new().await.pool(1);
    pool.execute("select $1::name", &[&"short"]).await.unwrap();
    assert_eq!(pool.execute("select $1::name", &[&"n".repeat(64)]).await.unwrap_err().code(), Some("42622"));
}
