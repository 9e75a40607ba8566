//! Looks on while the soak runs: the server's count of our backends, and this process's memory.

use std::time::{Duration, Instant};

use anyhow::Result;
use pgweir::{Connection, Pool};
use pgweir_rig::Postgres;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::chaos::Chaos;
use super::{APPLICATION, observer};
use crate::memory::resident_megabytes;
use crate::progress::Progress;

const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

/// One second of the soak.
#[derive(Default, serde::Serialize)]
pub(super) struct Sample {
    pub(super) second: u64,
    pub(super) acquired: u64,
    /// How often the backends were counted.
    pub(super) looks: usize,
    /// The most that were seen at once.
    pub(super) backends: usize,
    /// The same, less those that could have been stranded.
    pub(super) unexcused: usize,
    pub(super) megabytes: f64,
}

pub(super) async fn watch(
    postgres: &Postgres,
    pool: &Pool,
    chaos: &Chaos,
    duration: Duration,
    stop: &CancellationToken,
) -> Result<Vec<Sample>> {
    let mut progress = Progress::start("soak", duration);
    let (start, mut samples, mut acquired_before) = (Instant::now(), Vec::new(), 0);
    let mut connection = None;
    while !stop.is_cancelled() {
        let mut sample = Sample { second: start.elapsed().as_secs(), ..Sample::default() };
        while start.elapsed().as_secs() == sample.second {
            let stranded_before = chaos.stranded();
            // This fails whenever the server is down, and then there is nothing to count.
            if let Ok(backends) = count_at_once(postgres, &mut connection).await {
                let stranded = stranded_before.max(chaos.stranded());
                sample.looks += 1;
                sample.backends = sample.backends.max(backends);
                sample.unexcused = sample.unexcused.max(backends.saturating_sub(stranded));
            }
            sleep(BETWEEN_LOOKS).await;
        }
        let acquired = pool.metrics().acquired;
        sample.acquired = acquired - std::mem::replace(&mut acquired_before, acquired);
        sample.megabytes = resident_megabytes()?;
        progress.show(format_args!("{acquired} acquires; {}; {:.1} MB", pool.status(), sample.megabytes));
        samples.push(sample);
    }
    progress.finish(format_args!("{acquired_before} acquires"));
    Ok(samples)
}

/// The view is not read in one instant, so it can list both a backend and the one that replaced it. Those that
/// are in two readings in a row were all there between them.
async fn count_at_once(postgres: &Postgres, kept: &mut Option<Connection>) -> Result<usize, pgweir::Error> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => observer(postgres).await?,
    };
    let (first, second) = (backends(&mut connection).await?, backends(&mut connection).await?);
    *kept = Some(connection);
    Ok(first.iter().filter(|pid| second.contains(pid)).count())
}

/// The process ids of the pool's backends.
pub(super) async fn backends(observer: &mut Connection) -> Result<Vec<i32>, pgweir::Error> {
    let rows = observer.query("select pid from pg_stat_activity where application_name = $1", &[&APPLICATION]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
