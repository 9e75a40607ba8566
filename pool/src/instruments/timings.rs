//! A distribution of durations.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use pgweir_engine::Nanos;

/// Anything shorter is reported as zero.
pub(super) const SHORTEST_NANOS: u64 = 1_000;
const LONGEST_NANOS: u64 = Nanos::seconds(24 * 60 * 60).0;

/// Durations from a microsecond to a day, kept to within 1%.
///
/// They count from the pool's start. For a window, keep an earlier copy and call [`since`](Self::since).
#[derive(Clone)]
pub struct Timings {
    /// It takes 40 KiB, so it is made only when there is something to record.
    histogram: Option<Box<Histogram<u64>>>,
    sum_nanos: u128,
}

impl Timings {
    pub(crate) const fn empty() -> Self {
        Self { histogram: None, sum_nanos: 0 }
    }

    #[inline]
    pub(crate) fn record(&mut self, time: Nanos) {
        self.record_many(time, 1);
    }

    #[inline]
    pub(crate) fn record_many(&mut self, time: Nanos, count: u64) {
        if count > 0 {
            // Fixed bounds, so that it never grows under the pool's lock.
            let new = || Box::new(Histogram::new_with_bounds(1, LONGEST_NANOS, 2).expect("the bounds are valid"));
            self.histogram.get_or_insert_with(new).saturating_record_n(time.0, count);
            self.sum_nanos += u128::from(time.0) * u128::from(count);
        }
    }

    fn read(&self, reading: impl FnOnce(&Histogram<u64>) -> u64) -> u64 {
        self.histogram.as_deref().map_or(0, reading)
    }

    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.read(Histogram::len)
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos_u128(self.sum_nanos)
    }

    /// The duration that this share of them did not exceed: 0.99 gives the 99th percentile.
    pub fn quantile(&self, quantile: f64) -> Duration {
        let nanos = self.read(|histogram| histogram.value_at_quantile(quantile));
        Duration::from_nanos(if nanos < SHORTEST_NANOS { 0 } else { nanos })
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        self.quantile(1.0)
    }

    /// How many were no longer than `limit`.
    pub fn count_up_to(&self, limit: Duration) -> u64 {
        self.read(|histogram| histogram.count_between(0, Nanos::from(limit).0))
    }

    /// Those recorded after `earlier` was taken from the same pool.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut window = Self::empty();
        for step in self.histogram.iter().flat_map(|histogram| histogram.iter_recorded()) {
            let value = step.value_iterated_to();
            window
                .record_many(Nanos(value), step.count_at_value().saturating_sub(earlier.read(|it| it.count_at(value))));
        }
        Self { sum_nanos: self.sum_nanos.saturating_sub(earlier.sum_nanos), ..window }
    }
}

impl fmt::Debug for Timings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Timings")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_durations_are_kept_to_within_one_percent() {
        for nanos in [1_000, 1_234, 49_000, 7_654_321, LONGEST_NANOS] {
            let mut timings = Timings::empty();
            timings.record(Nanos(nanos));
            assert!(timings.max().as_nanos().abs_diff(nanos.into()) <= (nanos / 100).into(), "{nanos}: {timings:?}");
        }
    }
}
