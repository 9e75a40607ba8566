//! The server's flags, and the pool that they describe.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use pgweir::{Builder, QueueOrder, Validation};
use serde::{Deserialize, Serialize};

/// A minimal HTTP service on pgweir, with each pool bug beside its fix.
#[derive(Parser)]
#[command(name = "pgweir-server", version)]
pub struct Options {
    /// The database, as a URL or as key=value pairs
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: String,
    #[command(flatten)]
    #[allow(missing_docs)]
    pub settings: Settings,
}

/// Everything about a server but its database.
#[derive(Parser, Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The address for requests; port 0 takes any free port
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "IP:PORT")]
    pub listen: SocketAddr,
    /// The address for /gauges, /holders and /metrics, and for the lab's live page
    #[arg(long, default_value = "127.0.0.1:8081", value_name = "IP:PORT")]
    pub admin: SocketAddr,
    /// Requests handled at once; the rest queue
    #[arg(long, default_value = "50")]
    pub workers: NonZeroU32,
    /// The most connections in the pool
    #[arg(long, default_value_t = 10, visible_alias = "max-size")]
    pub pool: usize,
    /// Connections kept open when there is no work
    #[arg(long, default_value_t = 0)]
    pub min_idle: usize,
    /// How long a request may wait for a connection
    #[arg(long, default_value = "5s", value_name = "TIME|off")]
    pub acquire_timeout: Limit,
    /// How many requests may wait for one
    #[arg(long, default_value_t = 10_000)]
    pub max_waiters: usize,
    /// Which of them gets the next connection
    #[arg(long, value_enum, default_value_t = Order::Adaptive)]
    pub queue_order: Order,
    /// A bulkhead: how many connections /slow may hold [default: any number]
    #[arg(long)]
    pub slow_limit: Option<NonZeroU32>,
    /// The age at which a connection is replaced
    #[arg(long, default_value = "30m", value_name = "TIME|off")]
    pub max_lifetime: Limit,
    /// How long an unused connection is kept
    #[arg(long, default_value = "10m", value_name = "TIME|off")]
    pub idle_timeout: Limit,
    /// How often an unused connection is pinged [default: the pool's]
    #[arg(long, value_name = "TIME|off")]
    pub keepalive: Option<Limit>,
    /// How a connection is checked before it is lent
    #[arg(long, value_enum, default_value_t = Validate::Probe)]
    pub validation: Validate,
    /// How long a lease may run no SQL before a warning names its line
    #[arg(long, default_value = "10s", value_name = "TIME|off")]
    pub leak_threshold: Limit,
    /// The age at which a lease is taken back
    #[arg(long, default_value = "off", value_name = "TIME|off")]
    pub reclaim_after: Limit,
    /// Serve a route with its buggy handler
    #[arg(long = "bug", value_enum, value_delimiter = ',', value_name = "BUG")]
    pub bugs: Vec<Bug>,
    /// SQL for /work to run; repeat it for more round trips on the same connection
    #[arg(long = "statement", default_value = "select 1", value_name = "SQL", allow_hyphen_values = true)]
    pub statements: Vec<String>,
    /// Keep the pool's diagnosis out of every reply, for those who want to work it out
    #[arg(long)]
    pub hide_diagnosis: bool,
}

/// The flags' defaults.
impl Default for Settings {
    fn default() -> Self {
        Self::parse_from(["pgweir-server"])
    }
}

impl Settings {
    /// The settings that shape the pool's behaviour, as flag and value.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let bugs: Vec<_> = self.bugs.iter().map(flag_value).collect();
        vec![
            ("pool", self.pool.to_string()),
            ("min-idle", self.min_idle.to_string()),
            ("workers", self.workers.to_string()),
            ("acquire-timeout", self.acquire_timeout.to_string()),
            ("max-waiters", self.max_waiters.to_string()),
            ("queue-order", flag_value(&self.queue_order)),
            ("slow-limit", self.slow_limit.map_or("none".into(), |limit| limit.to_string())),
            ("max-lifetime", self.max_lifetime.to_string()),
            ("idle-timeout", self.idle_timeout.to_string()),
            ("keepalive", self.keepalive.map_or("default".into(), |interval| interval.to_string())),
            ("validation", flag_value(&self.validation)),
            ("leak-threshold", self.leak_threshold.to_string()),
            ("reclaim-after", self.reclaim_after.to_string()),
            ("bug", if bugs.is_empty() { "none".into() } else { bugs.join(",") }),
        ]
    }

    /// Gives a builder the pool's part of these settings.
    pub fn apply_to(&self, builder: Builder) -> Builder {
        // The pool refuses a keepalive that was chosen and could never come round, so none is chosen unasked.
        let builder = self.keepalive.into_iter().fold(builder, |builder, interval| builder.keepalive(interval.0));
        builder
            .name("server")
            .max_size(self.pool)
            .min_idle(self.min_idle)
            .acquire_timeout(self.acquire_timeout.0)
            .max_waiters(self.max_waiters)
            .queue_order(match self.queue_order {
                Order::Adaptive => QueueOrder::Adaptive,
                Order::Fifo => QueueOrder::Fifo,
            })
            .max_lifetime(self.max_lifetime.0)
            .idle_timeout(self.idle_timeout.0)
            .leak_threshold(self.leak_threshold.0)
            .reclaim_after(self.reclaim_after.0)
            .validation(match self.validation {
                Validate::Off => Validation::Off,
                Validate::Probe => Validation::default(),
                Validate::Always => Validation::Always,
            })
    }
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A mistake that one of the handlers can be told to make.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bug {
    /// /job keeps its connection when it fails
    Leak,
    /// /employees holds its connection while it calls another service
    Hold,
    /// /order acquires a second connection while it holds the first
    Nested,
    /// /checkout keeps its transaction open while it calls another service
    Transaction,
}

/// The choices for the order of the queue.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Fair: the line that holds the fewest goes first, and old waiters step aside while callers give up
    Adaptive,
    /// Always the oldest
    Fifo,
}

/// The choices for validation on borrow.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Validate {
    /// Lend without looking
    Off,
    /// Probe the socket, and ping after 500 ms of silence
    Probe,
    /// Ping on every borrow
    Always,
}

/// A time limit that can be off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit(pub Option<Duration>);

impl Limit {
    /// No limit.
    pub const OFF: Self = Self(None);
}

impl From<Duration> for Limit {
    fn from(duration: Duration) -> Self {
        Self(Some(duration))
    }
}

impl FromStr for Limit {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("off") {
            Ok(Self::OFF)
        } else {
            humantime::parse_duration(text).map(Self::from)
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            // Each can be typed back as one word, which "1s 500ms" cannot.
            Some(duration) if duration < Duration::from_secs(60) => write!(formatter, "{duration:?}"),
            Some(duration) => formatter.write_str(&humantime::format_duration(duration).to_string().replace(' ', "")),
            None => formatter.write_str("off"),
        }
    }
}
