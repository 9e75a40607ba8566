//! Calls `pool.investigate()`, and keeps the answer for the page.
//!
//! Each call opens a connection to a database that may be in trouble. So it is made only on request or
//! while the pool is stuck, and one at a time.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pgweir::{Cause, ErrorKind};
use tokio::time::{Instant, sleep};

use crate::App;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const WHILE_STUCK_EVERY: Duration = Duration::from_secs(5);
const SHOWN_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Investigator {
    turn: tokio::sync::Mutex<()>,
    latest: Mutex<Option<Answer>>,
}

#[derive(Clone)]
pub(super) struct Answer {
    pub at: Instant,
    /// The findings without the diagnosis, which the page shows by itself or hides.
    pub text: String,
}

impl Investigator {
    pub(super) fn latest(&self) -> Option<Answer> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        latest.filter(|answer| answer.at.elapsed() < SHOWN_FOR)
    }
}

pub(super) async fn ask(app: &App) -> Answer {
    let (instance, asked) = (app.current.get(), Instant::now());
    let _turn = instance.investigator.turn.lock().await;
    if let Some(shared) = instance.investigator.latest().filter(|answer| answer.at > asked) {
        return shared;
    }
    let text = match instance.pool.investigate().await {
        Ok(investigation) => investigation.findings(),
        Err(error) if error.kind() == ErrorKind::TimedOut && app.settings.hide_diagnosis => "no answer".to_owned(),
        Err(error) => error.to_string(),
    };
    let answer = Answer { at: Instant::now(), text };
    *instance.investigator.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer.clone());
    answer
}

pub(crate) async fn investigate_when_stuck(app: &App) -> Infallible {
    loop {
        sleep(LOOK_EVERY).await;
        let instance = app.current.get();
        let is_due = instance.investigator.latest().is_none_or(|answer| answer.at.elapsed() >= WHILE_STUCK_EVERY);
        if is_due && !app.settings.hide_diagnosis && instance.pool.diagnose().has(Cause::Stuck) {
            for finding in ask(app).await.text.lines() {
                tracing::warn!("investigated: {finding}");
            }
        }
    }
}
