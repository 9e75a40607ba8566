//! The engine's limits: those that users choose, and the few that are fixed.

use std::sync::Arc;
use std::time::Duration;

use crate::time::Span;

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

/// A limit that is switched off is [`Span::FOREVER`].
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: Arc<str>,
    pub max_size: usize,
    pub min_idle: usize,
    pub max_waiters: usize,
    pub acquire_timeout: Span,
    pub max_lifetime: Span,
    pub idle_timeout: Span,
    pub keepalive: Span,
    pub leak_threshold: Span,
    pub reclaim_after: Span,
    /// How long after it last spoke a connection is lent without a ping. `None` skips the probe too.
    pub trusted_for: Option<Span>,
}

impl Validation {
    pub(crate) fn trusted_for(self) -> Option<Span> {
        match self {
            Self::Off => None,
            Self::PingAfter(silence) => Some(silence.into()),
            Self::Always => Some(Span::ZERO),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "default".into(),
            max_size: 10,
            min_idle: 0,
            max_waiters: 10_000,
            acquire_timeout: Span::seconds(5),
            max_lifetime: Span::seconds(30 * 60),
            idle_timeout: Span::seconds(10 * 60),
            keepalive: Span::seconds(2 * 60),
            leak_threshold: Span::seconds(10),
            reclaim_after: Span::FOREVER,
            trusted_for: Validation::default().trusted_for(),
        }
    }
}

pub(crate) const PING_TIMEOUT: Span = Span::seconds(1);
pub(crate) const CLEAN_TIMEOUT: Span = Span::seconds(2);
pub(crate) const CLOSE_TIMEOUT: Span = Span::seconds(2);

/// How long an untidy connection may sit idle before a ping tidies it.
pub(crate) const TIDY_AFTER: Span = Span::millis(600);

/// How long a waiter counts on a ping or a clean-up before the pool tries something else as well.
pub(crate) const MAINTENANCE_PATIENCE: Span = Span::millis(250);
/// The same for a connect.
pub(crate) const CONNECT_PATIENCE: Span = Span::seconds(1);
