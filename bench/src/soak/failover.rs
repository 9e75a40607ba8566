//! The soak across promotions. The proxy stands in for the host's name, which is always a little wrong.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use pgweir::Pool;
use pgweir_rig::{Postgres, Proxy};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::audit::Audit;
use super::tally::Tally;
use super::{news, observer, pool, start_workers, work};
use crate::report::Report;
use crate::report::units::{number, time};

/// An old primary that has turned read-only stays up for this long, so that only the listener's own care moves it.
const LINGERS: Duration = Duration::from_secs(6);

pub(super) async fn run(mut primary: Postgres, duration: Duration, mut random: Rng) -> Result<Report> {
    primary.psql(news::SCHEMA)?;
    let name = Arc::new(Proxy::start(primary.address()).await?);
    let (pool, stop, end) = (pool(&primary, &name)?, CancellationToken::new(), Instant::now() + duration);
    let workers = start_workers(&pool, work::SESSION_LITTER, &mut random, &stop)?;
    let news = tokio::spawn(news::send_and_listen(pool.listen([news::CHANNEL]).await?, pool.clone(), stop.clone()));
    let mut resumed_after = Vec::new();
    while resumed_after.len() < 2 || Instant::now() < end {
        let (name, is_stopped) = (name.clone(), resumed_after.len() % 2 == 1);
        let lateness = Duration::from_millis(random.u64(..2_000));
        let old;
        (old, primary) = spawn_blocking(move || fail_over(primary, &name, is_stopped, lateness)).await??;
        resumed_after.push(time_until_a_write(&pool).await?);
        sleep(if is_stopped { Duration::from_secs(1) } else { LINGERS }).await;
        spawn_blocking(|| drop(old)).await?;
    }
    stop.cancel();
    let (tallies, journals): (Vec<_>, Vec<_>) = workers.join_all().await.into_iter().collect::<Result<_, _>>()?;
    let (audit, total) = (Audit::take(&mut observer(&primary).await?, journals).await?, Tally::sum(&tallies));

    let mut report = Report::new("Soak: mixed work and a listener across promotions");
    report.finding(
        format!(
            "Callers ran {} operations across {} promotions, and writes resumed at most {} after the name was right.",
            number(total.operations as f64),
            resumed_after.len(),
            time(resumed_after.iter().copied().max().unwrap_or_default()),
        ),
        "By turns the old primary turned read-only with its sessions alive, or was stopped. For up to 2 s the host's \
         name then led to a server that took no writes.",
    );
    report.heading("Writes").table(audit.table()).heading("Checks");
    audit.check(&mut report);
    total.check(&mut report);
    news.await??.check(&mut report);
    report.summary("operations", total.operations).summary("errors", &total.errors);
    Ok(report)
}

/// Returns the old primary and the new. The standby has every commit first, so a lost write is the pool's fault.
fn fail_over(old: Postgres, name: &Proxy, is_stopped: bool, lateness: Duration) -> Result<(Postgres, Postgres)> {
    let new = old.standby()?;
    wait_until(&old, "exists (select from pg_stat_replication where state = 'streaming')")?;
    if is_stopped {
        // A clean stop sends the standby the rest of the log. This time the name is early, and the promotion late.
        old.stop()?;
        name.redirect(new.address());
        std::thread::sleep(lateness);
        new.promote()?;
    } else {
        old.psql("alter system set default_transaction_read_only = on")?;
        old.psql("select pg_reload_conf()")?;
        wait_until(&old, "current_setting('transaction_read_only') = 'on'")?;
        std::thread::sleep(Duration::from_millis(100));
        let fenced = old.psql("select now()")?;
        wait_until(&old, &format!("not exists (select from pg_stat_activity where xact_start < '{fenced}')"))?;
        wait_until(&new, &format!("pg_last_wal_replay_lsn() >= '{}'", old.psql("select pg_current_wal_flush_lsn()")?))?;
        new.promote()?;
        std::thread::sleep(lateness);
        name.redirect(new.address());
    }
    Ok((old, new))
}

fn wait_until(server: &Postgres, condition: &str) -> Result<()> {
    let start = Instant::now();
    while server.psql(&format!("select {condition}"))? != "t" {
        ensure!(start.elapsed() < Duration::from_secs(60), "the failover is stuck, waiting until {condition}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

async fn time_until_a_write(pool: &Pool) -> Result<Duration> {
    let start = Instant::now();
    while let Err(error) = pool.execute("insert into news values (-1)", &[]).await {
        ensure!(start.elapsed() < Duration::from_secs(30), "writes did not resume after a promotion: {error}");
        sleep(Duration::from_millis(10)).await;
    }
    Ok(start.elapsed())
}
