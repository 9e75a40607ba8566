//! The database for one run: a private server, or a schema of our own on the user's.
//!
//! Dropping it leaves nothing behind. On the user's server that means our schema and our backends,
//! which are known by their application name, and nothing else.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pgweir::{Builder, Connection, Pool};
use pgweir_rig::Postgres;
use tokio::task::spawn_blocking;

const CLEAN_UP_LIMIT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 2_000;
/// PostgreSQL's own default, on top of what is asked for.
const SPARE_CONNECTIONS: usize = 100;

/// The least that is left under the server's limit, the role's and the database's, counting the connection that asks.
const FREE_SLOTS: &str = "
    select 1 + least(
        current_setting('max_connections')::int8 - current_setting('superuser_reserved_connections')::int8
            - coalesce(current_setting('reserved_connections', true)::int8, 0)
            - (select sum(numbackends)::int8 from pg_stat_database),
        (select rolconnlimit - (select count(*) from pg_stat_activity where usename = rolname)
            from pg_roles where rolname = session_user and rolconnlimit >= 0 and not rolsuper),
        (select datconnlimit - (select count(*) from pg_stat_activity where datid = pg_database.oid)
            from pg_database where datname = current_database() and datconnlimit >= 0))";

/// Which server to use.
#[derive(clap::Args, Clone, Default)]
pub struct DatabaseOptions {
    /// Use this server, in a schema of the lab's own. DATABASE_URL and PG* are never read
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
}

/// A server with an empty schema to work in.
pub struct Database {
    url: String,
    schema: String,
    version: String,
    private: Option<Postgres>,
}

impl Database {
    /// Starts a private server, unless the options name another, and creates the schema.
    pub async fn open(options: &DatabaseOptions) -> Result<Self> {
        Self::with_room_for(0, options).await
    }

    /// The same for work that needs this many connections. A private server is given room for them, and
    /// the user's is refused if it has none, since its other clients would be locked out.
    pub async fn with_room_for(connections: usize, options: &DatabaseOptions) -> Result<Self> {
        let (url, private) = match &options.database_url {
            Some(url) => (url.trim().to_owned(), None),
            None => {
                ensure!(
                    connections <= MOST_CONNECTIONS,
                    "{connections} connections are too many: the lab's server takes {MOST_CONNECTIONS}"
                );
                let server = Postgres::builder().setting("max_connections", connections + SPARE_CONNECTIONS);
                let postgres = spawn_blocking(|| server.start()).await??;
                (postgres.url(), Some(postgres))
            }
        };
        let schema = format!("pgweir_lab_{:012x}", fastrand::u64(..1 << 48));
        let mut connection = builder(&url, settings(&schema)).connect().await.context("cannot use the database")?;
        let version: String = connection.query_one("select current_setting('server_version')", &[]).await?.get(0);
        let version = version.split(' ').next().unwrap_or_default().to_owned();
        let free: i64 = connection.query_one(FREE_SLOTS, &[]).await?.get(0);
        ensure!(
            connections as i64 <= free,
            "this needs {connections} connections, and the server has {free} free connection slots; ask for a smaller \
             pool"
        );
        // Built first, so that Ctrl-C in the middle of the statement still drops the schema.
        let database = Self { url, schema, version, private };
        let create = format!("create schema {}", database.schema);
        connection.batch_execute(&create).await.context("cannot create a schema for the lab to work in")?;
        Ok(database)
    }

    /// The connection string, which may hold a password. Other clients must also apply [`settings`](Self::settings).
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The schema's name, which needs no quoting.
    pub fn schema(&self) -> &str {
        &self.schema
    }

    /// The session settings that put a connection in the schema and mark its backend as ours.
    pub fn settings(&self) -> [(&'static str, String); 2] {
        settings(&self.schema)
    }

    /// The server's version, such as `15.8`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The server, if this run started it. No other may be restarted.
    pub fn private(&self) -> Option<&Postgres> {
        self.private.as_ref()
    }

    /// A pool builder with the URL and the settings applied.
    pub fn pool(&self) -> Builder {
        builder(&self.url, self.settings())
    }

    /// One connection outside any pool, for setting up and looking on.
    pub async fn connect(&self) -> Result<Connection> {
        Ok(self.pool().connect().await?)
    }

    async fn clean_up(&self) -> Result<()> {
        let mut connection = self.connect().await?;
        let end_ours = "select pg_terminate_backend(pid) from pg_stat_activity \
                        where application_name = $1 and pid <> pg_backend_pid()";
        connection.execute(end_ours, &[&self.schema]).await?;
        Ok(connection.batch_execute(&format!("drop schema if exists {} cascade", self.schema)).await?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.private.is_some() {
            return;
        }
        // A thread and a runtime of its own, since the caller's runtime may be shutting down.
        let clean_up = || -> Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { tokio::time::timeout(CLEAN_UP_LIMIT, self.clean_up()).await? })
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(clean_up).join()) {
            eprintln!("warning: could not drop the schema {}: {error:#}", self.schema);
        }
    }
}

fn settings(schema: &str) -> [(&'static str, String); 2] {
    [("search_path", schema.to_owned()), ("application_name", schema.to_owned())]
}

/// A pool builder with these session settings, which takes nothing from the environment.
pub fn builder(url: &str, settings: impl IntoIterator<Item = (impl Into<String>, String)>) -> Builder {
    let builder = Pool::builder(url).ignore_environment();
    settings.into_iter().fold(builder, |builder, (name, value)| builder.setting(name, value))
}
