//! Counts the requests that are answered in time, when more arrive than a pool can serve.
//!
//! Requests arrive at random whether or not earlier ones have been answered, as they do from the
//! outside world. The statement only sleeps, so all the pools and all the rounds run side by side.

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

pub async fn run(at: &Address, load: Load, options: &Options) -> Result<Vec<Record>> {
    let setups = [None, Some(Setup::Default), Some(Setup::Tuned(TUNED_WAIT))];
    try_join_all(setups.map(async |setup| {
        let rounds = (0..options.rounds.min(MOST_ROUNDS)).map(async |round| {
            let subject = match setup {
                None => Subject::Pgweir(at.pgweir().build()?),
                Some(setup) => Subject::Deadpool(at.deadpool(setup)?),
            };
            goodput(subject, load, options.turn, round.into()).await
        });
        Ok(Record::of_rates(setup.map_or("pgweir", Setup::name), try_join_all(rounds).await?))
    }))
    .await
}

/// Answers a second over 30 turns, after 10 turns in which the queue builds up or the burst comes.
async fn goodput(subject: Subject, load: Load, turn: Duration, seed: u64) -> Result<f64> {
    let (first_load, later_load, attempts) = match load {
        Load::Overload => (2.0, 2.0, 1),
        Load::Recovery => (3.0, 0.8, 3),
    };
    let capacity = POOL_SIZE as f64 / STATEMENT.as_secs_f64();
    let (mut next, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let counted = Arc::new(next + 10 * turn..next + 40 * turn);
    let mut clients = JoinSet::new();
    while next < counted.end {
        sleep_until(next).await;
        let (subject, window, number) = (subject.clone(), counted.clone(), random.i32(..));
        clients.spawn(async move {
            for _ in 0..attempts {
                if timeout(PATIENCE, subject.request(number)).await.unwrap_or(Ok(false))? {
                    return anyhow::Ok(window.contains(&Instant::now()));
                }
            }
            Ok(false)
        });
        let rate = capacity * if next < counted.start { first_load } else { later_load };
        next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
    }
    let answered = clients.join_all().await.into_iter().try_fold(0, |sum, one| anyhow::Ok(sum + u32::from(one?)))?;
    Ok(f64::from(answered) / (counted.end - counted.start).as_secs_f64())
}

impl Subject {
    /// False if the pool turned the request away.
    async fn request(&self, number: i32) -> Result<bool> {
        let seconds = STATEMENT.as_secs_f64();
        let echoed: i32 = match self {
            Self::Pgweir(pool) => pool.query_one(SLEEP, &[&number, &seconds]).await?.try_get(0)?,
            Self::Deadpool(pool) => match pool.get().await {
                Err(deadpool_postgres::PoolError::Timeout(_)) => return Ok(false),
                client => client?.query_one(SLEEP, &[&number, &seconds]).await?.try_get(0)?,
            },
        };
        ensure!(echoed == number, "another request's answer");
        Ok(true)
    }
}
