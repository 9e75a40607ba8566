//! The real acquire, hand-off and release code, on threads that shuttle schedules in many orders.
//!
//! A lost wake-up shows as a deadlock. There is no runtime and no housekeeper, so no timeout can
//! come to the rescue and hide one.

#[allow(dead_code, reason = "the public API is not part of this binary")]
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/time.rs"]
mod time;

mod platform;

use std::convert::Infallible;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;

use futures_util::FutureExt;
use shuttle::future::block_on;
use shuttle::thread::{self, JoinHandle};

use engine::connector::{Condition, Connector, Description, Fitness, Usage, Watch};
use engine::effects::{Effect, Effects, Job};
use engine::ledger::Pooled;
use engine::settings::Settings;
use engine::shared::Shared;
use engine::state::Refusal;
use platform::Clock;

const SCHEDULES: usize = 2_000;

/// Its connections count their uses, and need no I/O.
#[derive(Clone)]
struct Counters;

impl Connector for Counters {
    type Connection = usize;
    type Watch = Self;
    type Error = Infallible;

    async fn connect(&self) -> Result<usize, Infallible> {
        Ok(0)
    }

    fn is_permanent(_: &Infallible) -> bool {
        true
    }

    fn watch(_: &usize) -> Self {
        Self
    }

    fn probe(_: &usize) -> bool {
        true
    }

    async fn ping(_: &mut usize) -> Fitness {
        Ok(())
    }

    fn inspect(_: &mut usize) -> Condition {
        Condition::Ready
    }

    async fn clean(_: &mut usize) -> Fitness {
        Ok(())
    }

    async fn close(_: usize) {}
}

impl Watch for Counters {
    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn describe(&self) -> Description {
        Description::default()
    }

    async fn sever(self) {}
}

type Pool = Arc<Shared<Counters>>;

/// Plays the part of the housekeeper and the connect jobs, once, to leave the pool full and idle.
fn full_pool(size: usize) -> Pool {
    let pool = Shared::new(Counters, Settings { max_size: size, min_idle: size, ..Settings::default() }, Clock);
    pool.update_now(|state, now, _| {
        let mut effects = Effects::new();
        state.ensure_housekeeper(&mut effects);
        state.tick(now, &mut effects);
        while let Some(effect) = effects.others.pop() {
            if let Effect::Spawn(Job::Connect(id)) = effect {
                state.connected(Pooled { id, connection: 0 }, Counters, now, &mut effects);
            }
        }
    });
    pool
}

fn spawn<T: Send + 'static>(pool: &Pool, work: impl FnOnce(&Pool) -> T + Send + 'static) -> JoinHandle<T> {
    let pool = pool.clone();
    thread::spawn(move || work(&pool))
}

fn use_once(pool: &Pool) {
    *block_on(pool.acquire(Location::caller())).unwrap().connection_mut() += 1;
}

/// Polls once and gives up, perhaps just after being served.
fn give_up(pool: &Pool) {
    let acquire = pin!(pool.acquire(Location::caller()));
    drop(acquire.now_or_never());
}

fn total_uses(pool: &Pool) -> usize {
    let status = pool.read(|state, _| state.status());
    assert_eq!((status.idle, status.waiting), (status.max_size, 0));
    let leases: Vec<_> = std::iter::from_fn(|| pool.try_acquire(Location::caller())).collect();
    leases.iter().map(|lease| lease.connection()).sum()
}

fn explore(scenario: fn()) {
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, SCHEDULES);
    shuttle::Runner::new(scheduler, shuttle::Config::default()).run(scenario);
}

#[test]
fn no_wake_up_is_lost_between_releases_and_arrivals() {
    explore(|| {
        let pool = full_pool(2);
        let threads = [(); 4].map(|()| spawn(&pool, |pool| (0..2).for_each(|_| use_once(pool))));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(total_uses(&pool), 8);
    });
}

#[test]
fn a_grant_that_races_with_a_cancel_reaches_the_next_waiter() {
    explore(|| {
        let pool = full_pool(1);
        let threads = [use_once, give_up, use_once, give_up].map(|work| spawn(&pool, work));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(total_uses(&pool), 2);
    });
}

#[test]
fn a_waiter_that_moves_to_another_task_is_woken_there() {
    explore(|| {
        let pool = full_pool(1);
        let holder = spawn(&pool, use_once);
        let mut acquire = pin!(pool.acquire(Location::caller()));
        if acquire.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())).is_pending() {
            block_on(acquire).unwrap();
        }
        holder.join().unwrap();
        assert_eq!(total_uses(&pool), 1);
    });
}

#[test]
fn a_close_answers_every_waiter_and_drains() {
    explore(|| {
        let pool = full_pool(1);
        let outcome = |pool: &Pool| block_on(pool.acquire(Location::caller())).err();
        let threads = [(); 3].map(|()| spawn(&pool, outcome));
        pool.begin_close();
        for thread in threads {
            assert!(matches!(thread.join().unwrap(), None | Some(Refusal::Closed)));
        }
        assert!(pool.read(|state, _| state.is_drained()));
    });
}
