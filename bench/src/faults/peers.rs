//! The other pools, each used as its own documentation shows.

use std::rc::Rc;
use std::time::Duration;

use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, PoolBuilder, RecyclingMethod, Runtime};
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, Row as _};
use tokio_postgres::{Client, NoTls};

use super::subject::{Answer, Contender, PoolError, Session, Subject};

pub(super) const PEERS: [Contender; 4] = [
    Contender {
        name: "deadpool",
        settings: "defaults, with prepare_cached as in its README",
        open: |url, size| {
            let pool = deadpool(url, RecyclingMethod::default())?.max_size(size).build()?;
            Ok(Rc::new(Deadpool { pool, caches: true }))
        },
    },
    Contender {
        name: "deadpool safest",
        settings: "RecyclingMethod::Clean, no statement cache, timeouts of 5 s to wait or connect and 250 ms to recycle",
        open: |url, size| {
            let pool = deadpool(url, RecyclingMethod::Clean)?.max_size(size).runtime(Runtime::Tokio1);
            let pool = pool.wait_timeout(Some(Duration::from_secs(5))).create_timeout(Some(Duration::from_secs(5)));
            let pool = pool.recycle_timeout(Some(Duration::from_millis(250))).build()?;
            Ok(Rc::new(Deadpool { pool, caches: false }))
        },
    },
    Contender {
        name: "bb8",
        settings: "defaults",
        open: |url, size| {
            let manager = PostgresConnectionManager::new(url.parse()?, NoTls);
            Ok(Rc::new(bb8::Pool::builder().max_size(size.try_into()?).build_unchecked(manager)))
        },
    },
    Contender {
        name: "sqlx",
        settings: "defaults",
        open: |url, size| Ok(Rc::new(PgPoolOptions::new().max_connections(size.try_into()?).connect_lazy(url)?)),
    },
];

fn deadpool(url: &str, recycling_method: RecyclingMethod) -> anyhow::Result<PoolBuilder> {
    Ok(deadpool_postgres::Pool::builder(Manager::from_config(url.parse()?, NoTls, ManagerConfig { recycling_method })))
}

struct Deadpool {
    pool: deadpool_postgres::Pool,
    caches: bool,
}

impl Subject for Deadpool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async {
            let object = self.pool.get().await.map_err(PoolError::of)?;
            Ok(Box::new(if self.caches { Driver::Caching(object) } else { Driver::Deadpool(object) }) as _)
        })
    }

    fn total_and_idle(&self) -> (usize, usize) {
        let status = self.pool.status();
        (status.size, status.available)
    }
}

impl Subject for bb8::Pool<PostgresConnectionManager<NoTls>> {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(Driver::Bb8(Box::new(self.get_owned().await.map_err(PoolError::of)?))) as _) })
    }

    fn total_and_idle(&self) -> (usize, usize) {
        let state = self.state();
        (state.connections as usize, state.idle_connections as usize)
    }
}

/// A tokio-postgres client, from one pool or another.
enum Driver {
    Caching(deadpool_postgres::Object),
    Deadpool(deadpool_postgres::Object),
    Bb8(Box<bb8::PooledConnection<'static, PostgresConnectionManager<NoTls>>>),
}

impl Driver {
    fn client(&self) -> &Client {
        match self {
            Driver::Caching(object) | Driver::Deadpool(object) => object,
            Driver::Bb8(connection) => connection,
        }
    }

    async fn last_column(&self, sql: &str) -> Result<String, tokio_postgres::Error> {
        let row = match self {
            Driver::Caching(object) => object.query_one(&object.prepare_cached(sql).await?, &[]).await?,
            _ => self.client().query_one(sql, &[]).await?,
        };
        row.try_get(row.len() - 1)
    }
}

impl Session for Driver {
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()> {
        Box::pin(async move { self.client().batch_execute(sql).await.map_err(PoolError::of) })
    }

    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move { self.last_column(sql).await.map_err(PoolError::of) })
    }
}

impl Subject for sqlx::PgPool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(sqlx::PgPool::acquire(self).await.map_err(PoolError::of)?) as _) })
    }

    fn total_and_idle(&self) -> (usize, usize) {
        (self.size() as usize, self.num_idle())
    }
}

impl Session for sqlx::pool::PoolConnection<sqlx::Postgres> {
    fn script<'a>(&'a mut self, sql: &'a str) -> Answer<'a, ()> {
        Box::pin(async move {
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **self).await.map(drop).map_err(PoolError::of)
        })
    }

    fn query<'a>(&'a mut self, sql: &'a str) -> Answer<'a, String> {
        Box::pin(async move {
            let row = sqlx::query(AssertSqlSafe(sql)).fetch_one(&mut **self).await;
            row.and_then(|row: PgRow| row.try_get(row.len() - 1)).map_err(PoolError::of)
        })
    }
}
