//! `after_connect` may set a session up in any way, and when it fails the pool says why and does not spin.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use pgweir::RetireReason;
use tokio::time::Instant;

use crate::support::{Database, Log, eventually, millis, value};

#[tokio::test]
async fn a_hook_that_makes_the_session_read_only_is_not_taken_for_a_failover() {
    let (proxy, builder) = Database::new().await.proxied().await;
    let builder = builder
        .after_connect(|connection| Box::pin(connection.batch_execute("set default_transaction_read_only = on")));
    let pool = builder.max_size(4).build().unwrap();
    for _ in 0..20 {
        assert_eq!(value::<String>(&pool, "show transaction_read_only").await, "on");
    }
    assert_eq!(pool.metrics().retired(RetireReason::Failover), 0);
    assert!(proxy.opened() <= 4, "{} connects", proxy.opened());
}

#[tokio::test]
async fn what_a_hook_prepares_serves_every_borrower_of_one_connection() {
    let (proxy, builder) = Database::new().await.proxied().await;
    let builder = builder.after_connect(|connection| Box::pin(connection.batch_execute("prepare seven as select 7")));
    let pool = builder.max_size(1).build().unwrap();
    for _ in 0..5 {
        assert_eq!(value::<i32>(&pool, "execute seven").await, 7);
    }
    assert_eq!(proxy.opened(), 1);
}

#[tokio::test]
async fn a_hook_that_panics_is_logged_counted_and_paced() {
    let (database, log) = (Database::new().await, Log::capture());
    let (proxy, builder) = database.proxied().await;
    let builder = builder.after_connect(|_| Box::pin(async { panic!("the hook's own words") }));
    let pool = builder.max_size(1).acquire_timeout(millis(2_000)).build().unwrap();

    let start = Instant::now();
    pool.ready().await.unwrap_err();
    eventually("the cause to be logged", async || log.text().contains("the hook's own words")).await;
    assert!(pool.metrics().connect_failures > 0);
    // The pause doubles to 100 ms. A busy machine only makes for fewer connects.
    let most = 5 + start.elapsed().as_millis() as usize / 50;
    assert!(proxy.opened() <= most, "{} connects in {:?}", proxy.opened(), start.elapsed());
}

#[tokio::test]
async fn a_hook_that_fails_after_a_reset_is_logged_with_its_cause() {
    let (database, log) = (Database::new().await, Log::capture());
    let runs = Arc::new(AtomicU32::new(0));
    let builder = database.builder().max_size(1).after_connect(move |connection| {
        let is_second = runs.fetch_add(1, Ordering::Relaxed) == 1;
        Box::pin(connection.batch_execute(if is_second { "select from no_such_table" } else { "set work_mem = '7MB'" }))
    });
    let pool = builder.build().unwrap();
    for _ in 0..3 {
        assert_eq!(value::<String>(&pool, "show work_mem").await, "7MB");
    }
    assert!(log.text().contains("\"no_such_table\" does not exist"), "{}", log.text());
}
