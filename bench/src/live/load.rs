//! The clients of the faults that are on. Their requests skip HTTP, and take the same workers and handlers as any other.

use std::sync::Arc;
use std::time::Duration;

use pgweir::ErrorKind;
use pgweir_server::{App, Bug, Route};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::faults::{Crowd, Fault, PING, QUICK};

/// A request that has ended.
pub(super) struct Ended {
    pub crowd: &'static Crowd,
    pub at: Instant,
    pub took: Duration,
    pub is_answered: bool,
}

/// Dropping a `JoinSet` stops its clients.
pub(super) struct Load {
    faults: Vec<(&'static Fault, JoinSet<()>)>,
    bystanders: JoinSet<()>,
    ended: UnboundedSender<Ended>,
    /// Emptied at every sample, so it stays short.
    pub results: UnboundedReceiver<Ended>,
}

impl Load {
    pub fn new() -> Self {
        let (ended, results) = unbounded_channel();
        Self { faults: Vec::new(), bystanders: JoinSet::new(), ended, results }
    }

    pub fn faults(&self) -> Vec<&'static Fault> {
        self.faults.iter().map(|(fault, _)| *fault).collect()
    }

    pub fn has(&self, fault: &Fault) -> bool {
        self.faults.iter().any(|(running, _)| running.name == fault.name)
    }

    /// The clients get the buggy handlers, but for those that are `fixed`.
    pub fn start(&mut self, fault: &'static Fault, app: &Arc<App>, fixed: &[Bug]) {
        let clients = |crowd: &'static Crowd| {
            let (now, ended) = (Instant::now(), self.ended.clone());
            (0..crowd.clients).map(move |number| {
                let joins_at = now + crowd.ramp_up * number / crowd.clients;
                send_requests(app.clone(), fixed.to_vec(), crowd, joins_at, ended.clone())
            })
        };
        if self.faults.is_empty() {
            self.bystanders = [&QUICK, &PING].into_iter().flat_map(clients).collect();
        }
        self.faults.push((fault, fault.crowd.into_iter().flat_map(clients).collect()));
    }

    pub fn stop(&mut self, fault: &Fault) {
        self.faults.retain(|(running, _)| running.name != fault.name);
        if self.faults.is_empty() {
            self.stop_all();
        }
    }

    pub fn stop_all(&mut self) {
        (self.faults, self.bystanders) = Default::default();
    }
}

async fn send_requests(
    app: Arc<App>,
    fixed: Vec<Bug>,
    crowd: &'static Crowd,
    mut due: Instant,
    ended: UnboundedSender<Ended>,
) {
    loop {
        sleep_until(due).await;
        let reply = timeout(crowd.patience, app.respond(crowd.route.clone(), |bug| !fixed.contains(&bug))).await;
        // A job with bad input is rightly answered with the database's error.
        let is_right =
            |error: pgweir::Error| matches!(crowd.route, Route::Job { .. }) && error.kind() == ErrorKind::Server;
        let (at, is_answered) = (Instant::now(), reply.is_ok_and(|reply| reply.err().is_none_or(is_right)));
        if ended.send(Ended { crowd, at, took: at - due, is_answered }).is_err() {
            return;
        }
        due = at.max(due + crowd.pace);
    }
}
