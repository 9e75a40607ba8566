//! What a learner can change: its range, and the line of Rust that it stands for.

use std::num::NonZeroU32;
use std::time::Duration;

use pgweir_server::{Bug, Limit, Order, Settings};

use super::Refusal;

const LARGEST_POOL: u32 = 20;
const MOST_WORKERS: u32 = 200;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(60);

/// Where all the levers stand.
#[derive(Clone)]
pub(super) struct Levers {
    pub settings: Settings,
    /// The handlers that the page's clients get without their bugs.
    pub fixed: Vec<Bug>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lever {
    Pool,
    Workers,
    AcquireTimeout,
    Order,
    Bulkhead,
    ReclaimAfter,
    Fix(Bug),
}

impl Lever {
    pub const ALL: [Self; 10] = [
        Self::Pool,
        Self::Workers,
        Self::AcquireTimeout,
        Self::Order,
        Self::Bulkhead,
        Self::ReclaimAfter,
        Self::Fix(Bug::Leak),
        Self::Fix(Bug::Hold),
        Self::Fix(Bug::Nested),
        Self::Fix(Bug::Transaction),
    ];

    /// The name of its control, its title, and what it means.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::Pool => ["pool", "Pool size", "most connections"],
            Self::Workers => ["workers", "Workers", "most requests at once"],
            Self::AcquireTimeout => ["acquire-timeout", "Acquire timeout", "longest wait"],
            Self::Order => ["queue-order", "Queue order", "fair, or by arrival"],
            Self::Bulkhead => ["slow-limit", "Bulkhead", "most leases for /slow"],
            Self::ReclaimAfter => ["reclaim-after", "Reclaim after", "takes leases back"],
            Self::Fix(Bug::Leak) => ["fix-job", "Fixed /job", "releases on an error too"],
            Self::Fix(Bug::Hold) => ["fix-employees", "Fixed /employees", "releases early"],
            Self::Fix(Bug::Nested) => ["fix-order", "Fixed /order", "needs only one lease"],
            Self::Fix(Bug::Transaction) => ["fix-checkout", "Fixed /checkout", "commits early"],
        }
    }

    /// The values that it takes, in words. One that the server was started with is taken too.
    pub fn allowed(self) -> String {
        match self {
            Self::Pool => format!("1 to {LARGEST_POOL}"),
            Self::Workers => format!("1 to {MOST_WORKERS}"),
            Self::AcquireTimeout | Self::ReclaimAfter => format!("{SHORTEST:?} to {LONGEST:?}, or off"),
            Self::Order => "adaptive or fifo".into(),
            Self::Bulkhead => format!("1 to {LARGEST_POOL}, or off"),
            Self::Fix(_) => "on or off".into(),
        }
    }

    pub fn value(self, Levers { settings, fixed }: &Levers) -> String {
        match self {
            Self::Pool => settings.pool.to_string(),
            Self::Workers => settings.workers.to_string(),
            Self::AcquireTimeout => settings.acquire_timeout.to_string(),
            Self::Order => format!("{:?}", settings.queue_order).to_lowercase(),
            Self::Bulkhead => settings.slow_limit.map_or("off".into(), |most| most.to_string()),
            Self::ReclaimAfter => settings.reclaim_after.to_string(),
            Self::Fix(bug) => if fixed.contains(&bug) { "on" } else { "off" }.into(),
        }
    }

    pub fn rust(self, Levers { settings, .. }: &Levers) -> String {
        let limit = |Limit(limit)| match limit {
            None => "None".to_owned(),
            Some(time) if time.subsec_nanos() == 0 => format!("Duration::from_secs({})", time.as_secs()),
            Some(time) => format!("Duration::from_millis({})", time.as_millis()),
        };
        match self {
            Self::Pool => format!(".max_size({})", settings.pool),
            Self::Workers => format!("Semaphore::new({})", settings.workers),
            Self::AcquireTimeout => format!(".acquire_timeout({})", limit(settings.acquire_timeout)),
            Self::Order => format!(".queue_order(QueueOrder::{:?})", settings.queue_order),
            Self::Bulkhead => match settings.slow_limit {
                Some(most) => format!("let slow_pool = pool.limited({most});"),
                None => "let slow_pool = pool.clone();".into(),
            },
            Self::ReclaimAfter => format!(".reclaim_after({})", limit(settings.reclaim_after)),
            Self::Fix(Bug::Leak) => "let guard = CloseOnDrop { jobs, job };".into(),
            Self::Fix(Bug::Hold) => "drop(lease);".into(),
            Self::Fix(Bug::Nested) => "record(&mut lease, price).await".into(),
            Self::Fix(Bug::Transaction) => "transaction.commit().await?;".into(),
        }
    }

    /// The levers with this one moved to `value`. `flags` is where they started.
    pub fn moved(self, levers: &Levers, value: &str, flags: &Levers) -> Result<Levers, Refusal> {
        let is_flag = value == self.value(flags);
        let count = |most| value.parse().ok().filter(|count: &NonZeroU32| count.get() <= most || is_flag);
        let is_in_range = |Limit(limit): &Limit| is_flag || limit.is_none_or(|it| (SHORTEST..=LONGEST).contains(&it));
        let limit = || value.parse().ok().filter(is_in_range);
        let refusal = || Refusal::OutOfRange { name: self.words()[1].into(), allowed: self.allowed() };

        let Levers { mut settings, mut fixed } = levers.clone();
        match (self, value) {
            (Self::Pool, _) => settings.pool = count(LARGEST_POOL).ok_or_else(refusal)?.get() as usize,
            (Self::Workers, _) => settings.workers = count(MOST_WORKERS).ok_or_else(refusal)?,
            (Self::AcquireTimeout, _) => settings.acquire_timeout = limit().ok_or_else(refusal)?,
            (Self::Order, "adaptive") => settings.queue_order = Order::Adaptive,
            (Self::Order, "fifo") => settings.queue_order = Order::Fifo,
            (Self::Bulkhead, "off" | "") => settings.slow_limit = None,
            (Self::Bulkhead, _) => settings.slow_limit = Some(count(LARGEST_POOL).ok_or_else(refusal)?),
            (Self::ReclaimAfter, _) => settings.reclaim_after = limit().ok_or_else(refusal)?,
            (Self::Fix(bug), "on" | "off") => {
                fixed.retain(|other| *other != bug);
                fixed.extend((value == "on").then_some(bug));
            }
            (Self::Order | Self::Fix(_), _) => return Err(refusal()),
        }
        settings.min_idle = flags.settings.min_idle.min(settings.pool);
        Ok(Levers { settings, fixed })
    }
}
