//! Runs one fault on one pool, on a thread and runtime of its own, so that nothing of one trial outlives it.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use pgweir_rig::Postgres;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::Level;

use super::scene::Scene;
use super::{Contender, Fault};
use crate::pools::PoolError;
use crate::report::units::time;

/// Longer than the 30 s for which bb8 and sqlx wait, so that their own errors are seen.
pub(super) const PATIENCE: Duration = Duration::from_secs(35);

/// How a trial came out.
#[derive(Debug)]
pub struct Outcome {
    /// Whether the pool gave the right result.
    pub pass: bool,
    /// What its next user saw.
    pub observed: String,
}

impl Outcome {
    pub(super) fn of(pass: bool, observed: impl Into<String>) -> Result<Outcome> {
        Ok(Outcome { pass, observed: observed.into() })
    }
}

/// The private server on which trials are held.
pub struct Arena {
    postgres: Arc<Postgres>,
    slack: u32,
}

impl Arena {
    /// `slack` multiplies each deadline. It is 1 for a measurement, and more for a test on a busy machine.
    pub async fn start(slack: u32) -> Result<Arena> {
        let postgres = spawn_blocking(|| Postgres::builder().setting("max_connections", 300).start()).await??;
        Ok(Arena { postgres: Arc::new(postgres), slack })
    }

    pub(super) fn version(&self) -> &str {
        self.postgres.version()
    }

    /// An `Err` is no verdict on the pool. It means that the fault could not be brought about.
    pub async fn trial(&self, fault: &'static Fault, contender: Contender) -> Result<Outcome> {
        let (postgres, slack) = (self.postgres.clone(), self.slack);
        let (sender, receiver) = oneshot::channel();
        // Not `spawn_blocking`, which would make Ctrl-C wait for the trial's end.
        thread::spawn(move || sender.send(hold(fault, contender, postgres, slack)));
        let outcome = receiver.await.context("the trial panicked").flatten();
        outcome.with_context(|| format!("could not try fault {} on {}", fault.id, contender.name))
    }
}

fn hold(fault: &Fault, contender: Contender, postgres: Arc<Postgres>, slack: u32) -> Result<Outcome> {
    let database = format!("trial_{:x}", fastrand::u64(..));
    postgres.psql(&format!("create database {database}"))?;
    let log = tempfile::tempfile()?;
    let logger = tracing_subscriber::fmt().with_max_level(Level::WARN).with_ansi(false).with_writer(log.try_clone()?);

    let ended = tracing::subscriber::with_default(logger.finish(), || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        io::Result::Ok(runtime.block_on(async {
            let mut scene = Scene::set(contender, postgres.clone(), &database, log, slack).await?;
            let limit = PATIENCE * slack;
            let ended = timeout(limit, (fault.run)(&mut scene)).await;
            ended.unwrap_or_else(|_| Outcome::of(false, format!("still waiting after {}", time(limit))))
        }))
    })?;
    // An abandoned query would otherwise run on into the next trial.
    postgres.psql(&format!("select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database}'"))?;
    ended.or_else(|error| Outcome::of(false, format!("error: {}", error.downcast::<PoolError>()?)))
}
