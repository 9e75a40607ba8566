//! Logs in at one address, in each way that `sslmode` allows, and finds out what kind of server is there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::Dialer;
use super::login::Login;
use crate::pg::config::{Address, Host, SslMode, Target};
use crate::pg::driver::Driver;
use crate::pg::error::connect::{ConnectError, Failure};
use crate::pg::reuse::survey::{ServerMode, Survey};
use crate::pg::wire::dial::{Peer, Route};
use crate::pg::wire::stream::Stream;

/// A server of the wrong kind is given this long to end its backend, which counts towards `max_size`.
const BRIEF_GOODBYE: Duration = Duration::from_millis(500);

pub(super) struct Attempt<'dialer> {
    pub dialer: &'dialer Arc<Dialer>,
    pub host: &'dialer Host,
    pub peer: &'dialer Peer,
    /// Whether the server agreed to TLS.
    pub encrypted: bool,
}

/// A session on a server that will do. It is not yet set up for a borrower.
pub(super) struct LoggedIn {
    pub driver: Driver,
    pub survey: Survey,
    pub mode: ServerMode,
    pub dialled: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encryption {
    Off,
    IfOffered,
    Required,
}

impl Attempt<'_> {
    /// `place` is what errors call this address.
    pub async fn run(mut self, place: String) -> Result<LoggedIn, ConnectError> {
        let (mut encryption, mut error) = (Some(self.first_way()), ConnectError::default());
        error.permanent = true;
        while let Some(way) = encryption {
            let failure = match self.dialer.limited(self.log_in(way)).await {
                Ok(logged_in) => return Ok(logged_in),
                Err(failure) => failure,
            };
            encryption = self.next_way(way, &failure);
            error.permanent &= failure.is_permanent();
            error.push(format!("{place}{}", if self.encrypted { " over TLS" } else { "" }), failure);
        }
        Err(error)
    }

    fn first_way(&self) -> Encryption {
        match (&self.host.address, self.dialer.config.tls.mode) {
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

    async fn log_in(&mut self, encryption: Encryption) -> Result<LoggedIn, Failure> {
        self.encrypted = false;
        let (target, dialled) = (self.dialer.config.target, Instant::now());
        let (stream, route) = self.open(encryption).await?;
        let (wire, session, backend) = Login::new(self.dialer, self.host, stream).run(route).await?;
        let mut driver = Driver::new(wire, session, backend, self.dialer.context.tracer.clone());
        let survey = Survey::of_peer(&mut driver).await.map_err(Failure::FirstQuery)?;
        (driver.peer, driver.waits_for_standby) = (survey.peer, survey.waits_for_standby);
        driver.monitor.set_round_trip(survey.round_trip);
        let mode = ServerMode::at_start(&mut driver).await.map_err(Failure::FirstQuery)?;
        let suits = match target {
            Target::Any | Target::PreferStandby => true,
            Target::ReadWrite => !mode.read_only,
            Target::ReadOnly => mode.read_only,
            Target::Primary => !mode.standby,
            Target::Standby => mode.standby,
        };
        if !suits {
            timeout(BRIEF_GOODBYE, driver.close()).await.unwrap_or_default();
            return Err(Failure::WrongMode(target));
        }
        Ok(LoggedIn { driver, survey, mode, dialled })
    }

    async fn open(&mut self, encryption: Encryption) -> Result<(Stream, Route), Failure> {
        let socket = self.peer.connect(Some(&self.dialer.config.tcp)).await?;
        let route = Route::plain(self.host.clone(), self.peer.clone());
        match (encryption, &self.host.address) {
            #[cfg(feature = "tls")]
            (Encryption::IfOffered | Encryption::Required, Address::Tcp { name, .. }) => {
                let socket = match crate::pg::wire::dial::secure::request(socket).await? {
                    Ok(agreed) => agreed,
                    Err(_) if encryption == Encryption::Required => return Err(Failure::TlsDeclined),
                    Err(declined) => return Ok((Stream::Plain(declined), route)),
                };
                self.encrypted = true;
                let dialer = self.dialer.clone();
                let client =
                    super::blocking(move || crate::pg::tls::Tls::load(&dialer.config.tls)).await??.client(name)?;
                Ok((
                    crate::pg::wire::dial::secure::handshake(socket, &client).await?,
                    Route { tls: Some(client), ..route },
                ))
            }
            _ => Ok((Stream::Plain(socket), route)),
        }
    }
}
