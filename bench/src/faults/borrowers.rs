//! Faults in which one user of a connection leaves something behind for the next.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Outcome;
use super::scene::{POOL_SIZE, SELECT_ONE, Scene, borrow_all, use_all};
use crate::report::units::time;

pub(super) async fn open_transaction(scene: &mut Scene) -> Result<Outcome> {
    const IN_TRANSACTION: &str = "state like 'idle in transaction%'";
    scene.observer.batch_execute("create table orders (id int)").await?;
    let pool = scene.pool().await?;
    let (mut open, mut failed) = (pool.acquire().await?, pool.acquire().await?);
    open.script("begin; lock table orders; insert into orders values (1)").await?;
    ensure!(failed.script("begin; select 1 / 0").await.is_err(), "dividing by zero succeeded");
    // The server sends an error before it records that the session is idle, and some drivers return at the error.
    scene.time_until_none("state = 'active'", scene.deadline(1000)).await?;
    ensure!(scene.backends(IN_TRANSACTION).await? == 2, "the transactions were not begun");
    drop((open, failed));

    let limit = scene.deadline(1000);
    let Some(took) = scene.time_until_none(IN_TRANSACTION, limit).await? else {
        return Outcome::of(false, format!("still in the transaction, holding its lock, after {}", time(limit)));
    };
    use_all(&*pool).await?;
    match pool.one_shot("select count(*)::text from orders").await?.as_str() {
        "0" => Outcome::of(true, format!("rolled back in {}", time(took))),
        _ => Outcome::of(false, "the abandoned insert was committed"),
    }
}

pub(super) async fn session_state(scene: &mut Scene) -> Result<Outcome> {
    const LEAVE: &str = "set work_mem = '77MB'; select set_config('app.tenant', 'acme', false); \
        select pg_advisory_lock_shared(1); create temp table scratch (n int); listen news; set role pg_monitor";
    const LOOK: &str = "select concat_ws(', ',
        case when current_setting('work_mem') = '77MB' then 'SET' end,
        case when current_setting('app.tenant', true) = 'acme' then 'set_config' end,
        case when current_user <> session_user then 'role' end,
        (select 'advisory lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
        (select 'temporary table' from pg_class where relnamespace = pg_my_temp_schema()),
        (select 'LISTEN' from pg_listening_channels()))";
    let pool = scene.pool().await?;
    for mut session in borrow_all(&*pool).await? {
        session.script(LEAVE).await?;
        ensure!(session.query(LOOK).await?.split(", ").count() == 6, "the state was not all set");
    }
    for mut session in borrow_all(&*pool).await? {
        let seen = session.query(LOOK).await?;
        if !seen.is_empty() {
            return Outcome::of(false, format!("saw {seen}"));
        }
    }
    Outcome::of(true, "saw none of it")
}

pub(super) async fn dropped_queries(scene: &mut Scene) -> Result<Outcome> {
    const SLEEPING: &str = "wait_event = 'PgSleep'";
    let pool = scene.pool().await?;
    let slow = join_all((0..POOL_SIZE).map(|_| pool.one_shot("select pg_sleep(8)::text")));
    let all_running = async {
        sleep(Duration::from_millis(100)).await;
        while scene.backends(SLEEPING).await? < POOL_SIZE {}
        anyhow::Ok(())
    };
    tokio::select! {
        answers = slow => anyhow::bail!("the slow queries ended before they were dropped: {answers:?}"),
        running = all_running => running?,
    }

    let (start, limit) = (Instant::now(), scene.deadline(500));
    let next_user = async { pool.one_shot(SELECT_ONE).await.map(|_| start.elapsed()) };
    let (answered, gone) = tokio::join!(next_user, scene.time_until_none(SLEEPING, Duration::MAX));
    let gone = gone?.unwrap_or(Duration::MAX);
    let next =
        answered.as_ref().map_or_else(|error| format!("failed: {error}"), |&took| format!("took {}", time(took)));
    let pass = gone <= limit && answered.is_ok_and(|took| took <= limit);
    Outcome::of(pass, format!("they ran on for {}; the next query {next}", time(gone)))
}

pub(super) async fn added_column(scene: &mut Scene) -> Result<Outcome> {
    const SELECT_ALL: &str = "select * from grown";
    scene.observer.batch_execute("create table grown as select 'first'::text as first").await?;
    let pool = scene.pool().await?;
    let mut session = pool.acquire().await?;
    session.query(SELECT_ALL).await?;

    scene.observer.batch_execute("alter table grown add second text default 'second'").await?;
    if session.query(SELECT_ALL).await? != "second" {
        return Outcome::of(false, "the new column was missing from the answer");
    }

    scene.observer.batch_execute("alter table grown add third text default 'third'").await?;
    let mut in_transaction = async || {
        session.script("begin").await?;
        let answer = session.query(SELECT_ALL).await;
        session.script("rollback").await.and(answer)
    };
    let (answer, inside) = match in_transaction().await {
        Ok(answer) => (answer, "succeeded"),
        Err(_) => (in_transaction().await?, "failed once"),
    };
    Outcome::of(answer == "third", format!("succeeded outside a transaction, and {inside} inside one"))
}
