//! One server for the whole binary, and a database on it for each test.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pgweir::types::FromSqlOwned;
use pgweir::{Builder, Client, Connection, Pool};
use pgweir_rig::{Postgres, Proxy};
use tokio::time::{Instant, sleep};
use tracing_subscriber::fmt::format::FmtSpan;

/// Long enough that only a hang reaches it, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

static SERVER: LazyLock<Postgres> = LazyLock::new(|| {
    let server = Postgres::builder().setting("max_connections", 300).setting("autovacuum", "off");
    server.start().expect("the tests need PostgreSQL")
});

pub struct Database {
    pub name: String,
    /// A connection outside any pool, to set things up and to see what the server sees.
    pub observer: Connection,
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Database {
    pub async fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut admin = Pool::builder(SERVER.url()).ignore_environment().connect().await.unwrap();
        admin.batch_execute(&format!("create database {name}")).await.unwrap();
        let observer = builder(&name, SERVER.address().port()).connect().await.unwrap();
        Self { name, observer }
    }

    pub async fn with(schema: &str) -> Self {
        let mut database = Self::new().await;
        database.run(schema).await;
        database
    }

    pub fn builder(&self) -> Builder {
        builder(&self.name, SERVER.address().port()).acquire_timeout(PATIENCE)
    }

    pub fn pool(&self, max_size: usize) -> Pool {
        self.builder().max_size(max_size).build().unwrap()
    }

    /// Makes a role that is no superuser, and logs in as it through a proxy. Its name is [`Self::user`].
    pub async fn proxied_as_user(&mut self) -> (Proxy, Builder) {
        let (proxy, user) = (Proxy::start(SERVER.address()).await.unwrap(), self.user());
        self.run(&format!("create role {user} login password 'open'")).await;
        let url = format!("postgres://{user}:open@{}/{}?sslmode=disable", proxy.address(), self.name);
        (proxy, Pool::builder(url).ignore_environment().acquire_timeout(PATIENCE))
    }

    /// A name for a role. Roles belong to the whole server, so each test needs its own.
    pub fn user(&self) -> String {
        format!("{}_user", self.name)
    }

    pub async fn proxied(&self) -> (Proxy, Builder) {
        let proxy = Proxy::start(SERVER.address()).await.unwrap();
        let builder = builder(&self.name, proxy.address().port()).acquire_timeout(PATIENCE);
        (proxy, builder)
    }

    pub async fn run(&mut self, sql: &str) {
        self.observer.batch_execute(sql).await.unwrap();
    }

    pub async fn value<T: FromSqlOwned>(&mut self, sql: &str) -> T {
        value(&mut self.observer, sql).await
    }

    /// The number of this database's other backends that meet a condition on `pg_stat_activity`.
    pub async fn backends(&mut self, condition: &str) -> usize {
        let sql = format!("select count(*) from {OTHERS} and ({condition})");
        self.value::<i64>(&sql).await as usize
    }

    pub async fn await_backends(&mut self, condition: &str, count: usize) {
        eventually(&format!("{count} backends where {condition}"), async || self.backends(condition).await == count)
            .await;
    }

    /// Blocks the thread, so that the runtime cannot notice the sockets closing.
    pub fn terminate_backends(&self) {
        let ours = format!("datname = '{}' and pid <> {}", self.name, self.observer.backend_pid());
        SERVER.terminate(&ours).unwrap();
    }

    /// Nobody waits, the gauges match the server's view, and the whole pool can be borrowed.
    pub async fn assert_whole(&mut self, pool: &Pool) {
        drop(borrow_all(pool).await);
        eventually("the gauges to match the server", async || {
            let status = pool.status();
            status.waiting == 0 && status.idle == status.total && self.backends("true").await == status.total
        })
        .await;
    }
}

const OTHERS: &str = "pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() and backend_type = 'client backend'";

fn builder(database: &str, port: u16) -> Builder {
    let password = SERVER.password();
    Pool::builder(format!("postgres://postgres:{password}@127.0.0.1:{port}/{database}?sslmode=disable"))
        .ignore_environment()
}

pub fn server() -> &'static Postgres {
    &SERVER
}

pub async fn value<T: FromSqlOwned>(mut client: impl Client, sql: &str) -> T {
    client.query_one(sql, &[]).await.unwrap().get(0)
}

/// Every connection of the pool, each shown to work.
pub async fn borrow_all(pool: &Pool) -> Vec<pgweir::Lease> {
    let mut leases = Vec::new();
    for _ in 0..pool.status().max_size {
        leases.push(pool.acquire().await.unwrap());
    }
    for lease in &mut leases {
        assert_eq!(value::<i32>(lease, "select 1").await, 1);
    }
    leases
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(millis(5)).await;
    }
}

/// What is logged on this thread, which is where a test's runtime runs everything.
pub struct Log {
    file: tempfile::NamedTempFile,
    _guard: tracing::subscriber::DefaultGuard,
}

impl Log {
    pub fn capture() -> Self {
        Self::start(FmtSpan::NONE)
    }

    /// The same, with a line for each span as it closes.
    pub fn capture_with_spans() -> Self {
        Self::start(FmtSpan::CLOSE)
    }

    /// With one subscriber in the process, `tracing` would cache other threads' lack of interest.
    pub fn keep_interest_open() {
        static SECOND: LazyLock<tracing::Dispatch> = LazyLock::new(|| tracing_subscriber::registry().into());
        LazyLock::force(&SECOND);
    }

    fn start(span_events: FmtSpan) -> Self {
        Self::keep_interest_open();
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::DEBUG);
        let subscriber = subscriber.with_span_events(span_events);
        let _guard = tracing::subscriber::set_default(subscriber.with_writer(file.reopen().unwrap()).finish());
        Self { file, _guard }
    }

    pub fn text(&self) -> String {
        std::fs::read_to_string(self.file.path()).unwrap()
    }
}
