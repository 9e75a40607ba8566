//! A connection behind `&self`, which is how the generated code takes it. Calls take turns.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use pgweir::types::BorrowToSql;
use pgweir::{Connection, Error, ErrorKind, Lease, Params, Row, Statement};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::call::{Latest, RowStream};
use crate::encoded::Encoded;

/// A lease. Dropping it gives the connection back.
pub type Client = Handle<()>;

/// What a [`Client`] and a [`Transaction`](crate::Transaction) have in common. Every statement stays prepared.
#[derive(Debug)]
#[must_use]
pub struct Handle<Kind> {
    /// A call or an inner transaction keeps this locked for as long as it lasts.
    pub(crate) holder: Arc<Mutex<Holder>>,
    /// A client shares this with its transactions, since a stream can outlive the one that began it.
    pub(crate) latest: Arc<Latest>,
    _kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Holder {
    Lease(Lease),
    Transaction(pgweir::Transaction<'static>),
    Ended,
}

type Locked = OwnedMappedMutexGuard<Holder, Connection>;

/// SQL as text, or a [`Statement`].
pub trait ToStatement: Sync {
    /// Its text, and the statement if it is one.
    fn parts(&self) -> (&str, Option<&Statement>);
}

impl ToStatement for str {
    fn parts(&self) -> (&str, Option<&Statement>) {
        (self, None)
    }
}

impl ToStatement for Statement {
    fn parts(&self) -> (&str, Option<&Statement>) {
        (self, Some(self))
    }
}

impl From<Lease> for Client {
    fn from(lease: Lease) -> Self {
        Self::new(Holder::Lease(lease), Arc::default(), ())
    }
}

macro_rules! query_methods {
    ($($name:ident -> $output:ty),*) => {$(
        #[doc = concat!("See [`Connection::", stringify!($name), "`].")]
        pub async fn $name(&self, sql: &(impl ToStatement + ?Sized), params: Params<'_>) -> Result<$output, Error> {
            let (text, given) = sql.parts();
            let mut statement = if let Some(given) = given { given.clone() } else { self.prepare(text).await? };
            loop {
                let (sent, values) = (statement.clone(), Encoded::all(&statement, params.iter().copied()));
                let call = |mut locked: Locked| async move { locked.$name(&sent, &Encoded::borrow(&values)).await };
                let error = match self.run(call).await {
                    Err(error) if error.kind() == ErrorKind::Conversion => error,
                    outcome => return outcome,
                };
                // Nothing was sent. If the connection has just found other types, the values may suit those.
                if std::mem::replace(&mut statement, self.prepare(text).await?).params() == statement.params() {
                    return Err(error);
                }
            }
        }
    )*};
}

impl<Kind> Handle<Kind> {
    pub(crate) fn new(holder: Holder, latest: Arc<Latest>, kind: Kind) -> Self {
        Self { holder: Arc::new(Mutex::new(holder)), latest, _kind: kind }
    }

    query_methods!(query -> Vec<Row>, query_one -> Row, query_opt -> Option<Row>, execute -> u64);

    /// See [`Connection::prepare_cached`].
    pub async fn prepare(&self, sql: &str) -> Result<Statement, Error> {
        let sql = sql.to_owned();
        self.run(|mut locked| async move { locked.prepare_cached(&sql).await }).await
    }

    /// See [`Connection::batch_execute`].
    pub async fn batch_execute(&self, sql: &str) -> Result<(), Error> {
        let sql = sql.to_owned();
        self.run(|mut locked| async move { locked.batch_execute(&sql).await }).await
    }

    /// See [`Connection::query_stream`].
    pub async fn query_raw<I>(&self, sql: &(impl ToStatement + ?Sized), params: I) -> Result<RowStream, Error>
    where
        I: IntoIterator<Item: BorrowToSql>,
    {
        // These values can be encoded only once, so it must be for the connection's own types.
        let statement = self.prepare(sql.parts().0).await?;
        let (values, locked) = (Encoded::all(&statement, params), lock(&self.holder));
        let rows = async move { pgweir::RowStream::on(locked.await, &statement, &Encoded::borrow(&values)).await };
        // The first result has no row, and says that the server has accepted the statement.
        let results = rows.map_ok(|rows| stream::once(future::ok(None)).chain(rows.map_ok(Some)));
        let call = self.latest.begin(results.try_flatten_stream());
        call.first().await.map(|_| RowStream(call))
    }

    /// pgweir's own connection, as for a `COPY`. Other calls on this handle wait until it is dropped.
    pub async fn connection(&self) -> impl std::ops::DerefMut<Target = Connection> + Send {
        self.latest.make_way(None);
        lock(&self.holder).await
    }

    async fn run<T: Send + 'static, F>(&self, call: impl FnOnce(Locked) -> F + Send + 'static) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.latest.begin(lock(&self.holder).then(call).into_stream()).first().await
    }
}

pub(crate) fn lock(holder: &Arc<Mutex<Holder>>) -> impl Future<Output = Locked> + use<> {
    holder.clone().lock_owned().map(|holder| {
        OwnedMutexGuard::map(holder, |holder| match holder {
            Holder::Lease(lease) => &mut **lease,
            Holder::Transaction(transaction) => &mut **transaction,
            Holder::Ended => unreachable!("a commit or a rollback consumes its handle"),
        })
    })
}
