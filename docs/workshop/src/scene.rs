//! What a test works with: a real server, a proxy that can break the way to it, and control of the clock.

use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pgweir_rig::Proxy;
use tokio::time::{sleep, timeout};

use crate::subject::{AnyLease, AnyPool};
use crate::wire::Target;
use crate::{Config, Subject};

/// How long a test waits for something that should take a moment.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Longer than any test, even with the time that it skips.
const NEVER: Duration = Duration::from_secs(3_600);

/// Longer than [`PATIENCE`], so that these pass only when a test skips time.
pub const PING_AFTER: Duration = Duration::from_secs(30);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

/// Ends the explanation of a test that skips time.
pub const WHICH_CLOCK: &str = "This test moves tokio's clock, so measure with tokio::time::Instant and not std's.";

pub struct Scene {
    /// The subject's connections go through this.
    pub network: Arc<Proxy>,
    /// The server, by way of the network.
    pub target: Target,
    pub subject: Subject,
    /// A connection of the test's own, to see what the server sees.
    observer: pgweir::Connection,
    leaks: Arc<Mutex<Vec<&'static Location<'static>>>>,
}

impl Scene {
    pub async fn new(subject: Subject, server: Target) -> anyhow::Result<Self> {
        let network = Arc::new(Proxy::start(server.address).await?);
        let observer = server.builder().connect_timeout(NEVER).connect().await?;
        let target = Target { address: network.address(), ..server };
        Ok(Self { network, target, subject, observer, leaks: Arc::default() })
    }

    /// A pool whose timers do not go off unless the test asks for it.
    pub fn pool(&self, max_size: usize) -> AnyPool {
        self.pool_with(max_size, |_| {})
    }

    pub fn pool_with(&self, max_size: usize, adjust: impl FnOnce(&mut Config)) -> AnyPool {
        let leaks = self.leaks.clone();
        let mut config = Config {
            acquire_timeout: NEVER,
            leak_threshold: NEVER,
            max_lifetime: NEVER,
            ping_after: PING_AFTER,
            reply_timeout: REPLY_TIMEOUT,
            on_leak: Arc::new(move |site| leaks.lock().unwrap().push(site)),
            ..self.subject.config(self.target.clone(), max_size)
        };
        adjust(&mut config);
        (self.subject.new_pool)(config)
    }

    /// The sites that the pool has reported so far.
    pub fn leaks(&self) -> Vec<&'static Location<'static>> {
        self.leaks.lock().unwrap().clone()
    }

    /// Makes the next connect fail, by cutting its first message.
    pub fn fail_next_connect(&self) {
        self.network.cut_on("user", pgweir_rig::Cut::BeforeServer);
    }

    /// Makes the next connect hang.
    pub fn stall_next_connect(&self) {
        self.network.stall_next(pgweir_rig::Stall::AfterAccept);
    }

    /// Returns once the pool has begun the connect that was made to hang.
    pub async fn connect_has_stalled(&self) {
        let has_begun = soon(async || self.network.frozen() > 0).await;
        assert!(has_begun, "The pool was empty and a caller asked for a connection, but no connect began.");
    }

    /// Asks the server a question whose answer is true or false.
    pub async fn ask(&mut self, question: &str) -> bool {
        self.observer.query_one(question, &[]).await.expect("the test's own query works").get(0)
    }

    /// Runs SQL on the test's own connection.
    pub async fn arrange(&mut self, sql: &str) {
        self.observer.batch_execute(sql).await.expect("the test's own SQL works");
    }

    pub async fn has_backend(&mut self, backend: i32) -> bool {
        self.ask(&format!("select exists (select from pg_stat_activity where pid = {backend})")).await
    }

    /// Ends a session from the server's side, as a restart or an administrator would.
    pub async fn terminate(&mut self, backend: i32) {
        self.ask(&format!("select pg_terminate_backend({backend})")).await;
        assert!(soon(async || !self.has_backend(backend).await).await, "The server did not end the session.");
    }

    pub async fn is_in_slow_statement(&mut self, backend: i32) -> bool {
        self.waits_for(backend, "PgSleep").await
    }

    /// Whether the backend is waiting for this, which is a `wait_event` of `pg_stat_activity`.
    pub async fn waits_for(&mut self, backend: i32, event: &str) -> bool {
        self.ask(&format!(
            "select exists (select from pg_stat_activity where pid = {backend} and wait_event = '{event}')"
        ))
        .await
    }

    /// Starts a statement that takes an hour, and stops waiting for it once it runs.
    pub async fn give_up_on_slow_statement(&mut self, lease: &mut AnyLease) {
        let backend = lease.backend_pid();
        tokio::select! {
            ended = lease.run("select pg_sleep(3600)") => {
                panic!("A borrower's slow statement ended early, with {ended:?}. Was it cancelled by mistake?")
            }
            is_running = soon(async || self.is_in_slow_statement(backend).await) => {
                assert!(is_running, "A borrower's statement never started. Was the connection still busy?");
            }
        }
    }
}

/// Whether the condition comes true within [`PATIENCE`].
pub async fn soon(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let polling = async {
        while !condition().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, polling).await.is_ok()
}

/// Gives the pool's tasks time to do whatever they can.
pub async fn a_moment() {
    sleep(Duration::from_millis(100)).await;
}

/// Lets this much time pass at once. The pool's timers go off on the way, in order.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    sleep(time).await;
    tokio::time::resume();
}

/// Lets this much time pass with no timer going off on the way, so the housekeeper finds it all at one look.
pub async fn leap(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs SQL that should work, and returns the first value of its answer, if it has one.
pub async fn run(lease: &mut AnyLease, sql: &str, fault: &str) -> Option<String> {
    match timeout(PATIENCE, lease.run(sql)).await {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => panic!("A borrower ran `{sql}` and got the error \"{error}\". {fault}"),
        Err(_) => panic!("A borrower ran `{sql}` and had no answer after {PATIENCE:?}. {fault}"),
    }
}

/// The `fault` for SQL that only sets a test up.
pub const SHOULD_WORK: &str = "The pool should have lent a working connection.";
