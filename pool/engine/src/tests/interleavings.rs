//! The real lock, acquire, release, jobs and housekeeper, on threads that shuttle schedules in many orders.
//!
//! Time moves only when a test moves it. So no timeout can come to the rescue of a lost wake-up,
//! which shows as a deadlock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use shuttle::future::block_on;
use shuttle::thread::{self, JoinHandle};

use super::{Server, borrower};
use crate::{Acquire, Condition, Moment, Nanos, Place, QueueMode, Refusal, Runtime, Shared};

const SCHEDULES: usize = 500;

/// The time, and the tasks that are asleep.
#[derive(Default)]
pub(super) struct Threads(shuttle::sync::Mutex<(Moment, Vec<Waker>)>);

impl Threads {
    fn advance(&self, time: Nanos) {
        let mut clock = self.0.lock().unwrap();
        clock.0 = clock.0 + time;
        clock.1.drain(..).for_each(Waker::wake);
    }
}

impl Runtime for Threads {
    fn now(&self) -> Moment {
        self.0.lock().unwrap().0
    }

    fn sleep_until(&self, end: Moment) -> impl Future<Output = ()> + Send {
        poll_fn(move |context| {
            let mut clock = self.0.lock().unwrap();
            clock.1.push(context.waker().clone());
            if clock.0 >= end { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    fn spawn(&self, _: Place, task: impl Future<Output = ()> + Send + 'static) {
        shuttle::future::spawn(task);
    }
}

type Pool = Arc<Shared<Arc<Server>>>;

/// Runs a scenario on an empty pool, and then closes it, which must end all its tasks and connections.
fn explore(max_size: usize, scenario: fn(&Pool)) {
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, SCHEDULES);
    let mut config = shuttle::Config::default();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(scheduler, config).run(move || {
        let pool: Pool = Shared::new(super::settings::settings(max_size), Threads::default(), |_| Default::default());
        scenario(&pool);
        assert!(block_on(pool.close(Nanos::FOREVER)).is_none());
        assert!(pool.connector.opened.load(Relaxed) <= max_size);
    });
}

fn acquire(pool: &Pool) -> Acquire<'_, Arc<Server>> {
    pool.acquire(borrower(None, None), pool.settings.acquire_timeout)
}

/// An acquire that has taken its place in the queue.
fn waiting(pool: &Pool) -> Pin<Box<Acquire<'_, Arc<Server>>>> {
    let mut waiter = Box::pin(acquire(pool));
    assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    waiter
}

fn spawn<T: Send + 'static>(pool: &Pool, work: impl FnOnce(&Pool) -> T + Send + 'static) -> JoinHandle<T> {
    let pool = pool.clone();
    thread::spawn(move || work(&pool))
}

fn use_once(pool: &Pool) {
    block_on(acquire(pool)).unwrap().uses += 1;
}

/// Polls once and gives up, perhaps just after being served.
fn give_up(pool: &Pool) {
    drop(pin!(acquire(pool)).now_or_never());
}

fn total_uses(pool: &Pool) -> usize {
    let leases: Vec<_> = (0..pool.status().max_size).map(|_| block_on(acquire(pool)).unwrap()).collect();
    leases.iter().map(|lease| lease.uses).sum()
}

#[test]
fn no_wake_up_is_lost_between_connects_releases_and_arrivals() {
    explore(2, |pool| {
        let threads = [(); 4].map(|()| spawn(pool, |pool| (0..2).for_each(|_| use_once(pool))));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(total_uses(pool), 8);
    });
}

#[test]
fn a_grant_that_races_with_a_cancel_reaches_the_next_waiter() {
    explore(1, |pool| {
        let threads = [use_once, give_up, use_once, give_up].map(|work| spawn(pool, work));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(total_uses(pool), 2);
    });
}

#[test]
fn in_a_spell_a_waiter_who_has_stepped_aside_is_still_served() {
    explore(1, |pool| {
        let mut lease = block_on(acquire(pool)).unwrap();
        let doomed = [(); 4].map(|()| waiting(pool));
        pool.runtime.advance(Nanos::millis(50));
        let oldest = waiting(pool);
        for waiter in doomed {
            drop(lease);
            lease = block_on(waiter).unwrap();
            lease.condition = Condition::Abandoned;
        }
        pool.runtime.advance(Nanos::millis(10));
        let newest = waiting(pool);
        drop(lease);
        let lease = block_on(newest).unwrap();
        assert_eq!(pool.status().queue_mode, QueueMode::NewestFirst);

        let threads = [use_once, give_up, use_once].map(|work| spawn(pool, work));
        drop(lease);
        block_on(oldest).unwrap().uses += 1;
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!((total_uses(pool), pool.status().queue_mode), (3, QueueMode::OldestFirst));
    });
}

#[test]
fn a_waiter_that_moves_to_another_task_is_woken_there() {
    explore(1, |pool| {
        let lease = block_on(acquire(pool)).unwrap();
        let waiter = waiting(pool);
        let holder = thread::spawn(move || drop(lease));
        block_on(waiter).unwrap().uses += 1;
        holder.join().unwrap();
        assert_eq!(total_uses(pool), 1);
    });
}

#[test]
fn the_housekeeper_hears_of_a_deadline_that_is_set_while_it_goes_to_sleep() {
    explore(1, |pool| {
        let _lease = block_on(acquire(pool)).unwrap();
        // Sooner than anything else that the housekeeper could be waiting for.
        let mut waiter = Box::pin(pool.acquire(borrower(None, None), Nanos::millis(1)));
        assert!(waiter.as_mut().now_or_never().is_none());
        pool.runtime.advance(Nanos::millis(2));
        assert!(matches!(block_on(waiter), Err(Refusal::TimedOut { .. })));
    });
}

#[test]
fn a_timeout_that_races_with_a_release_loses_no_connection() {
    explore(1, |pool| {
        let lease = block_on(acquire(pool)).unwrap();
        let waiter = waiting(pool);
        let holder = thread::spawn(move || drop(lease));
        pool.runtime.advance(pool.settings.acquire_timeout);
        let served = block_on(waiter).map(|mut lease| lease.uses += 1).is_ok();
        holder.join().unwrap();
        assert_eq!(total_uses(pool), usize::from(served));
    });
}

#[test]
fn a_close_answers_every_waiter_and_drains() {
    explore(1, |pool| {
        let threads = [(); 3].map(|()| spawn(pool, |pool| block_on(acquire(pool)).err()));
        pool.begin_close();
        for thread in threads {
            assert!(matches!(thread.join().unwrap(), None | Some(Refusal::Closed)));
        }
    });
}

#[test]
fn a_lock_whose_holder_panicked_can_be_taken_again() {
    shuttle::check_random(
        || {
            let lock = crate::lock::Mutex::new(1);
            let panic = std::panic::AssertUnwindSafe(|| {
                let _held = lock.lock();
                std::panic::resume_unwind(Box::new(()));
            });
            std::panic::catch_unwind(panic).unwrap_err();
            assert_eq!(*lock.lock(), 1);
        },
        1,
    );
}
