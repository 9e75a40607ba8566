//! The limits that users choose.

use std::time::Duration;

use crate::order::QueueOrder;
use crate::time::Nanos;

/// How the pool makes sure that a connection is alive before it lends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// Lend without looking. The borrower is the one who finds a dead connection.
    Off,
    /// Probe the socket on every borrow, which takes no round trip, and ping a connection that has
    /// been silent for longer than this. The default, with 500 ms.
    PingAfter(Duration),
    /// Ping before every borrow.
    Always,
}

impl Default for Validation {
    fn default() -> Self {
        Self::PingAfter(Duration::from_millis(500))
    }
}

impl Validation {
    /// How long after the server last answered a connection may be lent without a ping.
    pub(crate) fn trusted_for(self) -> Nanos {
        match self {
            Self::Off => Nanos::FOREVER,
            Self::PingAfter(silence) => silence.into(),
            Self::Always => Nanos::ZERO,
        }
    }
}

/// A pool's settings. A limit that is switched off is [`Nanos::FOREVER`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is documented on the method of pgweir's builder that has its name")]
pub struct Settings {
    pub max_size: usize,
    pub min_idle: usize,
    pub max_waiters: usize,
    pub queue_order: QueueOrder,
    pub acquire_timeout: Nanos,
    pub max_lifetime: Nanos,
    pub idle_timeout: Nanos,
    pub keepalive: Nanos,
    pub reclaim_after: Nanos,
    pub validation: Validation,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_size: 10,
            min_idle: 0,
            max_waiters: 10_000,
            queue_order: QueueOrder::default(),
            acquire_timeout: Nanos::seconds(5),
            max_lifetime: Nanos::seconds(30 * 60),
            idle_timeout: Nanos::seconds(10 * 60),
            keepalive: Nanos::seconds(2 * 60),
            reclaim_after: Nanos::FOREVER,
            validation: Validation::default(),
        }
    }
}
