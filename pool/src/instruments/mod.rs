//! What the pool measures, and what it makes of it. All of this only watches: no decision of the pool's
//! depends on it, and reading it changes nothing.
//!
//! The [`Recorder`] counts the engine's events under the pool's lock, and copies out a snapshot on request.
//! The rest works from snapshots: the [`sampler`] takes them regularly, and [`diagnosis`] explains them.

mod diagnosis;
mod history;
mod holder;
mod metrics;
mod recorder;
mod sampler;
mod snapshot;
mod statements;
mod timings;
mod window;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use diagnosis::{Cause, Diagnosis};
use diagnosis::{Samples, Shortage};
pub use holder::{Activity, Holder, Origin};
pub use metrics::Metrics;
use parking_lot::Mutex;
use pgweir_engine::{Moment, Nanos, Settings};
pub(crate) use recorder::Recorder;
use snapshot::Snapshot;
pub(crate) use statements::wants_acquire_spans;
pub use timings::Timings;

use crate::Error;
use crate::connector::Engine;
use crate::pg::log::log;
use crate::runtime::now;

/// A diagnosis looks at every holder and waiter. Using it again for this long for each of them keeps
/// its cost to about a hundredth of the time, however many errors ask for one.
const REUSE_PER_HEAD: Nanos = Nanos(50_000);
/// How often a warning is repeated while its trouble lasts, and the least time between any two of a kind.
const REPEAT_AFTER: Nanos = Nanos::seconds(10);
const AT_MOST_EVERY: Nanos = Nanos::seconds(1);

/// The builder's settings that concern only the instruments.
#[derive(Clone)]
pub(crate) struct Watching {
    pub name: Arc<str>,
    pub leak_threshold: Nanos,
    pub slow_statement: Nanos,
}

impl Default for Watching {
    fn default() -> Self {
        Self { name: "default".into(), leak_threshold: Nanos::seconds(10), slow_statement: Nanos::seconds(1) }
    }
}

/// Lets something happen no more often than this.
pub(crate) struct Pace(Nanos, Mutex<Moment>);

impl Pace {
    pub fn new(interval: Nanos) -> Self {
        Self(interval, Mutex::new(Moment::START))
    }

    pub fn is_due(&self) -> bool {
        let (mut next, now) = (self.1.lock(), now());
        let is_due = now >= *next;
        if is_due {
            *next = now + self.0;
        }
        is_due
    }
}

type Told = (Arc<Shortage>, Moment);

/// One pool's instruments, apart from what is kept under the pool's lock.
pub(crate) struct Instruments {
    pub name: Arc<str>,
    pub database: String,
    acquire_timeout: Nanos,
    leak_threshold: Nanos,
    slow_statement: Nanos,
    /// `None` until a pool asks for them. A histogram is larger than a connection.
    statement_times: Mutex<Option<Timings>>,
    samples: Mutex<Samples>,
    /// What the last late statement and the last refused caller were told, and until when others are told the same.
    last_told: [Mutex<Option<Told>>; 2],
    last_warning: Mutex<Option<(Moment, Cause, Option<Cause>)>>,
    slow_warnings: Pace,
    unclean_warnings: Pace,
    connects_fail: AtomicBool,
}

impl Instruments {
    pub fn new(Watching { name, leak_threshold, slow_statement }: Watching, database: String, pool: &Settings) -> Self {
        Self {
            name,
            database,
            acquire_timeout: pool.acquire_timeout,
            leak_threshold,
            slow_statement,
            statement_times: Mutex::default(),
            samples: Mutex::default(),
            last_told: Default::default(),
            last_warning: Mutex::default(),
            slow_warnings: Pace::new(AT_MOST_EVERY),
            unclean_warnings: Pace::new(REPEAT_AFTER),
            connects_fail: AtomicBool::new(false),
        }
    }

    pub fn diagnose(&self, snapshot: &Snapshot) -> Diagnosis {
        self.examine(snapshot, false).diagnosis
    }

    fn examine(&self, snapshot: &Snapshot, is_refusal: bool) -> Shortage {
        let samples = *self.samples.lock();
        diagnosis::examine(snapshot, self, samples, is_refusal)
    }

    fn add_sample(&self, snapshot: &Snapshot) {
        let roles = diagnosis::roles(snapshot, self);
        self.samples.lock().add(snapshot, &roles);
        // They see no error of the pool's, so only the log can tell anybody.
        if diagnosis::callers_give_up(snapshot) {
            self.warn("callers are giving up", &self.examine(snapshot, false), snapshot.now);
        }
    }

    /// The first warning comes when the least is known, so another follows soon if the causes have changed.
    fn warn(&self, news: &str, shortage: &Shortage, now: Moment) {
        let (Diagnosis { cause, also, .. }, mut last) = (&shortage.diagnosis, self.last_warning.lock());
        let pause = |causes| if causes == (*cause, *also) { REPEAT_AFTER } else { AT_MOST_EVERY };
        if *cause != Cause::Healthy && last.is_none_or(|(at, first, second)| now - at >= pause((first, second))) {
            *last = Some((now, *cause, *also));
            drop(last);
            log!(warn, pool = &*self.name, %cause, "{news}: {shortage}");
        }
    }

    /// Only the first failure of an outage is a warning.
    pub fn log_connect(&self, failure: Option<&Error>) {
        match (failure, self.connects_fail.swap(failure.is_some(), Relaxed), &*self.name) {
            (None, _, pool) => log!(debug, pool, "opened a connection"),
            (Some(error), false, pool) => log!(warn, pool, %error, "could not connect"),
            (Some(error), true, pool) => log!(debug, pool, %error, "could not connect"),
        }
    }

    pub fn log_unclean(&self, error: &Error) {
        const UNCLEAN: &str = "a connection could not be made ready for its next borrower, and was retired";
        match (self.unclean_warnings.is_due(), &*self.name) {
            (true, pool) => log!(warn, pool, %error, "{UNCLEAN}"),
            (false, pool) => log!(debug, pool, %error, "{UNCLEAN}"),
        }
    }
}

pub(crate) fn metrics(engine: &Engine) -> Metrics {
    let mut metrics = engine.with_observer(|recorder| recorder.totals()).with_leases(&engine.snapshot().leases);
    metrics.statement = engine.connector.instruments.statement_times.lock().clone().unwrap_or(Timings::empty());
    metrics
}

/// What the pool is doing now, for an error that is not the queue's.
pub(crate) fn shortage(engine: &Engine) -> Arc<Shortage> {
    shared_diagnosis(engine, None, false)
}

/// What to tell a caller who has been turned away.
pub(crate) fn refusal(engine: &Engine, pool_as_met: Option<&Snapshot>) -> Arc<Shortage> {
    let shortage = shared_diagnosis(engine, pool_as_met, true);
    engine.connector.instruments.warn("turning callers away", &shortage, now());
    shortage
}

/// Callers who fail together share one answer.
fn shared_diagnosis(engine: &Engine, pool_as_met: Option<&Snapshot>, is_refusal: bool) -> Arc<Shortage> {
    let (instruments, met) = (&engine.connector.instruments, pool_as_met.map_or_else(now, |snapshot| snapshot.now));
    let last = &instruments.last_told[usize::from(is_refusal)];
    if let Some((shortage, _)) = last.lock().as_ref().filter(|(_, until)| met <= *until) {
        return shortage.clone();
    }
    let shortage = Arc::new(match pool_as_met {
        Some(snapshot) => instruments.examine(snapshot, is_refusal),
        None => instruments.examine(&engine.snapshot(), is_refusal),
    });
    let status = shortage.diagnosis.status;
    let reuse = REUSE_PER_HEAD.times((status.total + status.waiting) as u64).min(AT_MOST_EVERY);
    *last.lock() = Some((shortage.clone(), met + reuse));
    shortage
}
