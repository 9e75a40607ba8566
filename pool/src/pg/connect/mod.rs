//! Makes connections: tries each host, each of its addresses, and each way that `sslmode` allows.

pub(crate) mod dial;
pub(crate) mod error;
mod hosts;
mod login;
pub(crate) mod survey;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use super::Connection;
use super::config::{Address, Config, Host, SslMode, Target};
use super::monitor::Monitor;
use super::options::{Options, PreparedStatements};
use super::wire::stream::Stream;
use crate::error::Error;
use dial::{Peer, Route};
use error::{ConnectError, Failure};
use hosts::Hosts;
use login::Login;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_RECONNECTS: Duration = Duration::from_millis(100);

pub(crate) struct Dialer {
    pub config: Config,
    pub options: Options,
    hosts: Hosts,
}

/// One try at one address.
struct Attempt<'dialer> {
    dialer: &'dialer Arc<Dialer>,
    monitor: &'dialer Arc<Monitor>,
    index: usize,
    peer: &'dialer Peer,
    target: Target,
    /// Whether the server agreed to TLS.
    encrypted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encryption {
    Off,
    IfOffered,
    Required,
}

impl Dialer {
    pub fn new(config: Config, options: Options) -> Arc<Self> {
        Arc::new(Self { hosts: Hosts::new(config.hosts.len()), config, options })
    }

    /// For each address, as in libpq.
    pub fn connect_timeout(&self) -> Duration {
        self.options.connect_timeout.or(self.config.connect_timeout).unwrap_or(DEFAULT_CONNECT_TIMEOUT)
    }

    /// Boxed, because a connect runs queries and a query can reconnect.
    pub fn connect(self: Arc<Self>, monitor: Arc<Monitor>) -> BoxFuture<'static, Result<Connection, Error>> {
        Box::pin(async move {
            let mut error = ConnectError::default();
            for target in hosts::passes(self.config.target) {
                for index in self.hosts.order(self.config.shuffle_hosts) {
                    if let Some(connection) = self.try_host(index, target, &monitor, &mut error).await {
                        return Ok(connection);
                    }
                    // As in libpq: a server that has turned the login down has the last word.
                    if error.permanent {
                        return Err(error.into());
                    }
                }
            }
            Err(error.into())
        })
    }

    /// Like [`connect`](Self::connect), but waits out a restart, for as long as `reopen_within` allows.
    pub async fn reconnect(self: &Arc<Self>, monitor: &Arc<Monitor>) -> Result<Connection, Error> {
        let started = Instant::now();
        loop {
            match self.clone().connect(monitor.clone()).await {
                Err(error) if !error.is_permanent() && Some(started.elapsed()) < self.options.reopen_within => {}
                outcome => return outcome,
            }
            let _waiting_on_server = monitor.busy();
            sleep(BETWEEN_RECONNECTS).await;
        }
    }

    async fn try_host(
        self: &Arc<Self>,
        index: usize,
        target: Target,
        monitor: &Arc<Monitor>,
        error: &mut ConnectError,
    ) -> Option<Connection> {
        let host = &self.config.hosts[index];
        self.hosts.calling(index);
        let mut peers = match self.limited(Peer::resolve(host)).await {
            Ok(peers) => peers,
            Err(failure) => {
                error.push(host.to_string(), failure);
                return None;
            }
        };
        if self.config.shuffle_hosts {
            fastrand::shuffle(&mut peers);
        }
        for peer in &peers {
            let mut attempt = Attempt { dialer: self, monitor, index, peer, target, encrypted: false };
            let mut encryption = Some(attempt.first_way());
            error.permanent = true;
            while let Some(way) = encryption {
                let outcome = self.limited(attempt.run(way)).await;
                if !matches!(outcome, Err(Failure::TimedOut(_))) {
                    self.hosts.answered(index, outcome.is_ok());
                }
                let failure = match outcome {
                    Ok(connection) => return Some(connection),
                    Err(failure) => failure,
                };
                encryption = attempt.next_way(way, &failure);
                error.permanent &= failure.is_permanent();
                error.push(attempt.place(peers.len() > 1), failure);
            }
            if error.permanent {
                break;
            }
        }
        None
    }

    async fn limited<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let limit = self.connect_timeout();
        timeout(limit, step).await.unwrap_or(Err(Failure::TimedOut(limit)))
    }
}

impl Attempt<'_> {
    fn host(&self) -> &Host {
        &self.dialer.config.hosts[self.index]
    }

    fn place(&self, host_has_several: bool) -> String {
        let address = if host_has_several { format!(" at {}", self.peer) } else { String::new() };
        format!("{}{address}{}", self.host(), if self.encrypted { " over TLS" } else { "" })
    }

    fn first_way(&self) -> Encryption {
        match (&self.host().address, self.dialer.config.tls.mode) {
            (Address::Unix(_), _) | (_, SslMode::Disable | SslMode::Allow) => Encryption::Off,
            (_, SslMode::Prefer) => Encryption::IfOffered,
            _ => Encryption::Required,
        }
    }

    /// `allow` and `prefer` try the other way if the server turns the first down.
    ///
    /// libpq also drops to plain text when TLS itself fails. We do not, because the cause may be a file or an
    /// algorithm that psql can use and we cannot, and nobody would notice that the encryption had gone.
    fn next_way(&self, tried: Encryption, failure: &Failure) -> Option<Encryption> {
        let Failure::Refused(refusal) = failure else { return None };
        // The same code also means a bad certificate or LDAP password. Every translation keeps the file's name.
        let is_not_admitted = refusal.code() == "28000" && refusal.message().contains("pg_hba.conf");
        match (self.dialer.config.tls.mode, tried, self.peer) {
            (SslMode::Allow, Encryption::Off, Peer::Tcp(_)) if failure.is_permanent() => Some(Encryption::IfOffered),
            (SslMode::Prefer, _, _) if self.encrypted && is_not_admitted => Some(Encryption::Off),
            _ => None,
        }
    }

    async fn run(&mut self, encryption: Encryption) -> Result<Connection, Failure> {
        self.encrypted = false;
        let (stream, route) = self.open(encryption).await?;
        let (wire, session, backend) = Login::new(self.dialer, self.host(), stream).run(route).await?;
        let mut connection = Connection::new(wire, session, backend, self.dialer.clone(), self.monitor.clone());
        self.get_acquainted(&mut connection).await.map_err(Failure::FirstQuery)?;
        if !hosts::suits(self.target, connection.mode_at_start) {
            connection.say_goodbye_briefly().await;
            return Err(Failure::WrongMode(self.target));
        }
        connection.run_hook().await.map_err(Failure::Hook)?;
        connection.monitor.set_statement("");
        connection.await_next_user();
        Ok(connection)
    }

    async fn open(&mut self, encryption: Encryption) -> Result<(Stream, Route), Failure> {
        let socket = self.peer.connect(Some(&self.dialer.config.tcp)).await?;
        let route = Route::plain(self.peer.clone());
        match (encryption, &self.dialer.config.hosts[self.index].address) {
            #[cfg(feature = "tls")]
            (Encryption::IfOffered | Encryption::Required, Address::Tcp { name, .. }) => {
                let socket = match dial::secure::request(socket).await? {
                    Ok(agreed) => agreed,
                    Err(_) if encryption == Encryption::Required => return Err(Failure::TlsDeclined),
                    Err(declined) => return Ok((Stream::Plain(declined), route)),
                };
                self.encrypted = true;
                let dialer = self.dialer.clone();
                let client = blocking(move || super::tls::Tls::load(&dialer.config.tls)).await??.client(name)?;
                Ok((dial::secure::handshake(socket, &client).await?, Route { tls: Some(client), ..route }))
            }
            _ => Ok((Stream::Plain(socket), route)),
        }
    }

    async fn get_acquainted(&self, connection: &mut Connection) -> Result<(), Error> {
        let Dialer { hosts, options, .. } = &**self.dialer;
        connection.survey = match hosts.survey(self.index) {
            Some(survey) => survey,
            None => {
                let survey = Arc::new(connection.take_survey().await?);
                hosts.surveyed(self.index, survey.clone());
                survey
            }
        };
        let behind_proxy = connection.survey.behind_proxy;
        // A proxy reports what its first backend said, which may be long out of date.
        connection.mode_at_start = match connection.session.reported_mode().filter(|_| !behind_proxy) {
            Some(mode) => mode,
            None => match connection.ask_mode().await {
                Err(_) if !connection.is_closed() && matches!(self.target, Target::Any) => Default::default(),
                asked => asked?,
            },
        };
        connection.named_statements = match options.prepared_statements {
            PreparedStatements::Auto => !behind_proxy,
            choice => choice == PreparedStatements::Named,
        };
        if behind_proxy {
            connection.reset.restore_settings(&connection.session, &options.settings);
            // Its backends have had other clients.
            connection.reset.owed = options.reset_session;
        }
        Ok(())
    }
}

impl Connection {
    /// Runs the after-connect hook, on a session that is new or has just been reset.
    pub(super) async fn run_hook(&mut self) -> Result<(), Error> {
        if let Some(hook) = self.dialer.options.after_connect.clone() {
            hook(self).await?;
            self.settle().await?;
            if self.in_transaction() {
                return Err(super::mistakes::Misuse::HookLeftTransaction.into());
            }
        }
        self.dialect_after_reset = self.session.dialect;
        Ok(())
    }
}

/// Runs work that would hold up the runtime's worker.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| io::Error::from(error).into())
}
