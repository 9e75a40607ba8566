//! `diagnose`: scores `pool.diagnose()` against cases whose cause is known.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use pgweir::Cause;
use serde::Serialize;
use tokio::time::sleep;

use super::case::{Case, FAULTS, LARGEST_POOL, ONSET};
use crate::database::{Database, DatabaseOptions};
use crate::harness::flags::count;
use crate::progress::Progress;
use crate::report::units::percent;
use crate::report::{Report, Table, Verdict};

/// The pool is asked once, at a seeded moment in this stretch after the onset.
const ASKED_WITHIN: Duration = Duration::from_millis(1_500);
const REQUIRED_SHARE: f64 = 0.95;

/// The flags of `diagnose`.
#[derive(clap::Args)]
pub struct Trials {
    /// Trials for each of the five faults, and for a healthy pool
    #[arg(long, default_value = "12", value_parser = count)]
    each: u32,
    /// The seed from which each trial's own is drawn
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Trials at a time
    #[arg(long, default_value = "6", value_parser = clap::value_parser!(u8).range(1..=32))]
    parallel: u8,
}

#[derive(Serialize)]
struct Trial {
    seed: u64,
    pool: usize,
    acquire_timeout: String,
    story: String,
    cause: String,
    diagnosed: String,
    evidence: String,
}

impl Trial {
    async fn run(database: &Database, cause: Cause, seed: u64) -> Result<Self> {
        let case = Case::draw(cause, seed);
        let asked_at = ONSET + ASKED_WITHIN.mul_f64(fastrand::Rng::with_seed(!seed).f64());
        let gauges = case.stage(database, 2 * asked_at, async |server| {
            sleep(asked_at).await;
            server.gauges().await
        });
        let gauges = gauges.await?;
        Ok(Self {
            seed,
            pool: case.settings.pool,
            acquire_timeout: case.settings.acquire_timeout.to_string(),
            story: case.story,
            cause: cause.to_string(),
            diagnosed: gauges.cause.unwrap_or_default(),
            evidence: gauges.diagnosis.unwrap_or_default(),
        })
    }

    fn is_right(&self) -> bool {
        self.diagnosed == self.cause
    }

    fn is_wrong(&self) -> bool {
        !self.is_right() && self.diagnosed != Cause::Unknown.to_string()
    }
}

impl Trials {
    /// Runs the trials on a private server.
    pub async fn run(self) -> Result<Report> {
        let parallel = usize::from(self.parallel);
        // Twice over, since a finished trial's backends may still be sleeping when the next begins.
        let database = Database::with_room_for(2 * parallel * LARGEST_POOL, &DatabaseOptions::default()).await?;
        let causes: Vec<_> = FAULTS.into_iter().chain([Cause::Healthy]).collect();
        let (total, mut seeds) = (causes.len() * self.each as usize, fastrand::Rng::with_seed(self.seed));
        let mut progress = Progress::start("trials", (ONSET + ASKED_WITHIN / 2) * total.div_ceil(parallel) as u32);
        let running =
            causes.iter().cycle().take(total).map(|&cause| Trial::run(&database, cause, seeds.u32(..).into()));
        let (mut running, mut trials) = (stream::iter(running).buffer_unordered(parallel), Vec::new());
        while let Some(trial) = running.try_next().await? {
            trials.push(trial);
            progress.show(format!("{} of {total} done", trials.len()));
        }
        progress.finish(format!("{total} done"));
        trials.sort_by(|left, right| (&left.cause, left.seed).cmp(&(&right.cause, right.seed)));
        report(&causes, &trials)
    }
}

fn report(causes: &[Cause], trials: &[Trial]) -> Result<Report> {
    let mut report = Report::new("The diagnosis, scored");
    let mut score = Table::new(["Cause", "Right", "Unknown", "Wrong"]);
    for cause in causes.iter().map(Cause::to_string) {
        let count =
            |counts: fn(&Trial) -> bool| trials.iter().filter(|trial| trial.cause == cause && counts(trial)).count();
        let (right, wrong) = (count(Trial::is_right), count(Trial::is_wrong));
        let figures = [right, count(|_| true) - right - wrong, wrong].map(|figure| figure.to_string());
        let is_all_right = right == count(|_| true);
        score.row([cause].into_iter().chain(figures));
        if wrong > 0 {
            score.mark(3, Verdict::Fail);
        } else if is_all_right {
            score.mark(1, Verdict::Pass);
        } else {
            score.mark(2, Verdict::Inconclusive);
        }
    }
    report.table(score);
    report.text(format!(
        "Each of {} trials starts a server with a pool of 2 to {LARGEST_POOL}, one fault or none, and honest traffic \
         on every route. Sizes, rates and timeouts are drawn from its seed. The pool is asked once, at a moment that \
         is drawn as well, and is told nothing. Unknown means that it declined to name a cause.",
        trials.len(),
    ));
    if trials.iter().any(|trial| !trial.is_right()) {
        let mut misses = Table::new(["Cause", "What happened", "What the pool said"]);
        for trial in trials.iter().filter(|trial| !trial.is_right()) {
            misses.row([&trial.cause, &trial.story, &trial.evidence]);
        }
        report.table(misses);
    }
    let [right, wrong] =
        [Trial::is_right, Trial::is_wrong].map(|counts| trials.iter().filter(|trial| counts(trial)).count());
    let share = right as f64 / trials.len() as f64;
    report.finding(
        format!(
            "pool.diagnose() was right in {right} of {} trials, wrong in {wrong}, and said unknown in {}.",
            trials.len(),
            trials.len() - right - wrong,
        ),
        "The gauges look alike under most faults, so it tells them apart by what the holders are doing and whether \
         their leases come back.",
    );
    report.check(
        "At least 95% are right",
        share >= REQUIRED_SHARE,
        format!("{right} of {}, {}", trials.len(), percent(share)),
    );
    report.check("The rest are unknown, not wrong", wrong == 0, format!("{wrong} wrong"));
    report.summary("trials", trials).csv("trials.csv", trials)?;
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checks' results for twenty leaks, of which some are diagnosed as something else.
    fn checks_with(misses: &[Cause]) -> Vec<bool> {
        let trial = |diagnosed: &Cause| {
            let [acquire_timeout, story, evidence] = Default::default();
            Trial {
                seed: 0,
                pool: 1,
                acquire_timeout,
                story,
                cause: Cause::Leak.to_string(),
                diagnosed: diagnosed.to_string(),
                evidence,
            }
        };
        let trials: Vec<_> = misses.iter().chain(&[Cause::Leak; 20]).take(20).map(trial).collect();
        report(&[Cause::Leak], &trials).unwrap().checks().map(|check| check.pass).collect()
    }

    #[test]
    fn one_unknown_in_twenty_is_allowed_but_two_or_a_wrong_answer_are_not() {
        assert_eq!(checks_with(&[Cause::Unknown]), [true, true]);
        assert_eq!(checks_with(&[Cause::Unknown, Cause::Unknown]), [false, true]);
        assert_eq!(checks_with(&[Cause::Overload]), [true, false]);
    }
}
