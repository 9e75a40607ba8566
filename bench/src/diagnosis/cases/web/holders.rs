//! The service's own handlers empty the pool.

use std::collections::HashMap;
use std::mem::forget;
use std::sync::Arc;

use anyhow::Result;
use pgweir::Pool;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::one_in;
use super::site::{Clients, Site};
use crate::diagnosis::cases::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(http_newsletter_goes_out, Overload, 4.5..10.0,
            "A crowd asks for several times the SQL that the pool can run, and hangs up on slow pages."),
        case!(http_search_outgrows_its_timeout, Overload, 5.0..11.0,
            "A search now takes most of the clients' timeout. Some finish, and those that queued are cancelled."),
        case!(http_reports_fill_their_bulkhead, Overload, 4.5..10.0,
            "More reports are asked for than their share of the pool can run, and their callers time out."),
        case!(http_shipping_quote_outlasts_clients, HeldAcrossWork, 5.0..11.0,
            "Transactions stay open across a slow call to a carrier, until it answers or the client hangs up."),
        case!(http_signup_mails_before_commit, HeldAcrossWork, 4.5..10.0,
            "One route in four talks to a mail server inside its transaction, and that takes up the pool."),
        case!(http_cleanup_skipped_on_hangup, Leak, 7.0..11.5,
            "A middleware files each lease in a map, and never takes it out if the client hangs up first."),
        case!(http_leak_outruns_reclaim, Leak, 5.0..11.5,
            "An error path loses leases faster than reclaim_after takes them back."),
        case!(http_extractor_and_handler_both_acquire, NestedAcquire, 4.5..10.0,
            "Every holder is a session check whose own handler waits for a second connection."),
        case!(service_tenant_nests_within_its_limit, NestedAcquire, 4.0..10.0,
            "A tenant's transactions fill its limit, and each waits for another connection under the same limit."),
    ]
}

/// At 2 s ninety readers join the usual six. A page is three statements under one deadline.
async fn http_newsletter_goes_out(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(5).build()?;
    let page = |pool: Pool| async move {
        let request = pool.until(Instant::now() + ms(900));
        read(request.clone(), 5).await?;
        read(request.clone(), 60).await?;
        read(request, 25).await
    };
    let usual = Clients { count: 6, pause: ms(400), timeout: ms(1000) };
    Site::start(&scene, &pool, page).await?.visit(0.0, usual).visit(2.0, Clients { count: 90, ..usual });
    Ok(pool)
}

/// At 2 s an index is dropped, and a search goes from 20 ms to 900 ms. Clients wait for 1.5 s.
async fn http_search_outgrows_its_timeout(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).build()?;
    let clock = scene.clock();
    let routes = move |pool: Pool| async move {
        if one_in(2) {
            return read(pool.labelled("GET /item"), 5).await;
        }
        read(pool.labelled("GET /search"), if clock.seconds() < 2.0 { 20 } else { 900 }).await
    };
    Site::start(&scene, &pool, routes).await?.visit(0.0, Clients { count: 30, pause: ms(350), timeout: ms(1500) });
    Ok(pool)
}

/// Reports of 400 ms may have three connections of ten. At 2 s twenty people want one. Other routes are well.
async fn http_reports_fill_their_bulkhead(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(10).acquire_timeout(ms(1000)).build()?;
    let reports = Site::start(&scene, &pool.limited(3).labelled("reports"), |pool| read(pool, 400)).await?;
    reports.visit(2.0, Clients { count: 20, pause: ms(300), timeout: ms(3000) });
    let pages = Site::start(&scene, &pool, |pool| read(pool, 8)).await?;
    pages.visit(0.0, Clients { count: 8, pause: ms(200), timeout: ms(1000) });
    Ok(pool)
}

/// From 2 s the carrier takes 0.7 to 2.5 s to answer. Clients wait for 1.5 s.
async fn http_shipping_quote_outlasts_clients(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).acquire_timeout(ms(1000)).build()?;
    let clock = scene.clock();
    let checkout = move |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.execute("insert into orders default values", &[]).await?;
        sleep(ms(if clock.seconds() < 2.0 { 20 } else { fastrand::u64(700..2500) })).await;
        transaction.batch_execute(&work(5)).await?;
        transaction.commit().await
    };
    Site::start(&scene, &pool, checkout).await?.visit(0.0, Clients { count: 28, pause: ms(400), timeout: ms(1500) });
    Ok(pool)
}

/// A campaign brings sign-ups at 2 s. Each spends 600 ms on its welcome mail before it commits.
async fn http_signup_mails_before_commit(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(6).build()?;
    let routes = |pool: Pool| async move {
        if !one_in(4) {
            return read(pool.labelled("GET /").within(ms(500)), 15).await;
        }
        let mut transaction = pool.labelled("POST /signup").within(ms(2000)).begin().await?;
        transaction.batch_execute(&work(25)).await?;
        sleep(ms(fastrand::u64(450..750))).await;
        transaction.commit().await
    };
    let usual = Clients { count: 4, pause: ms(250), timeout: ms(2500) };
    Site::start(&scene, &pool, routes).await?.visit(0.0, usual).visit(2.0, Clients { count: 40, ..usual });
    Ok(pool)
}

/// One request in twelve waits on a cache for longer than its client does, so its last line never runs.
async fn http_cleanup_skipped_on_hangup(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).acquire_timeout(ms(500)).build()?;
    let by_request = Arc::new(Mutex::new(HashMap::new()));
    let middleware = move |pool: Pool| {
        let (by_request, id) = (by_request.clone(), fastrand::u64(..));
        async move {
            let mut lease = pool.acquire().await?;
            lease.batch_execute(&work(8)).await?;
            by_request.lock().await.insert(id, lease);
            sleep(ms(if one_in(12) { 2000 } else { 2 })).await;
            by_request.lock().await.remove(&id);
            Ok(())
        }
    };
    Site::start(&scene, &pool, middleware).await?.visit(0.0, Clients { count: 14, pause: ms(200), timeout: ms(700) });
    Ok(pool)
}

/// One request in eight loses its lease. The stopgap ends each after 3 s, and it is soon lost again.
async fn http_leak_outruns_reclaim(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(8).acquire_timeout(ms(800)).reclaim_after(ms(3000)).build()?;
    let handler = |pool: Pool| async move {
        let mut lease = pool.acquire().await?;
        lease.batch_execute(&work(10)).await?;
        if one_in(8) {
            forget(lease);
        }
        Ok(())
    };
    Site::start(&scene, &pool, handler).await?.visit(0.0, Clients { count: 20, pause: ms(250), timeout: ms(2000) });
    Ok(pool)
}

/// The extractor's lease lives as long as the request. From 2 s there are enough clients to take every connection.
async fn http_extractor_and_handler_both_acquire(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(6).build()?;
    let handler = |pool: Pool| async move {
        let mut session = pool.labelled("session").acquire().await?;
        session.batch_execute(&work(30)).await?;
        read(pool.labelled("GET /cart"), 10).await
    };
    let usual = Clients { count: 3, pause: ms(150), timeout: ms(1200) };
    Site::start(&scene, &pool, handler).await?.visit(0.0, usual).visit(2.0, Clients { count: 45, ..usual });
    Ok(pool)
}

/// At 2 s a tenant starts an import with twelve workers. It may have four connections, and others use the rest.
async fn service_tenant_nests_within_its_limit(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(12).acquire_timeout(ms(1000)).build()?;
    let tenant = pool.limited(4).labelled("tenant 7");
    scene.open_loop(&pool, || 30.0, NEVER, |pool| read(pool, 10));
    let import = |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.batch_execute(&work(20)).await?;
        pool.query("select value from counters", &[]).await?;
        transaction.commit().await
    };
    scene.at(2.0, async move |scene| {
        scene.closed_loop(&tenant, 12, ms(20), import);
        Ok(())
    });
    Ok(pool)
}
