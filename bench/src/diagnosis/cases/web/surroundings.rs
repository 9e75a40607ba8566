//! The handlers that borrow are sound. The trouble is in the database, the network or the runtime.

use std::thread;

use anyhow::Result;
use pgweir::Pool;

use super::one_in;
use super::site::{Clients, Site};
use crate::diagnosis::cases::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, filled, ms, read};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(http_migration_locks_the_table, Stuck, 4.5..10.0,
            "Every statement waits behind a migration's table lock until its deadline cancels it."),
        case!(http_backfill_locks_the_stock_row, Stuck, 5.0..11.0,
            "Purchases wait on a row lock until their clients hang up, and crowd out the reads that still work."),
        case!(http_firewall_cuts_off_the_database, Unreachable, 7.0..11.5,
            "No packet reaches the database. The old connections' callers have long gone, and new connects hang."),
        case!(http_thumbnails_on_the_workers, BlockedRuntime, 4.5..10.0,
            "One route resizes images without yielding, so holders with replies waiting are not run."),
        case!(http_deploy_overlaps_the_old_version, ConnectionLimit, 3.0..9.0,
            "The old instance still has most of the role's connections, so the new one gets two of its twelve."),
        case!(http_cold_pool_behind_slow_logins, SlowConnects, 2.5..4.5,
            "A burst meets a nearly empty pool with room for it, and each login takes three seconds."),
    ]
}

/// At 2 s a migration alters the table and goes on to other work in the same transaction.
async fn http_migration_locks_the_table(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).build()?;
    scene.at(2.0, async |scene| scene.admin("begin; alter table orders add column note text").await);
    let handler = |pool: Pool| async move {
        pool.within(ms(800)).query("select id from orders where id = $1", &[&7_i32]).await.map(drop)
    };
    Site::start(&scene, &pool, handler).await?.visit(0.0, Clients { count: 24, pause: ms(300), timeout: ms(2000) });
    Ok(pool)
}

/// At 2 s a backfill takes the row that one request in three updates. Only the clients have a timeout.
async fn http_backfill_locks_the_stock_row(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).build()?;
    scene.at(2.0, async |scene| scene.admin("begin; update counters set value = 0").await);
    let routes = |pool: Pool| async move {
        if !one_in(3) {
            return read(pool.labelled("GET /item"), 8).await;
        }
        let mut transaction = pool.labelled("POST /buy").begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        transaction.execute("update counters set value = value - 1 where id = 1", &[]).await?;
        transaction.commit().await
    };
    Site::start(&scene, &pool, routes).await?.visit(0.0, Clients { count: 32, pause: ms(400), timeout: ms(1500) });
    Ok(pool)
}

/// At 2 s a new rule drops every packet, of old flows and of new ones.
async fn http_firewall_cuts_off_the_database(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.proxied_pool(6).connect_timeout(ms(1000)).acquire_timeout(ms(700)), 6).await?;
    scene.network_at(2.0, |network| {
        network.delay_connects(NEVER);
        network.freeze();
    });
    let site = Site::start(&scene, &pool, |pool| read(pool, 10)).await?;
    site.visit(0.0, Clients { count: 16, pause: ms(300), timeout: ms(1000) });
    Ok(pool)
}

/// From 2 s four clients upload pictures, and each takes a worker for 350 ms. That route runs no SQL.
async fn http_thumbnails_on_the_workers(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(5).acquire_timeout(ms(500)).build()?;
    let resize = |_| async {
        thread::sleep(ms(350));
        Ok(())
    };
    Site::start(&scene, &pool, resize).await?.visit(2.0, Clients { count: 4, pause: ms(200), timeout: ms(5000) });
    let pages = Site::start(&scene, &pool, |pool| read(pool, 10)).await?;
    pages.visit(0.0, Clients { count: 24, pause: ms(300), timeout: ms(2000) });
    Ok(pool)
}

/// The role may have ten connections, and the instance that should have stopped keeps eight.
async fn http_deploy_overlaps_the_old_version(scene: Scene) -> Result<Pool> {
    scene.alter_role("connection limit 10").await?;
    let old = filled(scene.pool(8), 8).await?;
    scene.at(0.0, async |_| Ok(old));
    let pool = scene.pool(12).acquire_timeout(ms(600)).build()?;
    let site = Site::start(&scene, &pool, |pool| read(pool, 70)).await?;
    site.visit(0.0, Clients { count: 30, pause: ms(300), timeout: ms(1500) });
    Ok(pool)
}

/// The directory behind the logins is slow. At 1.5 s the morning's traffic finds the night's one connection.
async fn http_cold_pool_behind_slow_logins(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.proxied_pool(20).acquire_timeout(ms(700)), 1).await?;
    scene.network.delay_connects(ms(3000));
    let site = Site::start(&scene, &pool, |pool| read(pool, 80)).await?;
    site.visit(1.5, Clients { count: 24, pause: ms(250), timeout: ms(1000) });
    Ok(pool)
}
