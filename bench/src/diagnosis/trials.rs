//! `diagnose`: scores the pool's diagnosis against loads whose cause is known.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::Level;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use super::cases;
use super::scene::start_server;
use super::score::{CALLS, Log, Mark, Trial};
use crate::harness::flags::count;
use crate::progress::Progress;
use crate::report::{Report, Table, Verdict};

/// More than the largest pool, since a finished load's backends may still be sleeping when the next begins.
const CONNECTIONS_PER_LOAD: usize = 50;

/// The flags of `diagnose`.
#[derive(clap::Args)]
pub struct Trials {
    /// Drawn loads for each fault, and for a healthy pool
    #[arg(long, default_value = "2", value_parser = count)]
    each: u32,
    /// The seed from which each drawn load's own is drawn
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Loads at a time
    #[arg(long, default_value = "8", value_parser = clap::value_parser!(u8).range(1..=32))]
    parallel: u8,
    /// Run only the loads whose names contain one of these
    #[arg(long, value_delimiter = ',', value_name = "WORDS")]
    only: Vec<String>,
}

impl Trials {
    /// Runs the loads on a private server.
    pub async fn run(self) -> Result<Report> {
        let (mut cases, parallel) = (cases::all(self.each, self.seed), usize::from(self.parallel));
        for word in &self.only {
            ensure!(cases.iter().any(|case| case.name.contains(word)), "--only: no load has {word:?} in its name");
        }
        cases.retain(|case| self.only.is_empty() || self.only.iter().any(|word| case.name.contains(word)));
        let log = Log::default();
        tracing_subscriber::registry().with(LevelFilter::from_level(Level::WARN)).with(log.clone()).try_init()?;
        let postgres = start_server(parallel * CONNECTIONS_PER_LOAD).await?;

        let (total, seconds) = (cases.len(), cases.iter().map(|case| case.window.end).sum::<f64>());
        let mut progress = Progress::start("loads", Duration::from_secs_f64(seconds / parallel.min(total) as f64));
        let running = stream::iter(cases).map(|case| case.run(postgres.clone(), &log));
        let (mut running, mut trials) = (running.buffer_unordered(parallel), Vec::new());
        while let Some(trial) = running.try_next().await? {
            trials.push(trial);
            progress.show(format!("{} of {total} done", trials.len()));
        }
        progress.finish(format!("{total} done"));
        trials.sort_by(|left, right| (&left.cause, &left.name).cmp(&(&right.cause, &right.name)));
        report(&trials)
    }
}

fn report(trials: &[Trial]) -> Result<Report> {
    let mut report = Report::new("The diagnosis, scored");
    let mut score = Table::new(["Load", "Cause", "Calls", "Errors", "Log", "Mark"]);
    let mut misses = Table::new(["Load", "What happened", "What the pool said"]);
    for trial in trials {
        let (word, verdict) = match trial.mark {
            Mark::Right => ("right", Verdict::Pass),
            Mark::Missed => ("missed", Verdict::Inconclusive),
            Mark::Wrong => ("wrong", Verdict::Fail),
        };
        score.row([&trial.name, &trial.cause, &trial.calls, &trial.errors, &trial.log, word]).mark(5, verdict);
        if trial.mark != Mark::Right {
            misses.row([&trial.name, &trial.story, &trial.evidence]);
        }
    }
    report.table(score).text(format!(
        "While each load's trouble lasts, pool.diagnose() is called {CALLS} times. The diagnosis in every error of \
         that time is read too, and so is the last one in the log. A load is right if nine readings in ten of each \
         kind are right, and wrong if most of any kind name another cause. The causes are model-labelled."
    ));
    let [right, wrong] =
        [Mark::Right, Mark::Wrong].map(|mark| trials.iter().filter(|trial| trial.mark == mark).count());
    let all = trials.len();
    if right < all {
        report.table(misses);
    }
    report.finding(
        format!(
            "The diagnosis was right on {right} of {all} loads, wrong on {wrong}, and missed {}.",
            all - right - wrong
        ),
        "The gauges look alike under most faults, so it tells them apart by what the holders are doing and whether \
         their leases come back.",
    );
    report.check("At least 95% are right", 20 * right >= 19 * all, format!("{right} of {all}"));
    report.check("None is wrong", wrong == 0, format!("{wrong} wrong"));
    report.summary("trials", trials).csv("trials.csv", trials)?;
    Ok(report)
}
