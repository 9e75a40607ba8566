//! The two pools behind one interface, so that one handler serves both.

use std::fmt;

use anyhow::Result;
use deadpool_postgres::{Manager, Runtime};
use pgweir::types::ToSql;
use pgweir_server::{Gauges, Settings};

use crate::database::{self, Database};

#[derive(Clone, Copy)]
pub(super) enum Contestant {
    Pgweir,
    Deadpool,
}

impl Contestant {
    pub const BOTH: [Self; 2] = [Self::Pgweir, Self::Deadpool];
}

impl fmt::Display for Contestant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pgweir => "pgweir",
            Self::Deadpool => "deadpool",
        })
    }
}

pub(super) enum Pool {
    Pgweir(pgweir::Pool),
    Deadpool(deadpool_postgres::Pool),
}

pub(super) enum Lease {
    Pgweir(pgweir::Lease),
    Deadpool(Box<deadpool_postgres::Object>),
}

impl Pool {
    pub fn new(contestant: Contestant, database: &Database, url: &str, settings: &Settings) -> Result<Self> {
        Ok(match contestant {
            Contestant::Pgweir => Self::Pgweir(settings.apply_to(database::builder(url, database.settings())).build()?),
            Contestant::Deadpool => {
                let mut config: tokio_postgres::Config = url.parse()?;
                config.application_name(database.schema());
                let builder = deadpool_postgres::Pool::builder(Manager::new(config, tokio_postgres::NoTls));
                let builder = builder.max_size(settings.pool).wait_timeout(settings.acquire_timeout.0);
                Self::Deadpool(builder.runtime(Runtime::Tokio1).build()?)
            }
        })
    }

    pub async fn acquire(&self) -> Result<Lease> {
        Ok(match self {
            Self::Pgweir(pool) => Lease::Pgweir(pool.acquire().await?),
            Self::Deadpool(pool) => Lease::Deadpool(Box::new(pool.get().await?)),
        })
    }

    /// Only the four that both pools can give are filled in.
    pub fn gauges(&self) -> Gauges {
        let (active, idle, total, waiting) = match self {
            Self::Pgweir(pool) => {
                let status = pool.status();
                (status.active, status.idle, status.total, status.waiting)
            }
            Self::Deadpool(pool) => {
                let status = pool.status();
                (status.size.saturating_sub(status.available), status.available, status.size, status.waiting)
            }
        };
        Gauges { active, idle, total, waiting, ..Gauges::default() }
    }
}

impl Lease {
    pub async fn execute(&mut self, sql: &str, parameter: &(dyn ToSql + Sync)) -> Result<()> {
        match self {
            Self::Pgweir(lease) => lease.execute(sql, &[parameter]).await?,
            Self::Deadpool(client) => client.execute(&client.prepare_cached(sql).await?, &[parameter]).await?,
        };
        Ok(())
    }
}
