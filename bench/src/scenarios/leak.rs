//! A leak: an error path keeps its connection. A restart, a bigger pool and reclaim are tried before the fix.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgweir::Cause;
use pgweir_server::{Bug, Route, Settings, leaking_line};

use super::{Findings, Scenario};
use crate::harness::flags::{count, rate, time as duration};
use crate::harness::{Lab, Load, Outcome, Plan, Run, Schedule, charts, tables};
use crate::report::Report;
use crate::report::units::{number, time};

/// A load that ended before the doubled pool ran dry would make that look like a fix.
const OUTAGES_PER_LOAD: f64 = 2.5;
const LONGEST_DEFAULT_LOAD: Duration = Duration::from_secs(600);

/// The flags of `leak`.
#[derive(clap::Args)]
pub struct Leak {
    /// Connections in the pool
    #[arg(long, default_value = "10", value_parser = count)]
    pool: u32,
    /// Requests a second
    #[arg(long, default_value = "20", value_parser = rate)]
    rate: f64,
    /// One request in this many takes the error path
    #[arg(long, default_value = "20", value_parser = count)]
    fail_every: u32,
    /// How long the load lasts [default: 2.5 times pool / leak rate]
    #[arg(long, value_parser = duration)]
    duration: Option<Duration>,
    /// The acquire timeout
    #[arg(long, default_value = "1s", value_parser = duration)]
    timeout: Duration,
    /// How long a lease may run no SQL before a warning names its line
    #[arg(long, default_value = "2s", value_parser = duration)]
    leak_threshold: Duration,
    /// The age at which the reclaim run takes a lease back
    #[arg(long, default_value = "4s", value_parser = duration)]
    reclaim_after: Duration,
}

impl Leak {
    /// The load for every run. It is evenly spaced, so that the loss shows as a staircase.
    pub fn schedule(&self) -> Schedule {
        let duration = self.duration.unwrap_or(self.time_to_lose(self.pool).mul_f64(OUTAGES_PER_LOAD));
        let job = |number| Route::Job { items: if number % self.fail_every == 0 { 0 } else { 4 } };
        Schedule::new(duration, self.timeout * 10).steady(self.rate, job)
    }

    /// The server's settings with the leaking handler and with the fixed one.
    pub fn settings(&self) -> [Settings; 2] {
        let (acquire_timeout, leak_threshold) = (self.timeout.into(), self.leak_threshold.into());
        let (pool, workers) = (self.pool as usize, NonZeroU32::new(10_000).expect("it is not zero"));
        let scoped = Settings { pool, workers, acquire_timeout, leak_threshold, ..Settings::default() };
        [Settings { bugs: vec![Bug::Leak], ..scoped.clone() }, scoped]
    }

    fn time_to_lose(&self, connections: u32) -> Duration {
        Duration::from_secs_f64(f64::from(connections) * f64::from(self.fail_every) / self.rate)
    }

    /// Whether a pool of this size ran dry on time, give or take one step of the staircase and 5%.
    fn ran_dry_on_time(&self, run: &Run, pool: u32) -> bool {
        let expected = self.time_to_lose(pool);
        outage(run).is_some_and(|outage| outage.abs_diff(expected) <= self.time_to_lose(1) + expected / 20)
    }
}

/// How long the server's last process served before the first request that it would reject arrived.
fn outage(run: &Run) -> Option<Duration> {
    run.with(Outcome::Rejected).find_map(|request| request.due.checked_sub(run.restart_at.unwrap_or_default()))
}

fn outage_in_words(run: &Run) -> String {
    outage(run).map_or("none".into(), time)
}

/// The first line of the server's log that names the leaking line.
fn first_warning(run: &Run) -> Option<&(Duration, String)> {
    let naming = format!("borrowed at {} ", leaking_line().0);
    run.log.iter().find(|(_, line)| line.contains(&naming))
}

impl Scenario for Leak {
    fn largest_pool(&self) -> usize {
        2 * self.pool as usize
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let lasts = self.time_to_lose(self.pool);
        let is_slow = self.duration.is_none() && lasts.mul_f64(OUTAGES_PER_LOAD) > LONGEST_DEFAULT_LOAD;
        ensure!(!is_slow, "at this leak rate the pool lasts {}; leak faster, or give a --duration", time(lasts));
        let (schedule, [leaky, scoped]) = (self.schedule(), self.settings());
        let (restart_at, load) = (Some(schedule.duration / 2), Load::Open(schedule));
        let doubled = Settings { pool: 2 * leaky.pool, ..leaky.clone() };
        let reclaiming = Settings { reclaim_after: self.reclaim_after.into(), ..leaky.clone() };

        let before = lab.run(lab.plan("before", leaky.clone()), &load).await?;
        let restart = lab.run(Plan { restart_at, ..lab.plan("restart", leaky.clone()) }, &load).await?;
        let bigger = lab.run(lab.plan("bigger", doubled), &load).await?;
        let reclaim = lab.run(lab.plan("reclaim", lab.repaired(&leaky, reclaiming)), &load).await?;
        let after = lab.run(lab.plan("after", lab.repaired(&leaky, scoped)), &load).await?;

        let [rejected_before, rejected_bigger, rejected_after] =
            [&before, &bigger, &after].map(|run| run.count(Outcome::Rejected));
        let result = format!(
            "Of {} requests, {rejected_before} were rejected before the fix, {rejected_bigger} with twice the pool, \
             and {rejected_after} after the fix.",
            before.requests.len(),
        );
        let cause = format!(
            "Each error kept its connection, which emptied the pool in {} and twice the pool in {}, so the fix is a \
             guard that releases it on every path.",
            outage_in_words(&before),
            outage_in_words(&bigger),
        );

        let runs = [before, restart, bigger, reclaim, after];
        let mut report = self.show(&runs)?;
        self.judge(&mut report, &runs);
        self.explain(&mut report, &runs);
        let lever = "release that is tied to a scope";
        Ok(Findings { report, runs: runs.into(), other_runs: Vec::new(), lever, result, cause })
    }
}

impl Leak {
    fn show(&self, [before, restart, bigger, reclaim, after]: &[Run; 5]) -> Result<Report> {
        let Self { pool, rate, fail_every, .. } = *self;
        let [outage_before, outage_restart, outage_bigger] = [before, restart, bigger].map(outage_in_words);
        let mut report = Report::new("A leak: an error path keeps its connection");
        let title = "A leak: each error costs a connection, until release is tied to a scope";
        let caption = format!(
            "Before, active stays up when the load ends. That is the mark of a leak. The red dots are intended: one \
             request in {fail_every} has bad input, and fails in every run."
        );
        report.chart("leak", &caption, &charts::timeline(title, &[before, after]))?;
        report.heading("The runs").text(format!(
            "A pool of {pool}, and {rate} requests a second to a handler that parks its lease in a registry of open \
             jobs. One request in {fail_every} has bad input and fails with a 422, in every run."
        ));
        report.table(tables::run_names([
            (&before.name, "the error path skips the line that closes the job".to_owned()),
            (&restart.name, "the same, and the server is restarted halfway".to_owned()),
            (&bigger.name, format!("the same, with a pool of {}", 2 * pool)),
            (&reclaim.name, format!("the same, and the pool takes a lease back after {}", time(self.reclaim_after))),
            (&after.name, "a guard closes the job on every path".to_owned()),
        ]));
        let table = tables::headline([before, restart, bigger, reclaim, after])
            .row("outage after", outage_in_words)
            .row("leak warnings", Run::leak_reports)
            .row("leases reclaimed", |run| run.settled().closed_reclaimed);
        report.table(table.done()).text(tables::HEADLINE_TERMS);
        let figure = charts::timeline("A leak: three things that do not fix it", &[restart, bigger, reclaim]);
        let caption = "A restart and a bigger pool buy time. Reclaim keeps paying for the leak.";
        report.chart("leak-stopgaps", caption, &figure)?;
        let predict = |what: &str, pool, measured: &String| {
            [
                format!("outage after, {what}"),
                "pool / leak rate".into(),
                time(self.time_to_lose(pool)),
                measured.clone(),
            ]
        };
        report.table(tables::predictions([
            predict("before", pool, &outage_before),
            predict("from the restart", pool, &outage_restart),
            predict("bigger", 2 * pool, &outage_bigger),
            [
                "waiting, in the outage".into(),
                "rate × timeout".into(),
                number(rate * self.timeout.as_secs_f64()),
                before.peak().waiting.to_string(),
            ],
        ]));
        if let (Some((warned_at, warning)), Some(rejection)) =
            (first_warning(before), before.with(Outcome::Rejected).next())
        {
            let (site, source) = leaking_line();
            report.text("The pool's first warning, the line that it names, and the first rejection:");
            let (rejected_at, error) = (time(rejection.ended()), rejection.error.as_deref().unwrap_or_default());
            report.code(format!("{}: {warning}\n\n{site}: {source}\n\n{rejected_at}: 503 {error}", time(*warned_at)));
        }
        Ok(report)
    }

    fn judge(&self, report: &mut Report, [before, restart, bigger, reclaim, after]: &[Run; 5]) {
        let (pool, (site, _)) = (self.pool, leaking_line());
        let [outage_before, outage_restart, outage_bigger] = [before, restart, bigger].map(outage_in_words);
        let (warning, first_rejection) = (first_warning(before), before.with(Outcome::Rejected).next());
        let reclaimed = reclaim.settled().closed_reclaimed;

        report.heading("Checks");
        report.check(
            "Before, the pool runs dry at pool / leak rate",
            self.ran_dry_on_time(before, pool),
            format!("outage after {outage_before}"),
        );
        let stays_full = before.settled().active == pool as usize;
        report.check("Before, it is still full after the load", stays_full, tables::four_gauges(before.settled()));
        let named_in_time =
            warning.zip(first_rejection).is_some_and(|((warned_at, _), rejection)| *warned_at < rejection.ended());
        let observed = warning.map_or("no warning names it".into(), |(at, _)| format!("{site}, after {}", time(*at)));
        report.check("A warning names the leaking line before the first rejection", named_in_time, observed);
        report.check(
            "The pool diagnoses a leak",
            before.is_diagnosed_as(Cause::Leak),
            before.diagnosis().cause.clone().unwrap_or_default(),
        );
        report.check(
            "A restart cures it, and then it comes back",
            self.ran_dry_on_time(restart, pool),
            format!("outage {outage_restart} after the restart"),
        );
        report.check(
            "Twice the pool lasts twice as long",
            self.ran_dry_on_time(bigger, 2 * pool),
            format!("outage after {outage_bigger}"),
        );
        let is_stopgap = reclaim.count(Outcome::Rejected) == 0 && reclaimed > 0 && reclaim.leak_reports() > 0;
        let observed = format!("{} rejected, {reclaimed} leases reclaimed", reclaim.count(Outcome::Rejected));
        report.check("Reclaim prevents the outage, while the leak goes on", is_stopgap, observed);
        let is_cured = after.settled().active == 0 && after.count(Outcome::Rejected) == 0 && after.leak_reports() == 0;
        let observed = format!(
            "{}; {} rejected, {} warnings",
            tables::four_gauges(after.settled()),
            after.count(Outcome::Rejected),
            after.leak_reports()
        );
        report.check("After, active returns to 0, with no 503 and no warning", is_cured, observed);
    }

    fn explain(&self, report: &mut Report, [before, restart, bigger, reclaim, after]: &[Run; 5]) {
        let [outage_before, outage_restart, outage_bigger] = [before, restart, bigger].map(outage_in_words);
        let (leak_rate, reclaimed) =
            (number(self.rate / f64::from(self.fail_every)), reclaim.settled().closed_reclaimed);
        report.heading("What fixed it").text(format!(
            "The lever is release that is tied to a scope: a guard closes the job on every way out of the handler. The \
             leak rate was {leak_rate} a second, and a pool lasts its size divided by that. This one lasted \
             {outage_before}, and {outage_restart} after a restart, which is why a leak passes for a glitch. Twice the \
             pool lasted {outage_bigger}: the same outage, later, with twice the backends held on the database. \
             Reclaiming leases after {} kept the service up, but it is a stopgap. It ended {reclaimed} backends to do \
             so, it would end a slow but honest lease as well, and it fails once leak rate × reclaim age reaches the \
             pool's size. With the guard, the same {} errors left {} connections out.",
            time(self.reclaim_after),
            after.count(Outcome::Failed),
            after.settled().active,
        ));
    }
}
