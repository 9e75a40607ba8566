//! Many waiters timing out together. The cost should grow with their number and no faster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pgweir::ErrorKind;
use tokio::task::JoinSet;

use super::field::Address;
use super::race::median;
use crate::report::Report;
use crate::report::units::{number, time};

/// Long enough for all of them to join the queue.
const TIMEOUT: Duration = Duration::from_millis(300);

pub async fn report(at: &Address, rounds: usize, report: &mut Report) -> Result<()> {
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        few.push(time_out(at, 10_000).await?);
        many.push(time_out(at, 100_000).await?);
    }
    let [few, many] = [few, many].map(|times| Duration::from_secs_f64(median(&times)));
    let growth = many.div_duration_f64(few);
    report.heading("Many waiters").text(format!(
        "100,000 waiters that time out together take {} beyond their timeout, and 10,000 take {}. That is {} times as \
         long for ten times as many.",
        time(many),
        time(few),
        number(growth),
    ));
    Ok(())
}

/// The seconds from the first waiter's start to the last one's error, beyond the timeout itself.
async fn time_out(at: &Address, waiters: usize) -> Result<f64> {
    let pool = at.pgweir().max_size(1).max_waiters(waiters).acquire_timeout(TIMEOUT).build()?;
    // On a busy machine the first connect can take longer than the waiters' timeout.
    let _held = pool.within(Duration::from_secs(30)).acquire().await?;
    let started = Instant::now();
    let tasks = (0..waiters).map(|_| {
        let pool = pool.clone();
        async move { pool.ready().await.is_err_and(|error| error.kind() == ErrorKind::TimedOut) }
    });
    ensure!(tasks.collect::<JoinSet<_>>().join_all().await.into_iter().all(|timed_out| timed_out), "one was served");
    Ok((started.elapsed() - TIMEOUT).as_secs_f64())
}
