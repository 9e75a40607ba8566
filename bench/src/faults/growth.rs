//! Faults in which a long-lived connection keeps growing.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Outcome;
use super::scene::Scene;
use crate::memory::resident_megabytes;
use crate::report::units::number;

pub(super) async fn distinct_statements(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.pool().await?;
    let mut session = pool.acquire().await?;
    for n in 0..50_000 {
        let answer = session.query(&format!("select '{n}'")).await?;
        if answer != n.to_string() {
            return Outcome::of(false, format!("statement {n} gave the answer of statement {answer}"));
        }
    }
    let kept: u32 = session.query("select count(*)::text from pg_prepared_statements").await?.parse()?;
    Outcome::of(kept <= 1_000, format!("the server keeps {}", number(kept.into())))
}

/// Buffers of this size come straight from the kernel and go straight back, so the process's size shows them.
pub(super) async fn huge_row(scene: &mut Scene) -> Result<Outcome> {
    let pool = scene.pool().await?;
    let before = resident_megabytes()?;
    let mut session = pool.acquire().await?;
    let row = session.query("select repeat(repeat('x', 1000), 100000)").await?;
    ensure!(resident_megabytes()? - before > 50.0, "the row does not show in the process's size");
    drop((row, session));
    sleep(Duration::from_secs(1)).await;
    let held = (resident_megabytes()? - before).max(0.0);
    Outcome::of(held < 25.0, format!("{held:.0} MB still held"))
}
