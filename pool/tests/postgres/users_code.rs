//! Whatever a callback, a logger or a dropped statement does, other callers keep their deadlines.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use pgweir::{ErrorKind, ListenEvent, Pool, RetireReason};
use tokio::time::timeout;

use crate::support::{Database, PATIENCE, eventually, millis};

/// Blocks every thread that comes to it, for as long as the test holds its lock.
#[derive(Default)]
struct Gate {
    lock: Mutex<()>,
    arrivals: AtomicUsize,
}

impl Gate {
    fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        drop(self.lock.lock());
    }

    /// Runs the test once some thread is blocked at the gate, to which `start` must send one.
    async fn while_blocking(&self, start: impl FnOnce(), test: impl Future<Output = ()>) {
        let _shut = self.lock.lock();
        start();
        eventually("a thread to block", async || self.arrivals.load(SeqCst) > 0).await;
        timeout(PATIENCE, test).await.expect("one pool's blocked thread holds up another pool");
    }
}

async fn assert_connects_and_times_out(pool: &Pool) {
    let _held = pool.acquire().await.unwrap();
    assert_eq!(pool.within(millis(50)).acquire().await.unwrap_err().kind(), ErrorKind::TimedOut);
}

/// A pool that opens a connection at once, and whose tasks do this before each line that they log.
fn pool_that_logs(database: &Database, before_writing: impl Fn() + Send + Sync + 'static) -> Pool {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(move || {
        before_writing();
        std::io::sink()
    });
    crate::support::Log::keep_interest_open();
    tracing::subscriber::with_default(subscriber.finish(), || {
        database.builder().max_size(1).min_idle(1).keepalive(millis(200)).build().unwrap()
    })
}

#[tokio::test]
async fn a_password_callback_that_blocks_holds_up_no_other_pool_and_no_deadline_of_its_own() {
    let (database, gate) = (Database::new().await, Arc::new(Gate::default()));
    let inside = gate.clone();
    let blocked = database.builder().password(move || {
        inside.pass();
        async { Ok::<_, Infallible>(String::new()) }
    });
    let blocked = blocked.build().unwrap();
    let test = async {
        assert_connects_and_times_out(&database.pool(1)).await;
        assert_eq!(blocked.within(millis(50)).acquire().await.unwrap_err().kind(), ErrorKind::TimedOut);
    };
    gate.while_blocking(|| drop(blocked.try_acquire()), test).await;
}

#[tokio::test]
async fn a_log_writer_that_blocks_holds_up_no_other_pool() {
    let (database, gate, mut blocked) = (Database::new().await, Arc::new(Gate::default()), None);
    let inside = gate.clone();
    let start = || blocked = Some(pool_that_logs(&database, move || inside.pass()));
    gate.while_blocking(start, assert_connects_and_times_out(&database.pool(1))).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_at_every_line_costs_no_connect_no_call_and_no_listener() {
    let (database, lines) = (Database::new().await, Arc::new(AtomicUsize::new(0)));
    let counted = lines.clone();
    let broken =
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(move || -> std::io::Sink {
            counted.fetch_add(1, SeqCst);
            panic!("a broken logger")
        });
    crate::support::Log::keep_interest_open();
    let _default = tracing::subscriber::set_default(broken.finish());
    let pool = database.pool(1);
    timeout(PATIENCE, assert_connects_and_times_out(&pool)).await.unwrap();
    pool.batch_execute("do $$ begin raise warning 'a line'; end $$").await.unwrap();
    assert_eq!(pool.metrics().opened, 1);
    let mut listener = pool.listen(["news"]).await.unwrap();
    database.terminate_backends();
    assert_eq!(timeout(PATIENCE, listener.recv()).await.unwrap().unwrap(), ListenEvent::Gap);
    assert!(lines.load(SeqCst) >= 3);
}

#[tokio::test]
async fn dropped_copies_that_never_stop_sending_are_cancelled() {
    let mut database = Database::new().await;
    let pool = database.pool(4);
    for mut lease in crate::support::borrow_all(&pool).await {
        let endless = "copy (select repeat('x', 100), generate_series(1, 1000000000000)) to stdout";
        lease.copy_out(endless).await.unwrap().try_next().await.unwrap().unwrap();
    }
    timeout(PATIENCE, assert_connects_and_times_out(&database.pool(1))).await.unwrap();
    eventually("four cancels", async || pool.metrics().retired(RetireReason::Cancelled) == 4).await;
    database.await_backends("true", 0).await;
}

#[tokio::test]
async fn a_logger_that_blocks_over_a_failed_keepalive_holds_up_no_deadline() {
    let (database, gate) = (Database::new().await, Arc::new(Gate::default()));
    let (inside, lines) = (gate.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = lines.clone();
    // The first line is about the connect, and the next about the connection that a ping found dead.
    let _pool = pool_that_logs(&database, move || {
        if counted.fetch_add(1, SeqCst) > 0 {
            inside.pass();
        }
    });
    eventually("the connect", async || lines.load(SeqCst) > 0).await;
    gate.while_blocking(|| database.terminate_backends(), assert_connects_and_times_out(&database.pool(1))).await;
}

/// A release starts the job that rolls back, and does so on the borrower's thread.
#[tokio::test]
async fn a_lease_can_be_dropped_on_a_thread_with_a_small_stack() {
    let database = Database::new().await;
    let pool = database.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    lease.batch_execute("begin").await.unwrap();
    std::thread::Builder::new().stack_size(128 << 10).spawn(|| drop(lease)).unwrap().join().unwrap();
    assert!(!pool.acquire().await.unwrap().in_transaction());
}
