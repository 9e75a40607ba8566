//! How much memory this process is using.

use anyhow::{Context, Result};

/// The resident size, in millions of bytes.
pub fn resident_megabytes() -> Result<f64> {
    Ok(memory_stats::memory_stats().context("cannot read this process's memory use")?.physical_mem as f64 / 1e6)
}
