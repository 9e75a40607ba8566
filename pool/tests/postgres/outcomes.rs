//! A call's result says what became of its work. What is ambiguous, or can have no effect, is an error.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use pgweir::{Error, ErrorKind, Pool};
use pgweir_rig::Postgres;
use tokio::time::timeout;

use crate::support::{Database, PATIENCE, eventually, value};

const TABLE: &str = "create table t (n int4 unique initially deferred)";
const CONTENTS: &str = "select coalesce(array_agg(n order by n), '{}') from t";

/// The server takes no cancel while `commit_delay` holds a commit back, so a timeout is easy to aim at one.
#[tokio::test]
async fn of_a_thousand_writes_that_time_out_at_their_commit_none_that_is_called_failed_is_stored() {
    const COMMIT_TAKES: Duration = Duration::from_millis(40);
    const WAYS: [&str; 5] = ["a transaction", "a script", "a lone script", "a copy", "a raw commit"];
    async fn write(pool: &Pool, way: &str, n: i32) -> Result<(), Error> {
        let (mut lease, insert) = (pool.acquire().await?, format!("insert into t values ({n})"));
        match way {
            "a transaction" => {
                let mut transaction = lease.transaction().await?;
                transaction.execute(&insert, &[]).await?;
                transaction.commit().await
            }
            "a script" => lease.batch_execute(&format!("select 1; {insert}")).await,
            "a lone script" => lease.batch_execute(&insert).await,
            "a copy" => {
                let mut copy = lease.copy_in("copy t from stdin").await?;
                copy.send(format!("{n}\n").as_bytes()).await?;
                copy.finish().await.map(drop)
            }
            _ => {
                lease.batch_execute(&format!("begin; {insert}")).await?;
                lease.execute("commit", &[]).await.map(drop)
            }
        }
    }

    let server = Postgres::builder().setting("log_min_duration_statement", 0).setting("fsync", "on");
    let server = server.setting("commit_delay", COMMIT_TAKES.as_micros()).setting("commit_siblings", 0);
    let postgres = server.setting("synchronous_commit", "on").start().unwrap();
    postgres.psql(TABLE).unwrap();
    let writer = async |writer: i32| {
        let pool = Pool::builder(postgres.url()).ignore_environment().acquire_timeout(PATIENCE).build().unwrap();
        let (mut told, mut late, mut random) = (Vec::new(), 0, fastrand::Rng::with_seed(writer as u64));
        for n in (0..).map(|round| 8 * round + writer) {
            pool.ready().await.unwrap();
            let (way, limit, started) =
                (random.choice(WAYS).unwrap(), COMMIT_TAKES.mul_f64(random.f64()), Instant::now());
            told.push((n, way, write(&pool.within(limit), way, n).await));
            late += usize::from(started.elapsed() > limit);
            if late == 125 {
                break;
            }
        }
        told
    };
    let told: Vec<_> = join_all((0..8).map(writer)).await.into_iter().flatten().collect();
    let stored: Vec<i32> = postgres.psql("table t").unwrap().lines().map(|line| line.parse().unwrap()).collect();
    for (n, way, outcome) in &told {
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            assert_eq!(stored.contains(n), outcome.is_ok(), "{way}: {outcome:?}");
        }
    }
    // The server logs the cancel right after the duration of the statement whose tag it follows.
    let is_known_late = |(_, way, outcome): &&(_, &str, Result<(), Error>)| {
        *way == "a script" && outcome.as_ref().is_err_and(|error| error.to_string().contains("just after"))
    };
    assert!(told.iter().filter(is_known_late).any(|(n, ..)| stored.contains(n)), "no cancel landed in a commit");
}

#[tokio::test]
async fn a_transaction_inside_a_raw_one_is_refused() {
    let mut lease = Database::with(TABLE).await.pool(1).acquire().await.unwrap();
    for begin in ["begin", "start transaction; savepoint s"] {
        lease.batch_execute(begin).await.unwrap();
        let error = lease.transaction().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("write transaction()"), "{error}");
        lease.batch_execute("rollback").await.unwrap();
    }
}

#[tokio::test]
async fn commit_is_ok_only_if_the_work_is_stored_whatever_the_transactions_own_sql_did() {
    let mut database = Database::with(TABLE).await;
    let mut lease = database.pool(1).acquire().await.unwrap();
    for (scripts, is_stored) in [
        (&["rollback and chain"][..], false),
        (&["abort; begin"], false),
        (&["rollback", "begin"], false),
        (&["savepoint s; rollback to s; rollback and chain"], false),
        (&["savepoint s; select 1 / 0; rollback to s", "rollback /* to */ and chain"], false),
        (&["select 1 / 0", "commit and chain"], false),
        (&["insert into t values (1); commit", "begin"], false),
        (&["select ';rollback to s'; rollback and chain"], false),
        (&["commit and chain"], true),
        (&["savepoint s", "select 1 / 0", "-- undo\nROLLBACK WORK TO SAVEPOINT s"], true),
        (&["savepoint s; rollback to s; rollback to s"], true),
        (&[r"savepoint s; select 'C:\', E'C:\\', E'it\'s'; rollback to s"], true),
        (&["set local standard_conforming_strings = off", r"savepoint s; select 'it\'s'; rollback to s"], true),
        (&[r"select E'\'; rollback to s'; rollback and chain"], false),
    ] {
        database.run("delete from t").await;
        let mut transaction = lease.transaction().await.unwrap();
        transaction.execute("insert into t values (1)", &[]).await.unwrap();
        for script in scripts {
            transaction.batch_execute(script).await.ok();
        }
        let told = transaction.commit().await.map_err(|error| error.kind());
        assert_eq!(told, if is_stored { Ok(()) } else { Err(ErrorKind::RolledBack) }, "{scripts:?}");
        assert_eq!(database.value::<Vec<i32>>(CONTENTS).await.len(), usize::from(is_stored), "{scripts:?}");
        assert!(!lease.in_transaction(), "{scripts:?}");
    }
}

#[tokio::test]
async fn a_write_after_the_transactions_own_sql_has_ended_it_is_stored_only_by_a_commit_that_is_ok() {
    let mut database = Database::with(TABLE).await;
    let mut lease = database.pool(1).acquire().await.unwrap();
    let ends = [
        ("commit", true),
        ("begin; select 1; end", true),
        ("rollback", false),
        ("insert into t values (1); commit", false),
    ];
    for (end, is_committed) in ends {
        for (commits, fails, is_nested) in
            [(true, false, false), (false, false, false), (true, true, false), (true, false, true)]
        {
            database.run("delete from t").await;
            let mut transaction = lease.transaction().await.unwrap();
            transaction.execute("insert into t values (1)", &[]).await.unwrap();
            if is_nested {
                transaction.transaction().await.unwrap().batch_execute(end).await.ok();
            } else {
                transaction.batch_execute(end).await.ok();
            }
            transaction.execute("insert into t values ($1)", &[&2]).await.unwrap();
            assert_eq!(transaction.execute("select 1 / $1", &[&i32::from(!fails)]).await.is_err(), fails);
            let told = if commits { transaction.commit().await } else { transaction.rollback().await };
            let case = format!("{end}, {commits}, {fails}, {is_nested}: {told:?}");
            assert_eq!(told.is_ok(), !commits || (is_committed && !fails), "{case}");
            let stored = database.value::<Vec<i32>>(CONTENTS).await;
            assert_eq!([1, 2].map(|n| stored.contains(&n)), [is_committed, commits && told.is_ok()], "{case}");
        }
    }
}

#[tokio::test]
async fn an_earlier_commit_of_its_own_does_not_hide_that_later_work_was_lost() {
    let database = Database::with(TABLE).await;
    let pool = database.pool(1);
    for scripts in [
        &["commit", "insert into t values (1), (1)", "commit"][..],
        &["commit; insert into t values (1); select 1 / 0"],
    ] {
        let mut transaction = pool.begin().await.unwrap();
        for script in scripts {
            transaction.batch_execute(script).await.ok();
        }
        assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::RolledBack, "{scripts:?}");
    }
    let mut transaction = pool.begin().await.unwrap();
    transaction.batch_execute("commit").await.unwrap();
    database.terminate_backends();
    transaction.execute("insert into t values (1)", &[]).await.unwrap_err();
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Disconnected);
}

#[tokio::test]
async fn a_savepoint_undoes_or_keeps_its_later_work_on_either_side_of_sql_that_ends_the_transaction() {
    let mut database = Database::with(TABLE).await;
    let mut lease = database.pool(1).acquire().await.unwrap();
    for end in ["commit", "commit and chain", "rollback"] {
        for (is_inside, keeps) in [(true, true), (true, false), (false, true), (false, false)] {
            database.run("delete from t").await;
            let mut transaction = lease.transaction().await.unwrap();
            transaction.batch_execute(if is_inside { "select" } else { end }).await.unwrap();
            let mut savepoint = transaction.transaction().await.unwrap();
            savepoint.batch_execute(if is_inside { end } else { "select" }).await.unwrap();
            savepoint.execute("insert into t values (1)", &[]).await.unwrap();
            let told = if keeps { savepoint.commit().await } else { savepoint.rollback().await };
            let (case, is_kept) = (format!("{end}, {is_inside}, {keeps}: {told:?}"), keeps && end != "rollback");
            assert_eq!(told.is_ok(), is_kept || !keeps, "{case}");
            assert_eq!(value::<Vec<i32>>(&mut transaction, CONTENTS).await.len(), usize::from(is_kept), "{case}");
            assert_eq!(transaction.commit().await.is_ok(), end != "rollback", "{case}");
            assert_eq!(database.value::<Vec<i32>>(CONTENTS).await.len(), usize::from(is_kept), "{case}");
        }
    }
}

#[tokio::test]
async fn a_transactions_options_outlast_its_own_commit() {
    let pool = Database::with(TABLE).await.pool(1);
    let mut transaction = pool.build_transaction().read_only(true).setting("app.tenant", "a").start().await.unwrap();
    transaction.batch_execute("begin; select 1; commit").await.unwrap();
    assert_eq!(value::<String>(&mut transaction, "select current_setting('app.tenant')").await, "a");
    assert_eq!(transaction.execute("insert into t values (1)", &[]).await.unwrap_err().code(), Some("25006"));
}

#[tokio::test]
async fn work_that_has_committed_a_part_of_itself_is_not_run_again_after_a_conflict() {
    let mut database = Database::with("create table t (n int4)").await;
    const CONFLICT: &str = "do $$ begin raise using errcode = '40001'; end $$";
    let pool = database.pool(1);
    for (script, is_dropped) in [
        ("insert into t values (1); commit", false),
        ("rollback; insert into t values (1)", false),
        ("insert into t values (1); commit; select pg_sleep(60)", true),
    ] {
        database.run("delete from t").await;
        let work = pool.build_transaction().run(|transaction| {
            Box::pin(async move {
                let conflict = transaction.transaction().await?.batch_execute(CONFLICT).await;
                transaction.batch_execute("select").await?;
                if is_dropped {
                    assert!(transaction.batch_execute(script).now_or_never().is_none());
                } else {
                    transaction.batch_execute(script).await?;
                }
                conflict
            })
        });
        assert_eq!(timeout(PATIENCE, work).await.unwrap().unwrap_err().code(), Some("40001"));
        eventually("one row", async || database.value::<Vec<i32>>(CONTENTS).await == [1]).await;
    }
}

#[tokio::test]
async fn no_error_says_that_a_call_took_effect_or_may_have_when_it_was_rolled_back() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    for (outcome, words) in [
        (pool.batch_execute("begin; insert into t values (1); copy t to stdout").await, "rolled back"),
        (pool.query_one("begin", &[]).await.map(drop), "rolled back"),
        (pool.execute("copy t from stdin", &[]).await.map(drop), "not committed"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error:?}");
    }
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [0; 0]);
}

#[tokio::test]
async fn a_prepared_transaction_is_not_called_committed() {
    let postgres = Postgres::builder().setting("max_prepared_transactions", 1).start().unwrap();
    let pool = Pool::builder(postgres.url()).ignore_environment().build().unwrap();
    let mut transaction = pool.begin().await.unwrap();
    transaction.batch_execute("prepare transaction 'later'").await.unwrap();
    assert!(transaction.commit().await.unwrap_err().to_string().contains("COMMIT PREPARED"));
    pool.batch_execute("commit prepared 'later'").await.unwrap();
}

#[tokio::test]
async fn a_call_on_the_pool_that_only_sets_up_its_session_is_an_error() {
    let pool = Database::new().await.pool(1);
    let lone = ["SET ROLE pg_monitor", "/* tune */ set work_mem = '8MB'", "listen news", "prepare p as select 1"];
    for sql in lone {
        let stream = async { pool.query_stream(sql, &[]).await?.try_next().await.map(drop) };
        for outcome in [pool.batch_execute(sql).await, pool.execute(sql, &[]).await.map(drop), stream.await] {
            let error = outcome.expect_err(sql);
            assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("pool.acquire()"), "{error}");
        }
        pool.batch_execute(&format!("{sql}; select 1")).await.unwrap();
    }
    pool.batch_execute(&lone.join(";")).await.unwrap_err();
    pool.batch_execute(&format!("begin; {}; commit", lone[0])).await.unwrap_err();
    pool.batch_execute("").await.unwrap();
}

#[tokio::test]
async fn a_column_name_that_occurs_twice_cannot_be_read_by_name() {
    let pool = Database::new().await.pool(1);
    let sql = r#"select a.*, b.*, 5 as "Ab", 6 as "aB" from (select 1 as id, 2 as x) a, (select 3 as id, 4 as y) b"#;
    let statement = pool.prepare(sql).await.unwrap();
    let (text, prepared) = (pool.query_one(sql, &[]).await, pool.query_one(&statement, &[]).await);
    for row in [text.unwrap(), prepared.unwrap(), pool.batched().query_one(sql, &[]).await.unwrap()] {
        for name in ["id", "ID", "ab"] {
            let error = row.try_get::<_, i32>(name).unwrap_err();
            assert!(error.to_string().contains(&format!("more than one column {name:?}")), "{error}");
        }
        assert_eq!((row.get(2), row.get("x"), row.get("Y"), row.get("aB")), (3, 2, 4, 6));
    }
    let row = pool.acquire().await.unwrap().simple_query(sql).await.unwrap().remove(0);
    assert_eq!(row.try_get::<_, &str>("id").unwrap_err().kind(), ErrorKind::Usage);
}

#[tokio::test]
async fn a_transactions_search_path_needs_no_quoting() {
    let schemas = r#"create schema "Acme"; create schema acme; create schema "a b"; create schema "x,y""#;
    let pool = Database::with(schemas).await.pool(1);
    for (path, expected) in [
        ("Acme", &["Acme"][..]),
        ("acme", &["acme"]),
        ("a b, Acme,public", &["a b", "Acme", "public"]),
        (r#""$user", "x,y", public"#, &["x,y", "public"]),
        ("", &[]),
    ] {
        let transaction = pool.build_transaction().setting("search_path", path).start().await.unwrap();
        assert_eq!(value::<Vec<String>>(transaction, "select current_schemas(false)::text[]").await, expected);
    }
}

const TENANT: &str = "select current_setting('app.tenant')";

#[tokio::test]
async fn a_transactions_settings_reach_the_one_that_its_own_sql_opens() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    for end in
        ["commit and chain", "END AND CHAIN;", "commit; begin", "commit; start transaction", "rollback and chain"]
    {
        for (is_script, commits) in [(true, true), (true, false), (end.contains(';'), true)] {
            database.run("delete from t").await;
            let mut transaction = pool.build_transaction().setting("app.tenant", "7").start().await.unwrap();
            if is_script {
                transaction.batch_execute(end).await.unwrap();
                drop(transaction.savepoint("s").await.unwrap());
            } else {
                transaction.execute(end, &[]).await.unwrap();
            }
            transaction.execute(&format!("insert into t values (({TENANT})::int4)"), &[]).await.unwrap();
            let is_stored =
                if commits { transaction.commit().await.is_ok() } else { transaction.rollback().await.is_err() };
            assert_eq!(is_stored, commits && !end.starts_with("rollback"), "{end}");
            assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, if is_stored { vec![7] } else { vec![] }, "{end}");
        }
    }
}

#[tokio::test]
async fn sql_that_would_go_on_without_the_transactions_settings_is_not_sent() {
    let mut database = Database::with(TABLE).await;
    let pool = database.pool(1);
    let mut transaction = pool.build_transaction().setting("app.tenant", "7").start().await.unwrap();
    transaction.execute("insert into t values (1)", &[]).await.unwrap();
    for end in ["commit", "/* a */ END work", "abort", "rollback and chain", "commit; begin", "prepare transaction 'x'"]
    {
        let error =
            transaction.batch_execute(&format!("select ';'; {end}; insert into t values (2)")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("settings"), "{end}: {error}");
    }
    for lead in [
        r"select 'C:\'",
        r"select E'it\'s'",
        r"select e'C:\\'",
        r"select E'it\'s', 'C:\'",
        r"select name'C:\', E'é\é\''",
        "select E'one string' -- on two lines\n 'it\\'s', 'C:\\'",
        "select -- a line can end in a carriage return\r",
        "/* a /* b */ ' */ select",
    ] {
        let error = transaction.batch_execute(&format!("{lead}; commit; insert into t values (2)")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{lead}");
    }
    let mut pipeline = transaction.pipeline().await.unwrap();
    assert_eq!(pipeline.push("commit", &[]).await.unwrap_err().kind(), ErrorKind::Usage);
    drop(pipeline);

    let atomic = "create function f() returns int4 language sql begin atomic select 1; end; select f()";
    let has_atomic =
        value::<bool>(&mut transaction, "select current_setting('server_version_num')::int4 >= 140000").await;
    let harmless = [
        "savepoint s; rollback to s; select",
        "do $$ begin null; end; $$; select '; commit; select' -- ; commit; select",
        "prepare p as select; execute p",
        r"select E'\'; commit; select \''",
    ];
    for script in harmless.into_iter().chain(has_atomic.then_some(atomic)) {
        transaction.batch_execute(script).await.unwrap();
    }
    assert_eq!(value::<String>(&mut transaction, TENANT).await, "7");
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [0; 0]);
    transaction.batch_execute("insert into t values (3); commit; -- done").await.unwrap();
    assert_eq!(database.value::<Vec<i32>>(CONTENTS).await, [1, 3]);
}
