//! The faults of the soak, one after another with a random pause between.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use pgweir_rig::{PgBouncer, Postgres, Proxy};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::APPLICATION;

/// After a thaw, the time that a stranded backend is given to hear that its client has gone.
const STRANDED_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strike {
    Terminate,
    Freeze,
    Restart,
    Crash,
    KillPooler,
    DrainPooler,
    /// PgBouncer's own drain waits for running statements. This is that of a pooler that does not.
    Goodbye,
}

impl fmt::Display for Strike {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Strike::Terminate => "bursts of terminated backends",
            Strike::Freeze => "freezes of every socket",
            Strike::Restart => "restarts",
            Strike::Crash => "crashes of the server",
            Strike::KillPooler => "kills and restarts of PgBouncer",
            Strike::DrainPooler => "drains and restarts of PgBouncer",
            Strike::Goodbye => "goodbyes to every client, busy or not",
        })
    }
}

pub(super) struct Chaos {
    postgres: Arc<Postgres>,
    pgbouncer: Option<Arc<PgBouncer>>,
    proxy: Proxy,
    stranded: AtomicUsize,
}

impl Chaos {
    /// The proxy is next to the pool, and PgBouncer, if there is one, is between it and the server.
    pub(super) fn new(postgres: Arc<Postgres>, pgbouncer: Option<PgBouncer>, proxy: Proxy) -> Chaos {
        Chaos { postgres, pgbouncer: pgbouncer.map(Arc::new), proxy, stranded: AtomicUsize::new(0) }
    }

    /// The faults that it deals.
    pub(super) fn kinds(&self) -> &'static [Strike] {
        use Strike::*;
        match self.pgbouncer {
            None => &[Terminate, Freeze, Restart, Crash],
            Some(_) => &[Terminate, Freeze, KillPooler, DrainPooler, Goodbye],
        }
    }

    /// How many of the pool's sockets are open.
    pub(super) fn sockets(&self) -> usize {
        self.proxy.open()
    }

    /// How many backends may be cut off behind a frozen socket, where no pool could close them.
    pub(super) fn stranded(&self) -> usize {
        self.stranded.load(Ordering::SeqCst)
    }

    /// Deals each kind once in every round, and returns what it dealt. The last fault is over when it returns.
    pub(super) async fn run(&self, until: Instant, mut random: Rng) -> Result<Vec<Strike>> {
        let (mut dealt, mut round) = (Vec::new(), Vec::new());
        loop {
            sleep(Duration::from_millis(random.u64(200..1500))).await;
            if Instant::now() >= until {
                return Ok(dealt);
            }
            if round.is_empty() {
                round.extend(self.kinds());
            }
            let strike = round.swap_remove(random.usize(..round.len()));
            match strike {
                Strike::Terminate => self.on_server(terminate_some).await?,
                Strike::Freeze => self.freeze(Duration::from_millis(random.u64(100..5000))).await,
                Strike::Restart => self.on_server(Postgres::restart).await?,
                Strike::Crash => self.on_server(|postgres| postgres.crash().and_then(|()| postgres.resume())).await?,
                Strike::KillPooler => self.restart_pooler(|pgbouncer| pgbouncer.kill()).await?,
                Strike::DrainPooler => self.restart_pooler(PgBouncer::drain).await?,
                Strike::Goodbye => self.proxy.drain(),
            }
            dealt.push(strike);
        }
    }

    /// The thaw delivers all that was held back, so a write that its caller gave up on long ago may yet arrive.
    async fn freeze(&self, length: Duration) {
        self.proxy.freeze();
        self.stranded.store(self.proxy.frozen(), Ordering::SeqCst);
        sleep(length).await;
        self.proxy.thaw();
        sleep(STRANDED_GRACE).await;
        self.stranded.store(0, Ordering::SeqCst);
    }

    async fn on_server(&self, act: fn(&Postgres) -> Result<(), pgweir_rig::Error>) -> Result<()> {
        let postgres = self.postgres.clone();
        Ok(spawn_blocking(move || act(&postgres)).await??)
    }

    async fn restart_pooler(&self, stop: fn(&PgBouncer) -> Result<(), pgweir_rig::Error>) -> Result<()> {
        let pgbouncer = self.pgbouncer.clone().context("there is no PgBouncer to restart")?;
        Ok(spawn_blocking(move || stop(&pgbouncer).and_then(|()| pgbouncer.resume())).await??)
    }
}

fn terminate_some(postgres: &Postgres) -> Result<(), pgweir_rig::Error> {
    let terminate = format!(
        "select pg_terminate_backend(pid) from pg_stat_activity where application_name = '{APPLICATION}' and random() < 0.3"
    );
    (0..10).try_for_each(|_| postgres.psql(&terminate).map(drop))
}
