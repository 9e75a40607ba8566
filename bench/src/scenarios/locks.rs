//! Locks: a migration waits behind one idle transaction, and every read waits behind the migration.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgweir::{Cause, sqlstate};
use pgweir_server::{Bug, Route, Settings};
use tokio::time::{Instant, sleep};

use super::{Findings, Scenario};
use crate::harness::flags::{count, rate, time as duration};
use crate::harness::{Lab, Load, Outcome, Run, Schedule, charts, tables};
use crate::report::Report;
use crate::report::units::{number, time};

const TABLE: &str = "drop table if exists accounts; \
    create table accounts as select id, 100 as balance from generate_series(1, 100) id";
const READ: &str = "select balance from accounts where id = 1";
const MIGRATION: &str = "alter table accounts add column note text";
const BIGGER: usize = 4;
/// After a lock timeout, the migration pauses for this many of them, so that the queue behind it can clear.
const PAUSE_IN_TIMEOUTS: u32 = 5;

/// The flags of `locks`.
#[derive(clap::Args)]
pub struct Locks {
    /// Connections in the pool
    #[arg(long, default_value = "10", value_parser = count)]
    pool: u32,
    /// Reads a second
    #[arg(long, default_value = "50", value_parser = rate)]
    rate: f64,
    /// How long the one checkout spends in another service
    #[arg(long, default_value = "9s", value_parser = duration)]
    call: Duration,
    /// How long the load lasts; the checkout comes after a sixth of it
    #[arg(long, default_value = "12s", value_parser = duration)]
    duration: Duration,
    /// The acquire timeout
    #[arg(long, default_value = "1s", value_parser = duration)]
    timeout: Duration,
    /// The migration's lock_timeout, in the repaired runs
    #[arg(long, default_value = "100ms", value_parser = duration)]
    lock_timeout: Duration,
}

/// A run, with how its migration went.
struct Migrated {
    run: Run,
    took: Duration,
    attempts: u32,
}

impl Migrated {
    fn read_p99(&self) -> Duration {
        self.run.p99(|request| request.route == Route::Work.name())
    }

    fn rejected(&self) -> usize {
        self.run.count(Outcome::Rejected)
    }

    /// What the server logged from `pool.investigate()`, which it calls when the pool is stuck.
    fn findings(&self) -> impl Iterator<Item = &str> {
        self.run.log.iter().filter_map(|(_, line)| Some(line.split_once("investigated: ")?.1))
    }
}

impl Scenario for Locks {
    /// The migration and the investigation each take one more.
    fn largest_pool(&self) -> usize {
        BIGGER * self.pool as usize + 2
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let committing_first = Settings {
            pool: self.pool as usize,
            workers: NonZeroU32::new(1_000_000).expect("it is not zero"),
            acquire_timeout: self.timeout.into(),
            statements: vec![READ.to_owned()],
            ..Settings::default()
        };
        let broken = Settings { bugs: vec![Bug::Transaction], ..committing_first.clone() };
        let lock_timeout = lab.fix.then_some(self.lock_timeout);
        let runs = [
            self.run_one(lab, "before", broken.clone(), None).await?,
            self.run_one(lab, "bigger", Settings { pool: BIGGER * broken.pool, ..broken.clone() }, None).await?,
            self.run_one(lab, "lock-timeout", broken.clone(), lock_timeout).await?,
            self.run_one(lab, "after", lab.repaired(&broken, committing_first), lock_timeout).await?,
        ];
        let mut report = self.show(&runs)?;
        self.judge(&mut report, &runs);
        self.explain(&mut report, &runs);

        let [before, bigger, _, after] = runs.each_ref().map(Migrated::rejected);
        let result = format!(
            "A migration got {before} reads rejected before the fix, {bigger} on a pool {BIGGER} times the size, and \
             {after} after the fix."
        );
        let cause = "The migration waited for one idle transaction, and every read waited behind the migration with a \
                     connection in hand, so the fix is to commit before the slow call and to give the migration a \
                     lock_timeout."
            .to_owned();
        let (runs, lever) = (runs.map(|migrated| migrated.run).into(), "lock_timeout, and an earlier commit");
        Ok(Findings { report, runs, other_runs: Vec::new(), lever, result, cause })
    }
}

impl Locks {
    async fn run_one(&self, lab: &Lab, name: &str, settings: Settings, limit: Option<Duration>) -> Result<Migrated> {
        lab.database.connect().await?.batch_execute(TABLE).await?;
        let checkout = (self.duration / 6, Route::Checkout { ms: self.call.as_millis() as u32 });
        // No client hangs up, so the reads that got a connection keep it until the lock is free.
        let schedule = Schedule::new(self.duration, 2 * (self.call + self.timeout) + Duration::from_secs(5));
        let load = Load::Open(schedule.poisson(lab.seed, [(self.rate, Route::Work)]).with([checkout]));
        let traffic = lab.run(lab.plan(name, settings), &load);
        let (run, (took, attempts)) = tokio::try_join!(traffic, self.migrate(lab, limit))?;
        Ok(Migrated { run, took, attempts })
    }

    /// Alters the table just after the checkout has begun, and tries again after each lock timeout.
    async fn migrate(&self, lab: &Lab, lock_timeout: Option<Duration>) -> Result<(Duration, u32)> {
        let limit = lock_timeout.unwrap_or_default();
        let builder = lab.database.pool().setting("application_name", "migration").slow_statement(None);
        let mut connection = builder.connect().await?;
        connection.batch_execute(&format!("set lock_timeout = {}", limit.as_millis())).await?;
        // The schedule's clock starts when the server is up, so count from its first read.
        let has_read = "select from pg_stat_activity where application_name = $1 and query = $2";
        let waiting_since = Instant::now();
        while connection.execute(has_read, &[&lab.database.schema(), &READ]).await? == 0 {
            ensure!(waiting_since.elapsed() < self.duration + Duration::from_secs(60), "the server ran no read");
            sleep(Duration::from_millis(10)).await;
        }
        sleep(self.duration / 6 + self.head_start()).await;

        let (started, mut attempts) = (Instant::now(), 1);
        loop {
            match connection.batch_execute(MIGRATION).await {
                Ok(()) => return Ok((started.elapsed(), attempts)),
                Err(error) if error.code() == Some(sqlstate::LOCK_NOT_AVAILABLE) => attempts += 1,
                Err(error) => return Err(error.into()),
            }
            sleep(PAUSE_IN_TIMEOUTS * limit).await;
        }
    }

    /// How long the checkout has been under way when the migration begins.
    fn head_start(&self) -> Duration {
        self.duration / 24
    }

    fn show(&self, runs: &[Migrated; 4]) -> Result<Report> {
        let [before, bigger, patient, after] = runs.each_ref().map(|migrated| &migrated.run);
        let mut report = Report::new("Locks: one idle transaction, one migration, and no connection for anyone");
        let figure = charts::timeline("A migration behind an idle transaction, and without one", &[before, after]);
        report.chart("locks", "The pool fills as soon as the migration starts to wait.", &figure)?;
        report.heading("The runs").text(format!(
            "A pool of {}, and {} reads a second of one table for {}. One checkout reads that table in a transaction \
             and calls another service for {}. Just after it begins, another session runs {MIGRATION}.",
            self.pool,
            self.rate,
            time(self.duration),
            time(self.call),
        ));
        report.table(tables::run_names([
            (&before.name, "the checkout commits after its call, and the migration waits as long as it takes".into()),
            (&bigger.name, format!("the same, with {BIGGER} times the connections")),
            (&patient.name, format!("the migration has a lock_timeout of {}, and retries", time(self.lock_timeout))),
            (&after.name, "the same, and the checkout commits before its call".into()),
        ]));
        let of = |run: &Run| runs.iter().find(|migrated| migrated.run.name == run.name).expect("it is one of them");
        let table = tables::headline([before, bigger, patient, after])
            .row("read p99", |run| time(of(run).read_p99()))
            .row("the migration took", |run| time(of(run).took))
            .row("its attempts", |run| of(run).attempts);
        report.table(table.done()).text(tables::HEADLINE_TERMS);
        report.table(tables::predictions(runs[..2].iter().map(|migrated| {
            let blocked_for = self.call.saturating_sub(self.head_start() + self.timeout).as_secs_f64();
            [
                format!("rejected, {}", migrated.run.name),
                "rate × (time blocked − timeout) − (pool − 1)".into(),
                number((self.rate * blocked_for - (migrated.run.settings.pool - 1) as f64).max(0.0).round()),
                migrated.rejected().to_string(),
            ]
        })));
        if let Some(finding) = runs[0].findings().last() {
            report.heading("What pool.investigate() said, before").code(finding);
        }
        let figure = charts::timeline("A bigger pool, and lock_timeout alone", &[bigger, patient]);
        let caption = "A bigger pool fills too. With lock_timeout, each attempt holds the reads up only briefly.";
        report.chart("locks-stopgaps", caption, &figure)?;
        Ok(report)
    }

    fn judge(&self, report: &mut Report, [before, bigger, patient, after]: &[Migrated; 4]) {
        let fails = |migrated: &Migrated| {
            let (active, pool) = (migrated.run.peak().active, migrated.run.settings.pool);
            (active == pool && migrated.rejected() > 0, format!("{active} of {pool} active; {}", migrated.run.tally()))
        };
        report.heading("Checks");
        let (is_full, observed) = fails(before);
        report.check("Before, the pool fills and reads are rejected", is_full, observed);
        let cause = before.run.diagnosis().cause.clone().unwrap_or_default();
        report.check("The pool diagnoses that it is stuck", before.run.is_diagnosed_as(Cause::Stuck), cause);
        let chain = ["the table accounts", MIGRATION, "checkout.rs:", "idle in a transaction"];
        let naming = before.findings().filter(|finding| chain.iter().all(|link| finding.contains(link))).count();
        let observed = format!("in {naming} of {} findings", before.findings().count());
        report.check("investigate() names the migration and the idle transaction's line", naming > 0, observed);
        let (is_full, observed) = fails(bigger);
        report.check("A bigger pool fills too", is_full, observed);

        let spares_reads = |migrated: &Migrated| migrated.run.success() == 1.0 && migrated.read_p99() < self.timeout;
        let observed = |migrated: &Migrated| format!("{}; p99 {}", migrated.run.tally(), time(migrated.read_p99()));
        report.check("With lock_timeout, every read succeeds promptly", spares_reads(patient), observed(patient));
        report.check("After, every read succeeds promptly", spares_reads(after), observed(after));
        let is_prompt = after.attempts == 1 && after.took < self.call / 4;
        let observed = format!("{} at attempt {}", time(after.took), after.attempts);
        report.check("After, the migration gets its lock at once", is_prompt, observed);
    }

    fn explain(&self, report: &mut Report, [before, _, patient, after]: &[Migrated; 4]) {
        report.heading("What fixed it").text(format!(
            "ALTER TABLE needs the table to itself, so it waits for every open transaction that has read it. \
             PostgreSQL grants locks in order, so each new read then waits behind the ALTER TABLE, and keeps its \
             connection meanwhile. No read finishes, so a pool of any size fills, after size / rate: {} for this one. \
             lock_timeout makes the migration step out of the line and try again. That brought the reads' p99 from {} \
             to {}, but the migration still took {}. Committing before the slow call removes the cause, and the \
             migration then took {}. Do both, since there will be another long transaction one day.",
            time(Duration::from_secs_f64(f64::from(self.pool) / self.rate)),
            time(before.read_p99()),
            time(patient.read_p99()),
            time(patient.took),
            time(after.took),
        ));
    }
}
