//! A diesel-async connection on a pgweir lease. `docs/with-others.md` says how to move to it. Its transactions are
//! pgweir's, and any future here can be dropped at any point, as for [`pgweir::Connection`].

mod query;

use std::num::NonZeroU32;
use std::sync::Arc;

use diesel::connection::TransactionDepthChange::{DecreaseDepth, IncreaseDepth};
use diesel::connection::{CacheSize, DynInstrumentation, Instrumentation, InstrumentationEvent as Event};
use diesel::{ConnectionError, QueryResult, connection::TransactionManagerStatus, result::Error};
use diesel_async::{AsyncConnection, TransactionManager};
use futures_util::FutureExt;
use pgweir::{IsolationLevel, Lease, Pool};
use query::{Guard, convert};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Takes the place of `AsyncPgConnection`. Dropping it gives the connection back.
pub struct Connection {
    /// The lease, then any open transaction, then its savepoints. Each owns the lock on the one before.
    levels: Vec<Arc<Mutex<Level>>>,
    status: TransactionManagerStatus,
    instrumentation: Mutex<DynInstrumentation>,
    keeps_statements: bool,
}

enum Level {
    Lease(Lease),
    Unpooled(Box<pgweir::Connection>),
    Transaction(pgweir::Transaction<'static>),
}

/// Gives a pool deadpool's `get`.
pub trait PoolExt {
    /// Like [`Pool::acquire`]. Reports name the line that calls this.
    #[track_caller]
    fn get(&self) -> impl Future<Output = Result<Connection, pgweir::Error>> + Send;
}

impl PoolExt for Pool {
    fn get(&self) -> impl Future<Output = Result<Connection, pgweir::Error>> + Send {
        let lease = self.acquire();
        async { Ok(Connection::new(Level::Lease(lease.await?))) }
    }
}

impl Connection {
    fn new(base: Level) -> Self {
        let (instrumentation, status) = (DynInstrumentation::default_instrumentation().into(), Default::default());
        Self { levels: vec![Arc::new(base.into())], instrumentation, status, keeps_statements: true }
    }

    /// pgweir's own connection, as for a `COPY`. It is inside any transaction that is open.
    pub async fn connection(&mut self) -> impl std::ops::DerefMut<Target = pgweir::Connection> + Send {
        self.lock().await
    }

    fn lock(&self) -> impl Future<Output = Guard> + use<> {
        self.levels[self.levels.len() - 1].clone().lock_owned().map(|level| {
            OwnedMutexGuard::map(level, |level| match level {
                Level::Lease(lease) => &mut **lease,
                Level::Unpooled(connection) => &mut **connection,
                Level::Transaction(transaction) => &mut **transaction,
            })
        })
    }

    /// A transaction with an isolation level, an access mode or settings.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder(pgweir::TransactionBuilder::on(self.lock()), self)
    }

    fn report(&mut self, event: fn(NonZeroU32) -> Event<'static>) {
        let Ok(Some(depth)) = self.status.transaction_depth() else { return };
        self.instrumentation().on_connection_event(event(depth));
    }

    fn end(&mut self, event: fn(NonZeroU32) -> Event<'static>) -> QueryResult<pgweir::Transaction<'static>> {
        self.report(event);
        self.status.transaction_state()?.change_transaction_depth(DecreaseDepth)?;
        match self.levels.pop().and_then(Arc::into_inner).map(|level| level.into_inner()) {
            Some(Level::Transaction(transaction)) => Ok(transaction),
            _ => Err(Error::BrokenTransactionManager),
        }
    }
}

impl AsyncConnection for Connection {
    type TransactionManager = Self;

    /// Opens a connection outside any pool, in UTC as diesel's own are.
    async fn establish(url: &str) -> Result<Self, ConnectionError> {
        let opened = Pool::builder(url).setting("timezone", "UTC").connect().await.map(Box::new);
        opened.map(Level::Unpooled).map(Self::new).map_err(|error| ConnectionError::BadConnection(error.to_string()))
    }

    async fn transaction<'a: 'conn, 'conn, T, E, F>(&'conn mut self, work: F) -> Result<T, E>
    where
        F: for<'b> Work<'b, Result<T, E>> + Send + 'a,
        E: From<Error> + Send + 'a,
        T: Send + 'a,
    {
        self.build_transaction().run(work).await
    }

    fn transaction_state(&mut self) -> &mut TransactionManagerStatus {
        &mut self.status
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        &mut **self.instrumentation.get_mut()
    }

    fn set_instrumentation(&mut self, instrumentation: impl Instrumentation) {
        *self.instrumentation.get_mut() = instrumentation.into();
    }

    fn set_prepared_statement_cache_size(&mut self, size: CacheSize) {
        self.keeps_statements = size != CacheSize::Disabled;
    }
}

/// The settings of a transaction that is about to start.
#[must_use]
pub struct TransactionBuilder<'conn>(pgweir::TransactionBuilder<'static>, &'conn mut Connection);

macro_rules! options {
    ($($name:ident($($argument:ident),*) = $ours:ident($($value:expr),*);)*) => {$(
        #[doc = concat!("See [`pgweir::TransactionBuilder::", stringify!($ours), "`].")]
        pub fn $name(self, $($argument: &str),*) -> Self { Self(self.0.$ours($($value),*), self.1) }
    )*};
}

impl<'conn> TransactionBuilder<'conn> {
    options! {
        read_only() = read_only(true);
        read_write() = read_only(false);
        deferrable() = deferrable(true);
        not_deferrable() = deferrable(false);
        read_committed() = isolation_level(IsolationLevel::ReadCommitted);
        repeatable_read() = isolation_level(IsolationLevel::RepeatableRead);
        serializable() = isolation_level(IsolationLevel::Serializable);
        setting(name, value) = setting(name, value);
    }

    /// Runs `work` once in the transaction, and commits if it succeeds.
    pub async fn run<T, E: From<Error>, F: for<'a> Work<'a, Result<T, E>>>(self, work: F) -> Result<T, E> {
        let outer = self.1.levels.len();
        // However this ends, whatever it has left open is rolled back.
        let mut open = scopeguard::guard(self.start().await?, |connection| {
            while connection.levels.len() > outer && connection.end(Event::rollback_transaction).is_ok() {}
        });
        let output = work(&mut open).await?;
        Ok(Connection::commit_transaction(&mut open).await.map(|()| output)?)
    }

    async fn start(self) -> QueryResult<&'conn mut Connection> {
        let transaction = self.0.start().await.map_err(convert)?;
        self.1.status.transaction_state()?.change_transaction_depth(IncreaseDepth)?;
        self.1.levels.push(Arc::new(Level::Transaction(transaction).into()));
        self.1.report(Event::begin_transaction);
        Ok(self.1)
    }
}

/// An async closure whose future is `Send`. diesel-async has such a trait too, but does not export it.
pub trait Work<'a, T>: AsyncFnOnce(&'a mut Connection) -> T + FnOnce(&'a mut Connection) -> Self::Future {
    /// What the closure returns.
    type Future: Future<Output = T> + Send;
}

impl<'a, T, F, R: Future<Output = T> + Send> Work<'a, T> for F
where
    F: AsyncFnOnce(&'a mut Connection) -> T + FnOnce(&'a mut Connection) -> R,
{
    type Future = R;
}

impl TransactionManager<Self> for Connection {
    type TransactionStateData = TransactionManagerStatus;

    async fn begin_transaction(connection: &mut Connection) -> QueryResult<()> {
        connection.build_transaction().start().await.map(drop)
    }

    async fn rollback_transaction(connection: &mut Connection) -> QueryResult<()> {
        connection.end(Event::rollback_transaction)?.rollback().await.map_err(convert)
    }

    async fn commit_transaction(connection: &mut Connection) -> QueryResult<()> {
        connection.end(Event::commit_transaction)?.commit().await.map_err(convert)
    }

    fn transaction_manager_status_mut(connection: &mut Connection) -> &mut TransactionManagerStatus {
        &mut connection.status
    }
}
