//! Incidents in which the pool cannot get connections. They were written without sight of the rules.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use pgweir::Pool;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Case, case};
use crate::diagnosis::scene::{NEVER, Scene, ms, read, work};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Case> {
    vec![
        case!(server_crashes, Unreachable, 3.5..9.0,
            "The server is down and every connect is refused.")
            .on_its_own_server(),
        case!(password_rotated, Unreachable, 5.0..10.0,
            "Old sessions have aged out and every new login fails."),
        case!(role_connection_limit, ConnectionLimit, 2.0..8.0,
            "The role may have 5 connections, and the pool's 20 would have been ample."),
        case!(old_deployment_keeps_the_slots, ConnectionLimit, 5.0..10.0,
            "Another process holds most of max_connections, so the pool cannot grow for the peak.")
            .on_its_own_server(),
        case!(cold_start_with_slow_tokens, SlowConnects, 2.0..8.0,
            "The pool has ample room and logins succeed, but each waits its turn for a slow token service."),
        case!(slow_dns_with_short_lifetime, SlowConnects, 5.0..11.0,
            "Connections age out faster than slow connects replace them, in a pool that has room."),
    ]
}

/// The server dies at 2.5 s, under reads and an export stream. Clients give up before the pool does.
async fn server_crashes(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(16).min_idle(4).build()?;
    scene.at(2.5, async |scene| Ok(spawn_blocking(move || scene.postgres.crash()).await??));
    scene.open_loop(&pool, || 80.0, ms(800), |pool| read(pool, 20));
    scene.closed_loop(&pool, 1, ms(200), |pool| async move {
        let mut rows = pool.query_stream("select pg_sleep(0.002) from generate_series(1, 100)", &[]).await?;
        while rows.try_next().await?.is_some() {}
        Ok(())
    });
    Ok(pool)
}

/// The password changes at 1.5 s, and nobody notices until the sessions reach their lifetime.
async fn password_rotated(scene: Scene) -> Result<Pool> {
    let pool = scene.pool(7).max_lifetime(ms(3000)).acquire_timeout(ms(1000)).build()?;
    scene.at(1.5, async |scene| scene.alter_role("password 'rotated'").await);
    scene.closed_loop(&pool, 6, ms(150), |pool| read(pool, 20));
    Ok(pool)
}

/// The traffic needs about nine connections.
async fn role_connection_limit(scene: Scene) -> Result<Pool> {
    scene.alter_role("connection limit 5").await?;
    let pool = scene.pool(20).acquire_timeout(ms(1000)).build()?;
    scene.open_loop(&pool, || 90.0, NEVER, |pool| read(pool, 100));
    Ok(pool)
}

/// The old deployment has 31 of the 37 ordinary slots. That does no harm until traffic moves to the new one.
async fn old_deployment_keeps_the_slots(scene: Scene) -> Result<Pool> {
    let mut old = Vec::new();
    for _ in 0..31 {
        old.push(scene.pool(1).connect().await?);
    }
    scene.at(0.0, async |_| Ok(old));
    let pool = scene.pool(25).build()?;
    let clock = scene.clock();
    let handler = |pool: Pool| async move {
        let mut transaction = pool.begin().await?;
        transaction.batch_execute(&work(80)).await?;
        transaction.commit().await
    };
    scene.open_loop(&pool, move || clock.ramp((2.0, 5.0), 15.0, 130.0), ms(1500), handler);
    Ok(pool)
}

/// A new pod gets traffic for 15 connections at once. Its token client makes one 900 ms call at a time.
async fn cold_start_with_slow_tokens(scene: Scene) -> Result<Pool> {
    let token_client = Arc::new(tokio::sync::Mutex::new(()));
    let token = move || {
        let token_client = token_client.clone();
        async move {
            let _turn = token_client.lock().await;
            sleep(ms(900)).await;
            Ok::<_, io::Error>("secret".to_owned())
        }
    };
    let pool = scene.pool(28).password(token).connect_timeout(ms(30_000)).acquire_timeout(ms(1000)).build()?;
    scene.open_loop(&pool, || 100.0, NEVER, |pool| read(pool, 150));
    Ok(pool)
}

/// From 1.5 s each connect takes 2.5 s, as if the first resolver were dead, and connections last only 1 s.
async fn slow_dns_with_short_lifetime(scene: Scene) -> Result<Pool> {
    let pool = scene.proxied_pool(10).max_lifetime(ms(1000)).acquire_timeout(ms(4000)).build()?;
    scene.network_at(1.5, |network| network.delay_connects(ms(2500)));
    scene.open_loop(&pool, || 70.0, NEVER, |pool| read(pool, 60));
    Ok(pool)
}
