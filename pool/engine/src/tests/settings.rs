//! Settings for tests to start from. The tests outside the crate include this file too.

use super::{Nanos, QueueOrder, Settings};

pub fn settings(max_size: usize) -> Settings {
    Settings {
        max_size,
        min_idle: 0,
        max_waiters: 10_000,
        queue_order: QueueOrder::Adaptive,
        acquire_timeout: Nanos::seconds(5),
        max_lifetime: Nanos::seconds(1_800),
        idle_timeout: Nanos::seconds(600),
        keepalive: Nanos::seconds(120),
        reclaim_after: Nanos::FOREVER,
        trusted_for: Nanos::millis(500),
        validates: true,
    }
}
