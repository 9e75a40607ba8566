//! A connection behind `&self`, which is how the generated code takes it. Calls take turns, in order.

use std::ops::DerefMut;
use std::sync::{Arc, Weak};

use pgweir::types::BorrowToSql;
use pgweir::{Connection, Error, Lease, Params, Row, Statement};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::encoded::Encoded;
use crate::stream::{Live, RowStream};

/// A lease. Dropping it gives the connection back.
pub type Client = Handle<()>;

/// What a [`Client`] and a [`Transaction`](crate::Transaction) have in common. Every statement stays prepared.
#[derive(Debug)]
#[must_use]
pub struct Handle<Kind> {
    /// A stream or an inner transaction keeps this locked for as long as it lasts.
    pub(crate) holder: Arc<Mutex<Holder>>,
    /// A call holds this until it has the connection and has left its stream here, so the next always finds that.
    pub(crate) last_stream: Mutex<Weak<Live>>,
    _kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Holder {
    Lease(Lease),
    Transaction(pgweir::Transaction<'static>),
    Ended,
}

type Locked = OwnedMutexGuard<Holder>;

/// SQL as text, or a [`Statement`].
pub trait ToStatement: Sync {
    /// Its text, by which each connection finds its own prepared statement.
    fn text(&self) -> &str;
}

impl ToStatement for str {
    fn text(&self) -> &str {
        self
    }
}

impl ToStatement for Statement {
    fn text(&self) -> &str {
        self
    }
}

impl From<Lease> for Client {
    fn from(lease: Lease) -> Self {
        Self::new(Holder::Lease(lease), ())
    }
}

macro_rules! query_methods {
    ($($name:ident -> $output:ty),*) => {$(
        #[doc = concat!("See [`Connection::", stringify!($name), "`].")]
        pub async fn $name(&self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<$output, Error> {
            let mut connection = self.connection().await;
            let statement = connection.prepare_cached(sql.text()).await?;
            connection.$name(&statement, params).await
        }
    )*};
}

impl<Kind> Handle<Kind> {
    pub(crate) fn new(holder: Holder, kind: Kind) -> Self {
        Self { holder: Arc::new(Mutex::new(holder)), last_stream: Mutex::default(), _kind: kind }
    }

    query_methods!(query -> Vec<Row>, query_one -> Row, query_opt -> Option<Row>, execute -> u64);

    /// See [`Connection::prepare_cached`].
    pub async fn prepare(&self, sql: &str) -> Result<Statement, Error> {
        self.connection().await.prepare_cached(sql).await
    }

    /// See [`Connection::batch_execute`].
    pub async fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        self.connection().await.batch_execute(sql).await
    }

    /// See [`Connection::query_stream`].
    pub async fn query_raw<I>(&self, sql: &(impl ToStatement + ?Sized), params: I) -> Result<RowStream, Error>
    where
        I: IntoIterator<Item: BorrowToSql>,
    {
        let mut last_stream = self.last_stream.lock().await;
        let mut connection = connection_of(lock(&self.holder, &last_stream).await);
        let statement = connection.prepare_cached(sql.text()).await?;
        let values = Encoded::all(&statement, params);
        let params: Vec<_> = values.iter().map(|value| value as _).collect();
        let (stream, live) = RowStream::new(pgweir::RowStream::on(connection, &statement, &params).await?);
        *last_stream = live;
        Ok(stream)
    }

    /// pgweir's own connection, as for a `COPY`. Other calls on this handle wait until it is dropped.
    pub async fn connection(&self) -> impl DerefMut<Target = Connection> + Send {
        connection_of(self.holder().await)
    }

    pub(crate) async fn holder(&self) -> Locked {
        lock(&self.holder, &*self.last_stream.lock().await).await
    }
}

pub(crate) fn lock(holder: &Arc<Mutex<Holder>>, last: &Weak<Live>) -> impl Future<Output = Locked> + use<> {
    last.upgrade().inspect(|stream| stream.read_ahead());
    holder.clone().lock_owned()
}

pub(crate) fn connection_of(holder: Locked) -> OwnedMappedMutexGuard<Holder, Connection> {
    OwnedMutexGuard::map(holder, |holder| match holder {
        Holder::Lease(lease) => &mut **lease,
        Holder::Transaction(transaction) => &mut **transaction,
        Holder::Ended => unreachable!("a commit or a rollback consumes its handle"),
    })
}
