//! What must work through every pooler: PgBouncer in both modes, and Pgpool-II.

use std::env;
use std::panic::AssertUnwindSafe;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use pgweir::{ErrorKind, IsolationLevel, Pool, PreparedStatements};
use pgweir_rig::{PgBouncer, Pooler, Postgres};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{PATIENCE, builder, eventually};

/// Set in a child process, which then acts as a client.
const CLIENT_URL: &str = "PGWEIR_TEST_CLIENT_URL";
const CLIENT_NAMES_STATEMENTS: &str = "PGWEIR_TEST_CLIENT_NAMES_STATEMENTS";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    PgBouncerSession,
    PgBouncerTransaction,
    /// From version 1.21 it can track named statements, so that they work on any backend.
    PgBouncerTracking,
    Pgpool,
}

impl Kind {
    fn installed() -> Vec<Kind> {
        let mut kinds = vec![Kind::PgBouncerSession, Kind::PgBouncerTransaction, Kind::Pgpool];
        kinds.extend(can_track_statements().then_some(Kind::PgBouncerTracking));
        kinds
    }

    /// The others have two backends, and each transaction may reach either.
    fn keeps_sessions(self) -> bool {
        matches!(self, Kind::PgBouncerSession | Kind::Pgpool)
    }

    fn start(self, postgres: &Postgres) -> Pooler {
        let settings: &[_] = match self {
            Kind::Pgpool => return Pooler::pgpool(postgres).unwrap(),
            Kind::PgBouncerSession => &[("pool_mode", "session")],
            Kind::PgBouncerTracking => &[("default_pool_size", "2"), ("max_prepared_statements", "10")],
            Kind::PgBouncerTransaction if can_track_statements() => {
                &[("default_pool_size", "2"), ("max_prepared_statements", "0")]
            }
            Kind::PgBouncerTransaction => &[("default_pool_size", "2")],
        };
        PgBouncer::start(postgres, settings).unwrap().into()
    }
}

fn can_track_statements() -> bool {
    PgBouncer::version().unwrap() >= (1, 21)
}

struct Deployment<'a> {
    kind: Kind,
    postgres: &'a Postgres,
    url: String,
}

impl Deployment<'_> {
    fn pool(&self, max_size: usize) -> Pool {
        builder(&self.url).max_size(max_size).acquire_timeout(PATIENCE).build().unwrap()
    }

    /// Goes straight to the server.
    fn psql(&self, sql: &str) -> String {
        self.postgres.psql(sql).unwrap()
    }
}

/// Runs a test through each pooler in turn, on a fresh schema, and then says through which it failed.
async fn through_each(schema: &str, test: impl AsyncFn(&Deployment<'_>)) {
    let postgres = Postgres::start().unwrap();
    let mut failed = Vec::new();
    for kind in Kind::installed() {
        println!("through {kind:?}");
        postgres.psql(&format!("drop schema public cascade; create schema public; {schema}")).unwrap();
        let pooler = kind.start(&postgres);
        let deployment = Deployment { kind, postgres: &postgres, url: postgres.url_via(pooler.address()) };
        let test = async { timeout(2 * PATIENCE, test(&deployment)).await.expect("it hangs") };
        if AssertUnwindSafe(test).catch_unwind().await.is_err() {
            println!("{}", pooler.log());
            failed.push(kind);
        }
    }
    assert!(failed.is_empty(), "failed through {failed:?}");
}

/// Every statement's text and every parameter holds something of this process, so a crossed one cannot go unseen.
async fn run_client(pool: Pool) {
    let process = i64::from(std::process::id());
    let mut tasks = JoinSet::new();
    for task in 0..8i64 {
        let pool = pool.clone();
        tasks.spawn(async move {
            for round in 0..40 {
                let (token, variant) = (process * 1_000_000 + task * 1_000 + round, round % 20);
                let sum = format!("select $1::int8 + {variant}, {process}::int8");
                let row = pool.query_one(&sum, &[&token]).await.unwrap();
                assert_eq!((row.get(0), row.get(1)), (token + variant, process));
                let row = pool.batched().query_one(&sum, &[&token]).await.unwrap();
                assert_eq!((row.get(0), row.get(1)), (token + variant, process));

                let text = format!("é{token}");
                let rows = pool.query("select $1::text || n from unnest($2::int4[]) n", &[&text, &vec![1, 2]]).await;
                let rows: Vec<String> = rows.unwrap().iter().map(|row| row.get(0)).collect();
                assert_eq!(rows, [format!("{text}1"), format!("{text}2")]);

                let error = pool.execute("select 1 / $1::int4", &[&0]).await.unwrap_err();
                assert_eq!(error.code(), Some("22012"), "{error}");

                let mut lease = pool.acquire().await.unwrap();
                let mut transaction = lease.transaction().await.unwrap();
                transaction.execute("insert into seen values ($1, pg_backend_pid())", &[&token]).await.unwrap();
                let own = "select count(*) from seen where token = $1 and pid = pg_backend_pid()";
                assert_eq!(transaction.query_one(own, &[&token]).await.unwrap().get::<_, i64>(0), 1);
                if round % 2 == 0 {
                    transaction.commit().await.unwrap();
                }
            }
        });
    }
    tasks.join_all().await;
    // To exit before the last rollback is sent would make PgBouncer replace that backend.
    pool.close(PATIENCE).await;
}

/// The test runs itself twice over as the two processes.
#[tokio::test]
async fn two_processes_share_a_pooler_with_no_error_and_no_crossed_result() {
    if let Ok(url) = env::var(CLIENT_URL) {
        let mut pool = builder(&url).max_size(4).acquire_timeout(PATIENCE);
        if env::var(CLIENT_NAMES_STATEMENTS).unwrap() == "true" {
            pool = pool.prepared_statements(PreparedStatements::Named);
        }
        return timeout(6 * PATIENCE, run_client(pool.build().unwrap())).await.expect("it hangs");
    }

    through_each("create table seen (token int8 primary key, pid int4)", async |deployment| {
        for named in [false, true].into_iter().filter(|&named| !named || deployment.kind == Kind::PgBouncerTracking) {
            let clients = [(); 2].map(|()| {
                let mut client = Command::new(env::current_exe().unwrap());
                client.arg("two_processes_share_a_pooler").env(CLIENT_NAMES_STATEMENTS, named.to_string());
                client.env(CLIENT_URL, &deployment.url).stdout(Stdio::piped()).spawn().unwrap()
            });
            for output in clients.map(|client| client.wait_with_output().unwrap()) {
                assert!(output.status.success(), "named: {named}\n{}", String::from_utf8_lossy(&output.stdout));
            }
            assert_eq!(deployment.psql("select count(*) from seen"), "320");
            if !deployment.kind.keeps_sessions() {
                assert_eq!(deployment.psql("select count(distinct pid) from seen"), "2");
            }
            deployment.psql("truncate seen");
        }
    })
    .await;
}

#[tokio::test]
async fn a_script_can_be_the_first_call_on_a_lease() {
    through_each("create table written (n int4)", async |deployment| {
        let pool = deployment.pool(1);
        for script in ["insert into written values (1)", "select 1", "set application_name = 'changed'", "begin"] {
            for _ in 0..10 {
                pool.acquire().await.unwrap().batch_execute(script).await.unwrap();
                pool.acquire().await.unwrap().batch_execute(script).await.unwrap();
                assert_eq!(pool.query_one("select $1::int4", &[&7]).await.unwrap().get::<_, i32>(0), 7);
            }
        }
        assert_eq!((deployment.psql("select count(*) from written").as_str(), pool.metrics().opened), ("20", 1));
    })
    .await;
}

/// A lease's first call carries the reset, and poolers differ in what they let follow it.
#[tokio::test]
async fn each_kind_of_call_can_be_the_first_on_a_lease_and_follow_any_other() {
    const CALLS: usize = 8;
    const INSERT: &str = "insert into written values ($1)";
    /// Each writes one row.
    async fn call(pool: &Pool, which: usize) -> Result<(), pgweir::Error> {
        let mut lease = pool.acquire().await?;
        match which {
            0 => lease.batch_execute("select 1; insert into written values (1)").await?,
            1 => assert_eq!(lease.execute(INSERT, &[&1]).await?, 1),
            2 => assert_eq!(lease.simple_query("insert into written values (1) returning n").await?.len(), 1),
            3 => {
                let transaction = lease.build_transaction().isolation_level(IsolationLevel::Serializable);
                let mut transaction = transaction.start().await?;
                transaction.batch_execute("insert into written values (1)").await?;
                transaction.transaction().await?.execute(INSERT, &[&100]).await?;
                transaction.commit().await?;
            }
            4 => {
                let mut pipeline = lease.pipeline().await?;
                pipeline.push("select 1", &[]).await?;
                pipeline.push(INSERT, &[&1]).await?;
                assert_eq!(pipeline.finish().await?[1].rows_affected, 1);
            }
            5 => {
                let mut copy = lease.copy_in("copy written from stdin").await?;
                copy.send(b"1\n").await?;
                assert_eq!(copy.finish().await?, 1);
            }
            6 => {
                let mut rows = lease.query_stream("insert into written values (1) returning n", &[]).await?;
                assert!(rows.try_next().await?.is_some() && rows.try_next().await?.is_none());
            }
            _ => {
                assert_eq!(lease.batch_execute("select 1 / 0").await.unwrap_err().code(), Some("22012"));
                lease.execute(INSERT, &[&1]).await?;
            }
        }
        Ok(())
    }

    through_each("create table written (n int4)", async |deployment| {
        let pool = deployment.pool(1);
        for pair in (0..CALLS).flat_map(|first| (0..CALLS).map(move |second| [first, second])) {
            for which in pair {
                call(&pool, which).await.unwrap_or_else(|error| panic!("call {which} of {pair:?}: {error}"));
            }
        }
        assert_eq!(deployment.psql("select sum(n) from written"), (2 * CALLS * CALLS).to_string());
        assert_eq!(pool.metrics().opened, 1);
    })
    .await;
}

#[tokio::test]
async fn a_statement_works_on_any_connection_and_any_backend() {
    through_each("", async |deployment| {
        let pool = deployment.pool(4);
        let statement = pool.acquire().await.unwrap().prepare("select $1::int4 + 1").await.unwrap();
        let task = async |task: i32| {
            for n in (0..20).map(|round| 100 * task + round) {
                assert_eq!(pool.query_one(&statement, &[&n]).await.unwrap().get::<_, i32>(0), n + 1);
                assert_eq!(pool.batched().query_one(&statement, &[&n]).await.unwrap().get::<_, i32>(0), n + 1);
            }
        };
        futures_util::future::join_all((0..8).map(task)).await;
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_is_cleaned_and_pinged_is_kept() {
    through_each("create table locked ()", async |deployment| {
        let pool = deployment.pool(1);
        pool.acquire().await.unwrap().batch_execute("begin; lock table locked").await.unwrap();
        eventually("the rollback", async || deployment.postgres.psql("begin; lock table locked nowait").is_ok()).await;
        // Long enough for the next borrow to ping.
        sleep(Duration::from_millis(700)).await;
        pool.execute("select 1", &[]).await.unwrap();
        assert_eq!(pool.metrics().opened, 1);
    })
    .await;
}

#[tokio::test]
async fn a_dropped_query_is_cancelled() {
    through_each("", async |deployment| {
        let pool = deployment.pool(1);
        let sleepers = || deployment.psql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'");
        tokio::select! {
            outcome = pool.execute("select pg_sleep(600)", &[]) => panic!("the query ended: {outcome:?}"),
            () = eventually("the query runs", async || sleepers() == "1") => {}
        }
        eventually("the query is cancelled", async || sleepers() == "0").await;
        pool.execute("select 1", &[]).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_new_column_is_seen_with_its_user_defined_type() {
    through_each("create table grown as select 1 as a", async |deployment| {
        let pool = deployment.pool(1);
        assert_eq!(pool.query_one("select * from grown", &[]).await.unwrap().len(), 1);
        deployment.psql("create type mood as enum ('sad'); alter table grown add b text default 'new', add c mood");
        let row = pool.query_one("select * from grown", &[]).await.unwrap();
        assert_eq!((row.get("b"), row.columns()[2].type_().name()), ("new", "mood"));
    })
    .await;
}

#[tokio::test]
async fn a_login_that_the_pooler_refuses_is_an_error_that_says_why() {
    through_each("", async |deployment| {
        let url = &deployment.url;
        let wrong_password = url.replace(deployment.postgres.password(), "wrong");
        for (url, cause) in [(wrong_password, "authentication"), (format!("{url}_absent"), "database")] {
            let pool = builder(&url).acquire_timeout(Duration::from_secs(3)).build().unwrap();
            let error = pool.execute("select 1", &[]).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            // Pgpool-II gives a refusal the SQLSTATE of an internal error, so the pool may try until its timeout.
            let says_that_it_is_final = deployment.kind != Kind::Pgpool;
            assert!(error.kind() == ErrorKind::Connect || !says_that_it_is_final, "{error}");
        }
    })
    .await;
}

#[tokio::test]
async fn state_lasts_no_longer_than_a_lease_and_the_strings_own_settings_stay() {
    through_each("", async |deployment| {
        let pool = builder(&format!("{}?application_name=shop", deployment.url)).max_size(1).build().unwrap();
        let look = "select current_setting('work_mem') || ' ' || current_setting('application_name')";
        let scope = if deployment.kind.keeps_sessions() { "set" } else { "begin; set local" };
        for _ in 0..2 {
            let mut lease = pool.acquire().await.unwrap();
            lease.batch_execute(&format!("{scope} work_mem = '7MB'; set application_name = 'changed'")).await.unwrap();
            assert_eq!(lease.query_one(look, &[]).await.unwrap().get::<_, &str>(0), "7MB changed");
            drop(lease);
            assert_eq!(pool.query_one(look, &[]).await.unwrap().get::<_, &str>(0), "4MB shop");
        }
    })
    .await;
}

#[tokio::test]
async fn a_listener_hears_through_a_pooler_that_keeps_sessions_and_is_refused_by_any_other() {
    through_each("", async |deployment| {
        let pool = deployment.pool(1);
        let listening = pool.listen(["orders"]).await;
        if deployment.kind.keeps_sessions() {
            deployment.psql("notify orders");
            assert!(matches!(listening.unwrap().recv().await.unwrap(), pgweir::ListenEvent::Notification(_)));
        } else {
            assert!(listening.unwrap_err().to_string().contains("a pooler in transaction mode"));
        }
    })
    .await;
}
