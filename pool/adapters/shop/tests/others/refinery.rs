//! refinery's migrations on a lease. Copy `Migrator` and its three impls.

use pgweir::{Error, Lease};
use refinery_core::traits::r#async::{AsyncQuery, AsyncTransaction};
use refinery_core::{AsyncMigrate, Migration, Runner};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::support::pool;

struct Migrator(Lease);

impl AsyncMigrate for Migrator {}

impl AsyncTransaction for Migrator {
    type Error = Error;

    async fn execute<'a, T: Iterator<Item = &'a str> + Send + 'a>(&'a mut self, scripts: T) -> Result<usize, Error> {
        let (mut transaction, scripts) = (self.0.transaction().await?, Vec::from_iter(scripts));
        for script in &scripts {
            transaction.batch_execute(script).await?;
        }
        transaction.commit().await.map(|()| scripts.len())
    }
}

impl AsyncQuery<Vec<Migration>> for Migrator {
    async fn query(&mut self, sql: &str) -> Result<Vec<Migration>, Error> {
        let read = |(version, name, time, checksum): (i32, String, String, String)| {
            let time = OffsetDateTime::parse(&time, &Rfc3339).map_err(Error::other)?;
            Ok(Migration::applied(version, name, time, checksum.parse().map_err(Error::other)?))
        };
        self.0.query_as(sql, &[]).await?.into_iter().map(read).collect()
    }
}

#[tokio::test]
async fn each_migration_runs_once_and_one_that_fails_leaves_nothing() {
    let pool = pool(1).await;
    let migrations = [
        Migration::unapplied("V1__notes", "create table notes (body text); insert into notes values ('a')").unwrap(),
        Migration::unapplied("V2__broken", "insert into notes values ('b'); select nonsense").unwrap(),
    ];
    let migrate = async |runner: Runner| {
        let report = runner.run_async(&mut Migrator(pool.acquire().await?)).await?;
        anyhow::Ok(report.applied_migrations().len())
    };
    assert_eq!(migrate(Runner::new(&migrations[..1])).await.unwrap(), 1);
    assert_eq!(migrate(Runner::new(&migrations[..1])).await.unwrap(), 0);
    assert!(migrate(Runner::new(&migrations)).await.unwrap_err().to_string().contains("nonsense"));
    assert_eq!(pool.query_as::<(String,)>("select * from notes", &[]).await.unwrap(), [("a".into(),)]);
}
