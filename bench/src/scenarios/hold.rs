//! A long hold: a handler keeps its connection while it calls a slow service.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use pgweir::Cause;
use pgweir_server::{Bug, Route, Settings};

use super::{Findings, Scenario};
use crate::harness::flags::{count, rate, time as duration};
use crate::harness::{Lab, Load, Outcome, Run, Schedule, charts, quantile, tables};
use crate::report::Report;
use crate::report::units::{number, percent, time};

const NEAR_DECORATION: f64 = 1.25;

/// The flags of `hold`.
#[derive(clap::Args)]
pub struct Hold {
    /// Connections in the pool
    #[arg(long, default_value = "15", value_parser = count)]
    pool: u32,
    /// Requests a second
    #[arg(long, default_value = "50", value_parser = rate)]
    rate: f64,
    /// Employees that a request reads
    #[arg(long, default_value = "100", value_parser = count)]
    rows: u32,
    /// How long the slow service takes for each
    #[arg(long, default_value = "25ms", value_parser = duration)]
    decorate: Duration,
    /// How long the load lasts
    #[arg(long, default_value = "30s", value_parser = duration)]
    duration: Duration,
    /// The acquire timeout, and the client's
    #[arg(long, default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

fn sql_share(run: &Run) -> String {
    let gauges = run.settled();
    percent(gauges.hold_in_sql_ms / (gauges.hold_in_sql_ms + gauges.hold_outside_sql_ms).max(f64::MIN_POSITIVE))
}

impl Scenario for Hold {
    fn largest_pool(&self) -> usize {
        self.pool as usize
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let Self { pool, rate, rows, decorate, timeout, .. } = *self;
        let employees = Route::Employees { count: rows, ms: decorate.as_millis() as u32 };
        let load = Load::Open(Schedule::new(self.duration, timeout).poisson(lab.seed, [(rate, employees)]));
        let workers = NonZeroU32::new(1_000_000).expect("it is not zero");
        let releasing =
            Settings { pool: pool as usize, workers, acquire_timeout: timeout.into(), ..Settings::default() };
        let holding = Settings { bugs: vec![Bug::Hold], ..releasing.clone() };
        let before = lab.run(lab.plan("before", holding.clone()), &load).await?;
        let after = lab.run(lab.plan("after", lab.repaired(&holding, releasing)), &load).await?;

        let mut report = self.show(&before, &after)?;
        self.judge(&mut report, &before, &after);
        self.explain(&mut report, &before, &after);

        let [success_before, success_after] = [&before, &after].map(|run| percent(run.success()));
        let [hold_before, hold_after] = [&before, &after].map(|run| time(run.hold_p50()));
        let result = format!(
            "{success_before} of requests succeeded before the fix and {success_after} after it, on the same pool of \
             {pool}."
        );
        let cause = format!(
            "The handler kept its connection while it called another service, and releasing it first cut each hold \
             from {hold_before} to {hold_after}."
        );
        let lever = "a shorter hold";
        Ok(Findings { report, runs: vec![before, after], other_runs: Vec::new(), lever, result, cause })
    }
}

impl Hold {
    fn show(&self, before: &Run, after: &Run) -> Result<Report> {
        let Self { pool, rate, rows, decorate, timeout, .. } = *self;
        let (decoration, capacity, predicted) = (self.decoration(), self.capacity(), self.predicted_success());
        let mut report = Report::new("A long hold: the connection waits while the handler works");
        let figure = charts::timeline("A long hold: work and then release, or release and then work", &[before, after]);
        report.chart("hold", "The same work takes the whole pool before, and hardly one connection after.", &figure)?;
        report.heading("The runs").text(format!(
            "A pool of {pool}, and {rate} requests a second for {}. Each reads {rows} employees, then decorates each \
             with a call of {} to another service: {} in all. Clients give up after {}.",
            time(self.duration),
            time(decorate),
            time(decoration),
            time(timeout),
        ));
        report.table(tables::run_names([
            (&before.name, "the handler keeps its lease until it returns"),
            (&after.name, "it releases the lease as soon as it has the rows"),
        ]));
        let table = tables::headline([before, after])
            .row("client timeouts", |run| run.count(Outcome::TimedOut))
            .row("succeeded", |run| percent(run.success()))
            .row("hold p50", |run| time(run.hold_p50()))
            .row("share of the hold in SQL", sql_share)
            .row("acquires that waited", |run| run.settled().wait_count)
            .row("their total wait", |run| time(Duration::from_secs_f64(run.settled().wait_total_ms / 1e3)))
            .row("closed as idle / as old", |run| {
                format!("{} / {}", run.settled().closed_idle, run.settled().closed_lifetime)
            })
            .row("leak warnings", Run::leak_reports);
        report.table(table.done()).text(tables::HEADLINE_TERMS);
        report.table(tables::predictions([
            [
                "ok a second, before".into(),
                "at most pool / hold time".into(),
                number(capacity),
                number(before.ok_per_second(|_| true)),
            ],
            [
                "succeeded, before".into(),
                "until the wait reaches the timeout".into(),
                percent(predicted),
                percent(before.success()),
            ],
            ["request p99, after".into(), "rows × decoration".into(), time(decoration), time(after.p99(|_| true))],
        ]));
        Ok(report)
    }

    fn judge(&self, report: &mut Report, before: &Run, after: &Run) {
        let (pool, decoration, predicted) = (self.pool, self.decoration(), self.predicted_success());
        let success_before = percent(before.success());
        report.heading("Checks");
        // At a gentler rate the queue still grows, but the load ends before most clients give up.
        let most_should_fail = predicted < 0.2;
        let is_swamped = before.peak().waiting > pool as usize && (!most_should_fail || before.success() < 0.25);
        let expected = if most_should_fail { ", where under 25% should" } else { "" };
        let observed = format!("{} waiting, and {success_before} succeeded{expected}", before.peak().waiting);
        report.check("Before, the pool cannot keep up", is_swamped, observed);
        let is_diagnosed = before.is_diagnosed_as(Cause::HeldAcrossWork) && before.leak_reports() == 0;
        let observed = format!(
            "{}; {} leak warnings",
            before.diagnosis().cause.as_deref().unwrap_or_default(),
            before.leak_reports()
        );
        report.check("The pool diagnoses a hold across other work, and no leak", is_diagnosed, observed);
        report.check("After, every request succeeds", after.success() == 1.0, after.tally());
        let is_prompt = after.p99(|_| true) <= decoration.mul_f64(NEAR_DECORATION);
        report.check(
            "After, p99 is near the decoration time",
            is_prompt,
            format!("{} against {}", time(after.p99(|_| true)), time(decoration)),
        );
        // A caller whose connection is being pinged counts as waiting, and a sample can land on that moment.
        let waiting = quantile(after.samples.iter().map(|sample| sample.gauges.waiting), 0.9);
        let observed = format!("{waiting} waiting in nine samples of ten, acquire p99 {}", time(after.acquire_p99()));
        report.check("After, nobody waits", waiting == 0 && after.acquire_p99() < decoration / 5, observed);
    }

    fn explain(&self, report: &mut Report, before: &Run, after: &Run) {
        let (pool, rate, decoration, capacity) = (self.pool, self.rate, self.decoration(), self.capacity());
        let [success_before, success_after] = [before, after].map(|run| percent(run.success()));
        let [hold_before, hold_after] = [before, after].map(|run| time(run.hold_p50()));
        report.heading("What fixed it").text(format!(
            "The lever is a shorter hold: one drop(lease) before the decoration. A pool serves its size divided by the \
             hold time. Before, each lease was held for {hold_before}, of which {} was SQL, so {pool} connections \
             could serve {} requests a second and {success_before} succeeded. After, the hold was {hold_after} and \
             {success_after} succeeded on the same pool. A bigger pool would have needed rate × hold time = {} \
             connections, nearly all of them doing nothing, and a shorter timeout would only have failed the same \
             requests sooner.",
            sql_share(before),
            number(capacity),
            (rate * decoration.as_secs_f64()).ceil(),
        ));
    }

    fn decoration(&self) -> Duration {
        self.decorate * self.rows
    }

    /// Requests a second, when each holds its connection throughout.
    fn capacity(&self) -> f64 {
        f64::from(self.pool) / self.decoration().as_secs_f64()
    }

    /// The queue grows by the excess, so the wait grows steadily until it meets the timeout. Whoever comes
    /// later than that gives up.
    fn predicted_success(&self) -> f64 {
        let wait_growth = (self.rate / self.capacity() - 1.0).max(f64::MIN_POSITIVE);
        (self.timeout.saturating_sub(self.decoration()).as_secs_f64() / wait_growth / self.duration.as_secs_f64())
            .min(1.0)
    }
}
