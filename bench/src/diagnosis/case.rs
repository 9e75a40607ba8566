//! A server with one fault, drawn from a seed: its size, its rates and its other traffic all vary.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use pgweir::Cause;
use pgweir_rig::Proxy;
use pgweir_server::{Bug, Route, Settings};
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::harness::{Launch, Load, Schedule, ServerProcess};

/// The faults that a case can have.
pub(super) const FAULTS: [Cause; 5] =
    [Cause::Overload, Cause::HeldAcrossWork, Cause::Leak, Cause::NestedAcquire, Cause::Unreachable];

/// The rates are drawn so that every fault has emptied the pool by then.
pub(super) const ONSET: Duration = Duration::from_secs(4);
pub(super) const LARGEST_POOL: usize = 12;

const OUTAGE_BEGINS: Duration = Duration::from_millis(500);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const NEVER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug)]
enum Outage {
    /// The connections are reset, and new ones are refused.
    Refused,
    /// They are reset, and new ones hang.
    ConnectsHang,
    /// Nothing is heard on old or new.
    Silent,
}

pub(super) struct Case {
    pub cause: Cause,
    /// What was done to the server, in words.
    pub story: String,
    pub settings: Settings,
    seed: u64,
    streams: Vec<(f64, Route)>,
    /// Leaks are evenly spaced, or chance might leave the pool whole until long after the onset.
    leak_rate: Option<f64>,
    outage: Option<Outage>,
}

fn between(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

impl Case {
    pub fn draw(cause: Cause, seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let pool = random.usize(2..=LARGEST_POOL);
        let mut settings = Settings {
            pool,
            min_idle: random.usize(0..=pool),
            workers: NonZeroU32::new(10_000).expect("it is not zero"),
            acquire_timeout: Duration::from_millis(random.u64(200..1_500)).into(),
            max_waiters: if random.bool() { 10_000 } else { pool * random.usize(2..6) },
            ..Settings::default()
        };
        if random.bool() {
            settings.leak_threshold = Duration::from_millis(random.u64(1_000..3_000)).into();
        }

        // Every route gets honest traffic, so that no case is given away by which are in use.
        let mut streams = vec![
            (between(random, 2.0..25.0), Route::Fast),
            (between(random, 0.5..5.0), Route::Slow { ms: random.u32(5..30), label: None }),
            (between(random, 0.5..5.0), Route::Job { items: 4 }),
            (between(random, 0.5..3.0), Route::Employees { count: random.u32(1..5), ms: 5 }),
            (between(random, 0.5..3.0), Route::Order { ms: random.u32(5..20) }),
        ];
        let hold_ms = random.u32(50..700);
        let capacity = pool as f64 * 1e3 / f64::from(hold_ms);
        let too_many = capacity * between(random, 1.6..3.0);
        let (mut leak_rate, mut outage) = (None, None);
        let story = match cause {
            Cause::Overload => {
                streams.push((too_many, Route::Slow { ms: hold_ms, label: None }));
                format!("{too_many:.0} queries a second took {hold_ms} ms each, and the pool can do {capacity:.0}")
            }
            Cause::HeldAcrossWork => {
                settings.bugs.push(Bug::Hold);
                streams.push((too_many, Route::Employees { count: 5, ms: hold_ms / 5 }));
                format!("{too_many:.0} requests a second each kept a lease through {hold_ms} ms of other work")
            }
            Cause::NestedAcquire => {
                settings.bugs.push(Bug::Nested);
                streams.push((too_many, Route::Order { ms: hold_ms }));
                format!("{too_many:.0} orders a second each held a lease for {hold_ms} ms, then asked for a second")
            }
            Cause::Leak => {
                settings.bugs.push(Bug::Leak);
                let rate = *leak_rate.insert(pool as f64 / between(random, 0.5..3.0));
                format!("{rate:.1} jobs a second failed and kept their leases")
            }
            Cause::Unreachable => {
                match *outage.insert([Outage::Refused, Outage::ConnectsHang, Outage::Silent][random.usize(..3)]) {
                    Outage::Refused => "the database went away, and connects were refused",
                    Outage::ConnectsHang => "the connections were reset, and new ones hung",
                    Outage::Silent => "the network went silent, for old connections and new",
                }
                .to_owned()
            }
            _ => {
                // The decoys: failing jobs that do release, long work after a release, and long queries.
                streams.push((between(random, 0.5..3.0), Route::Job { items: 0 }));
                streams.push((between(random, 1.0..10.0), Route::Employees { count: 5, ms: hold_ms / 5 }));
                streams.push((pool as f64 / 25.0, Route::Slow { ms: if pool > 4 { 1_800 } else { 40 }, label: None }));
                "jobs failed, handlers did slow work and some queries were long, but every lease came back".to_owned()
            }
        };
        Self { cause, story, settings, seed, streams, leak_rate, outage }
    }

    /// Starts the server and its traffic, and runs `examine` meanwhile. The traffic lasts for `duration`.
    pub async fn stage<T>(
        &self,
        database: &Database,
        duration: Duration,
        examine: impl AsyncFnOnce(&ServerProcess) -> Result<T>,
    ) -> Result<T> {
        let postgres = database.private().context("only the lab's own server may be cut off")?;
        let network = Proxy::start(postgres.address()).await?;
        let launch =
            Launch { url: postgres.url_via(network.address()), ..Launch::new(database, self.settings.clone()) };
        let mut schedule = Schedule::new(duration, CLIENT_TIMEOUT).poisson(self.seed, self.streams.clone());
        if let Some(rate) = self.leak_rate {
            schedule = schedule.steady(rate, |_| Route::Job { items: 0 });
        }
        let load = Load::Open(schedule);
        load.ensure_enough_files()?;
        let server = ServerProcess::start(&launch).await?;

        let address = Cell::new(server.addresses().public);
        let misbehave = async {
            sleep(OUTAGE_BEGINS).await;
            match self.outage {
                None => {}
                Some(Outage::Refused) => drop(network),
                Some(Outage::ConnectsHang) => {
                    network.delay_connects(NEVER);
                    network.cut();
                }
                Some(Outage::Silent) => {
                    network.delay_connects(NEVER);
                    network.freeze();
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            found = examine(&server) => found,
            never = misbehave => never,
            sent = load.send(Instant::now(), &address) => sent.and(Err(anyhow!("time is up"))),
        }
    }
}
