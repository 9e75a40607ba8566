//! The other pools, each given its SQL as text, as pgweir is.

use std::rc::Rc;

use bb8_postgres::PostgresConnectionManager;
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, Row as _};
use tokio_postgres::{Client, NoTls};

use super::subject::{Answer, Contender, PoolError, Session, Subject};
use crate::deadpool::Setup;

pub(super) const PEERS: [Contender; 4] = [
    Contender {
        name: Setup::Default.name(),
        settings: "defaults",
        open: |url, size| Ok(Rc::new(Setup::Default.pool(url, size, None)?)),
    },
    Contender {
        name: Setup::Safest.name(),
        settings: "RecyclingMethod::Clean, with timeouts of 5 s to wait or connect and 250 ms to recycle",
        open: |url, size| Ok(Rc::new(Setup::Safest.pool(url, size, None)?)),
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

impl Subject for deadpool_postgres::Pool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(Driver::Deadpool(Box::new(self.get().await.map_err(PoolError::of)?))) as _) })
    }

    fn total_and_idle(&self) -> (usize, usize) {
        let status = self.status();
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
    Deadpool(Box<deadpool_postgres::Object>),
    Bb8(Box<bb8::PooledConnection<'static, PostgresConnectionManager<NoTls>>>),
}

impl Driver {
    fn client(&self) -> &Client {
        match self {
            Driver::Deadpool(object) => object,
            Driver::Bb8(connection) => connection,
        }
    }

    async fn last_column(&self, sql: &str) -> Result<String, tokio_postgres::Error> {
        let row = self.client().query_one(sql, &[]).await?;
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
