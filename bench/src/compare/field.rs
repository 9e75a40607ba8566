//! The server, its data, and each client set up the way that is fastest for it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use pgweir_rig::{Authority, Postgres, Proxy};
use sqlx::postgres::PgPoolOptions;
use tokio::task::spawn_blocking;
use tokio_postgres::NoTls;

use super::race::KEYS;

pub const POOL_SIZE: usize = 5;

pub type Bb8 = bb8::Pool<PostgresConnectionManager<NoTls>>;

/// A connection string with TLS off.
#[derive(Clone)]
pub struct Address(pub String);

/// Whether a pool checks a connection with a round trip before lending it, as bb8 and sqlx do by default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pings {
    Default,
    Off,
}

pub struct Field {
    pub server: Postgres,
    pub authority: Authority,
    pub near: Address,
    /// The same server, a millisecond away.
    pub far: Address,
    _proxy: Proxy,
}

impl Field {
    pub async fn prepare() -> Result<Self> {
        let authority = Authority::new("compare")?;
        let server = Postgres::builder().setting("max_connections", 600).setting("autovacuum", "off");
        let server = server.tls(&authority.issue("server", &["127.0.0.1"])?);
        let server = spawn_blocking(|| server.start()).await??;
        let proxy = Proxy::start(server.address()).await?;
        proxy.set_latency(Duration::from_millis(1));
        let [near, far] = [server.address(), proxy.address()].map(|address| {
            Address(format!("postgres://postgres:{}@{address}/postgres?sslmode=disable", server.password()))
        });

        let mut connection = near.pgweir().connect().await?;
        let create = format!(
            "create table items (id int4 primary key, name text, price float8, stocked bool);
             insert into items select n, 'item ' || n, n / 4.0, n % 2 = 0 from generate_series(1, {KEYS} + 1000) n;
             create table counters (id int4 primary key, count int8) with (fillfactor = 50);
             insert into counters select n, 0 from generate_series(1, {KEYS}) n"
        );
        connection.batch_execute(&create).await?;
        connection.batch_execute("vacuum (freeze, analyze)").await?;
        Ok(Self { server, authority, near, far, _proxy: proxy })
    }
}

/// Checks a decoded row of `items` against the key that it was asked for by.
#[inline]
pub fn check_item(key: i32, (id, name, price, stocked): (i32, &str, f64, bool)) -> Result<()> {
    let named = name.strip_prefix("item ").and_then(|number| number.parse().ok());
    ensure!(
        id == key && named == Some(key) && price * 4.0 == f64::from(key) && stocked == (key % 2 == 0),
        "a wrong row"
    );
    Ok(())
}

impl Address {
    pub fn pgweir(&self) -> pgweir::Builder {
        pgweir::Pool::builder(&self.0).ignore_environment().max_size(POOL_SIZE)
    }

    pub fn deadpool(&self, recycling_method: RecyclingMethod) -> Result<deadpool_postgres::Pool> {
        let manager = Manager::from_config(self.0.parse()?, NoTls, ManagerConfig { recycling_method });
        Ok(deadpool_postgres::Pool::builder(manager).max_size(POOL_SIZE).build()?)
    }

    pub async fn bb8(&self, pings: Pings) -> Result<Bb8> {
        let builder = bb8::Pool::builder().max_size(POOL_SIZE as u32).test_on_check_out(pings == Pings::Default);
        Ok(builder.build(PostgresConnectionManager::new(self.0.parse()?, NoTls)).await?)
    }

    pub async fn sqlx(&self, pings: Pings) -> Result<sqlx::PgPool> {
        let options = PgPoolOptions::new().max_connections(POOL_SIZE as u32);
        Ok(options.test_before_acquire(pings == Pings::Default).connect(&self.0).await?)
    }

    /// It opens a connection only when all are borrowed, so they are all borrowed once.
    pub async fn xitca(&self) -> Result<Arc<xitca_postgres::pool::Pool>> {
        let pool = xitca_postgres::pool::Pool::builder(self.0.as_str()).capacity(POOL_SIZE).build()?;
        futures_util::future::try_join_all((0..POOL_SIZE).map(|_| pool.get())).await?;
        Ok(Arc::new(pool))
    }

    pub async fn tokio_postgres(&self) -> Result<tokio_postgres::Client> {
        let (client, connection) = tokio_postgres::connect(&self.0, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}
