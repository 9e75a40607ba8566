//! Troubles that are easily taken for another, or whose evidence must name something.

use std::thread;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::{Cause, Error, Lease, Pool};
use tokio::time::sleep;

use super::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, filled, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(blocked_migration, Stuck, 3.0..6.0,
            "Reads queue behind an ALTER TABLE, which waits for another session's transaction."),
        case!(silent_network, Stuck, 3.0..6.0,
            "Nothing more is heard on the connections that are in use."),
        case!(leaked_row_lock, Stuck, 3.0..6.0,
            "One leaked lease holds a row lock, and the nine others wait for it.")
            .and_also(Cause::Leak).citing(&["1 idle in a transaction", "(\"POST /pay\")"]),
        case!(impatient_clients, Overload, 3.0..6.0,
            "Clients give up long before the acquire timeout, so the pool returns no error.")
            .citing(&["gave up waiting"]),
        old_leaks_and_overload(1),
        old_leaks_and_overload(3),
        case!(leak_through_a_wrapper, Leak, 10.5..13.0,
            "All borrow on one line. One label was once held for 8 s, and another leaks.")
            .citing(&["(\"POST /import\")"]),
        case!(blocking_handlers, BlockedRuntime, 2.0..5.0,
            "Handlers block their threads, and the SQL is select 1.")
            .citing(&["waiting to be run"]),
        case!(low_role_limit, ConnectionLimit, 2.0..5.0,
            "The role may have 3 connections, and max_size is 10."),
        case!(slow_logins, SlowConnects, 3.0..7.0,
            "Each connect takes 1.2 s and succeeds, and connections last for a second."),
        case!(a_hundred_statements, Overload, 2.0..5.0,
            "Each lease runs 100 quick statements.")
            .citing(&["100 statements a lease"]),
        case!(distant_server, Overload, 3.0..6.0,
            "The server is 100 ms away.")
            .citing(&["round trip 1"]),
        case!(first_rush_of_long_holds, HeldAcrossWork, 0.6..2.3,
            "30 requests at once each hold a lease for 2.5 s, and time out after 2 s, before any has come back."),
        case!(first_rush_of_leaks, Leak, 1.2..3.0,
            "The same, but each request's statement fails, and its error path keeps the lease."),
    ]
}

async fn blocked_migration(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(10).acquire_timeout(ms(1000)).build()?;
    let reader = scene.admin("begin; select from orders").await?;
    scene.at(1.0, async move |scene| Ok((scene.admin("alter table orders add note text").await?, reader)));
    scene.open_loop(&pool, || 50.0, NEVER, async |pool| pool.batch_execute("select from orders").await);
    Ok(pool)
}

async fn silent_network(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.proxied_pool(5).acquire_timeout(ms(1000)), 5).await?;
    scene.network_at(1.0, |network| {
        network.delay_connects(NEVER);
        network.freeze();
    });
    scene.open_loop(&pool, || 100.0, NEVER, |pool| read(pool, 25));
    Ok(pool)
}

async fn leaked_row_lock(scene: Scene) -> Result<Pool> {
    const UPDATE: &str = "update counters set value = value + 1";
    let pool = scene.pool(10).acquire_timeout(ms(1000)).build()?;
    let paying = pool.labelled("POST /pay");
    scene.at(1.0, async move |_| {
        let mut transaction = paying.begin().await?;
        transaction.batch_execute(UPDATE).await?;
        Ok(transaction)
    });
    scene.open_loop(&pool, || 40.0, NEVER, async |pool| pool.batch_execute(UPDATE).await);
    Ok(pool)
}

async fn impatient_clients(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(5).build()?;
    scene.open_loop(&pool, || 60.0, ms(1000), |pool| read(pool, 250));
    Ok(pool)
}

fn old_leaks_and_overload(leaks: usize) -> Case {
    let story = "Some of ten connections were leaked earlier, and now slow queries overload the rest.";
    let start = move |scene: Scene| async move {
        let pool = scene.pool(10).acquire_timeout(ms(1000)).build()?;
        let leaked = try_join_all((0..leaks).map(|_| pool.acquire())).await?;
        scene.at(0.0, async |_| Ok(leaked));
        let clock = scene.clock();
        scene.open_loop(&pool, || 80.0, NEVER, move |pool| read(pool, if clock.seconds() < 3.0 { 5 } else { 250 }));
        Ok(pool)
    };
    Case::new(&format!("overload-after-{leaks}-leaked"), Cause::Overload, 4.5..7.5, story, start).and_also(Cause::Leak)
}

async fn leak_through_a_wrapper(scene: Scene) -> Result<Pool> {
    async fn extract(pool: Pool, route: &str) -> Result<Lease, Error> {
        let mut lease = pool.labelled(route).acquire().await?;
        lease.batch_execute(&work(5)).await?;
        Ok(lease)
    }
    let pool = scene.pool(5).acquire_timeout(ms(1000)).build()?;
    let export = extract(pool.clone(), "GET /export").await?;
    scene.at(8.0, async |_| {
        drop(export);
        Ok(())
    });
    scene.open_loop(&pool, || 20.0, NEVER, async |pool| extract(pool, "GET /orders").await.map(drop));
    for pool in vec![pool.clone(); 5] {
        scene.at(8.5, async |_| Ok(extract(pool, "POST /import").await?));
    }
    Ok(pool)
}

async fn blocking_handlers(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).acquire_timeout(ms(500)).build()?;
    scene.closed_loop(&pool, 40, ms(1), async |pool| {
        let mut lease = pool.acquire().await?;
        lease.batch_execute("select 1").await?;
        thread::sleep(ms(50));
        Ok(())
    });
    Ok(pool)
}

async fn low_role_limit(scene: Scene) -> Result<Pool> {
    scene.alter_role("connection limit 3").await?;
    let pool = scene.pool(10).acquire_timeout(ms(300)).build()?;
    scene.closed_loop(&pool, 10, ms(10), |pool| read(pool, 200));
    Ok(pool)
}

async fn slow_logins(scene: Scene) -> Result<Pool> {
    scene.network.delay_connects(ms(1200));
    let pool = scene.proxied_pool(10).max_lifetime(ms(1000)).acquire_timeout(ms(500)).build()?;
    scene.open_loop(&pool, || 60.0, NEVER, |pool| read(pool, 100));
    Ok(pool)
}

async fn a_hundred_statements(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(2).acquire_timeout(ms(500)).build()?;
    scene.closed_loop(&pool, 20, ms(10), async |pool| {
        let mut lease = pool.acquire().await?;
        for _ in 0..100 {
            lease.batch_execute(&work(1)).await?;
        }
        Ok(())
    });
    Ok(pool)
}

async fn distant_server(scene: Scene) -> Result<Pool> {
    scene.network.set_latency(ms(100));
    let pool = scene.proxied_pool(5).acquire_timeout(ms(1000)).build()?;
    scene.open_loop(&pool, || 100.0, NEVER, |pool| read(pool, 0));
    Ok(pool)
}

async fn first_rush_of_long_holds(scene: Scene) -> Result<Pool> {
    first_rush(scene, "select 1").await
}

async fn first_rush_of_leaks(scene: Scene) -> Result<Pool> {
    first_rush(scene, "select 1 / 0").await
}

/// As `make serve ARGS="--acquire-timeout 2s"` under 30 calls of curl.
async fn first_rush(scene: Scene, sql: &'static str) -> Result<Pool> {
    let pool = filled(scene.pool(10).acquire_timeout(ms(2000)), 10).await?;
    scene.closed_loop(&pool, 30, NEVER, move |pool| async move {
        let mut lease = pool.acquire().await?;
        sleep(if lease.batch_execute(sql).await.is_ok() { ms(2500) } else { NEVER }).await;
        Ok(())
    });
    Ok(pool)
}
