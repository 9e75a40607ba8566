//! Time as plain nanoseconds.
//!
//! `Instant` and `Duration` keep seconds and nanoseconds apart, so each sum has a carry and an
//! overflow check. An acquire does several sums. These types saturate instead, which also lets a
//! limit that is switched off be an ordinary value: [`Nanos::FOREVER`] from now is [`Moment::NEVER`].

use std::ops::{Add, Sub};
use std::time::Duration;

/// A reading of the pool's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// Later than any reading.
    pub const NEVER: Self = Self(u64::MAX);
    /// Earlier than any reading.
    pub const START: Self = Self(0);
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(pub u64);

impl Nanos {
    /// A limit that is switched off.
    pub const FOREVER: Self = Self(u64::MAX);
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// So many milliseconds.
    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    /// So many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds * 1_000)
    }

    /// A multiple of this.
    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// A fraction of this, such as a fifth for 5.
    pub const fn over(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }

    /// The same length in the standard type.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Add<Nanos> for Moment {
    type Output = Self;

    fn add(self, span: Nanos) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// Zero if `earlier` is in fact later. Threads read the clock before they take the lock, so their
/// readings can reach the pool out of order.
impl Sub for Moment {
    type Output = Nanos;

    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}
