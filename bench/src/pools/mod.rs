//! Any pool behind one type, so that a fault or a load is written once. pgweir's side of it is here too.
//!
//! The workloads that time a few microseconds call each pool directly, since this allocates on every call.

#[cfg(feature = "peers")]
pub(crate) mod deadpool;
#[cfg(feature = "peers")]
mod peers;

use futures_util::future::BoxFuture;
use pgweir_server::Gauges;

/// What a pool or one of its connections is yet to answer.
pub type Answer<'a, T> = BoxFuture<'a, Result<T, PoolError>>;

/// An error as the pool's user would log it, with its whole chain of causes. It fails a trial, where any other
/// error means that the trial could not be run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PoolError(String);

impl PoolError {
    /// Keeps the error's text, and that of each cause which it does not already include.
    pub fn of(error: impl std::error::Error + 'static) -> PoolError {
        let mut text = error.to_string();
        for cause in anyhow::Chain::new(&error).skip(1).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        PoolError(text)
    }
}

/// A pool under trial.
pub trait Subject: Send + Sync {
    /// Borrows a connection. A pool that records the borrowing line is given the caller's.
    #[track_caller]
    fn acquire(&self) -> Answer<'_, Box<dyn Session>>;

    /// Borrows, runs one query and releases, in the pool's own way if it has one.
    fn one_shot<'a>(&'a self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { self.acquire().await?.query(sql).await })
    }

    /// Active, idle, total and waiting, as far as the pool knows them.
    fn gauges(&self) -> Gauges;

    /// How many leaks the pool has warned of. Most pools never do.
    fn leak_reports(&self) -> u64 {
        0
    }
}

/// A borrowed connection, released on drop.
pub trait Session: Send {
    /// Runs statements as text, in the simple protocol.
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()>;

    /// Runs a query that gives one row, and returns its last column, which is text.
    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String>;

    /// Runs a statement whose one parameter is a `float8`.
    fn execute<'a>(&'a mut self, sql: &'a str, number: f64) -> Answer<'a, ()>;
}

fn last_column(row: Result<pgweir::Row, pgweir::Error>) -> Result<String, PoolError> {
    row.and_then(|row| row.try_get(row.len() - 1)).map_err(PoolError::of)
}

impl Subject for pgweir::Pool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        let acquiring = pgweir::Pool::acquire(self);
        Box::pin(async { Ok(Box::new(acquiring.await.map_err(PoolError::of)?) as _) })
    }

    fn one_shot<'a>(&'a self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { last_column(self.query_one(sql, &[]).await) })
    }

    fn gauges(&self) -> Gauges {
        let pgweir::Status { active, idle, total, waiting, .. } = self.status();
        Gauges { active, idle, total, waiting, ..Gauges::default() }
    }

    fn leak_reports(&self) -> u64 {
        self.metrics().leak_reports
    }
}

impl Session for pgweir::Lease {
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()> {
        Box::pin(async move { self.batch_execute(sql).await.map_err(PoolError::of) })
    }

    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { last_column(self.query_one(sql, &[]).await) })
    }

    fn execute<'a>(&'a mut self, sql: &'a str, number: f64) -> Answer<'a, ()> {
        Box::pin(
            async move { pgweir::Connection::execute(self, sql, &[&number]).await.map(drop).map_err(PoolError::of) },
        )
    }
}
