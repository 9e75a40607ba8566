//! Faults of the way to the server: a name that is late, and an address that is silent.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Outcome;
use super::scene::{POOL_SIZE, SELECT_ONE, Scene, url};
use crate::report::units::time;

const LATE_BY: Duration = Duration::from_secs(2);

/// The proxy stands in for the name, so that no pool needs a resolver of ours.
pub(super) async fn late_name(scene: &mut Scene) -> Result<Outcome> {
    scene.observer.batch_execute("create table written (n int4)").await?;
    let (pool, primary) = (scene.proxied_pool().await?, scene.postgres.clone());
    let standby = spawn_blocking(move || primary.standby()).await??;
    // Sends a pool's worth of writes at a time for so long, and gives the time and the error of each that failed.
    let write_for = async |length: Duration| {
        let (start, mut failures) = (Instant::now(), Vec::new());
        while start.elapsed() < length {
            let writes =
                join_all((0..POOL_SIZE).map(|_| pool.one_shot("insert into written values (1) returning '1'")));
            failures.extend(writes.await.into_iter().filter_map(|outcome| Some((start.elapsed(), outcome.err()?))));
            sleep(Duration::from_millis(20)).await;
        }
        failures
    };
    scene.proxy.redirect(standby.address());
    scene.proxy.cut();
    ensure!(!write_for(LATE_BY).await.is_empty(), "the standby refused no write");
    scene.proxy.redirect(scene.postgres.address());
    let allowed = scene.deadline(2000);
    match write_for(allowed + Duration::from_secs(1)).await.pop() {
        Some((after, error)) if after > allowed => {
            Outcome::of(false, format!("still failing after {}: {error}", time(after)))
        }
        last => Outcome::of(true, format!("resumed after {}", time(last.map_or(Duration::ZERO, |(after, _)| after)))),
    }
}

pub(super) async fn silent_address(scene: &mut Scene) -> Result<Outcome> {
    let (silent, live) = (TcpListener::bind("127.0.0.1:0")?, scene.postgres.address());
    let both = format!("{},{live}", silent.local_addr()?);
    let url = url(live, scene.postgres.password(), &scene.database).replace(&live.to_string(), &both);
    let pool = match scene.contender.open(&url) {
        Ok(pool) => pool,
        Err(error) => return Outcome::of(false, format!("it takes no list of hosts: {error}")),
    };
    let start = Instant::now();
    pool.one_shot(SELECT_ONE).await?;
    Outcome::of(start.elapsed() <= scene.deadline(3000), format!("succeeded after {}", time(start.elapsed())))
}
