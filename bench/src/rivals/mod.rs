//! The starvation and leak schedules, and a spike, against pgweir and deadpool with matched settings.
//!
//! They run in this process without HTTP. All but the spike mostly sleep, so they run side by side.

mod either;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir_rig::Proxy;
use pgweir_server::{Route, Settings};

use self::either::Contestant;
use crate::database::{Database, DatabaseOptions};
use crate::harness::tables::{self, SideBySide};
use crate::harness::{Outcome, Run, Schedule, with_progress};
use crate::report::Report;
use crate::report::units::time;
use crate::scenarios::leak::Leak;
use crate::scenarios::starve::{Starve, ping_p99};
use crate::scenarios::with_flags;

const SPIKE_CONNECT: Duration = Duration::from_millis(150);
const SPIKE_JOBS: usize = 50;
const SPIKE_JOB_MS: u32 = 2;
const SPIKE_WARM: usize = 5;
const SPIKE_ROUNDS: usize = 5;

/// Takes about 45 s and up to 60 connections.
pub async fn report(database: &Database) -> Result<Report> {
    report_with(database, &with_flags("starve", "")?, &with_flags("leak", "")?).await
}

/// The same with other schedules.
pub async fn report_with(database: &Database, starve: &Starve, leak: &Leak) -> Result<Report> {
    let (starve_schedule, leak_schedule) = (starve.schedule(1), leak.schedule());
    let both = async {
        tokio::try_join!(
            before_and_after(database, starve.settings(), &starve_schedule),
            before_and_after(database, leak.settings(), &leak_schedule),
        )
    };
    let all = async { anyhow::Ok((both.await?, spike().await?)) };
    let state = "starvation and a leak, on both pools";
    let ((starved, leaked), spiked) = with_progress("rivals", starve_schedule.duration * 2, state, all).await?;

    let mut report = Report::new("Starvation, a leak and a spike, beside deadpool");
    report.text(
        "Each pool gets the same schedule, size, acquire timeout and worker limit, and is given its SQL as text. deadpool \
         has no cap on waiters, so pgweir's is off too. deadpool's gauges are read from its status(), with active as \
         size minus available. Acquire time is measured around the call, for both. Before and after mean without the fix \
         and with it, as in `make starve` and `make leak`.",
    );
    let table = tables::headline(&starved).row("/ping p99", |run| time(ping_p99(run)));
    report.heading("Starvation: a long acquire timeout, then a short one").table(table.done());
    report.text(tables::HEADLINE_TERMS);
    report.heading("A leak, then its fix").table(tables::headline(&leaked).done());
    report.text("What each tells the last caller whom it turns away:");
    report.code(Vec::from_iter(leaked.iter().filter_map(Run::last_refusal)).join("\n"));

    report.heading("A spike");
    report.text(format!(
        "{SPIKE_JOBS} jobs of {SPIKE_JOB_MS} ms arrive at once at a pool of {SPIKE_JOBS} with {SPIKE_WARM} \
         connections open, and a connect takes {}. This is the median of {SPIKE_ROUNDS} rounds.",
        time(SPIKE_CONNECT),
    ));
    let table = SideBySide::new("", &spiked)
        .row("active / idle / total / waiting, afterwards", |run| tables::four_gauges(run.settled()))
        .row("acquire p99", |run| time(run.acquire_p99()))
        .row("job p99", |run| time(run.p99(|_| true)))
        .row("jobs done", |run| run.count(Outcome::Ok));
    report.table(table.done());
    for (key, runs) in [("starve", starved), ("leak", leaked), ("spike", spiked)] {
        report.summary(key, Vec::from_iter(runs.iter().map(Run::summary)));
    }
    Ok(report)
}

async fn before_and_after(database: &Database, settings: [Settings; 2], schedule: &Schedule) -> Result<Vec<Run>> {
    let stages = ["before", "after"].into_iter().zip(settings);
    let entries = stages.flat_map(|stage| Contestant::BOTH.map(|contestant| (contestant, stage.clone())));
    try_join_all(entries.map(async |(contestant, (stage, settings))| {
        let settings = Settings { max_waiters: Settings::default().max_waiters, ..settings };
        let name = format!("{contestant} {stage}");
        contestant.run(name, database, database.url(), settings.pool, settings, schedule).await
    }))
    .await
}

/// On a private server of its own, since its connects go through the rig's proxy.
async fn spike() -> Result<Vec<Run>> {
    let database = &Database::with_room_for(SPIKE_JOBS, &DatabaseOptions::default()).await?;
    let postgres = database.private().expect("no other server was named");
    let network = Proxy::start(postgres.address()).await?;
    network.delay_connects(SPIKE_CONNECT);
    let jobs = vec![(Duration::ZERO, Route::Slow { ms: SPIKE_JOB_MS, label: None }); SPIKE_JOBS];
    // The run goes on past the last job, so that the connects which the spike set off are counted.
    let schedule = Schedule::new(3 * SPIKE_CONNECT, Duration::from_secs(30)).with(jobs);
    let mut rounds = Contestant::BOTH.map(|_| Vec::new());
    for _ in 0..SPIKE_ROUNDS {
        for (contestant, runs) in Contestant::BOTH.into_iter().zip(&mut rounds) {
            let (url, settings) =
                (postgres.url_via(network.address()), Settings { pool: SPIKE_JOBS, ..Settings::default() });
            runs.push(contestant.run(contestant.to_string(), database, &url, SPIKE_WARM, settings, &schedule).await?);
        }
    }
    let median = |mut runs: Vec<Run>| {
        runs.sort_by_key(|run| run.p99(|_| true));
        runs.swap_remove(SPIKE_ROUNDS / 2)
    };
    Ok(rounds.map(median).into())
}
