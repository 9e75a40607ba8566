//! The workloads that time the pool alone: acquire and release, with no SQL.

use std::hint::black_box;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir::QueueOrder;
use sqlx::Executor;
use tokio::task::yield_now;

use super::field::{Address, POOL_SIZE};
use super::race::Contestant;
use crate::pools::deadpool::Setup;

/// What a pool's connections have been doing when its turn starts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    /// Each has just run a statement.
    Warm,
    /// They have been idle through the others' turns. pgweir pings them, and meanwhile a queue forms.
    Idle,
}

pub async fn uncontended(at: &Address) -> Result<Vec<Contestant>> {
    cycle::<false>(at, Start::Warm).await
}

pub async fn queued(at: &Address) -> Result<Vec<Contestant>> {
    cycle::<false>(at, Start::Idle).await
}

pub async fn yielding(at: &Address) -> Result<Vec<Contestant>> {
    cycle::<true>(at, Start::Warm).await
}

async fn cycle<const YIELD: bool>(at: &Address, start: Start) -> Result<Vec<Contestant>> {
    macro_rules! contestant {
        ($name:literal, $pool:expr, $acquire:ident, $run:ident) => {{
            let pool = $pool;
            let contestant = Contestant::new($name, pool.clone(), |pool, mut meter| async move {
                while meter.next().is_some() {
                    let _held = black_box(pool.$acquire().await?);
                    if YIELD {
                        yield_now().await;
                    }
                }
                Ok(())
            });
            let warm_up = move || {
                let pool = pool.clone();
                async move {
                    for held in &mut try_join_all((0..POOL_SIZE).map(|_| pool.$acquire())).await? {
                        held.$run("select 1").await?;
                    }
                    Ok(())
                }
            };
            if start == Start::Warm { contestant.warmed_by(warm_up) } else { contestant }
        }};
    }
    Ok(vec![
        contestant!("pgweir", at.pgweir().build()?, acquire, batch_execute),
        contestant!("deadpool", at.deadpool(Setup::Default)?, get, batch_execute),
        contestant!("bb8", at.bb8().await?, get, batch_execute),
        contestant!("sqlx", at.sqlx().await?, acquire, execute),
    ])
}

/// Acquire and release with 500 connections open, against the same with 5.
pub async fn large_pool(at: &Address) -> Result<Vec<Contestant>> {
    let mut contestants = Vec::new();
    for (name, size) in [("pgweir", 500), ("a pool of 5", POOL_SIZE)] {
        let pool = at.pgweir().max_size(size).min_idle(size).acquire_timeout(None).build()?;
        drop(try_join_all((0..size).map(|_| pool.acquire())).await?);
        contestants.push(Contestant::new(name, pool, |pool, mut meter| async move {
            while meter.next().is_some() {
                drop(black_box(pool.acquire().await?));
            }
            Ok(())
        }));
    }
    Ok(contestants)
}

/// Hand-offs between many lines, against the same in arrival order, which has no lines to rank.
pub async fn many_lines(at: &Address) -> Result<Vec<Contestant>> {
    let contestant = |name, order| {
        let pool = at.pgweir().queue_order(order).acquire_timeout(None).build()?;
        let views: std::sync::Arc<[_]> = (0..1_000).map(|label| pool.labelled(label.to_string())).collect();
        Ok(Contestant::new(name, views, |views, mut meter| async move {
            while let Some(key) = meter.next() {
                let _held = views[key as usize % views.len()].acquire().await?;
                yield_now().await;
            }
            Ok(())
        }))
    };
    [contestant("pgweir", QueueOrder::Adaptive), contestant("arrival order", QueueOrder::Fifo)].into_iter().collect()
}
