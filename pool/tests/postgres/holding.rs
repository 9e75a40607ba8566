//! Leases that are held for long and are no leak, and labels that tell the leaks apart.

use pgweir::{Cause, Lease, Pool, RetireReason};
use tokio::time::{Instant, sleep};

use crate::support::{Database, Log, PATIENCE, eventually, millis, value};

#[tokio::test]
async fn a_label_names_the_leak_behind_a_wrapper_that_everyone_borrows_through() {
    async fn wrapper(pool: &Pool, route: &str) -> Lease {
        pool.labelled(route).acquire().await.unwrap()
    }
    let (database, log) = (Database::new().await, Log::capture());
    let pool = database.builder().max_size(2).max_waiters(0).leak_threshold(millis(100)).build().unwrap();
    value::<i32>(wrapper(&pool, "GET /fine").await, "select 1").await;
    let _leaked = [wrapper(&pool, "GET /leaky\n").await, wrapper(&pool, "GET /leaky\n").await];
    eventually("the leak to be named", async || pool.diagnose().cause == Cause::Leak).await;
    eventually("the leak to be logged", async || log.text().contains("possible leak")).await;
    assert!(pool.holders().iter().all(|holder| holder.label.as_deref() == Some("GET /leaky\n")));
    for text in [pool.ready().await.unwrap_err().to_string(), log.text()] {
        assert!(text.contains(r#"("GET /leaky\n")"#) && !text.contains("/fine"), "{text}");
    }
}

#[tokio::test]
async fn a_marked_lease_and_a_slow_stream_or_copy_outlast_a_leak_that_is_reclaimed() {
    const ROWS: &str = "select generate_series(1, 100000)";
    let database = Database::with("create table t (n int4)").await;
    let pool = database.builder().leak_threshold(millis(1_000)).reclaim_after(millis(1_500)).build().unwrap();
    let acquire = async || pool.acquire().await.unwrap();
    let (mut marked, mut reader, mut writer) = tokio::join!(acquire(), acquire(), acquire());
    marked.mark_long_lived();
    let mut rows = pool.query_stream(ROWS, &[]).await.unwrap();
    let mut copy_out = reader.copy_out(&format!("copy ({ROWS}) to stdout")).await.unwrap();
    let mut copy_in = writer.copy_in("copy t from stdin").await.unwrap();

    // The leak is the youngest lease, so the others have been out for longer than the limit when it goes.
    let (_leaked, started, mut sent) = (acquire().await, Instant::now(), 0);
    while pool.metrics().retired(RetireReason::Reclaimed) == 0 {
        rows.try_next().await.unwrap().unwrap();
        copy_out.try_next().await.unwrap().unwrap();
        copy_in.send(b"1\n").await.unwrap();
        sent += 1;
        assert!(started.elapsed() < PATIENCE);
        sleep(millis(20)).await;
    }
    assert_eq!((copy_in.finish().await.unwrap(), value::<i32>(&mut marked, "select 1").await), (sent, 1));
    assert_eq!((pool.metrics().leak_reports, pool.metrics().retired(RetireReason::Reclaimed)), (1, 1));
}

#[tokio::test]
async fn a_stream_that_nobody_reads_is_a_leak_and_a_mark_ends_with_its_lease() {
    let database = Database::new().await;
    let pool = database.builder().max_size(1).reclaim_after(millis(1_000)).build().unwrap();
    pool.acquire().await.unwrap().mark_long_lived();
    let mut rows = pool.query_stream("select generate_series(1, 2000000000)", &[]).await.unwrap();
    assert_eq!(value::<i32>(&pool, "select 1").await, 1);
    let error = async {
        loop {
            if let Err(error) = rows.try_next().await.map(Option::unwrap) {
                break error;
            }
        }
    };
    assert!(error.await.to_string().contains("reclaim_after"));
}

#[tokio::test]
async fn a_mark_and_a_label_outlast_the_replacing_of_a_dead_connection() {
    let database = Database::new().await;
    let pool = database.builder().reclaim_after(millis(1_000)).build().unwrap();
    let mut marked = pool.labelled("leader").acquire().await.unwrap();
    marked.mark_long_lived();
    let first = marked.backend_pid();
    database.terminate_backends();
    marked.execute("select pg_advisory_lock(1)", &[]).await.unwrap();
    assert_ne!(marked.backend_pid(), first);

    let _leaked = pool.acquire().await.unwrap();
    eventually("the younger lease to go", async || pool.metrics().retired(RetireReason::Reclaimed) > 0).await;
    assert_eq!(pool.holders()[0].label.as_deref(), Some("leader"));
    assert!(!value::<bool>(&pool, "select pg_try_advisory_lock(1)").await);
}

#[tokio::test]
async fn an_async_wrapper_hides_its_caller_and_a_plain_one_that_tracks_it_does_not() {
    async fn hiding(pool: &Pool) -> (Lease, u32) {
        (pool.acquire().await.unwrap(), line!())
    }
    #[track_caller]
    fn naming(pool: &Pool) -> impl Future<Output = Lease> {
        let lease = pool.acquire();
        async move { lease.await.unwrap() }
    }
    let pool = Database::new().await.pool(2);
    let (_hidden, in_wrapper) = hiding(&pool).await;
    let (_named, in_caller) = (naming(&pool).await, line!());
    let lines: Vec<_> = pool.holders().iter().map(|holder| holder.site.line()).collect();
    assert!(lines.contains(&in_wrapper) && lines.contains(&in_caller), "{lines:?}");
}
