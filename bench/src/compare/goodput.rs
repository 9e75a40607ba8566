//! Counts the requests that are answered in time, when more arrive than a pool can serve.
//!
//! Requests arrive at random whether or not earlier ones have been answered, as they do from the
//! outside world. The statement only sleeps, so all the pools and all the rounds run side by side.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use pgweir_server::{Route, Settings};

use super::Options;
use super::field::{Address, POOL_SIZE};
use super::race::Record;
use crate::harness::{Outcome, Schedule, Service};
use crate::pools::Subject;
use crate::pools::deadpool::Setup;

const STATEMENT_MS: u32 = 50;
const QUICK_MS: u32 = 5;
const SLOW_MS: RangeInclusive<u32> = 1_500..=2_500;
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

/// Requests of one kind.
struct Stream {
    /// Each statement takes a time from this range.
    statement_ms: RangeInclusive<u32>,
    /// Requests a second, before the counting starts and after.
    rates: [f64; 2],
    patience: Duration,
    retries: u32,
}

pub async fn run(at: &Address, load: Load, options: &Options) -> Result<Vec<Record>> {
    let (loads, retries) = match load {
        Load::Overload => ([2.0, 2.0], 0),
        Load::Recovery => ([3.0, 0.8], 2),
    };
    let rates = loads.map(|load| load * POOL_SIZE as f64 * 1e3 / f64::from(STATEMENT_MS));
    let stream = &Stream { statement_ms: STATEMENT_MS..=STATEMENT_MS, rates, patience: PATIENCE, retries };
    let setups = [None, Some(Setup::Default), Some(Setup::Tuned(TUNED_WAIT))];
    try_join_all(setups.map(|setup| {
        rounds(setup.map_or("pgweir", Setup::name), options, async move |seed| {
            let pool: Box<dyn Subject> = match setup {
                None => Box::new(at.pgweir().build()?),
                Some(setup) => Box::new(at.deadpool(setup)?),
            };
            stream.goodput(pool, options.turn, seed).await
        })
    }))
    .await
}

/// A quick route's answers, beside a slow one that asks for twice the pool.
pub async fn isolation(at: &Address, options: &Options) -> Result<Vec<Record>> {
    type Routes = [Box<dyn Subject>; 2];
    type Open = fn(&Address) -> Result<Routes>;
    fn routes(quick: impl Subject + 'static, slow: impl Subject + 'static) -> Routes {
        [Box::new(quick), Box::new(slow)]
    }
    fn labelled(at: &Address, slow_may_have: Option<usize>) -> Result<Routes> {
        // Both routes borrow on one line here. In a service each has its own, which needs no label.
        let pool = at.pgweir().build()?;
        let slow = slow_may_have.map_or(pool.clone(), |most| pool.limited(most));
        Ok(routes(pool.labelled("quick"), slow.labelled("slow")))
    }
    let setups: [(_, Open); 4] = [
        ("pgweir", |at| labelled(at, None)),
        ("deadpool", |at| at.deadpool(Setup::Default).map(|pool| routes(pool.clone(), pool))),
        ("two deadpools", |at| {
            Ok(routes(at.deadpool_of(1, Setup::Default)?, at.deadpool_of(POOL_SIZE - 1, Setup::Default)?))
        }),
        ("pgweir, limited", |at| labelled(at, Some(POOL_SIZE - 1))),
    ];
    let quick = &Stream { statement_ms: QUICK_MS..=QUICK_MS, rates: [50.0; 2], patience: PATIENCE, retries: 0 };
    let slow = &Stream { statement_ms: SLOW_MS, rates: [POOL_SIZE as f64; 2], patience: 10 * PATIENCE, retries: 0 };
    try_join_all(setups.map(|(name, open)| {
        rounds(name, options, async move |seed| {
            let [for_quick, for_slow] = open(at)?;
            tokio::select! {
                answers = quick.goodput(for_quick, options.turn, seed) => answers,
                Err(error) = slow.goodput(for_slow, options.turn, !seed) => Err(error),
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
    async fn goodput(&self, pool: Box<dyn Subject>, turn: Duration, seed: u64) -> Result<f64> {
        let (counted, mut random) = (10 * turn..40 * turn, fastrand::Rng::with_seed(seed));
        let mut schedule = Schedule { retries: self.retries, ..Schedule::new(counted.end, self.patience) };
        let mut due = Duration::ZERO;
        while due < counted.end {
            schedule.arrivals.push((due, Route::Slow { ms: random.u32(self.statement_ms.clone()), label: None }));
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / self.rates[usize::from(due >= counted.start)]);
        }
        // With a worker for every request, the pool's queue is the only one.
        let settings =
            Settings { workers: NonZeroU32::try_from(schedule.arrivals.len() as u32)?, ..Settings::default() };
        let run = Service::new(pool, 1, settings).await?.run(String::new(), &schedule).await;
        if let Some(error) = run.with(Outcome::Failed).find_map(|request| request.error.as_ref()) {
            bail!("a statement failed: {error}");
        }
        let answered = run.with(Outcome::Ok).filter(|request| counted.contains(&request.ended())).count();
        Ok(answered as f64 / (counted.end - counted.start).as_secs_f64())
    }
}
