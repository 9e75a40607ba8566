//! A literal in SQL may be a secret, so none reaches a holder, a leak report or the error of a caller kept waiting.

use crate::support::{Database, Log, eventually, millis};

#[tokio::test]
async fn a_leak_report_shows_the_last_statement_with_its_literals_masked() {
    let database = Database::new().await;
    let statements = [
        "SET LOCAL app.key = 'hunter2'",
        "set local app.key = 'it''s hunter2'",
        r"set local app.key = E'it\'s hunter2'",
        "set local app.key = $$hunter2$$",
        "set local app.key = $tag$ $$ hunter2 $tag$",
        "set local app.key /* it's */ = 'hunter2'",
        "set local app.key -- it's\n = 'hunter2'",
        &format!("set local app.key = '{}'", "hunter2".repeat(1_000)),
    ];
    for sql in statements {
        let log = Log::capture();
        let builder = database.builder().max_size(1).leak_threshold(millis(200)).max_waiters(0);
        let pool = builder.build().unwrap();
        let mut leaked = pool.acquire().await.unwrap();
        leaked.batch_execute("begin").await.unwrap();
        leaked.batch_execute(sql).await.unwrap();
        eventually("the leak to be reported", async || log.text().contains("possible leak")).await;

        let (holders, error) = (pool.holders(), pool.ready().await.unwrap_err());
        assert!(holders[0].last_statement.as_ref().unwrap().contains("app.key"), "{holders:?}");
        let shown = format!("{}\n{holders:?}\n{error}\n{error:?}\n{}", log.text(), pool.diagnose());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn a_notice_that_arrives_after_its_call_was_dropped_does_not_log_the_parameter() {
    let mut database = Database::with("select pg_advisory_lock(1)").await;
    let (log, mut connection) = (Log::capture(), database.builder().connect().await.unwrap());
    // The server says that it has shortened this name, and quotes it.
    let name = "hunter2".repeat(10);
    let sql = "select set_config('application_name', $1, true) from pg_advisory_xact_lock(1)";
    tokio::select! {
        outcome = async { connection.execute(sql, &[&name]).await } => panic!("it did not wait: {outcome:?}"),
        () = database.await_backends("wait_event = 'advisory'", 1) => {}
    }
    database.run("select pg_advisory_unlock(1)").await;
    connection.execute("select 1", &[]).await.unwrap();
    assert!(log.text().contains("42622") && !log.text().contains("hunter2"), "{}", log.text());
}

#[tokio::test]
async fn debugging_a_copy_a_stream_or_a_pipeline_shows_no_value() {
    let mut connection = Database::with("create table t (secret text)").await.observer;
    let mut copy = connection.copy_in("copy t from stdin").await.unwrap();
    copy.send(b"hunter2\nhunter2\n").await.unwrap();
    let mut shown = format!("{copy:?}");
    copy.finish().await.unwrap();
    let mut rows = connection.query_stream("table t", &[]).await.unwrap();
    rows.try_next().await.unwrap();
    shown += &format!("{rows:?}");
    drop(rows);
    let statement = connection.prepare("select 'hunter2'").await.unwrap();
    let mut pipeline = connection.pipeline().await.unwrap();
    pipeline.push(&statement, &[]).await.unwrap();
    shown += &format!("{pipeline:?} {statement:?}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_parameter_that_stored_code_repeats_is_withheld_wherever_it_puts_it() {
    let mut database = Database::with("create table t (secret text, card int8)").await;
    let (pool, log) = (database.pool(1), Log::capture());
    for raise in [
        r#"exception 'taken: "%"', new.secret using errcode = '23505'"#,
        "exception '%', format('taken: %L', new.secret)",
        "exception 'taken: %, %', upper(new.secret), new.card",
        "exception 'taken' using hint = 'try another than ' || new.secret",
        "warning 'taken: %', new.secret; raise exception 'taken'",
    ] {
        for timing in ["immediate", "deferred"] {
            let trigger = format!(
                "drop function if exists refuse cascade;
                 create function refuse() returns trigger language plpgsql as $$ begin raise {raise}; end $$;
                 create constraint trigger refuse after insert on t deferrable initially {timing}
                   for each row execute function refuse()"
            );
            database.run(&trigger).await;
            let write = async {
                let mut transaction = pool.begin().await?;
                transaction.execute("insert into t values ($1, $2)", &[&"open-sesame", &4111_1111i64]).await?;
                transaction.execute("select 1", &[]).await?;
                transaction.commit().await
            };
            let error = write.await.unwrap_err();
            let shown = format!("{error} {error:?} {}", log.text()).to_lowercase();
            assert!(error.to_string().contains("taken"), "{raise}: {error}");
            assert!(!shown.contains("sesame") && !shown.contains("41111111"), "{raise}, {timing}: {shown}");
        }
    }
}

#[tokio::test]
async fn a_parameter_that_the_server_does_not_quote_is_withheld_too() {
    let schema = "create sequence s maxvalue 9; create table t (name varchar(3));
                  create function refuse(text) returns void language plpgsql as $$ begin raise '%', $1; end $$";
    let (pool, log) = (Database::with(schema).await.pool(1), Log::capture());
    for (sql, secret, kept) in [
        ("select make_date($1::text::int4, 2, 31)", "1987654", "out of range"),
        ("select setval('s', $1::text::int8)", "98765432", "out of bounds"),
        ("select chr($1::text::int4)", "98765432", "too large"),
        ("select 1 / (pg_terminate_backend($1::text::int4)::int4)", "98765432", "division by zero"),
        ("select $1::text::regclass", "sesame.a.b.c", "dotted names"),
        ("select (($1::text || '.a.b.c'))::regclass", &"sesame".repeat(1_000), "dotted names"),
        ("select setseed($1::text::float8)", "98765432", "allowed range"),
        ("insert into t values ($1)", "sesame", "too long for type character varying(3)"),
        ("select refuse('用户' || $1 || '不存在')", "张三", "用户"),
        ("select refuse('no such key' || $1)", "sesame", "no such"),
        ("select refuse('taken: ' || $1)", "!@#$%^&*", "taken"),
        ("declare c cursor for select nextval($1::text)", "sesame", "does not exist"),
    ] {
        let mut transaction = pool.begin().await.unwrap();
        let run = async {
            transaction.execute(sql, &[&secret]).await?;
            transaction.execute("fetch c", &[]).await
        };
        let error = run.await.unwrap_err();
        let shown = format!("{error} {error:?} {}", log.text());
        let start = &secret[..secret.floor_char_boundary(12)];
        assert!(error.to_string().contains(kept) && !shown.contains(start), "{sql}: {shown}");
    }
    // Masking one of the server's own words would show what the value was.
    let error = pool.execute("insert into t values ($1)", &[&"long"]).await.unwrap_err();
    assert!(error.to_string().contains("value too long"), "{error}");
}

#[tokio::test]
async fn a_bad_setting_is_named_and_its_value_is_not() {
    let mut lease = Database::new().await.pool(1).acquire().await.unwrap();
    for (name, value) in [("work_mem", "lots"), ("work_mem", "17"), ("jit", "lots"), ("TimeZone", "lots")] {
        let by_sql = lease.batch_execute(&format!("set {name} = '{value}'")).await.unwrap_err();
        let mut transaction = lease.build_transaction().setting(name, value).start().await.unwrap();
        for shown in [by_sql, transaction.execute("select 1", &[]).await.unwrap_err()].map(|error| error.to_string()) {
            assert!(shown.contains(name) && !shown.contains(value), "{shown}");
        }
    }
}
