//! Faults of the server and of the network between.

use std::cell::{Cell, RefCell};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Outcome;
use super::scene::{POOL_SIZE, POOLS_BACKENDS, SELECT_ONE, Scene, url, use_all};
use crate::report::units::time;

const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// Well past the limit, even for a pool that tidies its connections some time after their release.
const LULL: Duration = Duration::from_millis(2500);

/// Whether the query or the news of the backend's end comes first is a race, so it is run many times.
pub(super) async fn terminated_backends(scene: &mut Scene) -> Result<Outcome> {
    const ROUNDS: usize = 20;
    let pool = scene.pool().await?;
    let mut errors = Vec::new();
    for _ in 0..ROUNDS {
        let ended = scene.observer.execute(&format!("select pg_terminate_backend(pid) {POOLS_BACKENDS}"), &[]).await?;
        ensure!(ended > 0, "there was no backend to terminate");
        errors.extend(pool.one_shot(SELECT_ONE).await.err());
        sleep(Duration::from_millis(50)).await;
        use_all(&*pool).await?;
    }
    match errors.first() {
        None => Outcome::of(true, format!("all {ROUNDS} succeeded")),
        Some(error) => Outcome::of(false, format!("{} of {ROUNDS} failed: {error}", errors.len())),
    }
}

pub(super) async fn server_idle_timeout(scene: &mut Scene) -> Result<Outcome> {
    let limit = scene.deadline(2000);
    let has_setting = scene.postgres.major_version() >= 14;
    if has_setting {
        let set = format!("alter database {} set idle_session_timeout = {}", scene.database, limit.as_millis());
        scene.observer.batch_execute(&set).await?;
    }
    let pool = scene.pool().await?;
    let in_force = pool.one_shot("select coalesce(current_setting('idle_session_timeout', true), '0')").await?;
    ensure!((in_force != "0") == has_setting, "the server has no idle timeout");
    sleep(limit).await;
    // On an older server, a scheduled job does what the setting would.
    if !has_setting {
        let ended = scene.observer.execute(&format!("select pg_terminate_backend(pid) {POOLS_BACKENDS}"), &[]).await?;
        ensure!(ended > 0, "there was no backend to terminate");
    }
    sleep(LULL).await;
    use_all(&*pool).await?;
    Outcome::of(true, "succeeded on every connection")
}

pub(super) async fn black_hole(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.proxied_pool().await?;
    sleep(LULL - IDLE_LIMIT).await;
    scene.proxy.black_hole_idle_after(IDLE_LIMIT);
    sleep(LULL).await;
    let start = Instant::now();
    pool.one_shot(SELECT_ONE).await?;
    let took = start.elapsed();
    ensure!(scene.proxy.frozen() > 0, "no connection was black-holed");
    Outcome::of(took <= scene.deadline(2000), format!("succeeded in {}", time(took)))
}

pub(super) async fn forgetful_nat(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.proxied_pool().await?;
    sleep(LULL - IDLE_LIMIT).await;
    scene.proxy.forget_idle_after(IDLE_LIMIT);
    sleep(LULL).await;
    pool.one_shot(SELECT_ONE).await?;
    use_all(&*pool).await?;
    ensure!(scene.proxy.opened() > POOL_SIZE, "no connection was forgotten");
    Outcome::of(true, "succeeded on every connection")
}

pub(super) async fn restart(scene: &mut Scene) -> Result<Outcome> {
    const OUTAGE: Duration = Duration::from_secs(1);
    let pool = scene.pool().await?;
    let (calls, stop) = (RefCell::new(Vec::new()), Cell::new(false));
    let callers = join_all((0..2 * POOL_SIZE).map(async |_| {
        while !stop.get() {
            let began = Instant::now();
            let answer = pool.one_shot(SELECT_ONE).await;
            calls.borrow_mut().push((began, Instant::now(), answer));
            sleep(Duration::from_millis(5)).await;
        }
    }));
    let postgres = scene.postgres.clone();
    let operator = async {
        sleep(Duration::from_millis(200)).await;
        let outage = spawn_blocking(move || {
            postgres.stop()?;
            let down = Instant::now();
            std::thread::sleep(OUTAGE);
            postgres.resume().map(|()| (down, Instant::now()))
        });
        let outage = outage.await;
        sleep(scene.deadline(1000)).await;
        stop.set(true);
        outage
    };
    let (down, back) = tokio::join!(callers, operator).1??;

    let calls = calls.into_inner();
    let mut late_errors = calls.iter().filter(|(began, ..)| *began > back).filter_map(|call| call.2.as_ref().err());
    if let Some(error) = late_errors.next() {
        return Outcome::of(false, format!("{} errors after it was back: {error}", 1 + late_errors.count()));
    }
    match calls.iter().find(|(_, ended, answer)| *ended > down + OUTAGE && answer.is_ok()) {
        Some((_, ended, _)) => {
            let gap = ended.saturating_duration_since(back);
            Outcome::of(gap <= scene.deadline(250), format!("no errors; first success after {}", time(gap)))
        }
        None => Outcome::of(false, "no call succeeded after it was back"),
    }
}

pub(super) async fn failed_connects(scene: &mut Scene) -> Result<Outcome> {
    // The port stays ours, as one end of a connection, but nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let placeholder = std::net::TcpStream::connect(listener.local_addr()?)?;
    // The trials that start beside this one are logging in, and would slow these logins down.
    sleep(LULL).await;

    let (address, password) = (scene.postgres.address(), scene.postgres.password());
    let at_once = scene.deadline(1000);
    let cases = [
        ("down", url(placeholder.local_addr()?, password, &scene.database), "refused", Duration::MAX),
        ("password", url(address, "wrong", &scene.database), "password authentication failed", at_once),
        ("database", url(address, password, "absent"), "\"absent\" does not exist", at_once),
    ];
    let results = try_join_all(cases.map(async |(case, url, cause, limit)| {
        let start = Instant::now();
        let Err(error) = scene.contender.open(&url)?.one_shot(SELECT_ONE).await else {
            anyhow::bail!("the connect that should fail for \"{case}\" succeeded");
        };
        let (took, is_named) = (start.elapsed(), error.to_string().contains(cause));
        let said = if is_named { "named".to_owned() } else { format!("\"{error}\"") };
        Ok((is_named && took <= limit, format!("{case}: {said} after {}", time(took))))
    }));
    let (passes, observed): (Vec<bool>, Vec<String>) = results.await?.into_iter().unzip();
    Outcome::of(!passes.contains(&false), observed.join("; "))
}
