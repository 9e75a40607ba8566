//! Calls `pool.investigate()`, and keeps the last answer.
//!
//! Each call opens a connection to a database that may be in trouble. So it is made only on request or
//! while the pool is stuck, and one at a time.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pgweir::{Cause, ErrorKind};
use tokio::time::Instant;

use crate::App;

const WHILE_STUCK_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Investigator {
    turn: tokio::sync::Mutex<()>,
    latest: Mutex<Option<Answer>>,
}

/// What the database said about the holders.
#[derive(Clone)]
pub struct Answer {
    /// When it said so.
    pub at: Instant,
    /// The diagnosis at that time. Once the pool has another, the answer is out of date.
    pub cause: Cause,
    /// The findings, without the diagnosis.
    pub text: String,
}

impl App {
    /// The last investigation's answer.
    pub fn last_answer(&self) -> Option<Answer> {
        self.investigator.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) async fn investigate(&self) -> Answer {
        let asked = Instant::now();
        let _turn = self.investigator.turn.lock().await;
        if let Some(shared) = self.last_answer().filter(|answer| answer.at > asked) {
            return shared;
        }
        let cause = self.pool.diagnose().cause;
        let text = match self.pool.investigate().await {
            Ok(investigation) => investigation.findings(),
            Err(error) if error.kind() == ErrorKind::TimedOut && self.settings.hide_diagnosis => "no answer".to_owned(),
            Err(error) => error.to_string(),
        };
        let answer = Answer { at: Instant::now(), cause, text };
        *self.investigator.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer.clone());
        answer
    }

    pub(crate) async fn investigate_if_stuck(&self) {
        let is_due = self.last_answer().is_none_or(|answer| answer.at.elapsed() >= WHILE_STUCK_EVERY);
        if is_due && !self.settings.hide_diagnosis && self.pool.diagnose().has(Cause::Stuck) {
            for finding in self.investigate().await.text.lines() {
                tracing::warn!("investigated: {finding}");
            }
        }
    }
}
