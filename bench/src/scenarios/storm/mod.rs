//! A retry storm: a short burst ends, and the outage that it started does not.

mod findings;
mod goodput;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgweir_server::{Order, Route, Settings};

use super::{Findings, Scenario};
use crate::harness::flags::{count, rate, time as duration};
use crate::harness::{Lab, Load, Schedule};

/// The flags of `storm`.
#[derive(clap::Args)]
pub struct Storm {
    /// Connections in the pool
    #[arg(long, default_value = "10", value_parser = count)]
    pool: u32,
    /// How long each query takes
    #[arg(long, default_value = "300ms", value_parser = duration)]
    query: Duration,
    /// New requests a second, outside the burst
    #[arg(long, default_value = "25", value_parser = rate)]
    rate: f64,
    /// New requests a second, during the burst
    #[arg(long, default_value = "100", value_parser = rate)]
    burst_rate: f64,
    /// When the burst starts
    #[arg(long, default_value = "5s", value_parser = duration)]
    burst_at: Duration,
    /// How long it lasts
    #[arg(long, default_value = "3s", value_parser = duration)]
    burst: Duration,
    /// How soon after it service must be whole again
    #[arg(long, default_value = "5s", value_parser = duration)]
    recovery: Duration,
    /// How long the load lasts
    #[arg(long, default_value = "25s", value_parser = duration)]
    duration: Duration,
    /// How long a client waits before it hangs up
    #[arg(long, default_value = "1s", value_parser = duration)]
    client_timeout: Duration,
    /// How many more times it tries
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=100))]
    retries: u32,
    /// The acquire timeout of the run that has a short one
    #[arg(long, default_value = "500ms", value_parser = duration)]
    timeout: Duration,
}

impl Storm {
    fn schedule(&self, seed: u64) -> Schedule {
        let route = Route::Slow { ms: self.query.as_millis() as u32, label: None };
        let stream =
            |seed, rate, lasts| Schedule::new(lasts, self.client_timeout).poisson(seed, [(rate, route.clone())]);
        let extra = stream(!seed, self.burst_rate - self.rate, self.burst).arrivals;
        let steady = Schedule { retries: self.retries, ..stream(seed, self.rate, self.duration) };
        steady.with(extra.into_iter().map(|(due, route)| (self.burst_at + due, route)))
    }

    /// Queries a second.
    fn capacity(&self) -> f64 {
        f64::from(self.pool) / self.query.as_secs_f64()
    }

    fn burst_ends(&self) -> Duration {
        self.burst_at + self.burst
    }
}

impl Scenario for Storm {
    fn largest_pool(&self) -> usize {
        self.pool as usize
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let Self { rate, burst_rate, duration, .. } = *self;
        ensure!(burst_rate >= rate, "--burst-rate ({burst_rate}) must be at least --rate ({rate})");
        let recovered_at = self.burst_ends() + self.recovery;
        ensure!(
            duration > recovered_at,
            "--duration ({duration:?}) must exceed --burst-at + --burst + --recovery ({recovered_at:?})"
        );
        // A limit on workers would be a second queue in arrival order, in front of the pool's.
        let adaptive = Settings { pool: self.pool as usize, workers: NonZeroU32::MAX, ..Settings::default() };
        let fifo = Settings { queue_order: Order::Fifo, ..adaptive.clone() };
        let impatient = Settings { acquire_timeout: self.timeout.into(), ..fifo.clone() };

        let load = Load::Open(self.schedule(lab.seed));
        let before = lab.run(lab.plan("before", fifo.clone()), &load).await?;
        let after = lab.run(lab.plan("after", lab.repaired(&fifo, adaptive)), &load).await?;
        let short = lab.run(lab.plan("short-timeout", lab.repaired(&fifo, impatient)), &load).await?;
        self.findings([before, after, short])
    }
}
