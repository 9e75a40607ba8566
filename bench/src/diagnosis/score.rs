//! Runs one case, and marks the diagnosis in each place where a user meets it: a call, an error and the log.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use pgweir::{Cause, Diagnosis};
use pgweir_rig::Postgres;
use serde::Serialize;
use tokio::time::sleep_until;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::cases::Case;
use super::scene::{Stage, start_server};

pub(super) const CALLS: usize = 10;
/// One case uses up these slots to leave the pool too few.
const OWN_SERVER_CONNECTIONS: usize = 40;

/// A diagnosis, however it was met.
#[derive(Clone)]
struct Reading {
    cause: String,
    text: String,
}

impl From<Diagnosis> for Reading {
    fn from(diagnosis: Diagnosis) -> Self {
        Self { cause: diagnosis.cause.to_string(), text: diagnosis.to_string() }
    }
}

/// The last diagnosis that each pool has logged.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<HashMap<String, Reading>>>);

impl Log {
    fn take(&self, pool: &str) -> Option<Reading> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(pool)
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = HashMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| drop(fields.insert(field.name(), format!("{value:?}"))));
        if let [Some(pool), Some(cause), Some(text)] = ["pool", "cause", "message"].map(|name| fields.remove(name)) {
            let pool = pool.trim_matches('"').to_owned();
            self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(pool, Reading { cause, text });
        }
    }
}

/// In order from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mark {
    /// At least nine readings in ten have the right causes and cite what they must.
    Right,
    Missed,
    /// Most readings name another cause. "Unknown" names none.
    Wrong,
}

#[derive(Serialize)]
pub(super) struct Trial {
    pub name: String,
    pub seed: u64,
    pub pool: usize,
    pub acquire_timeout: String,
    pub story: String,
    pub cause: String,
    /// The worst of the marks for the calls, the errors and the log.
    pub mark: Mark,
    /// How many readings were right, of how many.
    pub calls: String,
    pub errors: String,
    pub log: String,
    /// A reading that was not right, if there is one, and otherwise the last call's.
    pub diagnosed: String,
    pub evidence: String,
}

impl Case {
    /// The calls are few, since each one also gives the pool a sample that a real pool would not have.
    pub(super) async fn run(self, shared: Arc<Postgres>, log: &Log) -> Result<Trial> {
        let postgres = if self.needs_own_server { start_server(OWN_SERVER_CONNECTIONS).await? } else { shared };
        let stage = Stage::new(postgres, self.seed).await?;
        let (scene, mut calls) = (&stage.scene, Vec::new());
        let pool = stage.run((self.start)(scene.clone())).await?;
        let gap = (self.window.end - self.window.start) / (CALLS - 1) as f64;
        for call in 0..CALLS {
            sleep_until(scene.clock().instant(self.window.start + gap * call as f64)).await;
            if call == 0 {
                scene.record().errors.clear();
                // A trouble that began earlier is logged again only after 10 s, so its line must stay.
                if self.cause == Cause::Healthy {
                    log.take(&scene.name);
                }
            }
            calls.push(Reading::from(pool.diagnose()));
        }
        let record = std::mem::take(&mut *scene.record());
        if let Some(mishap) = record.mishap {
            return Err(mishap.context(format!("the load {} went wrong", self.name)));
        }
        let errors: Vec<_> = record.errors.into_iter().map(Reading::from).collect();
        let logged = Vec::from_iter(log.take(&scene.name));

        let tally = |readings: &[Reading]| {
            format!("{}/{}", readings.iter().filter(|reading| self.is_right(reading)).count(), readings.len())
        };
        let worst = [&logged, &errors, &calls].into_iter().max_by_key(|readings| self.mark(readings));
        let worst = worst.expect("there are three");
        let shown = worst.iter().rfind(|reading| !self.is_right(reading)).unwrap_or(&calls[CALLS - 1]).clone();
        Ok(Trial {
            mark: self.mark(worst),
            calls: tally(&calls),
            errors: tally(&errors),
            log: tally(&logged),
            seed: self.seed,
            pool: pool.status().max_size,
            acquire_timeout: pgweir_server::Limit(pool.acquire_timeout()).to_string(),
            cause: self.cause.to_string(),
            diagnosed: shown.cause,
            evidence: shown.text,
            name: self.name,
            story: self.story,
        })
    }

    fn is_right(&self, reading: &Reading) -> bool {
        let second = reading.text.split_once(", and also ").map_or("", |(_, second)| second);
        reading.cause == self.cause.to_string()
            && self.also.is_none_or(|also| second.contains(&also.to_string()))
            && self.cites.iter().all(|words| reading.text.contains(words))
    }

    fn mark(&self, readings: &[Reading]) -> Mark {
        let harmless = [self.cause, Cause::Unknown].map(|cause| cause.to_string());
        let right = readings.iter().filter(|reading| self.is_right(reading)).count();
        let wrong = readings.iter().filter(|reading| !harmless.contains(&reading.cause)).count();
        match readings.len() {
            all if 10 * right >= 9 * all => Mark::Right,
            all if 2 * wrong > all => Mark::Wrong,
            _ => Mark::Missed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slip_in_ten_is_right_and_only_a_majority_for_another_cause_is_wrong() {
        let case = super::super::cases::all(0, 0).into_iter().find(|case| case.name == "leaked-row-lock").unwrap();
        let right = "1 idle in a transaction, from pay.rs:1 (\"POST /pay\"); probably stuck, and also a leak";
        let mark = |slips: usize, cause: &str, text: &str| {
            let reading = |cause: &str, text: &str| Reading { cause: cause.into(), text: text.into() };
            case.mark(&[vec![reading(cause, text); slips], vec![reading("stuck", right); 10 - slips]].concat())
        };
        let marks = [1, 2, 5, 6].map(|slips| mark(slips, "overload", right));
        assert_eq!(marks, [Mark::Right, Mark::Missed, Mark::Missed, Mark::Wrong]);
        assert_eq!(mark(10, "unknown", right), Mark::Missed);
        for lacking in [", and also a leak", "POST /pay"] {
            assert_eq!(mark(10, "stuck", &right.replace(lacking, "")), Mark::Missed);
        }
    }
}
