//! More work than the pool can do, from callers who give up.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use pgweir_engine::{Cause, QueueMode, QueueOrder};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::fake::{Pool, millis};

/// Requests that arrive at random, each of which acquires once for each of its statements.
#[derive(Clone, Copy, Debug)]
struct Load {
    size: usize,
    statement: u64,
    statements: u32,
    /// The rate of arrival, as a multiple of what the pool can do.
    times_capacity: f64,
    /// Each request's timeout is one of these, in milliseconds.
    patience: &'static [u64],
    /// Whether the pool is told of that timeout.
    declared: bool,
}

const PLAIN: Load =
    Load { size: 5, statement: 50, statements: 1, times_capacity: 2.0, patience: &[1_000], declared: false };

impl Load {
    fn capacity(self) -> f64 {
        1_000.0 * self.size as f64 / (self.statement * u64::from(self.statements)) as f64
    }

    fn pool(self, order: QueueOrder) -> Pool {
        let pool = Pool::new(self.size, |settings| settings.queue_order = order);
        pool.world().connect_takes = millis(100);
        pool
    }

    async fn request(self, pool: &Pool, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        let work = async {
            for _ in 0..self.statements {
                let lease = pool.acquire_within(self.declared.then(|| deadline - Instant::now())).await.ok()?;
                pool.run_sql(&lease, millis(self.statement)).await;
            }
            Some(())
        };
        timeout(patience, work).await.ok().flatten().is_some()
    }

    /// The share of the pool's capacity that went to requests which were answered in time.
    async fn goodput(self, pool: &Pool, warm_up: Duration, lasts: Duration) -> f64 {
        let (served, mut random) = (Arc::new(AtomicUsize::new(0)), fastrand::Rng::with_seed(1));
        let (mut next, start) = (Instant::now(), Instant::now() + warm_up);
        let end = start + lasts;
        while next < end {
            sleep_until(next).await;
            let (pool, served, patience) = (pool.clone(), served.clone(), *random.choice(self.patience).unwrap());
            tokio::spawn(async move {
                if self.request(&pool, millis(patience)).await && Instant::now() >= start {
                    served.fetch_add(1, Relaxed);
                }
            });
            next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / (self.capacity() * self.times_capacity));
        }
        served.load(Relaxed) as f64 / lasts.as_secs_f64() / self.capacity()
    }

    /// The goodput once the queue has had time to outgrow the callers' patience, over some hundreds of requests.
    async fn steady_goodput(self, pool: &Pool) -> f64 {
        let patience = *self.patience.iter().max().unwrap() as f64 / 1_000.0;
        let warm_up = Duration::from_secs_f64(patience / (self.times_capacity - 1.0) + patience);
        self.goodput(pool, warm_up, Duration::from_secs_f64((600.0 / self.capacity()).max(10.0))).await
    }
}

#[tokio::test(start_paused = true)]
async fn arrival_order_collapses_where_the_adaptive_queue_serves_at_capacity() {
    for (order, expected) in [(QueueOrder::Fifo, 0.0..0.1), (QueueOrder::Adaptive, 0.95..1.01)] {
        let pool = PLAIN.pool(order);
        let goodput = PLAIN.steady_goodput(&pool).await;
        assert!(expected.contains(&goodput), "{order:?}: {goodput}");
        let diagnosis = pool.0.diagnose();
        assert!(diagnosis.cause == Cause::Overload && diagnosis.gave_up > 0, "{order:?}: {diagnosis}");
        assert_eq!(diagnosis.status.queue_mode == QueueMode::NewestFirst, order == QueueOrder::Adaptive);
    }
}

#[tokio::test(start_paused = true)]
async fn goodput_stays_near_capacity_and_connects_stay_few_under_overload_of_any_shape() {
    const PATIENCE: [&[u64]; 5] = [&[300], &[1_000], &[4_000], &[300, 4_000], &[500, 1_000, 2_000, 3_000]];
    let mut misses = Vec::new();
    for (size, statement) in [(2, 10), (20, 100), (5, 50), (2, 500), (10, 300)] {
        for (statements, declared) in [(1, false), (3, false), (1, true)] {
            // A request must fit well inside its patience.
            let fits = |patience: &&[u64]| patience[0] >= 3 * statement * u64::from(statements);
            for patience in PATIENCE.into_iter().filter(fits) {
                for times_capacity in [1.1, 2.0, 5.0] {
                    let load = Load { size, statement, statements, times_capacity, patience, declared };
                    let pool = load.pool(QueueOrder::Adaptive);
                    let (goodput, opened) = (load.steady_goodput(&pool).await, pool.world().opened);
                    if goodput < 0.9 || opened > 2 * size {
                        misses.push(format!("{load:?}: goodput {goodput:.2}, {opened} connects"));
                    }
                }
            }
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_crowd_that_arrival_order_serves_in_time_is_served_whoever_quits_beside_it() {
    // The crowd alone waits 2 s for each turn.
    const CROWD: usize = 200;
    for (quitters, patience) in [(0, 0), (20, 300), (50, 1_000), (50, 2_300), (100, 2_900), (50, 4_000)] {
        let patience = [vec![60_000; CROWD], vec![patience; quitters]].concat();
        let outcomes = loop_requests(PLAIN, &PLAIN.pool(QueueOrder::Adaptive), patience, millis(40_000)).await;
        assert!(!outcomes[..CROWD].concat().contains(&false), "beside {quitters} quitters");
    }
}

/// Workers that each send one request after another, with these timeouts. Gives each worker's outcomes.
async fn loop_requests(load: Load, pool: &Pool, patience: Vec<u64>, lasts: Duration) -> Vec<Vec<bool>> {
    let end = Instant::now() + lasts;
    let workers = patience.into_iter().map(|patience| {
        let pool = pool.clone();
        tokio::spawn(async move {
            let mut served = Vec::new();
            while Instant::now() < end {
                served.push(load.request(&pool, millis(patience)).await);
            }
            served
        })
    });
    join_all(workers).await.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn workers_who_give_up_between_two_statements_and_come_back_are_served_near_capacity() {
    let load = Load { statements: 3, ..PLAIN };
    for (workers, patience) in [(100, 1_000), (100, 2_000), (200, 4_000), (400, 4_000)] {
        let pool = load.pool(QueueOrder::Adaptive);
        let outcomes = loop_requests(load, &pool, vec![patience; workers], millis(120_000)).await;
        let goodput = outcomes.concat().into_iter().filter(|served| *served).count() as f64 / 120.0 / load.capacity();
        assert!(goodput > 0.9, "{workers} workers who wait {patience} ms: {goodput}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_whose_requests_have_several_steps_is_served_beside_some_who_quit_late() {
    const CROWD: usize = 250;
    let load = Load { statements: 3, ..PLAIN };
    for quitters in [25, 75] {
        let patience = [vec![60_000; CROWD], vec![4_000; quitters]].concat();
        let outcomes = loop_requests(load, &load.pool(QueueOrder::Adaptive), patience, millis(40_000)).await;
        assert!(!outcomes[..CROWD].concat().contains(&false), "beside {quitters} quitters");
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_patient_callers_among_the_impatient_are_all_served() {
    for patience in [&[300], &[1_000], &[4_000]] {
        let load = Load { times_capacity: 3.0, patience, ..PLAIN };
        let pool = load.pool(QueueOrder::Adaptive);
        let patient = (0..100).map(|number| {
            let pool = pool.clone();
            tokio::spawn(async move {
                sleep(millis(150 * number)).await;
                load.request(&pool, millis(60_000)).await
            })
        });
        let (served, goodput) = tokio::join!(join_all(patient), load.goodput(&pool, millis(0), millis(20_000)));
        assert!(served.into_iter().all(Result::unwrap) && goodput > 0.85, "{load:?}: {goodput}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_without_wasting_a_grant_leave_the_order_alone() {
    let pool = Pool::new(1, |_| {});
    let jobs: Vec<_> = (0..50).map(|_| pool.spawn_job(millis(20))).collect();
    sleep(millis(5)).await;
    for _ in 0..20 {
        assert!(timeout(millis(30), pool.acquire()).await.is_err());
        assert_eq!(pool.status().queue_mode, QueueMode::OldestFirst);
    }
    join_all(jobs).await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_own_deadline_is_too_near_is_passed_over_and_a_longer_one_outlasts_the_pools() {
    let pool = Pool::new(1, |_| {});
    let job = |budget| {
        let pool = pool.clone();
        tokio::spawn(async move {
            let lease = pool.acquire_within(Some(millis(budget))).await.ok()?;
            pool.run_sql(&lease, millis(4_000)).await;
            Some(())
        })
    };
    job(5_000).await.unwrap().unwrap();
    let outcomes = join_all([5_000, 6_000, 9_000, 13_000].map(job)).await;
    assert_eq!(Vec::from_iter(outcomes.into_iter().map(Result::unwrap)), [Some(()), None, Some(()), Some(())]);

    // The last is served however late it is, unless so many were passed over that the pool is overloaded.
    for (late, last) in [(1, Some(())), (4, None)] {
        sleep(millis(5_000)).await;
        let outcomes = join_all([5_000].into_iter().chain(vec![6_000; late]).map(job)).await;
        assert_eq!(outcomes.into_iter().last().unwrap().unwrap(), last);
    }
}

#[tokio::test(start_paused = true)]
async fn one_late_task_does_not_make_a_pool_that_is_full_of_dropped_statements_a_blocked_runtime() {
    let pool = Pool::new(10, |_| {});
    let request = async |patience| {
        let work = async { pool.run_sql(&pool.acquire().await.unwrap(), millis(700)).await };
        timeout(millis(patience), work).await.is_ok()
    };
    assert!(request(1_000).await);
    let held = pool.acquire().await.unwrap();
    let mut late = Box::pin(pool.acquire());
    join_all([30; 15].map(request)).await;
    assert!(timeout(millis(1), &mut late).await.is_err());
    drop(held);
    sleep(millis(300)).await;
    for _ in 0..3 {
        sleep(millis(100)).await;
        assert_eq!(pool.0.diagnose().cause, Cause::Overload);
    }
}
