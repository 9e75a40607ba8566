//! Counts the requests that are answered in time, when more arrive than a pool can serve.
//!
//! Requests arrive at random whether or not earlier ones have been answered, as they do from the
//! outside world. The statement only sleeps, so all the pools and all the rounds run side by side.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Options;
use super::field::{Address, POOL_SIZE};
use super::race::Record;
use crate::deadpool::Setup;

const STATEMENT: Duration = Duration::from_millis(50);
const QUICK: Duration = Duration::from_millis(5);
const SLOW: RangeInclusive<Duration> = Duration::from_millis(1_500)..=Duration::from_millis(2_500);
const SLEEP: &str = "select $1::int4, pg_sleep($2)";
const PATIENCE: Duration = Duration::from_secs(1);
/// What someone who knew the clients' patience and the statement's length would choose.
const TUNED_WAIT: Duration = Duration::from_millis(500);
/// Each round has connections of its own, and the server allows only so many.
const MOST_ROUNDS: u16 = 7;

#[derive(Clone, Copy)]
pub enum Load {
    Overload,
    /// A burst and then ordinary load, from clients who try three times.
    Recovery,
}

#[derive(Clone)]
enum Subject {
    Pgweir(pgweir::Pool),
    Deadpool(deadpool_postgres::Pool),
}

/// Requests of one kind.
#[derive(Clone)]
struct Stream {
    subject: Subject,
    /// Each statement takes a time from this range.
    statement: RangeInclusive<Duration>,
    /// Requests a second, before the counting starts and after.
    rates: [f64; 2],
    patience: Duration,
    attempts: u32,
}

pub async fn run(at: &Address, load: Load, options: &Options) -> Result<Vec<Record>> {
    let (loads, attempts) = match load {
        Load::Overload => ([2.0, 2.0], 1),
        Load::Recovery => ([3.0, 0.8], 3),
    };
    let rates = loads.map(|load| load * POOL_SIZE as f64 / STATEMENT.as_secs_f64());
    let setups = [None, Some(Setup::Default), Some(Setup::Tuned(TUNED_WAIT))];
    try_join_all(setups.map(|setup| {
        rounds(setup.map_or("pgweir", Setup::name), options, async move |seed| {
            let subject = match setup {
                None => Subject::Pgweir(at.pgweir().build()?),
                Some(setup) => Subject::Deadpool(at.deadpool(setup)?),
            };
            let stream = Stream { subject, statement: STATEMENT..=STATEMENT, rates, patience: PATIENCE, attempts };
            stream.goodput(options.turn, seed).await
        })
    }))
    .await
}

/// A quick route's answers, beside a slow one that asks for twice the pool.
pub async fn isolation(at: &Address, options: &Options) -> Result<Vec<Record>> {
    type Routes = fn(&Address) -> Result<[Subject; 2]>;
    fn labelled(at: &Address, slow_may_have: Option<usize>) -> Result<[Subject; 2]> {
        // Both routes borrow on one line here. In a service each has its own, which needs no label.
        let pool = at.pgweir().build()?;
        let slow = slow_may_have.map_or(pool.clone(), |most| pool.limited(most));
        Ok([pool.labelled("quick"), slow.labelled("slow")].map(Subject::Pgweir))
    }
    let setups: [(_, Routes); 4] = [
        ("pgweir", |at| labelled(at, None)),
        ("deadpool", |at| at.deadpool(Setup::Default).map(|pool| [pool.clone(), pool].map(Subject::Deadpool))),
        ("two deadpools", |at| {
            Ok([at.deadpool_of(1, Setup::Default)?, at.deadpool_of(POOL_SIZE - 1, Setup::Default)?]
                .map(Subject::Deadpool))
        }),
        ("pgweir, limited", |at| labelled(at, Some(POOL_SIZE - 1))),
    ];
    try_join_all(setups.map(|(name, routes)| {
        rounds(name, options, async move |seed| {
            let [quick, slow] = routes(at)?;
            let quick =
                Stream { subject: quick, statement: QUICK..=QUICK, rates: [50.0; 2], patience: PATIENCE, attempts: 1 };
            let slow = Stream {
                subject: slow,
                statement: SLOW,
                rates: [POOL_SIZE as f64; 2],
                patience: 10 * PATIENCE,
                attempts: 1,
            };
            tokio::select! {
                answers = quick.goodput(options.turn, seed) => answers,
                Err(error) = slow.goodput(options.turn, !seed) => Err(error),
            }
        })
    }))
    .await
}

async fn rounds(name: &'static str, options: &Options, round: impl AsyncFn(u64) -> Result<f64>) -> Result<Record> {
    Ok(Record::of_rates(name, try_join_all((0..options.rounds.min(MOST_ROUNDS)).map(|seed| round(seed.into()))).await?))
}

impl Stream {
    /// Answers a second over 30 turns, after 10 turns in which the queue builds up or the burst comes.
    async fn goodput(&self, turn: Duration, seed: u64) -> Result<f64> {
        let (mut next, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
        let counted = Arc::new(next + 10 * turn..next + 40 * turn);
        let mut clients = JoinSet::new();
        while next < counted.end {
            sleep_until(next).await;
            let (stream, window, number) = (self.clone(), counted.clone(), random.i32(..));
            let (shortest, longest) = self.statement.clone().into_inner();
            let takes = shortest + (longest - shortest).mul_f64(random.f64());
            clients.spawn(async move {
                for _ in 0..stream.attempts {
                    if timeout(stream.patience, stream.subject.request(number, takes)).await.unwrap_or(Ok(false))? {
                        return anyhow::Ok(window.contains(&Instant::now()));
                    }
                }
                Ok(false)
            });
            next +=
                Duration::from_secs_f64(-(1.0 - random.f64()).ln() / self.rates[usize::from(next >= counted.start)]);
        }
        let answered =
            clients.join_all().await.into_iter().try_fold(0, |sum, one| anyhow::Ok(sum + u32::from(one?)))?;
        Ok(f64::from(answered) / (counted.end - counted.start).as_secs_f64())
    }
}

impl Subject {
    /// False if the pool turned the request away.
    async fn request(&self, number: i32, takes: Duration) -> Result<bool> {
        let seconds = takes.as_secs_f64();
        let echoed: i32 = match self {
            Self::Pgweir(pool) => match pool.query_one(SLEEP, &[&number, &seconds]).await {
                Err(error) if error.kind() == pgweir::ErrorKind::TimedOut => return Ok(false),
                row => row?.try_get(0)?,
            },
            Self::Deadpool(pool) => match pool.get().await {
                Err(deadpool_postgres::PoolError::Timeout(_)) => return Ok(false),
                client => client?.query_one(SLEEP, &[&number, &seconds]).await?.try_get(0)?,
            },
        };
        ensure!(echoed == number, "another request's answer");
        Ok(true)
    }
}
