//! Starvation, a leak and an overload, each on both pools at once. They mostly sleep, so they can share the machine.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use pgweir_bench::database::Database;
use pgweir_bench::harness::tables::{self, SideBySide};
use pgweir_bench::harness::{Outcome, Run, Schedule, Service, charts, quantile, with_progress};
use pgweir_bench::pools::{self, Answer, PoolError, Session};
use pgweir_bench::report::Report;
use pgweir_bench::report::units::{number, time};
use pgweir_bench::scenarios::starve::ping_p99;
use pgweir_server::{Route, Settings};

use super::Plan;
use crate::subject::{AnyLease, AnyPool};
use crate::wire::Target;
use crate::{Config, Error, Gauges, Subject};

const OVERLOAD_POOL: usize = 5;
const OVERLOAD_STATEMENT_MS: u32 = 50;
/// One and a half times what the pool can serve.
const OVERLOAD_RATE: f64 = 150.0;
const OVERLOAD_PATIENCE: Duration = Duration::from_secs(1);

/// The subject and pgweir.
pub struct Pair<'database> {
    pub name: &'static str,
    pub subject: Subject,
    pub database: &'database Database,
    pub target: &'database Target,
}

impl Pair<'_> {
    pub async fn report(&self, plan: &Plan, report: &mut Report) -> Result<()> {
        let (starve, leak) = (plan.starve.schedule(1), plan.leak.schedule());
        let both = async {
            tokio::try_join!(
                self.before_and_after(plan.starve.settings(), &starve),
                self.before_and_after(plan.leak.settings(), &leak),
            )
        };
        let (starved, leaked) = with_progress("starve, leak", starve.duration * 2, "on both pools", both).await?;
        let overload = self.overload(plan.overload);
        let overloaded = with_progress("overload", plan.overload, "on both pools", overload).await?;

        show_starvation(&starved, report)?;
        show_leak(&leaked, report)?;
        show_overload(&overloaded, report)
    }

    async fn before_and_after(&self, [before, after]: [Settings; 2], schedule: &Schedule) -> Result<Vec<Run>> {
        let (before, after) =
            tokio::try_join!(self.run(" before", before, schedule), self.run(" after", after, schedule))?;
        Ok([before, after].concat())
    }

    async fn overload(&self, duration: Duration) -> Result<Vec<Run>> {
        let statement = Route::Slow { ms: OVERLOAD_STATEMENT_MS, label: None };
        let schedule = Schedule::new(duration, OVERLOAD_PATIENCE).poisson(1, [(OVERLOAD_RATE, statement)]);
        // With a worker for every request, the pool's queue is the only one.
        let workers = NonZeroU32::try_from(schedule.arrivals.len() as u32)?;
        self.run("", Settings { pool: OVERLOAD_POOL, workers, ..Settings::default() }, &schedule).await
    }

    async fn run(&self, stage: &str, settings: Settings, schedule: &Schedule) -> Result<Vec<Run>> {
        let ours = Service::new(Box::new(self.entrant(&settings)), settings.pool, settings.clone()).await?;
        let pgweir = Box::new(settings.apply_to(self.database.pool()).build()?);
        let pgweir = Service::new(pgweir, settings.pool, settings).await?;
        let ours = ours.run(format!("{}{stage}", self.name), schedule);
        Ok(<[Run; 2]>::from(tokio::join!(ours, pgweir.run(format!("pgweir{stage}"), schedule))).into())
    }

    fn entrant(&self, settings: &Settings) -> Entrant {
        let leak_reports = Arc::new(AtomicU64::new(0));
        let (counter, defaults) = (leak_reports.clone(), self.subject.config(self.target.clone(), settings.pool));
        let config = Config {
            acquire_timeout: settings.acquire_timeout.0.unwrap_or(defaults.acquire_timeout),
            max_waiters: settings.max_waiters,
            leak_threshold: settings.leak_threshold.0.unwrap_or(defaults.leak_threshold),
            on_leak: Arc::new(move |_| _ = counter.fetch_add(1, Relaxed)),
            ..defaults
        };
        Entrant { pool: (self.subject.new_pool)(config), leak_reports }
    }
}

fn failed(run: &Run) -> usize {
    run.count(Outcome::Failed)
}

fn show_starvation(runs: &[Run], report: &mut Report) -> Result<()> {
    report.heading("Starvation: a long acquire timeout, then a short one");
    report.table(tables::headline(runs).row("failed", failed).row("/ping p99", |run| time(ping_p99(run))).done());
    report.text(tables::HEADLINE_TERMS);
    record("starve", "Starvation", runs, report)
}

fn show_leak(runs: &[Run], report: &mut Report) -> Result<()> {
    report.heading("A leak, then its fix");
    report.table(tables::headline(runs).row("failed", failed).row("leak reports", Run::leak_reports).done());
    let errors = Vec::from_iter(runs.iter().filter_map(Run::last_refusal));
    if !errors.is_empty() {
        report.text("What each pool told the last caller whom it refused:").code(errors.join("\n"));
    }
    record("leak", "A leak", runs, report)
}

fn show_overload(runs: &[Run], report: &mut Report) -> Result<()> {
    report.heading("Overload, with clients that give up");
    report.text(format!(
        "Each second brings {OVERLOAD_RATE} statements of {OVERLOAD_STATEMENT_MS} ms to a pool of {OVERLOAD_POOL}, and \
         a client gives up after {}.",
        time(OVERLOAD_PATIENCE),
    ));
    let late = |run: &Run| 2.0 * run.ok_per_second(|request| request.ended() > run.load_ends / 2);
    let table = SideBySide::new("", runs)
        .row("ok a second, in the second half", |run| number(late(run)))
        .row("request p50, of those served", |run| time(quantile(run.with(Outcome::Ok).map(|ok| ok.latency), 0.5)))
        .row("clients that gave up", |run| run.count(Outcome::TimedOut));
    report.table(table.done());
    record("overload", "Overload", runs, report)
}

/// Adds the runs to the summary, and a chart for each pair, so that one pool stands beside the other.
fn record(key: &str, title: &str, runs: &[Run], report: &mut Report) -> Result<()> {
    for (number, pair) in (1..).zip(runs.chunks(2)) {
        let caption = format!("The gauges and each request's time, for {} and {}.", pair[0].name, pair[1].name);
        report.chart(&format!("{key}-{number}"), &caption, &charts::timeline(title, &Vec::from_iter(pair)))?;
    }
    report.summary(key, Vec::from_iter(runs.iter().map(Run::summary)));
    Ok(())
}

/// The subject's pool, as the lab's service needs it.
struct Entrant {
    pool: AnyPool,
    leak_reports: Arc<AtomicU64>,
}

impl pools::Subject for Entrant {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        let acquiring = self.pool.acquire();
        Box::pin(async { Ok(Box::new(Borrowed(acquiring.await.map_err(PoolError::of)?)) as _) })
    }

    fn gauges(&self) -> pgweir_server::Gauges {
        let Gauges { active, idle, total, waiting } = self.pool.gauges();
        pgweir_server::Gauges { active, idle, total, waiting, ..Default::default() }
    }

    fn leak_reports(&self) -> u64 {
        self.leak_reports.load(Relaxed)
    }
}

struct Borrowed(AnyLease);

fn failure(error: pgweir::BoxError) -> PoolError {
    PoolError::of(Error::Database(error))
}

impl Session for Borrowed {
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()> {
        Box::pin(async { self.query(sql).await.map(drop) })
    }

    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async { Ok(self.0.run(sql).await.map_err(failure)?.unwrap_or_default()) })
    }

    fn execute<'a>(&'a mut self, sql: &'a str, number: f64) -> Answer<'a, ()> {
        Box::pin(async move { self.0.execute(sql, &number).await.map_err(failure) })
    }
}
