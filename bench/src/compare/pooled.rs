//! The workloads that go through a pool, each written once for each client.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use deadpool_postgres::RecyclingMethod::{self, Clean, Fast};
use futures_util::future::try_join_all;
use sqlx::Row;
use tokio::task::yield_now;
use tokio_postgres::types::Type;
use xitca_postgres::iter::AsyncLendingIterator;

use super::field::{Address, POOL_SIZE, Pings, check_item};
use super::race::Contestant;

const POINT: &str = "select id, name, price, stocked from items where id = $1";
const THOUSAND: &str = "select id, name, price, stocked from items where id >= $1 and id < $1 + 1000 order by id";
const UPDATE: &str = "update counters set count = count + 1 where id = $1";

/// The clients' row types have the same method and no common trait.
macro_rules! item {
    ($row:expr) => {
        ($row.try_get(0)?, $row.try_get(1)?, $row.try_get(2)?, $row.try_get(3)?)
    };
}

macro_rules! check_items {
    ($first:expr, $count:expr, $rows:expr) => {{
        let rows = $rows;
        ensure!(rows.len() == $count, "a wrong number of rows");
        for (key, row) in ($first..).zip(&rows) {
            check_item(key, item!(row))?;
        }
    }};
}

/// What a pool's connections have been doing when its turn starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Each has just run a statement.
    Warm,
    /// They have been idle through the others' turns. pgweir pings them, and meanwhile a queue forms.
    Idle,
}

/// Acquire and release, with a yield in between if `YIELD`, which makes the others queue.
pub async fn cycle<const YIELD: bool>(at: &Address, start: Start) -> Result<Vec<Contestant>> {
    use sqlx::Executor;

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
        contestant!("deadpool", at.deadpool(Fast)?, get, batch_execute),
        contestant!("bb8", at.bb8(Pings::Off).await?, get, batch_execute),
        contestant!("sqlx", at.sqlx(Pings::Off).await?, acquire, execute),
    ])
}

/// A read by key, with every pool on its defaults and the SQL passed as a string.
pub async fn point_as_string(at: &Address) -> Result<Vec<Contestant>> {
    macro_rules! contestant {
        ($name:literal, $pool:expr) => {
            Contestant::new($name, $pool, |pool, mut meter| async move {
                while let Some(key) = meter.next() {
                    let row = pool.get().await?.query_one(POINT, &[&key]).await?;
                    check_item(key, item!(row))?;
                }
                Ok(())
            })
        };
    }
    Ok(vec![
        pgweir_reads(at.pgweir(), POINT, 1)?,
        contestant!("deadpool", at.deadpool(RecyclingMethod::default())?),
        contestant!("bb8", at.bb8(Pings::Default).await?),
        sqlx_reads(at.sqlx(Pings::Default).await?, POINT, 1),
    ])
}

pub async fn point_against_clean(at: &Address) -> Result<Vec<Contestant>> {
    Ok(vec![pgweir_reads(at.pgweir(), POINT, 1)?, deadpool_reads("deadpool Clean", at.deadpool(Clean)?, POINT, 1)])
}

pub async fn point(at: &Address, reset_session: bool) -> Result<Vec<Contestant>> {
    reads(at, at.pgweir().reset_session(reset_session), POINT, 1).await
}

pub async fn thousand_rows(at: &Address) -> Result<Vec<Contestant>> {
    reads(at, at.pgweir(), THOUSAND, 1_000).await
}

async fn reads(at: &Address, ours: pgweir::Builder, sql: &'static str, count: usize) -> Result<Vec<Contestant>> {
    // bb8 has no statement cache. Naming the types gets it one round trip all the same.
    let bb8 = Contestant::new("bb8", at.bb8(Pings::Off).await?, move |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            let rows = pool.get().await?.query_typed(sql, &[(&key, Type::INT4)]).await?;
            check_items!(key, count, rows);
        }
        Ok(())
    });
    let deadpool = deadpool_reads("deadpool", at.deadpool(Fast)?, sql, count);
    Ok(vec![pgweir_reads(ours, sql, count)?, deadpool, bb8, sqlx_reads(at.sqlx(Pings::Off).await?, sql, count)])
}

fn pgweir_reads(builder: pgweir::Builder, sql: &'static str, count: usize) -> Result<Contestant> {
    Ok(Contestant::new("pgweir", builder.build()?, move |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            check_items!(key, count, pool.query(sql, &[&key]).await?);
        }
        Ok(())
    }))
}

fn deadpool_reads(name: &'static str, pool: deadpool_postgres::Pool, sql: &'static str, count: usize) -> Contestant {
    Contestant::new(name, pool, move |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            let client = pool.get().await?;
            let rows = client.query(&client.prepare_cached(sql).await?, &[&key]).await?;
            drop(client);
            check_items!(key, count, rows);
        }
        Ok(())
    })
}

fn sqlx_reads(pool: sqlx::PgPool, sql: &'static str, count: usize) -> Contestant {
    Contestant::new("sqlx", pool, move |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            check_items!(key, count, sqlx::query(sql).bind(key).fetch_all(&pool).await?);
        }
        Ok(())
    })
}

pub async fn transaction(at: &Address) -> Result<Vec<Contestant>> {
    macro_rules! contestant {
        ($name:literal, $pool:expr, $acquire:ident, |$transaction:ident, $key:ident| $update:expr) => {
            Contestant::new($name, $pool, |pool, mut meter| async move {
                while let Some($key) = meter.next() {
                    let mut held = pool.$acquire().await?;
                    #[allow(unused_mut, reason = "only some of the clients need it")]
                    let mut $transaction = held.transaction().await?;
                    ensure!($update.await? == 1, "a wrong number of rows");
                    $transaction.commit().await?;
                }
                Ok(())
            })
        };
    }
    Ok(vec![
        contestant!("pgweir", at.pgweir().build()?, acquire, |open, key| open.execute(UPDATE, &[&key])),
        contestant!("deadpool", at.deadpool(Fast)?, get, |open, key| {
            async { open.execute(&open.prepare_cached(UPDATE).await?, &[&key]).await }
        }),
        contestant!("bb8", at.bb8(Pings::Off).await?, get, |open, key| open
            .execute_typed(UPDATE, &[(&key, Type::INT4)])),
        Contestant::new("sqlx", at.sqlx(Pings::Off).await?, |pool, mut meter| async move {
            while let Some(key) = meter.next() {
                let mut open = pool.begin().await?;
                let updated = sqlx::query(UPDATE).bind(key).execute(&mut *open).await?;
                ensure!(updated.rows_affected() == 1, "a wrong number of rows");
                open.commit().await?;
            }
            Ok(())
        }),
    ])
}

fn pgweir_batched(name: &'static str, at: &Address) -> Result<Contestant> {
    Ok(Contestant::new(name, at.pgweir().build()?, |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            check_items!(key, 1, pool.batched().query(POINT, &[&key]).await?);
        }
        Ok(())
    }))
}

pub async fn batched(at: &Address) -> Result<Vec<Contestant>> {
    let mut contestants = point(at, true).await?;
    contestants[0] = pgweir_batched("pgweir", at)?;
    Ok(contestants)
}

/// Against the clients that pipeline. Neither keeps one caller from writing or from changing another's session.
pub async fn batched_against_pipelining(at: &Address) -> Result<Vec<Contestant>> {
    use xitca_postgres::Execute;

    let xitca = Contestant::new("xitca-postgres", at.xitca().await?, |pool, mut meter| async move {
        let statement = || xitca_postgres::Statement::named(POINT, &[xitca_postgres::types::Type::INT4]);
        while let Some(key) = meter.next() {
            let mut rows = statement().bind([key]).query(&*pool).await?;
            let row = rows.try_next().await?.context("no row")?;
            check_item(key, item!(row))?;
            ensure!(rows.try_next().await?.is_none(), "a wrong number of rows");
        }
        Ok(())
    });
    let mut clients = Vec::new();
    for _ in 0..POOL_SIZE {
        let client = at.tokio_postgres().await?;
        clients.push((client.prepare(POINT).await?, client));
    }
    let shared = Contestant::new("tokio-postgres", Arc::new(clients), |clients, mut meter| async move {
        while let Some(key) = meter.next() {
            let (statement, client) = &clients[key as usize % POOL_SIZE];
            check_items!(key, 1, client.query(statement, &[&key]).await?);
        }
        Ok(())
    });
    Ok(vec![pgweir_batched("pgweir", at)?, xitca, shared])
}

pub async fn batched_alone(at: &Address) -> Result<Vec<Contestant>> {
    let mut plain = pgweir_reads(at.pgweir(), POINT, 1)?;
    plain.name = "pool.query";
    Ok(vec![pgweir_batched("pgweir", at)?, plain])
}

/// Acquire and release with 500 connections open, against the same with 5.
pub async fn large_pool(at: &Address) -> Result<Vec<Contestant>> {
    let mut contestants = Vec::new();
    for (name, size) in [("pgweir", 500), ("pgweir, pool of 5", POOL_SIZE)] {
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
