//! Runs one server under one load and records everything. The scenarios are built from this.
//!
//! A [`Plan`] says how to set the server up, a [`Load`] what to send, and the [`Run`] what happened.

pub mod charts;
pub mod child;
pub mod flags;
pub mod http;
mod load;
pub mod race;
mod run;
mod schedule;
mod service;
pub mod tables;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use hyper::StatusCode;
use pgweir_server::Settings;
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};

pub use child::{Launch, ServerProcess};
pub use load::{Load, Outcome, Request, send_on_schedule};
pub use run::{Run, Sample, quantile};
pub use schedule::{RETRY_PAUSE, Schedule};
pub use service::{Service, with_progress};

use crate::database::Database;
use crate::progress::Progress;

/// Not a round figure, or it would keep landing on the arrivals of an evenly spaced load.
const SAMPLE_EVERY: Duration = Duration::from_millis(97);

/// What a scenario works with.
pub struct Lab {
    /// The database behind every run.
    pub database: Database,
    /// The seed of every schedule.
    pub seed: u64,
    /// Whether the repaired runs get their repair. Without it their checks should fail.
    pub fix: bool,
}

/// The server's side of a run.
pub struct Plan {
    /// The run's name in the results.
    pub name: String,
    /// The server's database and settings.
    pub launch: Launch,
    /// When to kill the server and start another.
    pub restart_at: Option<Duration>,
}

impl Lab {
    /// A run on the lab's database. Its pool is filled first, so that no figure includes a cold start.
    pub fn plan(&self, name: &str, settings: Settings) -> Plan {
        let settings = Settings { min_idle: settings.pool, ..settings };
        Plan { name: name.to_owned(), launch: Launch::new(&self.database, settings), restart_at: None }
    }

    /// The settings for a repaired run.
    pub fn repaired(&self, broken: &Settings, fixed: Settings) -> Settings {
        if self.fix { fixed } else { broken.clone() }
    }

    /// Does a run, with live gauges and a line on how it ended.
    pub async fn run(&self, plan: Plan, load: &Load) -> Result<Run> {
        let mut progress = Progress::start(&plan.name, load.duration());
        let run = self.run_under(&mut progress, plan, load).await?;
        progress.finish(run.tally());
        Ok(run)
    }

    /// Does a run as one part of a longer step.
    pub async fn run_under(&self, progress: &mut Progress, plan: Plan, load: &Load) -> Result<Run> {
        load.ensure_enough_files()?;
        let mut onlooker = self.database.connect().await?;
        let server = ServerProcess::start(&plan.launch).await?;
        load.warm_up(server.addresses().public).await?;
        let address = Cell::new(server.addresses().public);
        let server = Mutex::new(server);
        let restarts = Cell::new(0);
        let started = Instant::now();

        let mut samples = Vec::new();
        let mut take_sample = async || -> Result<()> {
            let ours = "select count(*) from pg_stat_activity where application_name = $1 and pid <> pg_backend_pid()";
            let backends = onlooker.query_one(ours, &[&self.database.schema()]).await?.get(0);
            let gauges = server.lock().await.gauges().await?;
            progress.show(&gauges);
            samples.push(Sample { at: started.elapsed(), restarts: restarts.get(), backends, gauges });
            Ok(())
        };
        let restart = async {
            if let Some(at) = plan.restart_at {
                sleep_until(started + at).await;
                let mut server = server.lock().await;
                server.restart(&plan.launch).await?;
                address.set(server.addresses().public);
                restarts.set(1);
            }
            Ok(())
        };
        let finished = Cell::new(false);
        let traffic = async {
            let requests = load.send(started, &address).await?;
            sleep(load.settling_time()).await;
            finished.set(true);
            Ok(requests)
        };
        let watch = async {
            let mut ticks = interval(SAMPLE_EVERY);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                let is_last = finished.get();
                take_sample().await?;
                if is_last {
                    return anyhow::Ok(());
                }
            }
        };
        let ((), requests, ()) = tokio::try_join!(watch, traffic, restart)?;

        if let Some(refused) = requests.iter().find(|request| request.status == Some(StatusCode::BAD_REQUEST)) {
            bail!("the flags ask too much of /{}: {}", refused.route, refused.error.as_deref().unwrap_or_default());
        }

        let log = server.into_inner().stop().await?;
        let log = log.into_iter().map(|(at, line)| (at.saturating_duration_since(started), line)).collect();
        let Plan { name, launch, restart_at } = plan;
        Ok(Run { name, settings: launch.settings, load_ends: load.duration(), restart_at, requests, samples, log })
    }
}
