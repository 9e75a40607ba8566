//! Faults that strike while a statement is running. A lock of the observer's holds the statement in place until then.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::join;
use tokio::time::{sleep, timeout};

use super::Outcome;
use super::scene::{SELECT_ONE, Scene, use_all};
use crate::report::units::time;

const CLOSE_GATE: &str = "select pg_advisory_lock(1)";
const OPEN_GATE: &str = "select pg_advisory_unlock(1)";

/// Drives `calls` until this many statements wait for a lock, and leaves them running.
async fn until_blocked(scene: &mut Scene, statements: i64, calls: impl Future) -> Result<()> {
    // Unlike pg_stat_activity, this view is read afresh inside a transaction.
    const WAITING: &str = "select count(*) from pg_locks join pg_database on oid = database \
        where datname = current_database() and not granted";
    let blocked = async {
        while scene.observer.query_one(WAITING, &[]).await?.get::<_, i64>(0) < statements {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    tokio::select! {
        _ = calls => bail!("the statement ended before the fault could strike"),
        blocked = blocked => blocked,
    }
}

/// The goodbye is the error with which a backend says that it has rolled back, but this backend goes on and commits.
/// A pool that believes it, and sends the write again, stores it twice.
pub(super) async fn poolers_goodbye(scene: &mut Scene) -> Result<Outcome> {
    const WRITE: &str = "insert into orders select 'placed' from pg_advisory_xact_lock_shared(1) returning state";
    scene.observer.batch_execute("create table orders (state text)").await?;
    scene.proxy.pose_as_pooler();
    let pool = scene.proxied_pool().await?;
    pool.one_shot(WRITE).await?;
    scene.observer.batch_execute(&format!("truncate orders; {CLOSE_GATE}")).await?;

    let mut write = pool.one_shot(WRITE);
    until_blocked(scene, 1, &mut write).await?;
    scene.proxy.drain();
    scene.observer.batch_execute(OPEN_GATE).await?;
    // The caller goes on only after the commit. A pool that cancels what it has lost could otherwise stop the write.
    scene.time_until_none("state = 'active'", Duration::MAX).await?;
    let told = write.await.map_or_else(|error| format!("\"{error}\""), |_| "that it succeeded".to_owned());
    let stored: i64 = scene.observer.query_one("select count(*) from orders", &[]).await?.get(0);

    // The idle connections were told too. Meeting one before the news is read is the first fault, and not this one.
    sleep(Duration::from_millis(100)).await;
    use_all(&*pool).await?;
    Outcome::of(stored == 1, format!("rows stored: {stored}; the caller was told {told}"))
}

/// The proxy's kernel goes on acknowledging, as a middlebox may, so TCP never gives up. A caller who gets no answer
/// drops its query in the end, and what the next one meets is reported too.
pub(super) async fn black_hole(scene: &mut Scene) -> Result<Outcome> {
    const CALLERS_PATIENCE: Duration = Duration::from_secs(25);
    let pool = scene.proxied_pool().await?;
    scene.observer.batch_execute(CLOSE_GATE).await?;
    let mut query = pool.one_shot("select '1' from pg_advisory_xact_lock_shared(1)");
    until_blocked(scene, 1, &mut query).await?;
    scene.proxy.freeze();
    scene.observer.batch_execute(OPEN_GATE).await?;

    let start = Instant::now();
    let (ended, caller) = match timeout(CALLERS_PATIENCE, query).await {
        Ok(Ok(_)) => bail!("the query was answered through the black hole"),
        Ok(Err(_)) => (true, format!("got an error after {}", time(start.elapsed()))),
        Err(_) => (false, format!("gave up after {}", time(CALLERS_PATIENCE))),
    };
    let (start, limit) = (Instant::now(), scene.deadline(2000));
    let (served, next) = match timeout(limit, pool.one_shot(SELECT_ONE)).await {
        Ok(Ok(_)) => (true, format!("succeeded in {}", time(start.elapsed()))),
        Ok(Err(error)) => (false, format!("failed: {error}")),
        Err(_) => (false, format!("had no answer in {}", time(limit))),
    };
    Outcome::of(ended && served, format!("the caller {caller}; the next query {next}"))
}

/// Two statements that have run before are sent while a migration holds their table, and wait for its commit.
pub(super) async fn migration(scene: &mut Scene) -> Result<Outcome> {
    const SELECT_ALL: &str = "select * from prices";
    scene.observer.batch_execute("create table prices as select 'old'::text as amount").await?;
    let pool = scene.pool().await?;
    let (mut outside, mut inside) = (pool.acquire().await?, pool.acquire().await?);
    outside.query(SELECT_ALL).await?;
    inside.query(SELECT_ALL).await?;
    inside.script("begin").await?;

    scene.observer.batch_execute("begin; alter table prices add currency text default 'new'").await?;
    let mut both = std::pin::pin!(join(outside.query(SELECT_ALL), inside.query(SELECT_ALL)));
    until_blocked(scene, 2, &mut both).await?;
    scene.observer.batch_execute("commit").await?;

    let answers: [_; 2] = both.await.into();
    let pass = answers.iter().all(|answer| answer.as_ref().is_ok_and(|column| column == "new"));
    let [outside, inside] = answers.map(|answer| {
        answer.map_or_else(|error| format!("failed: {error}"), |which| format!("gave the {which} columns"))
    });
    Outcome::of(pass, format!("outside a transaction it {outside}; inside one it {inside}"))
}
