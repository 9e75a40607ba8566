//! Makes connections: tries each host, each of its addresses, and each way that `sslmode` allows.

mod hosts;
mod login;

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hosts::Hosts;
use login::Login;
use postgres_protocol::escape::escape_literal;
use tokio::time::timeout;

use super::config::{Address, Config, Host, SslMode, Target};
use super::driver::{self, Driver, Tracer};
use super::error::Error;
use super::error::connect::{ConnectError, Failure};
use super::query::{Connection, Context, Options};
use super::reuse::survey::{ServerMode, Survey};
use super::reuse::{Policy, Reuse};
use super::statements::{Hints, Statements};
#[cfg(feature = "tls")]
use super::wire::dial;
use super::wire::dial::{Peer, Route};
use super::wire::stream::Stream;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BRIEF_GOODBYE: Duration = Duration::from_millis(500);

pub(crate) struct Dialer {
    pub config: Config,
    pub context: Arc<Context>,
    hosts: Hosts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To be lent to one borrower after another.
    Pool,
    /// For one owner, so that it is never reset.
    Alone,
    /// For the pool's own questions. The hook is left out, since it may take rights away.
    Investigation,
}

/// One try at one address.
struct Attempt<'dialer> {
    dialer: &'dialer Arc<Dialer>,
    purpose: Purpose,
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
    pub fn new(config: Config, options: Options, tracer: Arc<dyn Tracer>) -> Arc<Self> {
        let connect_timeout = options.connect_timeout.or(config.connect_timeout).unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let context = Arc::new(Context {
            connect_timeout,
            hints: Arc::new(Hints::new(options.prepared_statements)),
            tracer,
            options,
        });
        Arc::new(Self { hosts: Hosts::new(config.hosts.len()), config, context })
    }

    /// A connection, with what is known of its server.
    pub async fn connect(self: &Arc<Self>, purpose: Purpose) -> Result<(Connection, Arc<Survey>), Error> {
        let mut error = ConnectError::default();
        for target in hosts::passes(self.config.target) {
            for index in self.hosts.order(self.config.shuffle_hosts) {
                if let Some(connected) = Box::pin(self.try_host(index, target, purpose, &mut error)).await {
                    return Ok(connected);
                }
                // As in libpq, no other host is tried once a server has turned the login down.
                if error.permanent {
                    return Err(Error::new(error));
                }
            }
        }
        Err(Error::new(error))
    }

    async fn try_host(
        self: &Arc<Self>,
        index: usize,
        target: Target,
        purpose: Purpose,
        error: &mut ConnectError,
    ) -> Option<(Connection, Arc<Survey>)> {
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
            let mut attempt = Attempt { dialer: self, purpose, index, peer, target, encrypted: false };
            let mut encryption = Some(attempt.first_way());
            error.permanent = true;
            while let Some(way) = encryption {
                let outcome = self.limited(attempt.run(way)).await;
                if !matches!(outcome, Err(Failure::TimedOut(_))) {
                    self.hosts.answered(index, outcome.is_ok());
                }
                let failure = match outcome {
                    Ok(connected) => return Some(connected),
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
        let limit = self.context.connect_timeout;
        // The password callback is the user's code. If it panics, that is one more failed connect.
        let step = AssertUnwindSafe(step).catch_unwind();
        let outcome = timeout(limit, step).await.map_err(|_| Failure::TimedOut(limit))?;
        outcome.map_err(|panic| Failure::from_panic(&*panic))?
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

    async fn run(&mut self, encryption: Encryption) -> Result<(Connection, Arc<Survey>), Failure> {
        self.encrypted = false;
        let (context, dialled) = (&self.dialer.context, Instant::now());
        let (stream, route) = self.open(encryption).await?;
        let (wire, session, backend) = Login::new(self.dialer, self.host(), stream).run(route).await?;
        let mut driver = Driver::new(wire, session, backend, context.tracer.clone());
        let survey = self.survey(&mut driver, dialled).await.map_err(Failure::FirstQuery)?;
        (driver.peer, driver.waits_for_standby) = (survey.peer, survey.waits_for_standby);
        driver.monitor.set_round_trip(survey.round_trip);
        let mode = ServerMode::at_start(&mut driver).await.map_err(Failure::FirstQuery)?;
        if !hosts::suits(self.target, mode) {
            timeout(BRIEF_GOODBYE, driver.close()).await.unwrap_or_default();
            return Err(Failure::WrongMode(self.target));
        }
        let statements = Statements::new(context.hints.clone(), context.options.statement_cache);
        let reuse = Reuse::new(self.policy(&driver), &driver, &survey, statements.can_name(&driver), mode);
        let mut connection = Connection::new(driver, statements, reuse, context.clone());
        connection.set_up(self.purpose != Purpose::Investigation).await?;
        Ok((connection, survey))
    }

    fn policy(&self, driver: &Driver) -> Policy {
        let options = &self.dialer.context.options;
        match options.after_connect {
            _ if self.purpose != Purpose::Pool || !options.reset_session || driver.session.is_console() => Policy::Keep,
            Some(_) => Policy::ResetAndRunHook,
            None => Policy::Reset,
        }
    }

    async fn open(&mut self, encryption: Encryption) -> Result<(Stream, Route), Failure> {
        let socket = self.peer.connect(Some(&self.dialer.config.tcp)).await?;
        let route = Route::plain(self.host().clone(), self.peer.clone());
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

    async fn survey(&self, driver: &mut Driver, dialled: Instant) -> Result<Arc<Survey>, Error> {
        let Dialer { hosts, context, config } = &**self.dialer;
        if let Some(survey) = hosts.survey(self.index) {
            return Ok(survey);
        }
        if self.purpose != Purpose::Pool {
            return Ok(Arc::new(Survey::of_peer(driver).await?));
        }
        let mut survey = Survey::for_pool(driver, config.options.as_deref().unwrap_or_default(), dialled).await?;
        if survey.peer == driver::Peer::Pooler {
            // A pooler can be told to ignore start-up settings that it does not know.
            for (name, value) in &context.options.settings {
                survey.presets.restore(name, &escape_literal(value));
            }
        }
        Ok(hosts.surveyed(self.index, survey))
    }
}

/// Runs work that would hold up the runtime's worker.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| io::Error::from(error).into())
}
