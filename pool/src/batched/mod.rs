//! Reads that share a round trip.
//!
//! Every caller waits in the pool's own queue, under its deadline and limit, and also leaves its
//! read in a [`tray`]. The first to get a connection takes the others' reads along, and they leave
//! the queue. [`run`] keeps the reads from affecting each other. Whatever cannot be answered
//! together goes back to its caller, to be sent alone.

mod run;
mod tray;

use std::panic::Location;

pub(crate) use tray::Batcher;

use crate::engine::holder::Site;
use crate::pg::query::OnlyRow;
use crate::{Error, Lease, Params, Pool, Row};
use tray::{Claim, ReadResult};

/// Short reads that share a connection and a round trip when they would otherwise wait. From
/// [`Pool::batched`].
///
/// Each runs read-only and is rolled back, so none can write or see another's settings. A failure
/// reaches only its own caller, and a read sees every commit that was acknowledged before it was
/// called. A read may be run more than once, and reads that go together share one `now()`.
///
/// # Cancel safety
/// Any of these futures can be dropped without affecting the other callers.
#[derive(Clone, Copy, Debug)]
pub struct Batched<'pool> {
    pub(crate) pool: &'pool Pool,
}

/// How a caller's wait ended.
enum Turn {
    Answered(ReadResult),
    /// It has a connection, and nobody to share it with.
    Alone(Lease),
    /// Its batch could not answer it.
    SentBack,
}

impl Batched<'_> {
    /// Like [`Pool::query`]. See [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query(self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        self.read(Location::caller(), sql, params)
    }

    /// Like [`Pool::query_one`]. See [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query_one(self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Row, Error>> + Send {
        let site = Location::caller();
        async move { OnlyRow::among(self.read(site, sql, params).await?).one() }
    }

    /// Like [`Pool::query_opt`]. See [cancel safety](Self#cancel-safety).
    #[track_caller]
    pub fn query_opt(self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        let site = Location::caller();
        async move { OnlyRow::among(self.read(site, sql, params).await?).optional() }
    }

    async fn read(self, site: Site, sql: &str, params: Params<'_>) -> ReadResult {
        let handle = &*self.pool.0;
        let turn = match handle.engine.try_acquire(site) {
            Some(lease) => Turn::Alone(Lease(lease)),
            None => match handle.batcher.leave(sql, params) {
                Some(claim) => self.wait(site, claim).await?,
                None => Turn::SentBack,
            },
        };
        match turn {
            Turn::Answered(answer) => answer,
            Turn::Alone(lease) => Box::pin(self.read_alone(site, Some(lease), sql, params)).await,
            Turn::SentBack => Box::pin(self.read_alone(site, None, sql, params)).await,
        }
    }

    async fn wait(self, site: Site, mut claim: Claim<'_>) -> Result<Turn, Error> {
        let handle = &self.pool.0;
        let mut acquire = handle.engine.acquire(site);
        let acquired = tokio::select! {
            biased;
            () = claim.taken() => None,
            acquired = &mut acquire => Some(acquired),
        };
        match acquired {
            None => acquire.withdraw(),
            Some(Err(refusal)) if claim.take_back() => return Err(self.pool.explain(refusal)),
            // It was taken along just as it timed out.
            Some(Err(_)) => {}
            Some(Ok(lease)) => match claim.take_batch() {
                None => return Ok(Turn::Alone(Lease(lease))),
                // In a task of the pool's, because this caller may be dropped and the others not.
                Some(reads) => handle.engine.spawn(run::together(Lease(lease), reads)),
            },
        }
        Ok(claim.answer().await.map_or(Turn::SentBack, Turn::Answered))
    }

    async fn read_alone(self, site: Site, mut lease: Option<Lease>, sql: &str, params: Params<'_>) -> ReadResult {
        let handle = &*self.pool.0;
        let mut may_retry = true;
        loop {
            let mut held = match lease.take() {
                Some(held) => held,
                None => Lease(handle.engine.acquire(site).await.map_err(|refusal| self.pool.explain(refusal))?),
            };
            match run::alone(&mut held, &handle.batcher, sql, params).await {
                Err(error) if std::mem::take(&mut may_retry) && run::is_worth_retrying(&error) => {
                    // Another connection's cache could be just as stale, so this one is kept if it can be.
                    lease = held.batch_execute("ROLLBACK").await.is_ok().then_some(held);
                }
                answer => return answer,
            }
        }
    }
}
