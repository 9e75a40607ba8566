//! The ways in which a test calls the pool. Each takes the `fault` to report if the pool does not do its part.

use futures_util::future::select_all;
use tokio::task::{JoinHandle, JoinSet, yield_now};
use tokio::time::timeout;

use crate::scene::{PATIENCE, soon};
use crate::subject::{AnyLease, AnyPool};
use crate::{Error, Gauges};

impl AnyPool {
    /// Acquires when a connection or a permit is plainly free.
    pub async fn borrow(&self) -> AnyLease {
        self.borrow_or("The pool had an idle connection, or room to open one, so the caller should not have waited.")
            .await
    }

    pub async fn borrow_or(&self, fault: &str) -> AnyLease {
        served(self.acquire(), fault).await
    }

    /// Waits for the gauges to read active, idle, total and waiting.
    pub async fn expect_gauges(&self, [active, idle, total, waiting]: [usize; 4], fault: &str) {
        let expected = Gauges { active, idle, total, waiting };
        let agrees = soon(async || self.gauges() == expected).await;
        assert!(agrees, "{fault}\nExpected: {expected}\nFound:    {}", self.gauges());
    }

    /// With every permit taken, checks that one more caller has to queue.
    pub async fn expect_no_room(&self, fault: &str) {
        let (before, caller) = (self.gauges().waiting, self.call().await);
        assert!(
            self.gauges().waiting == before + 1,
            "Every permit should have been taken, and one more caller did not have to queue. The pool has gained a \
             permit, and will open more than max_size connections. {fault}"
        );
        caller.leave().await;
    }

    /// Starts a caller in a task of its own, and returns once that has got as far as it can without the network.
    pub async fn call(&self) -> Caller {
        let pool = self.clone();
        let task = tokio::spawn(async move { pool.acquire().await });
        for _ in 0..10 {
            yield_now().await;
        }
        Caller(task)
    }

    /// Runs `work` in eight tasks on four threads, each of which is given its number.
    pub async fn on_many_threads<Work>(&self, work: impl Fn(AnyPool, usize) -> Work, fault: &str)
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        // It is kept for good, because a connection that is opened on a runtime stops working with it.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
        let runtime = Box::leak(Box::new(runtime.expect("threads can be started")));
        let mut tasks = JoinSet::new();
        for number in 0..8 {
            tasks.spawn_on(work(self.clone(), number), runtime.handle());
        }
        assert!(timeout(2 * PATIENCE, tasks.join_all()).await.is_ok(), "Some of the tasks never finished. {fault}");
    }
}

pub async fn served(acquire: impl Future<Output = Result<AnyLease, Error>>, fault: &str) -> AnyLease {
    ended(acquire, fault).await.unwrap_or_else(|error| panic!("A caller got the error \"{error}\". {fault}"))
}

async fn ended<T>(acquire: impl Future<Output = T>, fault: &str) -> T {
    timeout(PATIENCE, acquire)
        .await
        .unwrap_or_else(|_| panic!("A caller was still waiting after {PATIENCE:?}. {fault}"))
}

/// A task that has called `acquire`.
pub struct Caller(JoinHandle<Result<AnyLease, Error>>);

impl Caller {
    pub fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub async fn served(self, fault: &str) -> AnyLease {
        served(async { self.0.await.expect("it has not left") }, fault).await
    }

    pub async fn refused(self, fault: &str) -> Error {
        let result = ended(self.0, fault).await.expect("it has not left");
        result.err().unwrap_or_else(|| panic!("A caller got a connection, where an error was due. {fault}"))
    }

    /// Drops its `acquire`, as a client that hangs up does.
    pub async fn leave(self) {
        self.0.abort();
        drop(self.0.await);
    }
}

/// Callers who wait for a pool of one connection, numbered from 1 in the order in which they came.
pub struct Line {
    pool: AnyPool,
    waiting: Vec<(usize, Caller)>,
    arrivals: usize,
}

impl Line {
    pub async fn of(count: usize, pool: &AnyPool) -> Self {
        let mut line = Self { pool: pool.clone(), waiting: Vec::new(), arrivals: 0 };
        for _ in 0..count {
            line.join().await;
        }
        line
    }

    pub async fn join(&mut self) {
        self.arrivals += 1;
        self.waiting.push((self.arrivals, self.pool.call().await));
    }

    /// Drops the `acquire` of this caller.
    pub async fn leave(&mut self, number: usize) {
        let place = self.waiting.iter().position(|(its, _)| *its == number).expect("it is in the line");
        self.waiting.remove(place).1.leave().await;
    }

    /// Returns the lease of the next caller to be served, who must be this one.
    pub async fn expect(&mut self, due: usize, fault: &str) -> AnyLease {
        let queue = Vec::from_iter(self.waiting.iter().map(|(number, _)| *number));
        let mut place = 0;
        let next = async {
            let (result, index, _) = select_all(self.waiting.iter_mut().map(|(_, caller)| &mut caller.0)).await;
            place = index;
            result.expect("it has not left")
        };
        let lease = served(next, "The connection was released, and none of the waiters got it.").await;
        let (number, _) = self.waiting.remove(place);
        assert!(
            number == due,
            "Callers {queue:?} were waiting, oldest first. Caller {due} was due, and caller {number} was served. \
             {fault}"
        );
        lease
    }
}
