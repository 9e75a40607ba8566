//! The little that a fault needs of a pool, and pgweir's side of it.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::POOL_SIZE;

/// What a pool or one of its connections is yet to answer.
pub(super) type Answer<'a, T> = LocalBoxFuture<'a, Result<T, PoolError>>;

/// An error as the pool's user would log it, with its whole chain of causes. It fails a trial, where any other
/// error means that the trial could not be run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PoolError(String);

impl PoolError {
    pub(super) fn of(error: impl std::error::Error + 'static) -> PoolError {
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
pub trait Subject {
    /// Borrows a connection. A pool that records the borrowing line is given the caller's.
    #[track_caller]
    fn acquire(&self) -> Answer<'_, Box<dyn Session>>;

    /// Borrows, runs one query and releases, in the pool's own way if it has one.
    fn one_shot<'a>(&'a self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { self.acquire().await?.query(sql).await })
    }

    /// How many connections the pool says that it has, and how many of them are idle.
    fn total_and_idle(&self) -> (usize, usize);
}

/// A borrowed connection, released on drop.
pub trait Session {
    /// Runs statements as text, in the simple protocol.
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()>;

    /// Runs a query that gives one row, and returns its last column, which is text.
    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String>;
}

/// A kind of pool, with its settings.
#[derive(Clone, Copy)]
pub struct Contender {
    /// Its column in the matrix.
    pub name: &'static str,
    /// How it is set up, apart from its size.
    pub settings: &'static str,
    /// Makes a pool of the given size for a URL, without connecting.
    pub open: fn(&str, usize) -> anyhow::Result<Rc<dyn Subject>>,
}

impl Contender {
    pub(super) fn open(&self, url: &str) -> anyhow::Result<Rc<dyn Subject>> {
        (self.open)(url, POOL_SIZE)
    }
}

/// pgweir, as it comes.
pub const PGWEIR: Contender = Contender {
    name: "pgweir",
    settings: "defaults",
    open: |url, size| Ok(Rc::new(pgweir::Pool::builder(url).ignore_environment().max_size(size).build()?)),
};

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

    fn total_and_idle(&self) -> (usize, usize) {
        let status = self.status();
        (status.total, status.idle)
    }
}

impl Session for pgweir::Lease {
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()> {
        Box::pin(async move { self.batch_execute(sql).await.map_err(PoolError::of) })
    }

    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { last_column(self.query_one(sql, &[]).await) })
    }
}
