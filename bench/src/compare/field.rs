//! The server, its data, and each client set up the way that is fastest for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bb8_postgres::PostgresConnectionManager;
use pgweir_rig::{Authority, Postgres, Proxy};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sqlx::postgres::PgPoolOptions;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio_postgres::NoTls;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::race::KEYS;
use crate::pools::deadpool::Setup;

pub const POOL_SIZE: usize = 5;

pub const POINT: &str = "select id, name, price, stocked from items where id = $1";
pub const THOUSAND: &str = "select id, name, price, stocked from items where id >= $1 and id < $1 + 1000 order by id";
pub const FUNCTION: &str = "select id, name, price, stocked from checked_item($1)";
pub const INSERT: &str = "insert into events values ($1, $2)";
pub const UPDATE: &str = "update counters set count = count + 1 where id = $1";

/// One way to reach the server.
#[derive(Clone)]
pub struct Address {
    our_url: String,
    /// tokio-postgres reads no root file. Its connector checks the certificate.
    their_url: String,
    tls: Option<MakeRustlsConnect>,
}

pub struct Field {
    pub server: Postgres,
    pub near: Address,
    /// The same server, a millisecond away.
    pub far: Address,
    /// The same server on loopback, over verified TLS.
    pub secure: Address,
    _kept: (Proxy, NamedTempFile),
}

impl Field {
    pub async fn prepare() -> Result<Self> {
        let (authority, root) = (Authority::new("compare")?, NamedTempFile::new()?);
        std::fs::write(&root, authority.certificate())?;
        let server = Postgres::builder().setting("max_connections", 600).setting("autovacuum", "off");
        let server = server.tls(&authority.issue("server", &["127.0.0.1"])?);
        let server = spawn_blocking(|| server.start()).await??;
        let proxy = Proxy::start(server.address()).await?;
        proxy.set_latency(Duration::from_millis(1));
        let [near, far] = [server.address(), proxy.address()].map(|address| Address::plain(&server, address));
        let secure = Address {
            our_url: format!("{}?sslmode=verify-full&sslrootcert={}", server.url(), root.path().display()),
            their_url: format!("{}?sslmode=require", server.url()),
            tls: Some(tls_connector(&authority)?),
        };

        let mut connection = near.pgweir().connect().await?;
        let create = format!(
            "create table items (id int4 primary key, name text, price float8, stocked bool);
             insert into items select n, 'item ' || n, n / 4.0, n % 2 = 0 from generate_series(1, {KEYS} + 1000) n;
             create table counters (id int4 primary key, count int8) with (fillfactor = 50);
             insert into counters select n, 0 from generate_series(1, {KEYS}) n;
             create table events (item int4, note text);
             create function checked_item(key int4) returns items language plpgsql as $$
               declare item items; counted int8; next_price float8;
               begin
                 select * into strict item from items where id = key;
                 select count into strict counted from counters where id = key;
                 select price into strict next_price from items where id = key + 1;
                 return item;
               end $$"
        );
        connection.batch_execute(&create).await?;
        connection.batch_execute("vacuum (freeze, analyze)").await?;
        Ok(Self { server, near, far, secure, _kept: (proxy, root) })
    }
}

/// The peers get the same cryptography as pgweir.
fn tls_connector(authority: &Authority) -> Result<MakeRustlsConnect> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.certificate().as_bytes())?)?;
    #[allow(deprecated, reason = "nothing else names the provider for one configuration")]
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

/// A contestant that does `$work` once for each key, with its own copy of `$state`.
macro_rules! each_key {
    ($name:expr, $state:expr, |$own:pat_param, $key:pat_param| $work:expr) => {
        Contestant::new($name, $state, move |$own, mut meter| async move {
            while let Some($key) = meter.next() {
                $work;
            }
            Ok(())
        })
    };
}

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

pub(super) use {check_items, each_key, item};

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
    pub fn plain(server: &Postgres, address: SocketAddr) -> Self {
        let url = server.url_via(address) + "?sslmode=disable";
        Self { our_url: url.clone(), their_url: url, tls: None }
    }

    pub fn pgweir(&self) -> pgweir::Builder {
        pgweir::Pool::builder(&self.our_url).ignore_environment().max_size(POOL_SIZE)
    }

    pub fn deadpool(&self, setup: Setup) -> Result<deadpool_postgres::Pool> {
        self.deadpool_of(POOL_SIZE, setup)
    }

    pub fn deadpool_of(&self, size: usize, setup: Setup) -> Result<deadpool_postgres::Pool> {
        setup.pool(&self.their_url, size, self.tls.clone())
    }

    /// By default bb8 and sqlx ping before each borrow, which would cost them a round trip.
    pub async fn bb8(&self) -> Result<bb8::Pool<PostgresConnectionManager<NoTls>>> {
        let builder = bb8::Pool::builder().max_size(POOL_SIZE as u32).test_on_check_out(false);
        Ok(builder.build(PostgresConnectionManager::new(self.their_url.parse()?, NoTls)).await?)
    }

    pub async fn sqlx(&self) -> Result<sqlx::PgPool> {
        let options = PgPoolOptions::new().max_connections(POOL_SIZE as u32);
        Ok(options.test_before_acquire(false).connect(&self.their_url).await?)
    }

    /// It opens a connection only when all are borrowed, so they are all borrowed once.
    pub async fn xitca(&self) -> Result<Arc<xitca_postgres::pool::Pool>> {
        let pool = xitca_postgres::pool::Pool::builder(self.their_url.as_str()).capacity(POOL_SIZE).build()?;
        futures_util::future::try_join_all((0..POOL_SIZE).map(|_| pool.get())).await?;
        Ok(Arc::new(pool))
    }

    pub async fn tokio_postgres(&self) -> Result<tokio_postgres::Client> {
        let url = &self.their_url;
        let opened = match self.tls.clone() {
            Some(tls) => tokio_postgres::connect(url, tls).await.map(|(client, driver)| (client, tokio::spawn(driver))),
            None => tokio_postgres::connect(url, NoTls).await.map(|(client, driver)| (client, tokio::spawn(driver))),
        };
        Ok(opened?.0)
    }
}
