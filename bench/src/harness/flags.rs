//! Parsers for the flags that scenarios have in common. Each refuses what would make a run meaningless.

use std::time::Duration;

use anyhow::{Result, ensure};

const LONGEST: Duration = Duration::from_secs(3_600);
const HIGHEST_RATE: f64 = 5_000.0;
const HIGHEST_COUNT: u32 = 1_000_000;

/// A time such as `250ms`, `1.5s` or `2m`.
pub fn time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!((Duration::from_millis(1)..=LONGEST).contains(&time), "it must be between 1ms and 1h");
    Ok(time)
}

/// Requests a second, as `10` or `10/s`.
pub fn rate(text: &str) -> Result<f64> {
    let rate: f64 = text.trim().trim_end_matches("/s").parse()?;
    ensure!((0.001..=HIGHEST_RATE).contains(&rate), "it must be between 0.001 and {HIGHEST_RATE} requests a second");
    Ok(rate)
}

/// A whole number above zero.
pub fn count(text: &str) -> Result<u32> {
    let count = text.trim().parse()?;
    ensure!((1..=HIGHEST_COUNT).contains(&count), "it must be between 1 and {HIGHEST_COUNT}");
    Ok(count)
}
