//! What functions, views and sequences keep in a session does not reach the next borrower, and costs nobody else.

use pgweir::{Advice, Pool};
use tokio::time::sleep;

use crate::support::{Database, millis, value};

const EXEC: &str = "create function exec(sql text) returns void language plpgsql as 'begin execute sql; end'";

/// A pool of one whose connection keeps a prepared statement, and so its plans.
async fn keeping_plans(database: &Database) -> Pool {
    let pool = database.pool(1);
    pool.prepare("select 'kept'").await.unwrap();
    pool
}

#[tokio::test]
async fn a_repeated_read_takes_one_round_trip_whatever_the_database_stores() {
    let mut database = Database::with(
        "create function unused() returns void language plpgsql as $$ begin -- prepare totals as json
           perform setseed(0.5), lastval(); end $$;
         create sequence tickets cache 1000",
    )
    .await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.max_size(1).validation(pgweir::Validation::Off).build().unwrap();
    let (text, kept) = ("select $1::int4", "select count(*) from pg_prepared_statements where statement = 'select 7'");
    pool.execute(text, &[&1]).await.unwrap();
    for thousand in 0..7 {
        let view = "format('create view v_%s as select 1', n)";
        let (first, last) = (1_000 * thousand, 1_000 * thousand + 999);
        database.run(&format!("do $$ begin for n in {first}..{last} loop execute {view}; end loop; end $$")).await;
    }
    for prepared in [false, true] {
        if prepared {
            pool.prepare("select 7").await.unwrap();
        }
        // An idle connection is reset by a ping, which a busy machine may let in between two calls.
        let mut counts = Vec::new();
        for _ in 0..5 {
            let before = proxy.round_trips();
            let mut transaction = pool.begin().await.unwrap();
            transaction.execute("create temp table scratch (n int4) on commit drop", &[]).await.unwrap();
            transaction.commit().await.unwrap();
            pool.execute(text, &[&1]).await.unwrap();
            counts.push(proxy.round_trips() - before);
        }
        counts.sort();
        assert_eq!((counts[2], value::<i64>(&pool, kept).await), (3, prepared.into()), "{counts:?}");
    }
}

#[tokio::test]
async fn a_pool_in_use_sends_nothing_but_its_callers_statements_and_discard_all() {
    let postgres = pgweir_rig::Postgres::builder().setting("log_statement", "all").start().unwrap();
    let pool = Pool::builder(postgres.url()).ignore_environment().max_size(1).build().unwrap();
    pool.ready().await.unwrap();
    let before = postgres.log().len();
    for _ in 0..60 {
        pool.execute("select 1", &[]).await.unwrap();
        sleep(millis(100)).await;
    }
    let log = postgres.log().split_off(before);
    let mut statements: Vec<_> = log.lines().filter_map(|line| Some(line.rsplit_once(": ")?.1)).collect();
    // A ping is an empty statement.
    statements.retain(|statement| *statement != ";");
    statements.sort();
    statements.dedup();
    // The minor releases before November 2024 need their role put back, which takes the reset in steps.
    if postgres.version() == "16.4" {
        assert!(statements.contains(&"DISCARD PLANS") && statements.len() == 12, "{statements:?}");
    } else {
        assert_eq!(statements, ["DISCARD ALL", "select 1"]);
    }
}

#[tokio::test]
async fn a_function_that_reads_into_a_record_works_after_its_column_is_widened() {
    let mut database = Database::with(
        "create table t as select 1::int4 as n;
         create function first() returns int8 language plpgsql as
           'declare r record; begin select * into r from t; return r.n + 0; end'",
    )
    .await;
    let (plain, keeping) = (database.pool(1), keeping_plans(&database).await);
    assert_eq!((value::<i64>(&plain, "select first()").await, value::<i64>(&keeping, "select first()").await), (1, 1));
    database.run("alter table t alter n type int8").await;
    assert_eq!(value::<i64>(&plain, "select first()").await, 1);
    // A plan that was kept on request may fail once.
    keeping.execute("select first()", &[]).await.ok();
    assert_eq!(value::<i64>(&keeping, "select first()").await, 1);
}

#[tokio::test]
async fn a_function_deletes_from_the_temporary_table_that_this_borrower_has() {
    let mut database = Database::with(
        "create table items (id int4);
         create function clear() returns void language plpgsql as 'begin delete from items; end'",
    )
    .await;
    let pool = database.pool(1);
    pool.batch_execute("create temp table earlier (); select clear()").await.unwrap();
    database.run("insert into items values (1)").await;
    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("create temp table items as select 2 as id; select clear()").await.unwrap();
    assert_eq!(value::<i64>(lease, "select count(*) from pg_temp.items").await, 0);
    assert_eq!(database.value::<i64>("select count(*) from items").await, 1);
}

#[tokio::test]
async fn a_function_that_a_privileged_borrower_ran_refuses_a_role_that_may_not_use_its_schema() {
    let mut database = Database::with(
        "create schema vault; create table vault.keys as select 7 as key; grant select on vault.keys to public;
         create function key() returns int4 language plpgsql as 'begin return (select key from vault.keys); end'",
    )
    .await;
    let user = database.user();
    database.run(&format!("create role {user}")).await;
    let pool = database.builder().max_size(1).setting("search_path", "public").build().unwrap();
    // A batch prepares statements of the pool's own, and those are no reason to keep plans.
    pool.batched().query("select 1", &[]).await.unwrap();
    assert_eq!(value::<i32>(&pool, "select key()").await, 7);
    let mut transaction = pool.build_transaction().setting("role", user).start().await.unwrap();
    assert_eq!(transaction.query("select key()", &[]).await.unwrap_err().code(), Some("42501"));
}

#[tokio::test]
async fn a_statement_on_a_function_that_returns_a_tables_rows_heals_when_a_column_is_dropped() {
    let mut database = Database::with(
        "create table people as select 1 as id, 'Ann' as name, 2 as age;
         create function everyone() returns setof people language plpgsql as
           'begin return query select * from people; end'",
    )
    .await;
    let pool = database.pool(1);
    let statement = pool.prepare("select * from everyone()").await.unwrap();
    assert_eq!(pool.query_one(&statement, &[]).await.unwrap().len(), 3);
    database.run("alter table people drop name").await;
    pool.query_one(&statement, &[]).await.ok();
    assert_eq!(pool.query_one(&statement, &[]).await.unwrap().get::<_, i32>(1), 2);
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn what_a_general_helper_prepares_is_gone_for_the_next_borrower() {
    let database = Database::with(EXEC).await;
    let (pool, sql) = (database.pool(1), ["pre", "pare p as select 1"].concat());
    // The name would be taken the second time.
    for is_batched in [false, true].repeat(2) {
        let (call, params) = ("select exec($1)", [&sql as _]);
        if is_batched { pool.batched().query(call, &params).await } else { pool.query(call, &params).await }.unwrap();
    }
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn no_borrower_reads_an_earlier_ones_last_value() {
    let database = Database::with("create sequence tickets cache 1000; create view latest as select lastval()").await;
    for pool in [database.pool(1), keeping_plans(&database).await] {
        for ask in ["select lastval()", "select currval('tickets')", "table latest"] {
            let mut lease = pool.acquire().await.unwrap();
            let own: i64 = value(&mut lease, "select nextval('tickets')").await;
            assert_eq!(value::<i64>(lease, ask).await, own);
            assert_eq!(pool.execute(ask, &[]).await.unwrap_err().code(), Some("55000"), "{ask}");
        }
    }
}

#[tokio::test]
async fn advice_names_each_cached_sequence_with_an_alter_that_works() {
    let mut database = Database::with(
        r#"create sequence "Ticket Numbers" cache 1000; create sequence plain;
           create table items (id int8 generated always as identity (cache 20))"#,
    )
    .await;
    let advice = async |builder: pgweir::Builder| {
        let pool = builder.build().unwrap();
        pool.ready().await.unwrap();
        pool.advice()
    };
    assert_eq!(advice(database.builder().reset_session(false)).await, []);
    let given = advice(database.builder()).await;
    let cached = |sequence: &str, cache| Advice::SequenceHasCache { sequence: sequence.into(), cache };
    assert!(given.len() == 2 && given.contains(&cached(r#"public."Ticket Numbers""#, 1000)), "{given:?}");
    for piece in given {
        database.run(piece.to_string().split_once("; run ").unwrap().1).await;
    }
    assert_eq!(advice(database.builder()).await, []);
}
