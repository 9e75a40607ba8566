//! The other pools, each given its SQL as text, as pgweir is.

use bb8_postgres::PostgresConnectionManager;
use pgweir_server::Gauges;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row as _};
use tokio_postgres::{Client, NoTls};

use super::{Answer, PoolError, Session, Subject};

fn gauges(total: usize, idle: usize, waiting: usize) -> Gauges {
    Gauges { active: total.saturating_sub(idle), idle, total, waiting, ..Gauges::default() }
}

impl Subject for deadpool_postgres::Pool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(Driver::Deadpool(Box::new(self.get().await.map_err(PoolError::of)?))) as _) })
    }

    fn gauges(&self) -> Gauges {
        let status = self.status();
        gauges(status.size, status.available, status.waiting)
    }
}

impl Subject for bb8::Pool<PostgresConnectionManager<NoTls>> {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(Driver::Bb8(Box::new(self.get_owned().await.map_err(PoolError::of)?))) as _) })
    }

    fn gauges(&self) -> Gauges {
        let state = self.state();
        gauges(state.connections as usize, state.idle_connections as usize, state.statistics.pending_gets() as usize)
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

    fn execute<'a>(&'a mut self, sql: &'a str, number: f64) -> Answer<'a, ()> {
        Box::pin(async move { self.client().execute(sql, &[&number]).await.map(drop).map_err(PoolError::of) })
    }
}

impl Subject for sqlx::PgPool {
    fn acquire(&self) -> Answer<'_, Box<dyn Session>> {
        Box::pin(async { Ok(Box::new(sqlx::PgPool::acquire(self).await.map_err(PoolError::of)?) as _) })
    }

    /// It does not count its waiters.
    fn gauges(&self) -> Gauges {
        gauges(self.size() as usize, self.num_idle(), 0)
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

    fn execute<'a>(&'a mut self, sql: &'a str, number: f64) -> Answer<'a, ()> {
        Box::pin(async move {
            sqlx::query(AssertSqlSafe(sql)).bind(number).execute(&mut **self).await.map(drop).map_err(PoolError::of)
        })
    }
}
