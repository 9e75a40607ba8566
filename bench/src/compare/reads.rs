//! The workloads that run SQL through a pool. Within one, every client is given its SQL in the same way.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pgweir_rig::PgBouncer;
use sqlx::Row;
use tokio_postgres::types::Type;
use xitca_postgres::iter::AsyncLendingIterator;

use super::Options;
use super::field::{
    Address, FUNCTION, Field, INSERT, POINT, POOL_SIZE, THOUSAND, UPDATE, check_item, check_items, each_key, item,
};
use super::race::{Contestant, Record, race, tasks};
use crate::pools::deadpool::Setup;
use Passed::{Prepared, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passed {
    /// The server parses it on each call.
    Text,
    Prepared,
}

/// A statement that reads `count` rows, from a key onwards.
#[derive(Clone, Copy)]
pub struct Read {
    sql: &'static str,
    count: usize,
    passed: Passed,
}

impl Read {
    pub fn point(passed: Passed) -> Self {
        Self { sql: POINT, count: 1, passed }
    }

    pub async fn pgweir(self, builder: pgweir::Builder) -> Result<Contestant> {
        let Self { sql, count, passed } = self;
        let pool = builder.build()?;
        Ok(match passed {
            Text => each_key!("pgweir", pool, |pool, key| check_items!(key, count, pool.query(sql, &[&key]).await?)),
            Prepared => each_key!("pgweir", (pool.prepare(sql).await?, pool), |(statement, pool), key| {
                check_items!(key, count, pool.query(&statement, &[&key]).await?)
            }),
        })
    }

    fn deadpool(self, at: &Address, setup: Setup) -> Result<Contestant> {
        Ok(each_key!(setup.name(), at.deadpool(setup)?, |pool, key| {
            let client = pool.get().await?;
            let rows = match self.passed {
                Text => client.query(self.sql, &[&key]).await?,
                Prepared => client.query(&client.prepare_cached(self.sql).await?, &[&key]).await?,
            };
            drop(client);
            check_items!(key, self.count, rows)
        }))
    }

    /// If its caller names each parameter's type, tokio-postgres too sends text in one round trip.
    fn deadpool_typed(self, at: &Address) -> Result<Contestant> {
        Ok(each_key!("deadpool query_typed", at.deadpool(Setup::Default)?, |pool, key| {
            let rows = pool.get().await?.query_typed(self.sql, &[(&key, Type::INT4)]).await?;
            check_items!(key, self.count, rows)
        }))
    }

    /// bb8 has no statement cache, so this is its fastest way in every row.
    async fn bb8(self, at: &Address) -> Result<Contestant> {
        Ok(each_key!("bb8 query_typed", at.bb8().await?, |pool, key| {
            let rows = pool.get().await?.query_typed(self.sql, &[(&key, Type::INT4)]).await?;
            check_items!(key, self.count, rows)
        }))
    }

    async fn sqlx(self, at: &Address) -> Result<Contestant> {
        Ok(each_key!("sqlx", at.sqlx().await?, |pool, key| {
            let query = sqlx::query(self.sql).persistent(self.passed == Prepared);
            check_items!(key, self.count, query.bind(key).fetch_all(&pool).await?)
        }))
    }

    async fn everyone(self, at: &Address, ours: Contestant) -> Result<Vec<Contestant>> {
        Ok(vec![ours, self.deadpool(at, Setup::Default)?, self.bb8(at).await?, self.sqlx(at).await?])
    }
}

pub async fn as_text(at: &Address) -> Result<Vec<Contestant>> {
    let read = Read::point(Text);
    let mut contestants = read.everyone(at, read.pgweir(at.pgweir()).await?).await?;
    contestants.extend([read.deadpool(at, Setup::Safest)?, read.deadpool_typed(at)?]);
    Ok(contestants)
}

/// pgweir on its defaults, against deadpool alone.
pub async fn against(at: &Address, passed: Passed, setup: Setup) -> Result<Vec<Contestant>> {
    let read = Read::point(passed);
    let mut contestants = vec![read.pgweir(at.pgweir()).await?, read.deadpool(at, setup)?];
    if passed == Text {
        contestants.push(read.deadpool_typed(at)?);
    }
    Ok(contestants)
}

/// tokio-postgres prepares plain text in one transaction and runs it in the next, which a pooler may
/// send to another backend. So only `query_typed` works here.
pub async fn through_pooler(field: &Field, options: &Options) -> Result<Vec<Record>> {
    let pgbouncer = PgBouncer::start(&field.server, &[("default_pool_size", &POOL_SIZE.to_string())])?;
    let (at, read) = (Address::plain(&field.server, pgbouncer.address()), Read::point(Text));
    let mut unreset = read.pgweir(at.pgweir().reset_session(false)).await?;
    unreset.name = "pgweir, not resetting";
    let contestants = [read.pgweir(at.pgweir()).await?, read.deadpool_typed(&at)?, unreset];
    race(&contestants, tasks(64), options.rounds.into(), options.turn).await
}

pub async fn prepared(at: &Address, reset_session: bool) -> Result<Vec<Contestant>> {
    let read = Read::point(Prepared);
    read.everyone(at, read.pgweir(at.pgweir().reset_session(reset_session)).await?).await
}

pub async fn thousand_rows(at: &Address) -> Result<Vec<Contestant>> {
    let read = Read { sql: THOUSAND, count: 1_000, passed: Prepared };
    read.everyone(at, read.pgweir(at.pgweir()).await?).await
}

/// The reset drops the function's plans, so this is where it costs most. A prepared call keeps them.
pub async fn function(at: &Address) -> Result<Vec<Contestant>> {
    let call = Read { sql: FUNCTION, count: 1, passed: Text };
    let mut prepared = Read { passed: Prepared, ..call }.pgweir(at.pgweir()).await?;
    prepared.name = "pgweir, prepared";
    let ours = call.pgweir(at.pgweir()).await?;
    Ok(vec![
        ours,
        call.deadpool(at, Setup::Default)?,
        call.deadpool_typed(at)?,
        call.deadpool(at, Setup::Clean)?,
        prepared,
    ])
}

/// A write cannot be taken back, so pgweir asks for its parameters' types first, as deadpool does.
pub async fn lone_insert(at: &Address) -> Result<Vec<Contestant>> {
    let one_row = |count| if count == 1 { Ok(()) } else { Err(anyhow::anyhow!("a wrong number of rows")) };
    let deadpool = |setup: Setup| {
        anyhow::Ok(each_key!(setup.name(), at.deadpool(setup)?, |pool, key| {
            one_row(pool.get().await?.execute(INSERT, &[&key, &"viewed"]).await?)?
        }))
    };
    Ok(vec![
        each_key!("pgweir", at.pgweir().build()?, |pool, key| one_row(
            pool.execute(INSERT, &[&key, &"viewed"]).await?
        )?),
        deadpool(Setup::Default)?,
        deadpool(Setup::Clean)?,
        each_key!("deadpool query_typed", at.deadpool(Setup::Default)?, |pool, key| {
            one_row(pool.get().await?.execute_typed(INSERT, &[(&key, Type::INT4), (&"viewed", Type::TEXT)]).await?)?
        }),
    ])
}

pub async fn transaction(at: &Address, passed: Passed) -> Result<Vec<Contestant>> {
    macro_rules! contestant {
        ($name:literal, $pool:expr, $acquire:ident, |$open:pat_param, $key:ident| $update:expr) => {
            each_key!($name, $pool, |pool, $key| {
                let mut held = pool.$acquire().await?;
                let $open = held.transaction().await?;
                let (updated, open) = $update;
                ensure!(updated == 1, "a wrong number of rows");
                open.commit().await?
            })
        };
    }
    macro_rules! update {
        ($open:ident, $key:ident) => {
            match passed {
                Text => $open.execute(UPDATE, &[&$key]).await?,
                Prepared => {
                    let statement = $open.prepare_cached(UPDATE).await?;
                    $open.execute(&statement, &[&$key]).await?
                }
            }
        };
    }
    Ok(vec![
        contestant!("pgweir", at.pgweir().build()?, acquire, |mut open, key| (update!(open, key), open)),
        contestant!("deadpool", at.deadpool(Setup::Default)?, get, |open, key| (update!(open, key), open)),
        contestant!("bb8 query_typed", at.bb8().await?, get, |open, key| {
            (open.execute_typed(UPDATE, &[(&key, Type::INT4)]).await?, open)
        }),
        each_key!("sqlx", at.sqlx().await?, |pool, key| {
            let mut open = pool.begin().await?;
            let updated = sqlx::query(UPDATE).persistent(passed == Prepared).bind(key).execute(&mut *open).await?;
            ensure!(updated.rows_affected() == 1, "a wrong number of rows");
            open.commit().await?
        }),
    ])
}

async fn pgweir_batched(at: &Address) -> Result<Contestant> {
    let pool = at.pgweir().build()?;
    Ok(each_key!("pgweir", (pool.prepare(POINT).await?, pool), |(point, pool), key| {
        check_items!(key, 1, pool.batched().query(&point, &[&key]).await?)
    }))
}

pub async fn batched(at: &Address) -> Result<Vec<Contestant>> {
    Read::point(Prepared).everyone(at, pgweir_batched(at).await?).await
}

/// Neither of these keeps one caller from writing, or from changing another's session.
pub async fn against_pipelining(at: &Address) -> Result<Vec<Contestant>> {
    use xitca_postgres::Execute;

    let mut clients = Vec::new();
    for _ in 0..POOL_SIZE {
        let client = at.tokio_postgres().await?;
        clients.push((client.prepare(POINT).await?, client));
    }
    let shared = each_key!("tokio-postgres", Arc::new(clients), |clients, key| {
        let (statement, client) = &clients[key as usize % POOL_SIZE];
        check_items!(key, 1, client.query(statement, &[&key]).await?)
    });
    let xitca = each_key!("xitca-postgres", at.xitca().await?, |pool, key| {
        let statement = xitca_postgres::Statement::named(POINT, &[xitca_postgres::types::Type::INT4]);
        let mut rows = statement.bind([key]).query(&*pool).await?;
        let row = rows.try_next().await?.context("no row")?;
        check_item(key, item!(row))?;
        ensure!(rows.try_next().await?.is_none(), "a wrong number of rows")
    });
    Ok(vec![pgweir_batched(at).await?, shared, xitca])
}
