//! Sets up pgweir or deadpool from the same settings.

use std::fmt;

use anyhow::Result;
use deadpool_postgres::{Manager, Runtime};
use pgweir::types::ToSql;
use pgweir_server::{Gauges, Settings};

use crate::database::{self, Database};
use crate::harness::{Rival, Run, Schedule, Service};

#[derive(Clone, Copy)]
pub(super) enum Contestant {
    Pgweir,
    Deadpool,
}

impl Contestant {
    pub const BOTH: [Self; 2] = [Self::Pgweir, Self::Deadpool];

    /// Runs the schedule on a new pool that has `warm` connections open.
    pub async fn run(
        self,
        name: String,
        database: &Database,
        url: &str,
        warm: usize,
        settings: Settings,
        schedule: &Schedule,
    ) -> Result<Run> {
        Ok(match self {
            Self::Pgweir => {
                let pool = settings.apply_to(database::builder(url, database.settings())).build()?;
                Service::new(pool, warm, settings).await?.run(name, schedule).await
            }
            Self::Deadpool => {
                let mut config: tokio_postgres::Config = url.parse()?;
                config.application_name(database.schema());
                let builder = deadpool_postgres::Pool::builder(Manager::new(config, tokio_postgres::NoTls));
                let builder = builder.max_size(settings.pool).wait_timeout(settings.acquire_timeout.0);
                let pool = builder.runtime(Runtime::Tokio1).build()?;
                Service::new(pool, warm, settings).await?.run(name, schedule).await
            }
        })
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Pgweir => "pgweir",
            Self::Deadpool => "deadpool",
        })
    }
}

impl Rival for deadpool_postgres::Pool {
    type Lease = deadpool_postgres::Object;

    async fn acquire(&self) -> Result<Self::Lease> {
        Ok(self.get().await?)
    }

    async fn execute(client: &mut Self::Lease, sql: &str, parameter: &(dyn ToSql + Sync)) -> Result<()> {
        client.execute(sql, &[parameter]).await?;
        Ok(())
    }

    fn gauges(&self) -> Gauges {
        let status = self.status();
        let active = status.size.saturating_sub(status.available);
        Gauges { active, idle: status.available, total: status.size, waiting: status.waiting, ..Gauges::default() }
    }

    /// It has no leak detection.
    fn leak_reports(&self) -> u64 {
        0
    }
}
