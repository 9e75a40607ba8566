//! Healthy services that could be taken for troubled ones.

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::Pool;
use tokio::time::sleep;

use super::one_in;
use super::site::{Clients, Site};
use crate::diagnosis::cases::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, filled, ms, read};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(http_typeahead_hangs_up, Healthy, 2.0..9.0,
            "Half of all statements are cancelled because the user typed on, and there is always a free connection."),
        case!(http_export_in_its_bulkhead, Healthy, 2.0..10.0,
            "Two long exports use all of their limit, as planned, and nobody waits."),
        case!(http_dashboard_fans_out, Healthy, 2.0..9.0,
            "A page asks for more connections at once than there are, and has them all within milliseconds."),
        case!(http_bots_hit_a_unique_key, Healthy, 2.0..9.0,
            "Most statements fail and connections are replaced often, and every caller is served at once."),
        case!(service_leader_keeps_its_lock, Healthy, 2.0..11.0,
            "One lease is kept for good on purpose and shows that it is alive, beside a pool with room."),
    ]
}

/// A suggestion takes about 120 ms, and so does the next keystroke, which aborts it.
async fn http_typeahead_hangs_up(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(12), 12).await?;
    let site = Site::start(&scene, &pool, |pool| read(pool.labelled("GET /suggest"), 120)).await?;
    site.visit(0.0, Clients { count: 5, pause: ms(200), timeout: ms(120) });
    Ok(pool)
}

/// Two clients fetch exports of 4 s, one after another, under a limit of two.
async fn http_export_in_its_bulkhead(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(8), 8).await?;
    let exports = Site::start(&scene, &pool.limited(2).labelled("exports"), |pool| read(pool, 4000)).await?;
    exports.visit(0.0, Clients { count: 2, pause: ms(50), timeout: ms(30_000) });
    let pages = Site::start(&scene, &pool, |pool| read(pool.within(ms(500)), 8)).await?;
    pages.visit(0.0, Clients { count: 10, pause: ms(250), timeout: ms(1000) });
    Ok(pool)
}

/// Each page joins twelve statements of 6 ms on a pool of six, all on its connection's task.
async fn http_dashboard_fans_out(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(6), 6).await?;
    let page = |pool: Pool| async move { try_join_all((0..12).map(|_| read(pool.clone(), 6))).await.map(drop) };
    Site::start(&scene, &pool, page).await?.visit(0.0, Clients { count: 3, pause: ms(400), timeout: ms(2000) });
    Ok(pool)
}

/// Three requests in four insert a key that exists and roll back. Connections live for 2 s.
async fn http_bots_hit_a_unique_key(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(8).max_lifetime(ms(2000)), 6).await?;
    let routes = |pool: Pool| async move {
        if one_in(4) {
            return read(pool, 10).await;
        }
        let mut transaction = pool.within(ms(1000)).begin().await?;
        transaction.execute("insert into counters values (1, 0)", &[]).await?;
        transaction.commit().await
    };
    Site::start(&scene, &pool, routes).await?.visit(0.0, Clients { count: 12, pause: ms(250), timeout: ms(2000) });
    Ok(pool)
}

/// The leader holds an advisory lock, and checks its session every 1.5 s, well inside both limits on idle leases.
async fn service_leader_keeps_its_lock(scene: Scene) -> Result<Pool> {
    let pool = filled(scene.pool(5).leak_threshold(ms(3000)).reclaim_after(ms(5000)), 5).await?;
    let mut leader = pool.labelled("leader").acquire().await?;
    scene.at::<(), _>(0.0, async move |_| {
        leader.batch_execute("select pg_advisory_lock(1)").await?;
        loop {
            sleep(ms(1500)).await;
            leader.batch_execute("select 1").await?;
        }
    });
    scene.open_loop(&pool, || 50.0, NEVER, |pool| read(pool, 20));
    Ok(pool)
}
