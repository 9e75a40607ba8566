//! A borrower reads its own last values and nobody else's, and a sequence keeps the numbers that it has cached.

use pgweir::{Error, IsolationLevel, Pool};

use crate::support::{Database, Log, eventually, millis, server, value};

const CACHED: &str = "create sequence tickets cache 1000; create table orders (id bigserial)";
const DRAW: &str = "select nextval('tickets')";

/// A pool of one, whose session has given an earlier borrower the number 1.
async fn used_pool(database: &Database) -> Pool {
    let pool = database.pool(1);
    assert_eq!(value::<i64>(&pool, DRAW).await, 1);
    pool
}

#[track_caller]
fn assert_no_last_value<T: std::fmt::Debug>(outcome: Result<T, Error>, case: &str) {
    let error = outcome.expect_err(case);
    assert_eq!(error.code(), Some("55000"), "{case}: {error}");
}

#[tokio::test]
async fn the_values_that_a_sequence_has_cached_are_not_thrown_away() {
    let mut database = Database::with(CACHED).await;
    database.run("create table items (id int8 generated always as identity (cache 1000), last_value int4)").await;
    database.run("create view recent as select id, last_value from items").await;
    let pool = database.pool(1);
    for sql in [DRAW, "insert into items default values returning id"] {
        let values: [i64; 3] = [value(&pool, sql).await, value(&pool, sql).await, value(&pool, sql).await];
        assert_eq!(values, [1, 2, 3], "{sql}");
    }
}

#[tokio::test]
async fn a_cache_that_a_borrower_adds_is_noticed_at_once_whatever_it_left_in_the_session() {
    let pool = Database::new().await.pool(1);
    let left = "create temp table pg_sequence (seqcache int8); set search_path = ''; set role pg_monitor";
    pool.batch_execute(&format!("{CACHED}; {left}")).await.unwrap();
    assert_eq!([value::<i64>(&pool, DRAW).await, value::<i64>(&pool, DRAW).await], [1, 2]);
}

#[tokio::test]
async fn a_cache_that_another_program_adds_is_noticed_without_a_new_connection() {
    let mut database = Database::with("create sequence tickets").await;
    let pool = used_pool(&database).await;
    database.run("alter sequence tickets cache 1000").await;
    eventually("two numbers in a row", async || value::<i64>(&pool, DRAW).await + 1 == value::<i64>(&pool, DRAW).await)
        .await;
    assert_eq!(pool.metrics().opened, 1);
}

#[tokio::test]
async fn a_last_value_is_forgotten_whether_or_not_the_connection_was_reset_while_idle() {
    for (schema, was_idle) in [("create sequence tickets", false), (CACHED, false), (CACHED, true)] {
        let mut database = Database::with(schema).await;
        let pool = used_pool(&database).await;
        if was_idle {
            database.await_backends("state = 'idle' and query = 'COMMIT'", 1).await;
        }
        assert_no_last_value(pool.execute("select lastval()", &[]).await, schema);
    }
}

#[tokio::test]
async fn a_last_value_is_forgotten_in_a_pool_with_a_hook() {
    let database = Database::with(CACHED).await;
    let hooked = database.builder().after_connect(|connection| Box::pin(connection.batch_execute("select 1")));
    let pool = hooked.max_size(1).build().unwrap();
    assert_eq!([value::<i64>(&pool, DRAW).await, value::<i64>(&pool, DRAW).await], [1, 2]);
    assert_no_last_value(pool.execute("select lastval()", &[]).await, "hook");
}

#[tokio::test]
async fn a_lease_that_first_asks_in_a_later_statement_gets_no_earlier_borrowers_number() {
    let (database, ask) = (Database::with(CACHED).await, "select currval('tickets')");
    for way in ["statement", "script", "prepared", "pipeline", "transaction", "savepoint"] {
        let pool = database.pool(1);
        pool.execute(DRAW, &[]).await.unwrap();
        let mut lease = pool.acquire().await.unwrap();
        lease.execute("set application_name = 'mine'", &[]).await.unwrap();
        lease.execute("select count(*), pg_backend_pid() from orders;", &[]).await.unwrap();
        let outcome = async {
            match way {
                "statement" => lease.execute(ask, &[]).await.map(drop),
                "script" => lease.batch_execute(ask).await,
                "prepared" => {
                    let statement = lease.prepare(ask).await?;
                    lease.execute(&statement, &[]).await.map(drop)
                }
                "pipeline" => {
                    let mut pipeline = lease.pipeline().await?;
                    pipeline.push("select 1", &[]).await?;
                    pipeline.push(ask, &[]).await?;
                    pipeline.finish().await.map(drop)
                }
                "transaction" => {
                    let builder = lease.build_transaction().isolation_level(IsolationLevel::Serializable);
                    builder.start().await?.execute(ask, &[]).await.map(drop)
                }
                _ => lease.transaction().await?.transaction().await?.execute(ask, &[]).await.map(drop),
            }
        };
        assert_no_last_value(outcome.await, way);
        assert_eq!(value::<String>(lease, "show application_name").await, "mine", "{way}");
        assert_eq!(pool.metrics().opened, 1, "{way}");
    }
}

#[tokio::test]
async fn a_lease_under_way_catches_up_before_it_draws_when_another_has_asked() {
    let pool = Database::with(CACHED).await.pool(2);
    let mut asker = pool.acquire().await.unwrap();
    pool.execute(DRAW, &[]).await.unwrap();
    let mut lease = pool.acquire().await.unwrap();
    lease.execute("select 1", &[]).await.unwrap();
    assert_no_last_value(asker.execute("select lastval()", &[]).await, "the asker");

    lease.execute("vacuum orders", &[]).await.unwrap();
    lease.execute("insert into orders default values", &[]).await.unwrap();
    assert_eq!(value::<i64>(&mut lease, "select lastval()").await, 1);
    assert_no_last_value(lease.execute("select currval('tickets')", &[]).await, "the other lease");
}

#[tokio::test]
async fn a_borrower_keeps_the_number_that_it_drew_itself() {
    let insert = "insert into orders default values";
    let function = format!("create function place() returns void language sql as '{insert}'");
    let with = format!("with new as ({insert} returning id) table new");
    for (schema, draw) in [
        ("", insert),
        ("", "SELECT NEXTVAL('orders_id_seq')"),
        ("", "select setval('orders_id_seq', 1)"),
        ("", &with),
        ("", &format!("select 1; {insert}")),
        ("", &format!("begin; {insert}; commit")),
        ("", &format!("/* select */ {insert}")),
        (&function, "select place()"),
        ("create view next_order as select nextval('orders_id_seq')", "table next_order"),
    ] {
        let pool = used_pool(&Database::with(&format!("{CACHED}; {schema}")).await).await;
        let mut lease = pool.acquire().await.unwrap();
        lease.batch_execute(draw).await.unwrap();
        let own = lease.query_one("select currval('orders_id_seq')", &[]).await.expect(draw);
        assert_eq!(own.get::<_, i64>(0), 1, "{draw}");
    }
}

#[tokio::test]
async fn stored_code_never_reads_an_earlier_borrowers_number() {
    let function = |body| format!("create function latest(n int8 default 0) returns int8 language {body}");
    let (call, insert) = ("select latest()", "insert into notes default values");
    let mut cases = vec![
        (function("sql as $$ select currval('tickets') $$"), call),
        (function("plpgsql as $$ begin return LASTVAL(); end $$"), call),
        ("create function latest(n int8 default lastval()) returns int8 language sql as 'select n'".into(), call),
        ("create view latest as select currval('tickets')".into(), "table latest"),
        ("alter table notes add ticket int8, alter ticket set default currval('tickets')".into(), insert),
        ("alter table notes add check (lastval() > 0)".into(), insert),
        (
            "create domain ticket as int8 default lastval(); create table tags (id ticket)".into(),
            "insert into tags default values",
        ),
        ("create rule r as on insert to notes do also select lastval()".into(), insert),
        (
            "create function pass() returns trigger language plpgsql as 'begin return new; end';
             create trigger t before insert on notes for each row when (lastval() > 0) execute function pass()"
                .into(),
            insert,
        ),
        (
            "insert into notes default values; grant select on notes, tickets to pg_monitor;
             alter table notes enable row level security; create policy p on notes using (lastval() > 0)"
                .into(),
            "set role pg_monitor; table notes",
        ),
    ];
    if server().major_version() >= 14 {
        cases.push((function("sql return lastval()"), call));
    }
    for (code, sql) in cases {
        let database = Database::with(&format!("{CACHED}; create table notes ()")).await;
        let running = used_pool(&database).await;
        running.batch_execute(&code).await.expect(&code);
        // The second pool has never seen the code's text.
        for pool in [running, database.pool(1)] {
            pool.execute(DRAW, &[]).await.unwrap();
            assert_no_last_value(pool.batch_execute(sql).await, &code);
        }
    }
}

#[tokio::test]
async fn a_catalog_that_takes_too_long_to_search_costs_the_cache_and_neither_service_nor_isolation() {
    let (mut database, log) =
        (Database::with(&format!("{CACHED}; create view v as select lastval()")).await, Log::capture());
    database.run("begin; lock pg_policy").await;
    let pool = database.builder().max_size(1).connect_timeout(millis(6_000)).build().unwrap();
    pool.execute(DRAW, &[]).await.unwrap();
    assert_no_last_value(pool.execute("table v", &[]).await, "no search");
    assert!(log.text().contains("the catalog could not be searched"), "{}", log.text());
    assert_eq!((pool.metrics().opened, pool.metrics().connect_failures), (1, 0));
}

#[tokio::test]
async fn a_reader_that_another_program_adds_is_noticed_without_a_new_connection() {
    let mut database = Database::with(CACHED).await;
    let pool = used_pool(&database).await;
    database.run("create view latest as select lastval()").await;
    eventually("the last value to be forgotten", async || {
        pool.execute(DRAW, &[]).await.unwrap();
        pool.execute("table latest", &[]).await.is_err_and(|error| error.code() == Some("55000"))
    })
    .await;
    assert_eq!(pool.metrics().opened, 1);
}
