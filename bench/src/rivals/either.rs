//! Sets up pgweir or deadpool from the same settings.

use std::fmt;

use anyhow::Result;
use deadpool_postgres::{Manager, Runtime};
use pgweir_server::Settings;

use crate::database::{self, Database};
use crate::harness::{Run, Schedule, Service};
use crate::pools::Subject;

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
        let pool: Box<dyn Subject> = match self {
            Self::Pgweir => Box::new(settings.apply_to(database::builder(url, database.settings())).build()?),
            Self::Deadpool => {
                let mut config: tokio_postgres::Config = url.parse()?;
                config.application_name(database.schema());
                let builder = deadpool_postgres::Pool::builder(Manager::new(config, tokio_postgres::NoTls));
                let builder = builder.max_size(settings.pool).wait_timeout(settings.acquire_timeout.0);
                Box::new(builder.runtime(Runtime::Tokio1).build()?)
            }
        };
        Ok(Service::new(pool, warm, settings).await?.run(name, schedule).await)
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
