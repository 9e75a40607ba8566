//! The default queue on a real server, under loads that starve some callers in other orders.
//!
//! The statements only sleep, so all the loads run at once. `--nocapture` shows the figures.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::{join_all, pending};
use futures_util::{StreamExt, stream};
use pgweir::{ErrorKind, Pool};
use pgweir_rig::Postgres;
use tokio::time::{Instant, interval, sleep, timeout};

/// Any trouble comes two seconds in. A spell that it starts has ended before the counting does.
const COUNTED: std::ops::Range<Duration> = millis(13_000)..millis(21_000);
const TROUBLE: Duration = millis(2_000);

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy)]
enum Patience {
    /// Its future is dropped, as axum drops a handler whose client has left.
    Drops(u64),
    /// It is dropped at a random time up to this, in so many calls out of four. Those are not counted.
    Quits(u64, u8),
    /// Nothing drops it, as under actix-web, and it gives the pool a deadline.
    Until(u64),
}

struct Callers {
    pool: Pool,
    /// In milliseconds, give or take a quarter.
    statement: u64,
    patience: Patience,
    start: Instant,
    random: RefCell<fastrand::Rng>,
    sent: Cell<u32>,
    answered: Cell<u32>,
}

impl Callers {
    fn new(pool: &Pool, label: &str, statement: u64, patience: Patience) -> Self {
        let (random, (sent, answered)) = (RefCell::new(fastrand::Rng::with_seed(1)), Default::default());
        Self { pool: pool.labelled(label), statement, patience, start: Instant::now(), random, sent, answered }
    }

    async fn request(&self) {
        let mut is_counted = COUNTED.contains(&self.start.elapsed());
        let (pool, limit) = match self.patience {
            Patience::Drops(limit) => (self.pool.clone(), millis(limit)),
            Patience::Quits(most, quarters) if self.random.borrow_mut().u8(..4) < quarters => {
                is_counted = false;
                (self.pool.clone(), millis(self.random.borrow_mut().u64(..most)))
            }
            Patience::Quits(..) => (self.pool.clone(), Duration::MAX),
            Patience::Until(limit) => (self.pool.until(Instant::now() + millis(limit)), Duration::MAX),
        };
        let seconds = millis(self.statement).as_secs_f64() * (0.75 + self.random.borrow_mut().f64() / 2.0);
        let outcome = timeout(limit, pool.execute("select pg_sleep($1) from gate", &[&seconds])).await;
        if let Ok(Err(error)) = &outcome {
            assert!(matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::QueryTimeout), "{error}");
        }
        self.sent.update(|sent| sent + u32::from(is_counted));
        self.answered.update(|answered| answered + u32::from(is_counted && matches!(outcome, Ok(Ok(_)))));
    }

    async fn arrive(&self, per_second: u32) {
        let ticks = stream::unfold(interval(millis(1_000) / per_second), async |mut ticks| {
            ticks.tick().await;
            (self.start.elapsed() < COUNTED.end).then_some(((), ticks))
        });
        ticks.for_each_concurrent(None, |()| self.request()).await;
    }

    async fn keep_looping(&self, clients: usize) {
        let client = async || {
            while self.start.elapsed() < COUNTED.end {
                self.request().await;
            }
        };
        join_all((0..clients).map(|_| client())).await;
    }

    /// Runs these callers for as long as the others take.
    async fn beside(&self, per_second: u32, others: impl Future) {
        tokio::select! {
            () = async { self.arrive(per_second).await; pending().await } => {}
            _ = others => {}
        }
    }

    fn percent_answered(&self) -> f64 {
        100.0 * f64::from(self.answered.get()) / f64::from(self.sent.get())
    }
}

async fn web_beside_job_loops_after_a_burst(pool: Pool) -> f64 {
    let (web, jobs) = (
        Callers::new(&pool, "web", 5, Patience::Drops(1_000)),
        Callers::new(&pool, "jobs", 50, Patience::Drops(60_000)),
    );
    let slow_burst = Callers::new(&pool, "web", 50, Patience::Drops(1_000));
    let burst = async {
        sleep(TROUBLE).await;
        join_all((0..100).map(|_| slow_burst.request())).await
    };
    tokio::join!(web.arrive(10), jobs.keep_looping(6), burst);
    web.percent_answered()
}

async fn keep_alive_clients_after_a_lock(pool: Pool) -> f64 {
    let (clients, mut migration) =
        (Callers::new(&pool, "web", 50, Patience::Drops(1_000)), pool.acquire().await.unwrap().detach());
    let lock = async {
        sleep(TROUBLE).await;
        migration.batch_execute("begin; lock table gate; select pg_sleep(1.5); commit").await.unwrap();
    };
    tokio::join!(clients.keep_looping(100), lock);
    clients.percent_answered()
}

async fn quiet_beside(pool: Pool, statement: u64, patience: Patience, per_second: u32) -> f64 {
    let quiet = Callers::new(&pool, "quiet", 5, Patience::Drops(1_000));
    Callers::new(&pool, "flood", statement, patience).beside(per_second, quiet.arrive(20)).await;
    quiet.percent_answered()
}

async fn a_crowd_of_which_a_quarter_quits(pool: Pool) -> f64 {
    let crowd = Callers::new(&pool, "crowd", 100, Patience::Quits(4_000, 1));
    crowd.keep_looping(150).await;
    crowd.percent_answered()
}

/// As a percentage of the half that can be answered.
async fn twice_capacity_with_deadlines(pool: Pool) -> f64 {
    let web = Callers::new(&pool, "web", 100, Patience::Until(1_000));
    web.arrive(100).await;
    2.0 * web.percent_answered()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_load_starves_the_callers_beside_it() {
    let postgres = Postgres::builder().hba("host all all 127.0.0.1/32 trust").start().unwrap();
    let pools = [2, 10, 5, 5, 5, 5, 10].map(|size| {
        let name = format!("load_{}", fastrand::u64(..));
        postgres.psql(&format!("create schema {name} create view gate as select 1")).unwrap();
        let builder = Pool::builder(postgres.url() + "?sslmode=disable").ignore_environment();
        builder.setting("search_path", name).max_size(size).build().unwrap()
    });
    let [jobs, lock, leaving, crowd, tenant, deadlines, slow] = pools;
    let figures = tokio::join!(
        web_beside_job_loops_after_a_burst(jobs),
        keep_alive_clients_after_a_lock(lock),
        quiet_beside(leaving, 100, Patience::Quits(600, 4), 150),
        a_crowd_of_which_a_quarter_quits(crowd),
        quiet_beside(tenant, 100, Patience::Drops(1_000), 150),
        twice_capacity_with_deadlines(deadlines),
        quiet_beside(slow, 2_000, Patience::Drops(10_000), 8),
    );
    let rows = [
        ("web beside job loops, after a burst", figures.0, 99.0),
        ("keep-alive clients, after a lock", figures.1, 99.0),
        ("quiet callers beside a flood that leaves at random", figures.2, 99.0),
        ("a crowd of which a quarter quits", figures.3, 99.0),
        ("a quiet tenant beside a noisy one", figures.4, 99.0),
        ("twice capacity, with deadlines", figures.5, 75.0),
        ("a quick route beside a slow flood", figures.6, 90.0),
    ];
    rows.iter().for_each(|(name, figure, _)| println!("{name}: {figure:.1}% answered"));
    assert!(rows.iter().all(|(_, figure, least)| figure >= least));
}
