//! The loads that the live page's buttons start. One runs at a time, with a bounded crowd and for a bounded time.
//!
//! To add one, give it an entry in [`EXPERIMENTS`]. Its button and its browser test follow from that.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pgweir::{Cause, Error};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{App, Route, routes};

pub(super) const LASTS: Duration = Duration::from_secs(60);
const MOST_CLIENTS: usize = 2_000;
/// Without it, a client that is refused at once would spin.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(100);

/// A crowd of clients that each send one request over and over.
pub struct Experiment {
    /// The last part of the path that starts it.
    pub name: &'static str,
    /// The diagnosis that it should lead to.
    pub cause: Cause,
    pub(super) button: &'static str,
    pub(super) watch_for: &'static str,
    /// It gets the buggy handler, if the route has one.
    route: Route,
    clients_per_connection: usize,
    /// The clients join one by one over this time.
    ramp_up: Duration,
}

/// In the order of their buttons.
pub static EXPERIMENTS: [Experiment; 6] = [
    Experiment {
        name: "light",
        cause: Cause::Healthy,
        button: "Light traffic",
        watch_for: "Quick queries share a few connections. Each lease is over so soon that you will seldom see one.",
        route: Route::Fast,
        clients_per_connection: 1,
        ramp_up: Duration::from_secs(1),
    },
    Experiment {
        name: "starve",
        cause: Cause::Overload,
        button: "Slow queries",
        watch_for: "Every holder is running SQL, and they keep changing. The queue behind them uses up the workers too.",
        route: Route::Slow { ms: 800, label: None },
        clients_per_connection: 6,
        ramp_up: Duration::from_secs(3),
    },
    Experiment {
        name: "hold",
        cause: Cause::HeldAcrossWork,
        button: "Hold across work",
        watch_for: "The pool is full, but the holders run almost no SQL. They stay young, because they do come back.",
        route: Route::Employees { count: 20, ms: 25 },
        clients_per_connection: 3,
        ramp_up: Duration::from_secs(2),
    },
    Experiment {
        name: "leak",
        cause: Cause::Leak,
        button: "Leak",
        watch_for: "Each failed request keeps its connection. The holders only get older, until the pool calls it a leak.",
        route: Route::Job { items: 0 },
        clients_per_connection: 2,
        ramp_up: Duration::from_secs(5),
    },
    Experiment {
        name: "nested",
        cause: Cause::NestedAcquire,
        button: "Nested acquire",
        watch_for: "Each holder joins the queue for a second connection, so nothing moves until the acquire timeout.",
        route: Route::Order { ms: 200 },
        clients_per_connection: 3,
        ramp_up: Duration::ZERO,
    },
    Experiment {
        name: "locks",
        cause: Cause::Stuck,
        button: "Lock",
        watch_for: "One holder is idle in a transaction, and the others wait in SQL for its lock. The server names it.",
        route: Route::Checkout { ms: 60_000 },
        clients_per_connection: 2,
        ramp_up: Duration::from_secs(1),
    },
];

/// The last experiment that was started, until the pool is put back. The lock is held while one gives way to the
/// next, so that two clicks cannot interleave.
#[derive(Default)]
pub(crate) struct Experiments(Mutex<Option<Run>>);

struct Run {
    progress: Arc<Progress>,
    clients: JoinSet<()>,
}

pub(super) struct Progress {
    pub experiment: &'static Experiment,
    pub clients: usize,
    pub ends: Instant,
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
}

impl Experiments {
    /// Stops the load and replaces the pool. Then starts `next`, if there is one.
    pub(super) async fn switch(app: &Arc<App>, next: Option<&'static Experiment>) -> Result<(), Error> {
        let mut run = app.experiments.0.lock().await;
        if let Some(mut last) = run.take() {
            last.clients.shutdown().await;
        }
        app.current.replace().await?;
        *run = next.map(|experiment| experiment.start(app));
        Ok(())
    }

    pub(crate) async fn stop(&self) {
        self.0.lock().await.take();
    }

    pub(super) async fn progress(&self) -> Option<Arc<Progress>> {
        self.0.lock().await.as_ref().map(|run| run.progress.clone())
    }
}

impl Experiment {
    fn start(&'static self, app: &Arc<App>) -> Run {
        let (now, clients) = (Instant::now(), (self.clients_per_connection * app.settings.pool).min(MOST_CLIENTS));
        let (succeeded, failed) = Default::default();
        let progress = Arc::new(Progress { experiment: self, clients, ends: now + LASTS, succeeded, failed });
        let joins_at = |client: usize| now + self.ramp_up * client as u32 / clients as u32;
        let clients =
            (0..clients).map(|client| send_requests(app.clone(), progress.clone(), joins_at(client))).collect();
        Run { progress, clients }
    }
}

/// One client. Its requests skip HTTP, and take the same workers and handlers as any other.
async fn send_requests(app: Arc<App>, progress: Arc<Progress>, joins_at: Instant) {
    sleep_until(joins_at).await;
    while Instant::now() < progress.ends {
        let request = routes::respond(&app, progress.experiment.route.clone(), |_| true);
        let Ok(reply) = timeout_at(progress.ends, request).await else { return };
        let count = if reply.is_ok() { &progress.succeeded } else { &progress.failed };
        count.fetch_add(1, Relaxed);
        sleep(BETWEEN_REQUESTS).await;
    }
}
