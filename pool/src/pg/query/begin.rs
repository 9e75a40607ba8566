//! Starting a transaction: its options, and running it again after a conflict.

use std::fmt;
use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use postgres_protocol::escape::escape_identifier;
use postgres_types::Type;

use super::{Connection, Held, RowStream, Transaction};
use crate::pg::driver::BeginCall;
use crate::pg::error::{Error, ErrorKind, Misuse};
use crate::pg::statements::{Params, ToStatement, arguments};

/// How often [`TransactionBuilder::run`] tries, and the longest pause between two tries.
const MOST_ATTEMPTS: u32 = 20;
const LONGEST_PAUSE_MILLIS: u64 = 200;

/// How much a transaction sees of others that run beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// PostgreSQL treats this as `ReadCommitted`.
    ReadUncommitted,
    /// Each statement sees what was committed before it began.
    ReadCommitted,
    /// Every statement sees what was committed before the first began.
    RepeatableRead,
    /// The result is as if the transactions had run one at a time, or one fails with `40001`.
    Serializable,
}

/// The settings of a transaction that is about to start.
#[must_use]
pub struct TransactionBuilder<'connection> {
    source: Source<'connection>,
    isolation_level: Option<&'static str>,
    access: Option<&'static str>,
    deferrable: Option<&'static str>,
    settings: Vec<(String, String)>,
}

enum Source<'connection> {
    Connection(&'connection mut Connection),
    Pool(BoxFuture<'static, Result<Held<'static>, Error>>),
}

impl Connection {
    /// Starts a transaction, or a savepoint if this is one already.
    ///
    /// `BEGIN` travels with the first statement, so this takes no round trip, and `now()` is the
    /// time of that statement.
    ///
    /// # Errors
    /// If the connection is lost, or SQL's `BEGIN` has opened a transaction. If the server refuses the `BEGIN`, the first statement says so.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.build_transaction().start().await
    }

    /// The same, with an isolation level, an access mode, settings or retries.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder::new(Source::Connection(self))
    }
}

impl<'connection> TransactionBuilder<'connection> {
    fn new(source: Source<'connection>) -> Self {
        Self { source, isolation_level: None, access: None, deferrable: None, settings: Vec::new() }
    }

    pub(crate) fn on_lease(lease: BoxFuture<'static, Result<Held<'static>, Error>>) -> Self {
        Self::new(Source::Pool(lease))
    }

    /// Sets the isolation level.
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.isolation_level = Some(match level {
            IsolationLevel::ReadUncommitted => "ISOLATION LEVEL READ UNCOMMITTED",
            IsolationLevel::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            IsolationLevel::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            IsolationLevel::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        });
        self
    }

    /// Sets whether writes are refused.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.access = Some(if read_only { "READ ONLY" } else { "READ WRITE" });
        self
    }

    /// Sets whether a serializable, read-only transaction waits for a snapshot that cannot fail.
    pub fn deferrable(mut self, deferrable: bool) -> Self {
        self.deferrable = Some(if deferrable { "DEFERRABLE" } else { "NOT DEFERRABLE" });
        self
    }

    /// A setting that lasts for this transaction, as with `SET LOCAL`, such as a tenant for row-level
    /// security. It travels with the `BEGIN` as parameters, so it needs no quoting and no round trip.
    ///
    /// For `search_path`, commas separate the schemas, and each name keeps its case.
    ///
    /// It is set by a `SELECT`. At `RepeatableRead` and above that takes the snapshot, so a `LOCK
    /// TABLE` that follows cannot come before the snapshot, and `SET TRANSACTION` is refused.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        let is_names = ["search_path", "temp_tablespaces"].iter().any(|list| name.eq_ignore_ascii_case(list));
        self.settings.push((name, if is_names { quote_names(&value) } else { value }));
        self
    }

    /// Starts the transaction.
    ///
    /// # Errors
    /// If no connection can be had, or if a transaction is open already and this one has any options.
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn start(self) -> Result<Transaction<'connection>, Error> {
        static SAVEPOINTS_MADE: AtomicU64 = AtomicU64::new(0);
        let modes: Vec<_> = [self.isolation_level, self.access, self.deferrable].into_iter().flatten().collect();
        let encode = |(name, value): &(String, String)| {
            Ok(arguments::encode(&[Type::TEXT, Type::TEXT], &[name, value])?.freeze())
        };
        let settings: Vec<_> = self.settings.iter().map(encode).collect::<Result<_, Error>>()?;
        let mut connection = match self.source {
            Source::Connection(connection) => Held::Borrowed(connection),
            Source::Pool(lease) => lease.await?,
        };
        // An unused lease has nothing to settle, and its first statement must stay free to move to another session.
        if !connection.reuse.is_unused() {
            connection.settle().await?;
        }
        if connection.in_transaction() && connection.driver.transaction.work().is_none() {
            return Err(Error::new(Misuse::InsideRawTransaction));
        }
        if !connection.in_transaction() {
            let sql = if modes.is_empty() { "BEGIN".into() } else { format!("BEGIN {}", modes.join(", ")).into() };
            Ok(Transaction::deferred(connection, BeginCall { sql, settings }))
        } else if modes.is_empty() && settings.is_empty() {
            Transaction::at_savepoint(
                connection,
                &format!("pgweir_{}", SAVEPOINTS_MADE.fetch_add(1, Ordering::Relaxed)),
            )
            .await
        } else {
            Err(Error::new(Misuse::OptionsInsideTransaction))
        }
    }

    /// Runs `work` in the transaction and commits. After a serialization failure or a deadlock, it
    /// rolls back and runs `work` again, up to 20 times, with a short random pause between them.
    ///
    /// Nothing else is retried, least of all a commit whose outcome is unknown, or work whose own SQL has
    /// ended the transaction. Nor is a savepoint, since only a new transaction can get past a conflict.
    ///
    /// ```no_run
    /// # async fn run(pool: pgweir::Pool, id: i64) -> Result<(), pgweir::Error> {
    /// let serializable = pool.build_transaction().isolation_level(pgweir::IsolationLevel::Serializable);
    /// serializable
    ///     .run(|transaction| {
    ///         Box::pin(async move { transaction.execute("update stock set n = n - 1 where id = $1", &[&id]).await })
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The last attempt's, whether from `work` or from the commit.
    ///
    /// # Cancel safety
    /// As for [`Transaction::commit`].
    pub async fn run<'work, T, E: From<Error>>(
        self,
        mut work: impl for<'attempt> FnMut(&'attempt mut Transaction<'work>) -> BoxFuture<'attempt, Result<T, E>>,
    ) -> Result<T, E>
    where
        'connection: 'work,
    {
        let mut transaction: Transaction<'work> = self.start().await?;
        let begin = transaction.driver.transaction.deferred_begin().cloned();
        for attempt in 1.. {
            let error = match work(&mut transaction).await {
                Ok(output) => match transaction.commit_in_place().await {
                    Ok(()) => return Ok(output),
                    Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Err(error.into()),
                    Err(error) => error.into(),
                },
                Err(error) => error,
            };
            let driver = &transaction.driver;
            let is_worth_retrying =
                driver.transaction.is_worth_repeating() && !driver.request.may_commit_unseen() && !driver.is_closed();
            let Some(begin) = begin.clone().filter(|_| is_worth_retrying && attempt < MOST_ATTEMPTS) else {
                return Err(error);
            };
            drop(error);
            transaction.queue_rollback();
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=LONGEST_PAUSE_MILLIS.min(1 << attempt)))).await;
            transaction.settle().await?;
            transaction.begin_again(begin);
        }
        unreachable!("the last attempt returns")
    }
}

/// The server would fold each name of the list to lower case. Those that are in quotes already are left alone.
fn quote_names(list: &str) -> String {
    let mut is_quoted = false;
    let names = list.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let quote =
        |name: &str| if name.is_empty() || name.starts_with('"') { name.into() } else { escape_identifier(name) };
    names.map(str::trim).map(quote).collect::<Vec<_>>().join(", ")
}

impl TransactionBuilder<'static> {
    /// Like [`Connection::build_transaction`], on anything that holds a connection, such as a mutex's guard.
    /// [`start`](Self::start) waits for the holder. The transaction owns it, and drops it when it ends.
    pub fn on<H>(holder: impl Future<Output = H> + Send + 'static) -> Self
    where
        H: DerefMut<Target = Connection> + fmt::Debug + Send + Sync + 'static,
    {
        Self::on_lease(Box::pin(async { Ok(Held::Owned(Box::new(holder.await))) }))
    }

    /// Like [`Pool::query_stream`](crate::Pool::query_stream), in a transaction of its own with these
    /// settings. The stream owns that transaction, so a function can return one tenant's rows.
    ///
    /// The transaction is always read-only, because it is rolled back when the stream ends.
    ///
    /// # Errors
    /// As for [`start`](Self::start) and [`Connection::query_stream`].
    ///
    /// # Cancel safety
    /// Dropping this has no effect.
    pub async fn query_stream(
        self,
        sql: &(impl ToStatement + ?Sized),
        params: Params<'_>,
    ) -> Result<RowStream<'static>, Error> {
        let transaction = self.read_only(true).start().await?;
        RowStream::start(Held::Owned(Box::new(transaction)), sql.to_sql_source(), params).await
    }
}

impl fmt::Debug for TransactionBuilder<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TransactionBuilder")
            .field("isolation_level", &self.isolation_level)
            .finish_non_exhaustive()
    }
}
