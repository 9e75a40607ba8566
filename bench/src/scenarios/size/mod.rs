//! Sizing: the formula (cores × 2) + spindles, put to the test by a sweep over pool sizes.

mod charts;
mod checks;
mod findings;
mod script;
mod spread;
mod sweep;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::sweep::{Shape, Sweep};
use self::workload::Workload;
use super::{Findings, Scenario};
use crate::harness::Lab;
use crate::harness::flags::{count, time as duration};

/// Enough for a difference of a fifth to show on a shared virtual machine, where rounds vary by a tenth.
const DEFAULT_ROUNDS: u32 = 16;
/// No check rests on the ramp, so it gets no more than this.
const RAMP_ROUNDS: u32 = 5;

/// The flags of `size`.
#[derive(clap::Args)]
pub struct Size {
    /// Cores of the database's machine [default: this machine's]
    #[arg(long, value_parser = count)]
    cores: Option<u32>,
    /// Disks that it can wait on at once: 1 for an SSD, 0 if the data is all in memory
    #[arg(long, default_value_t = 1)]
    spindles: u16,
    /// The largest pool to try [default: four times the formula]
    #[arg(long, value_parser = count)]
    max_pool: Option<u32>,
    /// Measure the SQL in this file in place of the built-in workloads. It runs thousands of times and is committed
    #[arg(long, value_name = "FILE")]
    sql: Option<PathBuf>,
    /// How often each size is measured
    #[arg(long, default_value_t = DEFAULT_ROUNDS, value_parser = count)]
    rounds: u32,
    /// How long each measurement lasts, after a warm-up of a quarter of that
    #[arg(long, default_value = "500ms", value_parser = duration)]
    duration: Duration,
}

impl Size {
    fn cores(&self) -> usize {
        self.cores.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |cores| cores as usize)
    }

    fn formula(&self) -> usize {
        self.cores() * 2 + usize::from(self.spindles)
    }

    /// Close together up to the formula, where throughput is still rising, and further apart past it.
    fn pool_sizes(&self) -> Vec<usize> {
        let (formula, largest) = (self.formula(), self.largest_pool());
        let around =
            [1, formula / 4, formula * 2 / 5, formula * 2 / 3, formula, formula * 3 / 2, formula * 2, formula * 3];
        ascending(around.into_iter().chain([largest]).filter(|size| *size <= largest))
    }

    /// More than the largest pool, so that no size is short of work.
    fn clients(&self) -> usize {
        self.largest_pool() + self.formula()
    }
}

fn ascending(counts: impl Iterator<Item = usize>) -> Vec<usize> {
    std::collections::BTreeSet::from_iter(counts.filter(|count| *count > 0)).into_iter().collect()
}

impl Scenario for Size {
    fn largest_pool(&self) -> usize {
        self.max_pool.map_or(4 * self.formula(), |size| size as usize)
    }

    async fn run(&self, lab: &Lab) -> Result<Findings> {
        let (formula, clients) = (self.formula(), self.clients());
        ensure!(self.largest_pool() >= 2 * formula, "--max-pool must be at least {}, twice the formula", 2 * formula);
        let workloads = match &self.sql {
            Some(file) => vec![Workload::from_file(file, lab).await?],
            None => Workload::built_in(lab).await?,
        };

        let sizes: Vec<_> = self.pool_sizes().into_iter().map(|pool| Shape { pool, clients }).collect();
        let mut sweeps = Vec::new();
        for workload in &workloads {
            sweeps.push(Sweep::measure(lab, workload.name, workload, &sizes, self.rounds, self.duration).await?);
        }
        let crowds = ascending([1, formula * 2 / 5, formula * 2 / 3, formula, formula * 2, clients].into_iter());
        let crowds: Vec<_> = crowds.into_iter().map(|clients| Shape { pool: formula, clients }).collect();
        let ramp =
            Sweep::measure(lab, "ramp", &workloads[0], &crowds, self.rounds.min(RAMP_ROUNDS), self.duration).await?;
        findings::of(self, lab, &sweeps, &ramp)
    }
}
