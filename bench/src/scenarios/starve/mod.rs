//! Starvation: slow queries take every connection, and their waiters then take every worker.

mod quick_route;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgweir::Cause;
use pgweir_server::{Order, Route, Settings};

use super::{Findings, Scenario, is_near};
use crate::harness::flags::{count, rate, time as duration};
use crate::harness::{Lab, Load, Outcome, Run, Schedule, charts, tables};
use crate::report::Report;
use crate::report::units::{number, time};

const QUICK_PING: Duration = Duration::from_millis(200);
const STUCK_PING: Duration = Duration::from_secs(1);

/// The flags of `starve`.
#[derive(clap::Args)]
pub struct Starve {
    /// Connections in the pool
    #[arg(long, default_value = "5", value_parser = count)]
    pool: u32,
    /// Requests that the server handles at once
    #[arg(long, default_value = "50")]
    workers: NonZeroU32,
    /// How long the slow query takes
    #[arg(long, default_value = "1s", value_parser = duration)]
    slow: Duration,
    /// Slow queries a second
    #[arg(long, default_value = "10", value_parser = rate)]
    slow_rate: f64,
    /// Fast queries a second
    #[arg(long, default_value = "5", value_parser = rate)]
    fast_rate: f64,
    /// Calls of /ping a second
    #[arg(long, default_value = "2", value_parser = rate)]
    ping_rate: f64,
    /// How long the load lasts
    #[arg(long, default_value = "15s", value_parser = duration)]
    duration: Duration,
    /// The acquire timeout before the fix
    #[arg(long, default_value = "30s", value_parser = duration)]
    long_timeout: Duration,
    /// The acquire timeout after it
    #[arg(long, default_value = "250ms", value_parser = duration)]
    timeout: Duration,
    /// The cap on waiters after it
    #[arg(long, default_value_t = 10)]
    max_waiters: usize,
    /// How many connections the bulkhead lets the slow queries hold [default: one fewer than --pool]
    #[arg(long)]
    slow_limit: Option<NonZeroU32>,
}

impl Starve {
    /// The load for every run. Its clients outwait the server, so every request gets the server's own answer.
    pub fn schedule(&self, seed: u64) -> Schedule {
        let slow = Route::Slow { ms: self.slow.as_millis() as u32, label: None };
        let streams = [(self.slow_rate, slow), (self.fast_rate, Route::Fast), (self.ping_rate, Route::Ping)];
        Schedule::new(self.duration, self.long_timeout * 2 + self.slow).poisson(seed, streams)
    }

    /// The server's settings before the fix and after it. Both keep arrival order, as most pools do.
    pub fn settings(&self) -> [Settings; 2] {
        let (pool, workers, acquire_timeout) = (self.pool as usize, self.workers, self.long_timeout.into());
        let patient = Settings { pool, workers, acquire_timeout, queue_order: Order::Fifo, ..Settings::default() };
        [patient.clone(), Settings { acquire_timeout: self.timeout.into(), max_waiters: self.max_waiters, ..patient }]
    }
}

/// The 99th percentile of `/ping`.
pub fn ping_p99(run: &Run) -> Duration {
    run.p99(|request| request.route == Route::Ping.name())
}

/// The work that the pool is the limit on.
fn slow_per_second(run: &Run) -> f64 {
    run.ok_per_second(|request| request.route == "slow")
}

impl Scenario for Starve {
    fn largest_pool(&self) -> usize {
        self.pool as usize
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let Self { pool, workers, .. } = *self;
        ensure!(
            workers.get() > pool,
            "--workers ({workers}) must exceed --pool ({pool}), or nobody can wait for a connection"
        );
        let (load, [patient, impatient]) = (Load::Open(self.schedule(lab.seed)), self.settings());
        let before = lab.run(lab.plan("before", patient.clone()), &load).await?;
        let after = lab.run(lab.plan("after", lab.repaired(&patient, impatient.clone())), &load).await?;
        let divided = Settings { slow_limit: Some(self.slow_limit()), ..impatient.clone() };
        let bulkhead = lab.run(lab.plan("bulkhead", lab.repaired(&impatient, divided)), &load).await?;
        let longer = Settings { acquire_timeout: self.fair_timeout().into(), ..patient };
        let by_line = Settings { queue_order: Order::Adaptive, ..longer.clone() };
        let fair = lab.run(lab.plan("fair", lab.repaired(&longer, by_line)), &load).await?;

        let runs = [before, after, bulkhead, fair];
        let [before, after, ..] = &runs;
        let mut report = self.show(&runs)?;
        self.judge(&mut report, before, after);
        quick_route::judge(&mut report, &runs);
        self.explain(&mut report, before, after);
        quick_route::explain(&mut report, self, &runs);

        let [ping_before, ping_after] = [before, after].map(|run| time(ping_p99(run)));
        let [rejected_before, rejected_after] = [before, after].map(|run| run.count(Outcome::Rejected));
        let result = format!(
            "/ping, which needs no connection, took {ping_before} before the fix and {ping_after} after it (p99), at \
             the price of turning away {rejected_after} of {} requests, against {rejected_before} before.",
            after.requests.len(),
        );
        let cause = format!(
            "Requests that could wait {} for a connection had taken all {workers} workers, and a timeout of {} with \
             a cap on waiters freed them without costing throughput.",
            time(self.long_timeout),
            time(self.timeout),
        );
        let lever = "a short acquire timeout and a cap on waiters";
        Ok(Findings { report, runs: runs.into(), other_runs: Vec::new(), lever, result, cause })
    }
}

impl Starve {
    fn show(&self, runs: &[Run; 4]) -> Result<Report> {
        let runs @ [before, after, bulkhead, fair] = runs.each_ref();
        let Self { pool, workers, slow, slow_rate, fast_rate, ping_rate, .. } = *self;
        let under_load = || after.samples.iter().filter(|sample| sample.at <= after.load_ends);
        let mean_waiting =
            under_load().map(|sample| sample.gauges.waiting as f64).sum::<f64>() / under_load().count() as f64;

        let mut report = Report::new("Starvation: slow queries take the pool, then the web tier");
        let figure =
            charts::timeline("Starvation: a long acquire timeout, a short one, a bulkhead, and the fair queue", &runs);
        let caption = "A short timeout shortens the queues. A bulkhead keeps a connection free, and the fair queue \
                       gives the next free one to the quick route.";
        report.chart("starve", caption, &figure)?;
        report.heading("The runs").text(format!(
            "A pool of {pool} behind {workers} workers. Each second brings {slow_rate} queries that take {}, \
             {fast_rate} fast ones, and {ping_rate} calls of /ping, which needs no connection. All runs get the same \
             requests at the same times for {}.",
            time(slow),
            time(self.duration),
        ));
        report.table(tables::run_names([
            (
                &before.name,
                format!("a request may wait {} for a connection, in arrival order", time(self.long_timeout)),
            ),
            (&after.name, format!("it may wait {}, and at most {} may wait", time(self.timeout), self.max_waiters)),
            (&bulkhead.name, format!("the same, and /slow may hold {} connections", self.slow_limit())),
            (&fair.name, format!("any number may wait {}, in pgweir's default order", time(self.fair_timeout()))),
        ]));
        let table = tables::headline(runs)
            .row("busy workers, at the peak", |run| run.peak().workers_busy)
            .row("queued for a worker", |run| run.peak().workers_queued)
            .row("/ping p99", |run| time(ping_p99(run)))
            .row("slow queries a second", |run| number(slow_per_second(run)));
        report.table(table.done()).text(tables::HEADLINE_TERMS);
        report.table(tables::by_route(runs, &["slow", "fast", "ping"]));
        report.table(tables::predictions([
            [
                "slow queries a second".into(),
                "at most pool / hold time".into(),
                number(self.capacity()),
                number(slow_per_second(before)),
            ],
            [
                "waiting, before".into(),
                "workers - pool".into(),
                self.spare_workers().to_string(),
                before.peak().waiting.to_string(),
            ],
            [
                "waiting, after (mean)".into(),
                "at most rate × timeout".into(),
                number(self.waiting_after()),
                number(mean_waiting),
            ],
        ]));
        Ok(report)
    }

    fn judge(&self, report: &mut Report, before: &Run, after: &Run) {
        let Self { timeout, max_waiters, .. } = *self;
        let [ping_before, ping_after] = [before, after].map(|run| time(ping_p99(run)));
        let [work_before, work_after] = [before, after].map(|run| number(slow_per_second(run)));
        let rejected = after.count(Outcome::Rejected);
        let rejection_p99 = after.p99(|request| request.outcome == Outcome::Rejected);

        report.heading("Checks");
        let is_full = before.peak().idle == 0 && before.peak().waiting >= self.spare_workers();
        report.check(
            "Before, no connection is idle and every other worker waits for one",
            is_full,
            tables::four_gauges(before.peak()),
        );
        report.check("Before, /ping takes over a second", ping_p99(before) > STUCK_PING, format!("p99 {ping_before}"));
        report.check(
            "The pool diagnoses overload",
            before.is_diagnosed_as(Cause::Overload),
            before.diagnosis().cause.clone().unwrap_or_default(),
        );
        let is_bounded = after.peak().waiting <= max_waiters && after.peak().workers_queued == 0;
        let observed =
            format!("at most {} waiting and {} workers busy", after.peak().waiting, after.peak().workers_busy);
        report.check("After, waiting is bounded and workers are free", is_bounded, observed);
        let fails_fast = rejected > 0
            && rejection_p99 < timeout + QUICK_PING
            && after.with(Outcome::Rejected).all(|request| request.retry_after);
        let observed = format!("{rejected} rejected, p99 {}", time(rejection_p99));
        report.check("After, the excess fails fast with 503 and Retry-After", fails_fast, observed);
        let ping_is_quick =
            ping_p99(after) < QUICK_PING && after.with(Outcome::Ok).any(|request| request.route == Route::Ping.name());
        report.check("After, /ping takes under 200 ms", ping_is_quick, format!("p99 {ping_after}"));
        let same_work = rejected > 0 && is_near(slow_per_second(after), slow_per_second(before), 0.15);
        let observed =
            format!("{work_before} slow queries a second before, {work_after} after, with {rejected} requests shed");
        report.check("Shedding the excess leaves useful throughput within 15%", same_work, observed);
    }

    fn explain(&self, report: &mut Report, before: &Run, after: &Run) {
        let Self { pool, workers, slow_rate, timeout, .. } = *self;
        let [ping_before, ping_after] = [before, after].map(|run| time(ping_p99(run)));
        let [work_before, work_after] = [before, after].map(|run| number(slow_per_second(run)));
        report.heading("What fixed it").text(format!(
            "The lever is the acquire timeout, with a cap on waiters. The pool can finish {} slow queries a second and \
             was sent {slow_rate}. With {} to wait, the excess queued, and each waiter kept its worker: {} of \
             {workers} were busy, and /ping took {ping_before} although it never touches the database. With {}, the \
             excess was turned away and /ping took {ping_after}. Failing fast adds no capacity ({work_before} slow \
             queries a second before, {work_after} after); it keeps the damage to the routes that need the pool. \
             Choose a timeout of one to three times a normal query, and keep pool + rate × timeout below the workers: \
             here that is {} against {workers}. More workers would only lengthen the queue, and a bigger pool helps \
             only while the database has capacity to spare.",
            number(self.capacity()),
            time(self.long_timeout),
            before.peak().workers_busy,
            time(timeout),
            number(f64::from(pool) + self.waiting_after()),
        ));
    }

    fn slow_limit(&self) -> NonZeroU32 {
        self.slow_limit.or(NonZeroU32::new(self.pool - 1)).unwrap_or(NonZeroU32::MIN)
    }

    /// No order can lend a connection before one comes back, which can take as long as a slow query.
    fn fair_timeout(&self) -> Duration {
        self.slow + self.timeout
    }

    /// Slow queries a second.
    fn capacity(&self) -> f64 {
        f64::from(self.pool) / self.slow.as_secs_f64()
    }

    /// The workers that are left when each connection has one.
    fn spare_workers(&self) -> usize {
        (self.workers.get() - self.pool) as usize
    }

    /// The mean queue if every request waits out the short timeout.
    fn waiting_after(&self) -> f64 {
        (self.slow_rate + self.fast_rate) * self.timeout.as_secs_f64()
    }
}
