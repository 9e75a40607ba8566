//! The pool's settings. One that contradicts another is an error, and is never quietly changed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use pgweir_engine::{Nanos, QueueOrder, Settings};

use crate::connector::start_engine;
use crate::instruments::{Instruments, Watching};
use crate::pg::config::{Config, Environment, Fields, Key};
use crate::pg::connect::{Dialer, Purpose};
use crate::pg::error::{BadSetting, BoxError, Error};
use crate::pg::query::{Connection, Options};
use crate::pg::statements::PreparedStatements;
use crate::pool::Pool;

/// These are sent at start-up too, but are not settings, or are not the caller's to choose.
const RESERVED: [&str; 5] = ["user", "database", "options", "replication", "client_encoding"];

/// How the pool makes sure that a connection is alive before it lends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// Lend without looking. The borrower is the one who finds a dead connection.
    Off,
    /// Probe the socket on every borrow, which takes no round trip, and ping a connection that has
    /// been silent for longer than this. The default, with 500 ms.
    PingAfter(Duration),
    /// Ping before every borrow.
    Always,
}

/// As in HikariCP. A busy pool never pings, and few firewalls or restarts fit into so short a silence.
const TRUSTED_FOR: Duration = Duration::from_millis(500);

impl Default for Validation {
    fn default() -> Self {
        Self::PingAfter(TRUSTED_FOR)
    }
}

fn or_forever(limit: impl Into<Option<Duration>>) -> Nanos {
    limit.into().map_or(Nanos::FOREVER, Nanos::from)
}

/// The settings of a [`Pool`], from [`Pool::builder`].
///
/// A limit that can be off takes a `Duration` or `None`.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) connection_string: String,
    pub(crate) fields: Fields,
    environment: Option<Environment>,
    settings: Settings,
    options: Options,
    watching: Watching,
    /// A default that another setting makes idle is no contradiction, so choices are kept apart.
    chosen_keepalive: Option<Duration>,
    chosen_lifetime: Option<Duration>,
}

impl Builder {
    pub(crate) fn new(connection_string: String) -> Self {
        let (fields, options) = Default::default();
        let settings = Settings {
            max_size: 10,
            min_idle: 0,
            max_waiters: 10_000,
            queue_order: QueueOrder::default(),
            acquire_timeout: Nanos::seconds(5),
            max_lifetime: Nanos::seconds(30 * 60),
            idle_timeout: Nanos::seconds(10 * 60),
            keepalive: Nanos::seconds(2 * 60),
            reclaim_after: Nanos::FOREVER,
            trusted_for: TRUSTED_FOR.into(),
            validates: true,
        };
        Self {
            connection_string,
            fields,
            environment: None,
            settings,
            options,
            watching: Watching::default(),
            chosen_keepalive: None,
            chosen_lifetime: None,
        }
    }

    /// The server's name, address or socket folder, or several with commas between.
    ///
    /// This and the next four methods override the connection string, which may be empty. Their
    /// values need no quoting or percent-encoding.
    pub fn host(self, host: impl Into<String>) -> Self {
        self.field(Key::Host, host.into())
    }

    /// The server's port. The default is 5432.
    pub fn port(self, port: u16) -> Self {
        self.field(Key::Port, port.to_string())
    }

    /// The role to log in as. The default is the name of the process's account.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.field(Key::User, user.into())
    }

    /// The database. The default is the user's name.
    pub fn dbname(self, dbname: impl Into<String>) -> Self {
        self.field(Key::Dbname, dbname.into())
    }

    /// A password that does not change. A [`password`](Self::password) callback overrides it.
    pub fn static_password(self, password: impl Into<String>) -> Self {
        self.field(Key::Password, password.into())
    }

    /// The certificates to check the server against, as PEM text, in place of `sslrootcert`. With
    /// them, `sslmode` defaults to `verify-full`.
    pub fn root_certificates(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.fields.root_certificates = Some(pem.as_ref().into());
        self
    }

    pub(crate) fn field(mut self, key: Key, value: String) -> Self {
        self.fields.values.push((key, value));
        self
    }

    /// The pool's name in logs and metrics. The default is `default`.
    pub fn name(mut self, name: &str) -> Self {
        self.watching.name = name.into();
        self
    }

    /// The most connections, counting those that are opening and closing. The default is 10.
    pub fn max_size(mut self, max_size: usize) -> Self {
        self.settings.max_size = max_size;
        self
    }

    /// The number of connections that stay open when there is no work. The default is 0.
    pub fn min_idle(mut self, min_idle: usize) -> Self {
        self.settings.min_idle = min_idle;
        self
    }

    /// One deadline over waiting, connecting and validating. The default is 5 s.
    pub fn acquire_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.settings.acquire_timeout = or_forever(limit);
        self
    }

    /// The most callers that may wait. The next is refused at once. The default is 10,000.
    ///
    /// A caller for whom the pool has room may always wait for a connect, so 0 means "never queue".
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.settings.max_waiters = max_waiters;
        self
    }

    /// The order in which waiters are served. The default is [`QueueOrder::Adaptive`].
    pub fn queue_order(mut self, order: QueueOrder) -> Self {
        self.settings.queue_order = order;
        self
    }

    /// The age at which a connection is retired, less a random tenth at most. A lease is never cut
    /// short. The default is 30 min.
    pub fn max_lifetime(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.chosen_lifetime = limit.into();
        self.settings.max_lifetime = or_forever(self.chosen_lifetime);
        self
    }

    /// How long a connection above `min_idle` may go unused. The default is 10 min.
    pub fn idle_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.settings.idle_timeout = or_forever(limit);
        self
    }

    /// How often an idle connection is pinged. That does not count as a use. The default is 2 min.
    pub fn keepalive(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.chosen_keepalive = interval.into();
        self.settings.keepalive = or_forever(self.chosen_keepalive);
        self
    }

    /// How a connection is checked before it is lent.
    pub fn validation(mut self, validation: Validation) -> Self {
        (self.settings.validates, self.settings.trusted_for) = match validation {
            Validation::Off => (false, Nanos::FOREVER),
            Validation::PingAfter(silence) => (true, silence.into()),
            Validation::Always => (true, Nanos::ZERO),
        };
        self
    }

    /// How long a lease may run no SQL before its line is logged as a possible leak. The default is 10 s.
    pub fn leak_threshold(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.watching.leak_threshold = or_forever(limit);
        self
    }

    /// How long a lease may run no SQL before the pool ends its connection and opens another. Its
    /// transaction is rolled back, and its calls fail from then on. The default is off.
    pub fn reclaim_after(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.settings.reclaim_after = or_forever(limit);
        self
    }

    /// Whether a borrower's settings, role, advisory locks, temporary tables, cursors and `LISTEN`s
    /// are removed before the next. Transactions are rolled back either way. The default is true.
    pub fn reset_session(mut self, reset: bool) -> Self {
        self.options.reset_session = reset;
        self
    }

    /// The limit on TCP, TLS, the login and the hook, for each address that is tried. The default
    /// is the connection string's, or else 10 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.options.connect_timeout = Some(limit);
        self
    }

    /// How long a statement may take before it is cancelled on the server. The default is off.
    pub fn query_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.options.query_timeout = limit.into();
        self
    }

    /// How long a statement may wait on the server before it is logged as slow. At most one a second
    /// is logged, with its literals masked. The default is 1 s.
    pub fn slow_statement(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.watching.slow_statement = or_forever(limit);
        self
    }

    /// How many [`Statement`](crate::Statement)s each connection keeps prepared. The default is 256.
    pub fn statement_cache(mut self, capacity: usize) -> Self {
        self.options.statement_cache = capacity;
        self
    }

    /// Which statements stay prepared on the server. The default is [`PreparedStatements::Auto`].
    pub fn prepared_statements(mut self, choice: PreparedStatements) -> Self {
        self.options.prepared_statements = choice;
        self
    }

    /// A session setting, such as `search_path`, that every borrower starts with. It costs nothing,
    /// because a reset returns to it. The value is read as in `postgresql.conf`, so the name of a schema
    /// with capitals needs double quotes.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.settings.push((name.into(), value.into()));
        self
    }

    /// Asks for the password at each connect, for credentials that rotate.
    pub fn password<F, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.options.password = Some(Arc::new(move || {
            let password = source();
            Box::pin(async { password.await.map_err(Into::into) })
        }));
        self
    }

    /// Looks up each host's name and port in place of the system, on every connect. It suits service discovery,
    /// and tests of a failover. Certificates and the password file still go by the name.
    pub fn resolver<F>(mut self, look_up: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.options.resolver = Some(Arc::new(move |name, port| Box::pin(look_up(name, port))));
        self
    }

    /// Sets each new session up. A reset wipes what it did, so it also runs after each reset, in
    /// the background. Prefer [`setting`](Self::setting) where that will do.
    ///
    /// To return an error of your own, wrap it with [`Error::other`].
    ///
    /// ```
    /// # let builder = pgweir::Pool::builder("");
    /// builder.after_connect(|connection| Box::pin(connection.batch_execute("set role reporting")))
    /// # ;
    /// ```
    pub fn after_connect(
        mut self,
        hook: impl for<'c> Fn(&'c mut Connection) -> BoxFuture<'c, Result<(), Error>> + Send + Sync + 'static,
    ) -> Self {
        self.options.after_connect = Some(Arc::new(hook));
        self
    }

    /// Reads `PGHOST` and its kin, and `HOME`, from these and not from the process's environment.
    pub fn environment(mut self, variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.environment = Some(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        self
    }

    /// Uses the connection string alone: no variables, and no files from the home folder.
    pub fn ignore_environment(mut self) -> Self {
        self.environment = Some(Environment::new());
        self
    }

    /// Checks the settings and makes the pool. It does not wait for the network: see [`Pool::ready`].
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config), naming the setting that is wrong.
    pub fn build(self) -> Result<Pool, Error> {
        let (dialer, settings, instruments) = self.finish()?;
        Ok(Pool::new(start_engine(dialer, settings, instruments)?))
    }

    /// Opens one connection with these settings and no pool.
    ///
    /// # Errors
    /// If a setting is wrong, or the server cannot be reached or refuses the login.
    ///
    /// # Cancel safety
    /// Dropping this abandons the attempt.
    pub async fn connect(self) -> Result<Connection, Error> {
        Ok(self.finish()?.0.connect(Purpose::Alone).await?.0)
    }

    fn finish(self) -> Result<(Arc<Dialer>, Settings, Arc<Instruments>), Error> {
        self.check().map_err(Error::new)?;
        let environment = self.environment.unwrap_or_else(|| {
            let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
            std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
        });
        let config = Config::parse(&self.connection_string, self.fields, &environment).map_err(Error::new)?;
        let instruments = Arc::new(Instruments::new(self.watching, config.database.clone(), &self.settings));
        Ok((
            Dialer::new(config, self.options, self.settings.acquire_timeout.duration(), instruments.clone()),
            self.settings,
            instruments,
        ))
    }

    fn check(&self) -> Result<(), BadSetting> {
        let Self { settings, options, .. } = self;
        match (settings.max_size, settings.min_idle) {
            (0, _) => return Err(BadSetting::Zero("max_size")),
            (max_size, min_idle) if min_idle > max_size => return Err(BadSetting::MinAboveMax { min_idle, max_size }),
            _ => {}
        }
        if options.connect_timeout == Some(Duration::ZERO) {
            return Err(BadSetting::Zero("connect_timeout"));
        }
        let limits = [
            ("acquire_timeout", settings.acquire_timeout),
            ("max_lifetime", settings.max_lifetime),
            ("idle_timeout", settings.idle_timeout),
            ("keepalive", settings.keepalive),
            ("leak_threshold", self.watching.leak_threshold),
            ("reclaim_after", settings.reclaim_after),
            ("query_timeout", or_forever(options.query_timeout)),
        ];
        if let Some((name, _)) = limits.iter().find(|(_, limit)| *limit == Nanos::ZERO) {
            return Err(BadSetting::ZeroForOff(name));
        }
        if let (Some(keepalive), Some(max_lifetime)) = (self.chosen_keepalive, self.chosen_lifetime)
            && keepalive >= max_lifetime
        {
            return Err(BadSetting::KeepaliveTooLate { keepalive, max_lifetime });
        }
        options.settings.iter().try_for_each(|(name, value)| {
            let reserved = RESERVED.iter().any(|reserved| name.eq_ignore_ascii_case(reserved));
            if reserved || name.is_empty() || name.contains('\0') || name.starts_with("_pq_.") {
                Err(BadSetting::Reserved(name.clone()))
            } else if value.contains('\0') {
                Err(BadSetting::Nul(name.clone()))
            } else {
                Ok(())
            }
        })
    }
}

/// Leaves out the connection string, which may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, max_size) = (&self.watching.name, &self.settings.max_size);
        formatter.debug_struct("Builder").field("name", name).field("max_size", max_size).finish_non_exhaustive()
    }
}
