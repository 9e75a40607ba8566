//! A service with one fault, drawn from a seed: its size, its rates and its other traffic all vary.
//!
//! `mystery` uses these too. Every request borrows on one line and runs one statement, and the routes are
//! shuffled, so only what the holders do gives the fault away.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use pgweir::{Cause, Error, Pool};
use pgweir_server::Settings;
use tokio::time::sleep;

use super::Case;
use crate::diagnosis::scene::{NEVER, Scene, ms};

/// The faults that a case can have.
pub(in crate::diagnosis) const FAULTS: [Cause; 9] = [
    Cause::Overload,
    Cause::HeldAcrossWork,
    Cause::Leak,
    Cause::NestedAcquire,
    Cause::Unreachable,
    Cause::Stuck,
    Cause::BlockedRuntime,
    Cause::ConnectionLimit,
    Cause::SlowConnects,
];

const ROUTES: [&str; 5] = ["GET /cart", "GET /search", "POST /login", "POST /orders", "GET /profile"];
const STATEMENT: &str = "select pg_sleep($1) from counters";
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const FAULT_BEGINS: f64 = 1.0;

/// What a handler does after its statement, with the lease still in hand.
#[derive(Clone, Copy)]
enum Then {
    Release,
    Pause(u64),
    Block(u64),
    AcquireAgain,
    Leak,
}

#[derive(Clone, Copy)]
struct Handler {
    route: &'static str,
    sql_ms: u64,
    then: Then,
}

impl Handler {
    async fn serve(self, pool: Pool) -> Result<(), Error> {
        // Both acquires are on one line. From two, the fair queue would serve the second first, and end the deadlock.
        let pool = pool.labelled(self.route);
        let acquire = || pool.acquire();
        let mut lease = acquire().await?;
        lease.execute(STATEMENT, &[&(self.sql_ms as f64 / 1e3)]).await?;
        match self.then {
            Then::Release => {}
            Then::Pause(length) => sleep(ms(length)).await,
            Then::Block(length) => thread::sleep(ms(length)),
            Then::AcquireAgain => drop(acquire().await?),
            Then::Leak => drop(tokio::spawn(async move { (sleep(NEVER).await, lease) })),
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(in crate::diagnosis) struct Drawn {
    pub cause: Cause,
    /// What was done to the service, in words.
    pub story: String,
    pub settings: Settings,
    seed: u64,
    /// Each handler's requests a second, before the fault begins and after.
    streams: Vec<(Handler, f64, f64)>,
    /// A handler whose clients wait for their answers, so that a blocked runtime's backlog stays bounded.
    crowd: Option<Handler>,
    /// Which of its two forms the fault takes, if it has two.
    heads: bool,
}

impl Drawn {
    /// The rates are drawn so that every fault has emptied the pool by this second.
    pub const ONSET: f64 = 5.0;

    pub fn new(cause: Cause, seed: u64) -> Self {
        let (mut random, mut routes) = (Rng::with_seed(seed), ROUTES);
        let mut fractions = random.fork();
        let mut between = |range: Range<f64>| range.start + fractions.f64() * (range.end - range.start);
        random.shuffle(&mut routes);
        let (pool, heads, hold) = (random.usize(4..=12), random.bool(), random.u64(50..700));
        let mut settings = Settings {
            pool,
            acquire_timeout: ms(random.u64(200..1_500)).into(),
            max_waiters: if random.bool() { 10_000 } else { pool * random.usize(2..6) },
            ..Settings::default()
        };
        if random.bool() {
            settings.leak_threshold = ms(random.u64(1_000..3_000)).into();
        }

        let honest = |route| (Handler { route, sql_ms: random.u64(1..20), then: Then::Release }, between(2.0..8.0));
        let mut streams: Vec<_> = routes.map(honest).into_iter().map(|(handler, rate)| (handler, rate, rate)).collect();
        let faulty = |sql_ms, then| Handler { route: routes[0], sql_ms, then };
        let capacity = pool as f64 * 1e3 / hold as f64;
        let (too_many, mut crowd) = (capacity * between(1.6..3.0), None);
        let mut add = |rate, handler| streams.push((handler, 2.0, rate));
        let story = match cause {
            Cause::Overload => {
                add(too_many, faulty(hold, Then::Release));
                format!("{too_many:.0} queries a second took {hold} ms each, and the pool can do {capacity:.0}")
            }
            Cause::HeldAcrossWork => {
                add(too_many, faulty(2, Then::Pause(hold)));
                format!("{too_many:.0} requests a second each kept a lease through {hold} ms of other work")
            }
            Cause::NestedAcquire => {
                add(too_many, faulty(hold, Then::AcquireAgain));
                format!("{too_many:.0} requests a second each held a lease for {hold} ms, then asked for a second")
            }
            Cause::Leak => {
                let rate = pool as f64 * between(1.0..2.0);
                add(rate, faulty(2, Then::Leak));
                format!("{rate:.0} requests a second kept their leases for good")
            }
            Cause::BlockedRuntime => {
                crowd = Some(faulty(2, Then::Block(hold / 8 + 30)));
                format!("a handler blocked its thread for {} ms, and the runtime has two", hold / 8 + 30)
            }
            Cause::ConnectionLimit => {
                add(0.8 * capacity, faulty(hold, Then::Release));
                format!("the role was allowed {} connections, and the traffic needs more", pool / 3)
            }
            Cause::SlowConnects => {
                settings.max_lifetime = ms(1_000).into();
                add(0.7 * capacity, faulty(hold, Then::Release));
                "each connect took 1.5 s, and max_lifetime was 1 s".to_owned()
            }
            Cause::Stuck if heads => {
                "a migration waited for a forgotten transaction, and all reads behind it".to_owned()
            }
            Cause::Stuck => "another session locked the table, and stayed idle in its transaction".to_owned(),
            Cause::Unreachable if heads => "the connections were reset, and new ones hung".to_owned(),
            Cause::Unreachable => "the connections were reset, and new logins were refused".to_owned(),
            _ => {
                add(capacity / 8.0, faulty(2, Then::Pause(hold)));
                add(capacity / 8.0, faulty(hold, Then::Release));
                "some queries were long and some leases were held across other work, but there was room".to_owned()
            }
        };
        Self { cause, story, settings, seed, streams, crowd, heads }
    }

    pub(super) fn into_case(self) -> Case {
        let (name, story, seed) = (format!("drawn-{}", self.cause).replace(' ', "-"), self.story.clone(), self.seed);
        let case = Case::new(&name, self.cause, Self::ONSET..Self::ONSET + 3.0, &story, move |scene| {
            let drawn = self.clone();
            async move {
                let pool = drawn.settings.apply_to(scene.proxied_pool(1)).name(&scene.name).build()?;
                drawn.start(scene, pool.clone()).await.map(|()| pool)
            }
        });
        Case { seed, ..case }
    }

    /// Starts the traffic and the fault, on a pool that goes through the scene's network.
    pub async fn start(self, scene: Scene, pool: Pool) -> Result<()> {
        match self.cause {
            Cause::ConnectionLimit => scene.alter_role(&format!("connection limit {}", self.settings.pool / 3)).await?,
            Cause::SlowConnects => scene.network_at(FAULT_BEGINS, |network| network.delay_connects(ms(1_500))),
            Cause::Stuck if self.heads => {
                let reader = scene.admin("begin; select from counters").await?;
                let migration = "alter table counters add note text";
                scene.at(FAULT_BEGINS, async move |scene| Ok((scene.admin(migration).await?, reader)));
            }
            Cause::Stuck => scene.at(FAULT_BEGINS, async |scene| scene.admin("begin; lock table counters").await),
            Cause::Unreachable => scene.at(FAULT_BEGINS, async move |scene| {
                if self.heads {
                    scene.network.delay_connects(NEVER);
                } else {
                    scene.alter_role("nologin").await?;
                }
                scene.network.cut();
                Ok(())
            }),
            _ => {}
        }
        let clock = scene.clock();
        for (handler, before, after) in self.streams {
            let rate = move || if clock.seconds() < FAULT_BEGINS { before } else { after };
            scene.open_loop(&pool, rate, CLIENT_TIMEOUT, move |pool| handler.serve(pool));
        }
        if let Some(handler) = self.crowd {
            scene.closed_loop(&pool, 5 * self.settings.pool, ms(20), move |pool| handler.serve(pool));
        }
        Ok(())
    }
}
