//! Figures as a reader wants them: with a unit, and about three digits.

use std::time::Duration;

/// "850 ns", "12.3 µs", "4.56 ms" or "7.89 s".
pub fn time(duration: Duration) -> String {
    let nanos = duration.as_nanos() as f64;
    match duration.as_nanos() {
        0 => "0".into(),
        1..1_000 => format!("{nanos} ns"),
        1_000..1_000_000 => format!("{} µs", number(nanos / 1e3)),
        1_000_000..1_000_000_000 => format!("{} ms", number(nanos / 1e6)),
        _ => format!("{} s", number(nanos / 1e9)),
    }
}

/// "0.25", "4.5", "45.8" or "12,345".
pub fn number(value: f64) -> String {
    if value >= 99.95 {
        return indicatif::HumanCount(value.round() as u64).to_string();
    }
    let scale = if value >= 10.0 { 10.0 } else { 100.0 };
    ((value * scale).round() / scale).to_string()
}

/// A share from 0 to 1 as "16.8%".
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).round() / 10.0)
}

/// A duration as the result files have it.
pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
