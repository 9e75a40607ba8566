//! The limits that users choose.

use crate::order::QueueOrder;
use crate::time::Nanos;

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
    /// How long after the server last answered a connection is lent with only a probe, and no ping.
    pub trusted_for: Nanos,
    /// Without this, a connection is lent with no probe either.
    pub validates: bool,
}
