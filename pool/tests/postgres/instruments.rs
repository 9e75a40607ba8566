//! What the pool says about its borrowers and its server.

use pgweir::{Activity, Advice, Cause, Client, ErrorKind, RetireReason};

use crate::support::{Database, Log, eventually, millis, server};

#[tokio::test]
async fn holders_show_who_is_doing_what_and_never_a_parameter() {
    let mut database = Database::new().await;
    let pool = database.pool(3);
    let (mut idle, line) = (pool.acquire().await.unwrap(), line!());
    idle.label("GET /orders");
    idle.execute("select $1::text", &[&"s3cret"]).await.unwrap();
    let mut in_transaction = pool.acquire().await.unwrap();
    in_transaction.batch_execute("begin; create role holders_test password 's3cret'").await.unwrap();
    let mut client = &pool;
    let (running, running_line) = (Client::execute(&mut client, "select pg_sleep(600)", &[]), line!());
    let holders = tokio::select! {
        _ = running => unreachable!(),
        holders = async {
            database.await_backends("wait_event = 'PgSleep'", 1).await;
            pool.holders()
        } => holders,
    };
    let activities: Vec<_> = holders.iter().map(|holder| holder.activity).collect();
    assert_eq!(activities, [Activity::Idle, Activity::IdleInTransaction, Activity::RunningSql]);
    assert_eq!((holders[0].site.file(), holders[0].site.line(), holders[2].site.line()), (file!(), line, running_line));
    assert_eq!((holders[0].label.as_deref(), holders[0].backend_pid), (Some("GET /orders"), idle.backend_pid()));
    assert_eq!(holders[0].last_statement.as_deref(), Some("select $1::text"));
    assert!(!format!("{holders:?}").contains("s3cret"), "{holders:?}");
    drop(idle);
    let _next = pool.acquire().await.unwrap();
    assert_eq!(pool.holders().last().map(|holder| (&holder.label, &holder.last_statement)), Some((&None, &None)));
}

#[tokio::test]
async fn hold_time_is_split_and_counts_a_lease_that_is_still_out() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    lease.execute("select pg_sleep(0.1)", &[]).await.unwrap();
    tokio::time::sleep(millis(200)).await;
    let metrics = pool.metrics();
    assert_eq!((metrics.hold.count(), metrics.hold_returned.count()), (1, 0));
    assert!(metrics.hold_in_sql >= millis(90) && metrics.hold_outside_sql >= millis(190), "{metrics:?}");
}

#[tokio::test]
async fn a_leak_is_named_in_the_log_and_the_timeout_and_a_long_query_is_not() {
    let (database, log) = (Database::new().await, Log::capture());
    let builder = database.builder().max_size(1).leak_threshold(millis(500)).acquire_timeout(millis(1_000));
    let pool = builder.build().unwrap();
    eventually("a connection", async || pool.execute("select pg_sleep(1)", &[]).await.is_ok()).await;
    assert_eq!(pool.metrics().leak_reports, 0);

    let borrower = pool.clone();
    let leak = async move { (borrower.acquire().await.unwrap(), format!("{}:{}", file!(), line!())) };
    let (leaked, site) = tokio::spawn(leak).await.unwrap();
    let error = pool.ready().await.unwrap_err();
    assert_eq!(error.diagnosis().unwrap().cause, Cause::Leak);
    assert!(error.to_string().contains(&format!("a leak at {site}; 1/1 held from there")), "{error}");
    drop(leaked);
    for words in [format!("possible leak: a connection borrowed at {site}"), format!("{site} came back")] {
        assert!(log.text().contains(&words), "{}", log.text());
    }
}

#[tokio::test]
async fn reclaim_ends_the_leaked_backend_and_the_old_lease_frees_nothing_twice() {
    let mut database = Database::with("create table t (n int4)").await;
    let pool = database.builder().max_size(1).reclaim_after(millis(1_000)).build().unwrap();
    let mut leaked = pool.acquire().await.unwrap();
    leaked.batch_execute("begin; lock table t").await.unwrap();
    let mut next = pool.acquire().await.unwrap();
    assert_eq!(database.backends("true").await, 1);
    next.execute("insert into t values (1)", &[]).await.unwrap();

    let error = leaked.batch_execute("commit").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Disconnected && error.to_string().contains("reclaim_after"), "{error:?}");
    drop(leaked);
    assert_eq!((pool.status().active, pool.status().total), (1, 1));
    assert_eq!(pool.metrics().retired(RetireReason::Reclaimed), 1);
    drop(next);
    database.assert_whole(&pool).await;
}

#[tokio::test]
async fn advice_compares_the_pool_with_its_server() {
    let (database, log) = (Database::new().await, Log::capture());
    let large = Advice::PoolIsLarge { max_size: 400, connection_limit: 300 };
    let pool = database.pool(400);
    pool.ready().await.unwrap();
    assert_eq!(pool.advice(), std::slice::from_ref(&large));
    // An older server has no idle timeout to advise on.
    if server().major_version() < 14 {
        return;
    }

    let strict = || database.builder().setting("idle_session_timeout", "1min");
    let pool = strict().max_size(400).build().unwrap();
    pool.ready().await.unwrap();
    assert_eq!(pool.advice(), [Advice::ServerEndsIdleSessions { idle_session_timeout: millis(60_000) }, large]);
    assert!(log.text().contains("set max_lifetime or keepalive below that"));

    let pool = strict().max_lifetime(millis(50_000)).build().unwrap();
    pool.ready().await.unwrap();
    assert_eq!(pool.advice(), []);
}

#[cfg(feature = "prometheus")]
#[tokio::test]
async fn two_pools_share_a_registry_and_a_name_stays_text() {
    let database = Database::new().await;
    let pools = ["a\"}\n", "b"].map(|name| database.builder().name(name).build().unwrap());
    let _lease = pools[0].acquire().await.unwrap();
    let registry = prometheus::Registry::new();
    for pool in &pools {
        registry.register(Box::new(pgweir::prometheus::Collector::new([pool.clone()]))).unwrap();
    }
    let both = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let used =
        r#"db_client_connection_count{db_client_connection_pool_name="a\"}\n",db_client_connection_state="used"} 1"#;
    assert!(both.contains(used) && both.contains(r#"pool_name="b""#), "{both}");
    assert!(pgweir::prometheus::render(&pools[0]).contains(used));
}

#[cfg(feature = "prometheus")]
#[tokio::test]
async fn render_and_a_registry_give_the_same_series_and_every_total_is_a_counter() {
    use pgweir::prometheus::{Collector, render};

    let database = Database::new().await;
    let pools = ["a", "b"].map(|name| database.builder().name(name).reset_session(false).build().unwrap());
    for pool in [&pools[0], &pools[0], &pools[1]] {
        pool.execute("select 1", &[]).await.unwrap();
    }
    let registry = prometheus::Registry::new();
    registry.register(Box::new(Collector::new(pools.clone()))).unwrap();
    let gathered = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let series = |text: &str| -> std::collections::BTreeSet<_> {
        text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
    };
    let together = Collector::new(pools.clone()).render();
    assert_eq!(series(&together), series(&gathered));
    assert_eq!(series(&(render(&pools[0]) + &render(&pools[1]))), series(&gathered));
    assert!(together.contains(r#"pgweir_acquires_total{db_client_connection_pool_name="a",outcome="acquired"} 2"#));
    for text in [together, gathered] {
        let types: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
        assert!(types.len() > 20, "{types:?}");
        assert!(types.iter().all(|(name, kind)| name.ends_with("_total") == (*kind == "counter")), "{types:?}");
    }
}

#[tokio::test]
async fn holders_who_wait_for_a_second_connection_are_told_so_with_both_lines() {
    let pool = Database::new().await.pool(2);
    drop(crate::support::borrow_all(&pool).await);
    let both_hold = std::sync::Arc::new(tokio::sync::Barrier::new(2));
    let nest = |_| {
        let (pool, both_hold) = (pool.clone(), both_hold.clone());
        tokio::spawn(async move {
            let (_outer, first) = (pool.acquire().await.unwrap(), line!());
            both_hold.wait().await;
            (pool.within(millis(1_000)).acquire().await.err(), [first, line!()])
        })
    };
    let outcomes = futures_util::future::try_join_all([0, 1].map(nest)).await.unwrap();
    let (error, lines) = outcomes.into_iter().find_map(|(error, lines)| Some((error?, lines))).unwrap();
    assert_eq!(error.diagnosis().unwrap().cause, Cause::NestedAcquire);
    let ([outer, inner], text) = (lines, error.to_string());
    assert!(
        text.contains(&format!("at {}:{outer};", file!())) && text.contains(&format!("from {}:{inner}", file!())),
        "{text}"
    );
}

#[tokio::test]
async fn a_storm_of_timeouts_and_a_crowd_of_long_holds_are_a_handful_of_warnings() {
    let (database, log) = (Database::new().await, Log::capture());
    let pool = database.builder().max_size(20).leak_threshold(millis(100)).build().unwrap();
    let _held = crate::support::borrow_all(&pool).await;
    let impatient = pool.within(millis(200));
    let refused = futures_util::future::join_all((0..500).map(|_| impatient.acquire())).await;
    assert!(refused.iter().all(Result::is_err));
    eventually("all to be counted", async || pool.metrics().overdue == 20 && pool.metrics().leak_reports > 0).await;
    assert!((2..12).contains(&log.text().matches(" WARN ").count()), "{}", log.text());
}

#[cfg(feature = "prometheus")]
#[tokio::test]
async fn pools_of_one_name_are_told_apart_and_durations_name_their_system() {
    let database = Database::new().await;
    let pools = ["default", "default", "default#2"].map(|name| database.builder().name(name).build().unwrap());
    let text = pgweir::prometheus::Collector::new(pools).render();
    let series: Vec<_> = text.lines().filter_map(|line| Some(line.split_once('}')?.0)).collect();
    assert_eq!(series.len(), std::collections::HashSet::<_>::from_iter(&series).len());
    let duration = r#"db_client_operation_duration_seconds_count{db_client_connection_pool_name="default#2","#;
    assert!(text.contains(&format!(r#"{duration}db_system_name="postgresql"}} 0"#)), "{text}");
}
