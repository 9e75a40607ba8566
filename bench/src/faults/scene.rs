//! What a fault has to work with: an empty database, a proxy in front of it, and a connection from which to look on.

use std::fs::File;
use std::io::{self, Seek};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::Connection;
use pgweir_rig::{Postgres, Proxy};
use tokio::time::sleep;

use super::Contender;
use crate::pools::{PoolError, Session, Subject};

pub(super) const POOL_SIZE: usize = 4;
pub(super) const SELECT_ONE: &str = "select '1'";

/// The pool's backends, as the end of a query that the observer runs.
pub(super) const POOLS_BACKENDS: &str = "from pg_stat_activity \
    where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()";

pub(super) struct Scene {
    pub(super) contender: Contender,
    pub(super) postgres: Arc<Postgres>,
    pub(super) proxy: Proxy,
    pub(super) database: String,
    pub(super) observer: Connection,
    log: File,
    slack: u32,
}

impl Scene {
    pub(super) async fn set(
        contender: Contender,
        postgres: Arc<Postgres>,
        database: &str,
        log: File,
        slack: u32,
    ) -> Result<Scene> {
        let proxy = Proxy::start(postgres.address()).await?;
        let direct = url(postgres.address(), postgres.password(), database);
        let observer = pgweir::Pool::builder(&direct).ignore_environment().connect().await?;
        Ok(Scene { contender, postgres, proxy, database: database.to_owned(), observer, log, slack })
    }

    /// A pool that talks straight to the server, with all its connections open and idle.
    pub(super) async fn pool(&self) -> Result<Rc<dyn Subject>> {
        self.warm_pool(self.postgres.address()).await
    }

    /// The same, through the proxy.
    pub(super) async fn proxied_pool(&self) -> Result<Rc<dyn Subject>> {
        self.warm_pool(self.proxy.address()).await
    }

    async fn warm_pool(&self, address: SocketAddr) -> Result<Rc<dyn Subject>> {
        let pool = self.contender.open(&url(address, self.postgres.password(), &self.database))?;
        use_all(&*pool).await?;
        Ok(pool)
    }

    /// How many of the pool's backends meet an SQL condition.
    pub(super) async fn backends(&mut self, condition: &str) -> Result<usize> {
        let row = self.observer.query_one(&format!("select count(*) {POOLS_BACKENDS} and ({condition})"), &[]).await?;
        Ok(row.get::<_, i64>(0).try_into()?)
    }

    /// How long it takes until none of them does, or `None` if that is longer than `limit`.
    pub(super) async fn time_until_none(&mut self, condition: &str, limit: Duration) -> Result<Option<Duration>> {
        let start = Instant::now();
        while self.backends(condition).await? > 0 {
            if start.elapsed() > limit {
                return Ok(None);
            }
            sleep(Duration::from_millis(2)).await;
        }
        Ok(Some(start.elapsed()))
    }

    /// The time that a pool is allowed for something.
    pub(super) fn deadline(&self, millis: u64) -> Duration {
        Duration::from_millis(millis) * self.slack
    }

    /// The warnings and errors that the pool has logged.
    pub(super) fn log(&mut self) -> io::Result<String> {
        self.log.rewind()?;
        io::read_to_string(&self.log)
    }
}

pub(super) fn url(address: SocketAddr, password: &str, database: &str) -> String {
    format!("postgres://postgres:{password}@{address}/{database}?sslmode=disable")
}

/// Borrows the whole pool, which is the only way to be sure of meeting each of its connections.
pub(super) async fn borrow_all(pool: &dyn Subject) -> Result<Vec<Box<dyn Session>>, PoolError> {
    try_join_all((0..POOL_SIZE).map(|_| pool.acquire())).await
}

/// Runs a query on each connection, and leaves them all idle.
pub(super) async fn use_all(pool: &dyn Subject) -> Result<(), PoolError> {
    for mut session in borrow_all(pool).await? {
        session.query(SELECT_ONE).await?;
    }
    // Some pools take a connection back in a task of its own.
    sleep(Duration::from_millis(20)).await;
    Ok(())
}
