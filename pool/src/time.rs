//! Time as plain nanoseconds, shared by the engine and the connection.
//!
//! `Instant` and `Duration` keep seconds and nanoseconds apart, so each sum has a carry and an
//! overflow check. An acquire does several sums. These types saturate, which also lets "off" be a
//! value: a deadline [`Span::FOREVER`] from now is [`Moment::NEVER`].

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A reading of the pool's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub u64);

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);
    pub const START: Self = Self(0);
}

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub u64);

impl Span {
    pub const FOREVER: Self = Self(u64::MAX);
    pub const ZERO: Self = Self(0);

    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds * 1_000)
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Option<Duration>> for Span {
    fn from(limit: Option<Duration>) -> Self {
        limit.map_or(Self::FOREVER, Self::from)
    }
}

impl Add<Span> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// Zero if `earlier` is later: the clock is read before the lock, so readings arrive out of order.
impl Sub for Moment {
    type Output = Span;

    #[inline]
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}
