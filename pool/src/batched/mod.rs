//! Reads that share a round trip.
//!
//! Every caller waits in the pool's own queue, under its deadline and limit, and also leaves its
//! read on a list of [`pending`] ones. The first to get a connection takes the others' reads along, and they leave
//! the queue. [`run`] keeps the reads from affecting each other. Whatever cannot be answered
//! together goes back to its caller, to be sent alone.

mod pending;
mod run;

use std::panic::Location;

pub(crate) use pending::Batcher;
use pending::{Claim, ReadResult};
use pgweir_engine::{Place, Site};
use tokio::time::timeout_at;

use crate::instruments::wants_acquire_spans;
use crate::pg::query::Collected;
use crate::pg::statements::Sql;
use crate::request::Request;
use crate::{Error, FromRow, Lease, Params, Pool, Row, ToStatement};

/// Short reads that share a connection and a round trip when they would otherwise wait. From
/// [`Pool::batched`].
///
/// Each runs read-only and is rolled back, so none can write or see another's settings. A failure
/// reaches only its own caller, and a read sees every commit that was acknowledged before it was
/// called. A read may be run more than once, and reads that go together share one `now()`.
///
/// # Errors
/// As for the pool's own methods. A write is refused with SQLSTATE `25006`.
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
    /// Like [`Pool::query`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<Row>, Error>> + Send {
        self.read(Location::caller(), sql.to_sql_source(), params)
    }

    /// Like [`Pool::query_one`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query_one(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<Row, Error>> + Send {
        let site = Location::caller();
        async move { Collected::all(self.read(site, sql.to_sql_source(), params).await?).one() }
    }

    /// Like [`Pool::query_opt`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query_opt(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<Option<Row>, Error>> + Send {
        let site = Location::caller();
        async move { Collected::all(self.read(site, sql.to_sql_source(), params).await?).optional() }
    }

    /// Like [`Pool::query_as`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query_as<T: FromRow>(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send {
        let site = Location::caller();
        async move { self.read(site, sql.to_sql_source(), params).await?.iter().map(T::from_row).collect() }
    }

    /// Like [`Pool::query_one_as`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query_one_as<T: FromRow>(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let row = self.query_one(sql, params);
        async { T::from_row(&row.await?) }
    }

    /// Like [`Pool::query_opt_as`]. See [errors and cancel safety](Self#errors).
    #[track_caller]
    pub fn query_opt_as<T: FromRow>(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send {
        let row = self.query_opt(sql, params);
        async { row.await?.as_ref().map(T::from_row).transpose() }
    }

    async fn read(self, site: Site, sql: Sql<'_>, params: Params<'_>) -> ReadResult {
        let (request, handle) = (self.pool.request(site), &*self.pool.handle);
        let turn = match handle.engine.try_acquire(request.borrower()) {
            Some(lease) => Turn::Alone(request.lend(lease)),
            None => match handle.batcher.leave(self.pool, sql, params) {
                Some(claim) => self.wait(&request, claim).await?,
                None => Turn::SentBack,
            },
        };
        match turn {
            Turn::Answered(answer) => answer,
            Turn::Alone(lease) => Box::pin(self.read_alone(&request, Some(lease), sql, params)).await,
            Turn::SentBack => Box::pin(self.read_alone(&request, None, sql, params)).await,
        }
    }

    async fn wait(self, request: &Request<'_>, mut claim: Claim<'_>) -> Result<Turn, Error> {
        // A shared statement belongs to no one caller's trace, so this covers it as well as the wait.
        let _span = wants_acquire_spans().then(|| {
            let (name, label) = (self.pool.name(), self.pool.label.as_deref());
            tracing::info_span!(target: "pgweir::acquire", "batched read", db.client.connection.pool.name = name, label)
        });
        let mut acquire = request.join_queue();
        let acquired = tokio::select! {
            biased;
            () = claim.taken() => None,
            acquired = &mut acquire => Some(acquired),
        };
        match acquired {
            None => acquire.withdraw(),
            Some(Err(refusal)) if claim.take_back() => return Err(request.explain(refusal)),
            // It was taken along just as it timed out.
            Some(Err(_)) => {}
            Some(Ok(lease)) => match claim.take_batch() {
                None => return Ok(Turn::Alone(request.lend(lease))),
                // In a task of the pool's, because this caller may be dropped and the others not.
                Some(reads) => self.pool.handle.engine.spawn(Place::Caller, run::together(Lease(lease), reads)),
            },
        }
        // A read that runs out of time here is sent alone, and that at once gives it the proper error.
        let answer = match request.deadline() {
            Some((deadline, _)) => Box::pin(timeout_at(deadline, claim.answer())).await.unwrap_or(None),
            None => claim.answer().await,
        };
        Ok(answer.map_or(Turn::SentBack, Turn::Answered))
    }

    async fn read_alone(
        self,
        request: &Request<'_>,
        lease: Option<Lease>,
        sql: Sql<'_>,
        params: Params<'_>,
    ) -> ReadResult {
        let batcher = &self.pool.handle.batcher;
        let mut lease = match lease {
            Some(lease) => lease,
            None => request.acquire().await?,
        };
        match run::alone(&mut lease, batcher, sql, params).await {
            Err(error) if run::is_worth_retrying(&error) => {
                lease.forget_statement(sql.text());
                // Another connection's prepared statement could be just as stale, so this one is kept if it can be.
                if lease.is_closed() || lease.batch_execute("ROLLBACK").await.is_err() {
                    drop(lease);
                    lease = request.acquire().await?;
                }
                run::alone(&mut lease, batcher, sql, params).await
            }
            answer => answer,
        }
    }
}
