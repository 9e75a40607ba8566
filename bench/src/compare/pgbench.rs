//! pgbench is written in C on libpq and has no pool. It shows how fast one read for each round trip can go.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::block_in_place;

use super::Options;
use super::field::{Field, POINT, POOL_SIZE};
use super::race::{KEYS, Record, race, tasks};
use super::reads::{Passed, Read};

/// The shortest run that pgbench offers.
const TURN: Duration = Duration::from_secs(1);

pub async fn run(field: &Field, options: &Options) -> Result<Vec<Record>> {
    let ours = [Read::point(Passed::Prepared).pgweir(field.near.pgweir().reset_session(false)).await?];
    let script = format!("\\set key random(1, {KEYS})\n{};\n", POINT.replace("$1", ":key"));
    let threads = std::thread::available_parallelism()?.get().min(POOL_SIZE);
    let flags = format!("--protocol=prepared --client={POOL_SIZE} --jobs={threads} --time={}", TURN.as_secs());
    let [mut our_rates, mut its_rates] = [Vec::new(), Vec::new()];
    for _ in 0..options.rounds {
        our_rates.extend(race(&ours, tasks(64), 1, options.turn).await?.remove(0).per_second);
        let output = block_in_place(|| field.server.pgbench(&script, flags.split(' ')))?;
        let rate = output.lines().filter_map(|line| line.strip_prefix("tps = ")?.split(' ').next()).next_back();
        its_rates.push(rate.with_context(|| format!("pgbench gave no rate: {output}"))?.parse()?);
    }
    Ok(vec![Record::of_rates("pgweir", our_rates), Record::of_rates("pgbench", its_rates)])
}
