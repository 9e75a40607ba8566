//! Runs a load on the engine in paused time, and counts what each class of caller got.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use pgweir_engine::{Limit, QueueOrder};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::fake::{Pool, borrower, millis};

/// A passing trouble begins here, and is over within 2.5 s. All times are in milliseconds.
const TROUBLE: u64 = 2_000;
/// A request that is sent later than this before the end may not have had its answer.
const LAST_ANSWER: u64 = 6_000;

#[derive(Clone, Copy, Debug)]
pub enum Time {
    Fixed(u64),
    Between(u64, u64),
    Exponential(u64),
    /// Mostly about half of this, and now and then sixteen times.
    LongTailed(u64),
}

impl Time {
    fn mean(self) -> f64 {
        match self {
            Time::Between(least, most) => (least + most) as f64 / 2.0,
            Time::Fixed(mean) | Time::Exponential(mean) | Time::LongTailed(mean) => mean as f64,
        }
    }

    fn draw(self, random: &mut Rng) -> u64 {
        match self {
            Time::Fixed(time) => random.u64(time - time / 100..=time + time / 100),
            Time::Between(least, most) => random.u64(least..=most),
            Time::Exponential(mean) => exponential(random, mean as f64).round() as u64,
            Time::LongTailed(mean) if random.u8(..100) < 3 => 16 * mean,
            Time::LongTailed(mean) => mean * 536 / 1_000,
        }
    }
}

fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -(1.0 - random.f64()).ln() * mean
}

/// Callers who behave alike.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    /// Requests a second, however the earlier ones fare.
    pub rate: f64,
    /// The rate during a burst. There is one of a second, or with a period a tenth of a second in each.
    pub burst: Option<(f64, Option<u64>)>,
    /// Clients who each send a request, think, and send another.
    pub loops: usize,
    pub think: u64,
    pub statement: Time,
    /// How long a client waits for its answer.
    pub patience: Time,
    /// A request acquires once for each statement, with this gap between them.
    pub steps: usize,
    pub gap: u64,
    pub steps_share_a_line: bool,
    pub labels: usize,
    pub retries: u32,
    pub limit: Option<usize>,
}

pub const WEB: Class = Class {
    rate: 50.0,
    burst: None,
    loops: 0,
    think: 0,
    statement: Time::Fixed(50),
    patience: Time::Fixed(1_000),
    steps: 1,
    gap: 0,
    steps_share_a_line: false,
    labels: 1,
    retries: 0,
    limit: None,
};

#[derive(Clone, Debug)]
pub struct Load {
    pub size: usize,
    /// For this long no statement ends, as behind a lock.
    pub stall: u64,
    pub classes: Vec<Class>,
    /// The requests that are sent in this time are counted.
    pub counted: std::ops::Range<u64>,
}

/// What one class got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    sent: u64,
    answered: u64,
    /// Its answers, as a percentage of those that the whole pool could give to requests of the mean length.
    pub goodput: f64,
}

impl Score {
    pub fn percent_answered(self) -> f64 {
        100.0 * self.answered as f64 / self.sent.max(1) as f64
    }
}

pub fn goodput(scores: &[Score]) -> f64 {
    scores.iter().map(|score| score.goodput).sum()
}

struct Callers {
    load: Load,
    class: Class,
    /// The labels of its lines, by label and then by step.
    lines: Vec<Vec<Arc<str>>>,
    limit: Option<Arc<Limit>>,
    pool: Pool,
    start: Instant,
    score: Mutex<Score>,
}

impl Callers {
    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    /// `None` if it gets no answer.
    async fn attempt(&self, random: &mut Rng) -> Option<()> {
        let (patience, lines) = (self.class.patience.draw(random), random.choice(&self.lines)?);
        let work = async {
            for (step, line) in lines.iter().enumerate() {
                if step > 0 && self.class.gap > 0 {
                    sleep(millis(self.class.gap)).await;
                }
                let (engine, takes) = (&self.pool.0, self.class.statement.draw(random));
                let borrower = borrower(Some(line.clone()), self.limit.as_ref());
                let lease = engine.acquire(borrower, engine.settings.acquire_timeout).await.ok()?;
                let stalled =
                    if self.now() >= TROUBLE { (TROUBLE + self.load.stall).saturating_sub(self.now()) } else { 0 };
                self.pool.run_sql(&lease, millis(stalled + takes)).await;
            }
            Some(())
        };
        timeout(millis(patience), work).await.ok()?
    }

    async fn request(&self, random: &mut Rng) {
        let (is_counted, mut answer) = (self.load.counted.contains(&self.now()), None);
        for _ in 0..=self.class.retries {
            answer = self.attempt(random).await;
            if answer.is_some() {
                break;
            }
        }
        if is_counted {
            let (mut score, Load { counted, size, .. }) = (self.score.lock().unwrap(), &self.load);
            let work = answer.map_or(0.0, |()| self.class.statement.mean() * self.class.steps as f64);
            score.sent += 1;
            score.answered += u64::from(answer.is_some());
            score.goodput += 100.0 * work / ((counted.end - counted.start) * *size as u64) as f64;
        }
    }

    async fn keep_looping(self: Arc<Self>, mut random: Rng) {
        sleep(millis(random.u64(..100))).await;
        loop {
            self.request(&mut random).await;
            sleep(millis(self.class.think.max(1))).await;
        }
    }

    async fn keep_arriving(self: Arc<Self>, mut random: Rng) {
        let (peak, period) = self.class.burst.unwrap_or((self.class.rate, None));
        let mut next = 0.0;
        loop {
            next += exponential(&mut random, 1_000.0 / peak.max(self.class.rate));
            let at = next as u64;
            let is_burst = period.map_or((TROUBLE..TROUBLE + 1_000).contains(&at), |period| at % period < 100);
            if is_burst || random.f64() * peak < self.class.rate {
                sleep_until(self.start + millis(at)).await;
                let (callers, mut random) = (self.clone(), random.fork());
                tokio::spawn(async move { callers.request(&mut random).await });
            }
        }
    }
}

impl Load {
    pub fn run(&self, order: QueueOrder) -> Vec<Score> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let (pool, mut random) = (Pool::new(self.size, |settings| settings.queue_order = order), Rng::with_seed(1));
            pool.world().connect_takes = millis(30);
            drop(pool.borrow(self.size).await);
            let mut all = Vec::new();
            for (number, &class) in self.classes.iter().enumerate() {
                let line =
                    |label, step| format!("{number} {label} {}", if class.steps_share_a_line { 0 } else { step });
                let callers = Arc::new(Callers {
                    lines: (0..class.labels)
                        .map(|label| (0..class.steps).map(|step| line(label, step).into()).collect())
                        .collect(),
                    limit: class.limit.map(|most| Arc::new(Limit { most, outer: None })),
                    load: self.clone(),
                    class,
                    pool: pool.clone(),
                    start: Instant::now(),
                    score: Mutex::default(),
                });
                (0..class.loops).for_each(|_| drop(tokio::spawn(callers.clone().keep_looping(random.fork()))));
                if class.rate > 0.0 {
                    tokio::spawn(callers.clone().keep_arriving(random.fork()));
                }
                all.push(callers);
            }
            sleep(millis(self.counted.end + LAST_ANSWER)).await;
            all.iter().map(|callers| *callers.score.lock().unwrap()).collect()
        })
    }
}
