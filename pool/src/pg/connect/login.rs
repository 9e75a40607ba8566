//! From a stream to a session: the start-up message, authentication, and the server's greeting.

use std::sync::Arc;

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;

use super::{Dialer, blocking};
use crate::pg::config::{AuthMethod, ChannelBinding, Host, Secret};
use crate::pg::driver::{CancelKey, Session, log_notice};
use crate::pg::error::connect::{Failure, MAX_SCRAM_ITERATIONS};
use crate::pg::error::sqlstate::INVALID_PASSWORD;
use crate::pg::error::{DbError, Secrets, Violation};
use crate::pg::wire::dial::Route;
use crate::pg::wire::frame::Phase;
use crate::pg::wire::stream::Stream;
use crate::pg::wire::{Until, Wire};

pub(super) struct Login<'dialer> {
    dialer: &'dialer Arc<Dialer>,
    host: &'dialer Host,
    wire: Wire,
    last_tag: u8,
}

impl<'dialer> Login<'dialer> {
    pub fn new(dialer: &'dialer Arc<Dialer>, host: &'dialer Host, stream: Stream) -> Self {
        Self { dialer, host, wire: Wire::new(stream), last_tag: 0 }
    }

    pub async fn run(mut self, route: Route) -> Result<(Wire, Session, CancelKey), Failure> {
        let config = &self.dialer.config;
        // Few, because PgBouncer refuses those that it does not know.
        let standard = [
            ("user", Some(config.user.as_str())),
            ("database", Some(&config.database)),
            ("client_encoding", Some("UTF8")),
            ("application_name", config.application_name.as_deref()),
            ("options", config.options.as_deref()),
        ];
        let own = config.settings.iter().chain(&self.dialer.context.options.settings);
        let own = own.map(|(name, value)| (name.as_str(), value.as_str()));
        let parameters = standard.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(own);
        frontend::startup_message(parameters, self.wire.output())?;
        let advice = match (&self.dialer.context.options.password, &config.password) {
            (None, None) => {
                Some("the password came from the password file, where a space at the end of the line is part of it")
            }
            (None, Some(_)) if config.password_was_unquoted => Some(
                "the settings gave the password as a number or a boolean, which may have changed its spelling, so put it in quotes",
            ),
            _ => None,
        };
        self.authenticate().await.map_err(|failure| match (failure, advice) {
            (Failure::Refused(error), Some(advice)) if error.code() == INVALID_PASSWORD => {
                Failure::WrongPassword(error, advice)
            }
            (other, _) => other,
        })?;

        let (mut session, mut key) = (Session::default(), CancelKey { route, process_id: 0, secret: 0 });
        loop {
            match self.receive().await? {
                Message::BackendKeyData(body) => (key.process_id, key.secret) = (body.process_id(), body.secret_key()),
                Message::ParameterStatus(body) => session.report(&body).map_err(Failure::Unusable)?,
                Message::ReadyForQuery(_) => break,
                _ => return Err(self.unexpected()),
            }
        }
        self.wire.phase = Phase::Session;
        Ok((self.wire, session, key))
    }

    async fn authenticate(&mut self) -> Result<(), Failure> {
        match self.receive().await? {
            Message::AuthenticationOk => return self.permit(AuthMethod::None, false),
            Message::AuthenticationCleartextPassword => {
                self.permit(AuthMethod::Password, false)?;
                let password = self.password().await?;
                frontend::password_message(password.as_bytes(), self.wire.output()).or(Err(Failure::NulInPassword))?;
            }
            Message::AuthenticationMd5Password(body) => {
                self.permit(AuthMethod::Md5, false)?;
                let hash = md5_hash(self.dialer.config.user.as_bytes(), self.password().await?.as_bytes(), body.salt());
                frontend::password_message(hash.as_bytes(), self.wire.output())?;
            }
            Message::AuthenticationSasl(body) => self.scram(&body).await?,
            Message::AuthenticationGss | Message::AuthenticationKerberosV5 => {
                return Err(Failure::UnsupportedAuth("GSSAPI"));
            }
            Message::AuthenticationSspi => return Err(Failure::UnsupportedAuth("SSPI")),
            _ => return Err(self.unexpected()),
        }
        match self.receive().await? {
            Message::AuthenticationOk => Ok(()),
            _ => Err(self.unexpected()),
        }
    }

    /// Checked before any password is sent, since the point is not to send it to an impostor.
    fn permit(&self, method: AuthMethod, bound_to_channel: bool) -> Result<(), Failure> {
        let config = &self.dialer.config;
        if !config.allowed_auth.allows(method) {
            Err(Failure::AuthNotAllowed(method))
        } else if matches!(config.channel_binding, ChannelBinding::Require) && !bound_to_channel {
            Err(Failure::NoChannelBinding)
        } else {
            Ok(())
        }
    }

    async fn scram(&mut self, offer: &AuthenticationSaslBody) -> Result<(), Failure> {
        let offered: Vec<&str> = offer.mechanisms().collect().map_err(Violation::from)?;
        let willing = !matches!(self.dialer.config.channel_binding, ChannelBinding::Disable);
        let (mechanism, binding) = match self.wire.stream.server_end_point().filter(|_| willing) {
            Some(hash) if offered.contains(&SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
            }
            _ if !offered.contains(&SCRAM_SHA_256) => return Err(Failure::UnsupportedAuth("a kind of SASL")),
            // Saying that we could have bound lets the server notice if its offer was tampered with.
            Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        self.permit(AuthMethod::ScramSha256, mechanism == SCRAM_SHA_256_PLUS)?;

        let mut scram = ScramSha256::new(self.password().await?.as_bytes(), binding);
        frontend::sasl_initial_response(mechanism, scram.message(), self.wire.output())?;
        let Message::AuthenticationSaslContinue(challenge) = self.receive().await? else {
            return Err(Failure::ScramUnfinished);
        };
        let iterations =
            String::from_utf8_lossy(challenge.data()).split(',').find_map(|a| a.strip_prefix("i=")?.parse().ok());
        if let Some(iterations) = iterations.filter(|&count| count > MAX_SCRAM_ITERATIONS) {
            return Err(Failure::ScramIterations(iterations));
        }
        // Thousands of rounds of hashing would hold up every other task on this worker.
        let mut scram =
            blocking(move || scram.update(challenge.data()).map(|()| scram)).await?.map_err(Failure::Scram)?;
        frontend::sasl_response(scram.message(), self.wire.output())?;
        let Message::AuthenticationSaslFinal(proof) = self.receive().await? else {
            return Err(Failure::ScramUnfinished);
        };
        scram.finish(proof.data()).map_err(Failure::Scram)
    }

    async fn password(&mut self) -> Result<Secret, Failure> {
        if let Some(source) = &self.dialer.context.options.password {
            return source().await.map(Secret::from).map_err(Failure::PasswordCallback);
        }
        if let Some(given) = &self.dialer.config.password {
            return Ok(given.clone());
        }
        let (dialer, host) = (self.dialer.clone(), self.host.clone());
        blocking(move || dialer.config.password_from_file(&host)).await?.map_err(Failure::NoPassword)
    }

    async fn receive(&mut self) -> Result<Message, Failure> {
        loop {
            let Some((frame, _)) = self.wire.peek()? else {
                self.wire.wait(Until::Read).await?;
                continue;
            };
            self.last_tag = frame.tag;
            match self.wire.take()? {
                Message::ErrorResponse(body) => {
                    return Err(Failure::Refused(DbError::parse(body.fields(), &Secrets::default())?));
                }
                Message::NoticeResponse(body) => log_notice(&DbError::parse(body.fields(), &Secrets::default())?),
                message => return Ok(message),
            }
        }
    }

    fn unexpected(&self) -> Failure {
        Violation::Unexpected(self.last_tag).into()
    }
}
