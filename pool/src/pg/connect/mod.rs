//! Makes connections: finds a server that will do, and sets a session on it up for its first borrower.

mod attempt;
mod login;
mod race;

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use attempt::LoggedIn;
use futures_util::FutureExt;
use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;
use race::{Place, Race};
use tokio::time::{Instant, timeout};

use super::config::Config;
use super::driver::{Driver, Peer, Tracer};
use super::error::Error;
use super::error::connect::{ConnectError, Failure};
use super::query::{Connection, Context, Options};
use super::reuse::survey::{ServerId, Survey};
use super::reuse::{Policy, Presets, Reuse};
use super::statements::{Hints, Statements};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The least is RFC 8305's. The most is enough for a login across the world, so that the hosts' order holds.
const HEAD_START: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// A server's limits seldom change, so a burst of connects asks for them once.
const SURVEY_KEPT_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Dialer {
    pub config: Config,
    pub context: Arc<Context>,
    head_start: Duration,
    /// The places that have left a connect unanswered, and when.
    silent: Mutex<Vec<(Place, Instant)>>,
    /// One for each host.
    memories: Mutex<Vec<Memory>>,
    /// The server of the latest connect that did not reach a standby. Listeners go where this does.
    pub latest_primary: Mutex<Option<ServerId>>,
}

#[derive(Clone, Default)]
struct Memory {
    survey: Option<(Arc<Survey>, Instant)>,
    /// What a pooler had set up when we first met it.
    pooler_settings: Option<Presets>,
    /// The server that has shown that it accepts the reset. Its new sessions need none.
    took_reset: Option<ServerId>,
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

impl Dialer {
    /// `patience` is how long callers wait for a connection. Silent addresses get at most half of that.
    pub fn new(config: Config, options: Options, patience: Duration, tracer: Arc<dyn Tracer>) -> Arc<Self> {
        let connect_timeout = options.connect_timeout.or(config.connect_timeout).unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let hints = Arc::new(Hints::new(options.prepared_statements));
        Arc::new(Self {
            context: Arc::new(Context { connect_timeout, hints, tracer, options }),
            head_start: (patience / 4).clamp(HEAD_START.0, HEAD_START.1),
            memories: Mutex::new(vec![Memory::default(); config.hosts.len()]),
            silent: Mutex::default(),
            latest_primary: Mutex::default(),
            config,
        })
    }

    /// A connection, with what is known of its server.
    pub async fn connect(self: &Arc<Self>, purpose: Purpose) -> Result<(Connection, Arc<Survey>), Error> {
        let mut race = Race::new(self);
        while let Some((place, session)) = Box::pin(race.next_winner()).await {
            match Box::pin(self.limited(self.set_up(place.host, session, purpose))).await {
                Ok(connected) => return Ok(connected),
                Err(failure) => race.error.append(ConnectError::single(&self.config.hosts[place.host], failure)),
            }
            if race.error.permanent {
                break;
            }
        }
        Err(Error::new(race.error))
    }

    async fn limited<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let limit = self.context.connect_timeout;
        // The password callback is the user's code. If it panics, that is one more failed connect.
        let step = AssertUnwindSafe(step).catch_unwind();
        let outcome = timeout(limit, step).await.map_err(|_| Failure::TimedOut(limit))?;
        outcome.map_err(|panic| Failure::from_panic(&*panic))?
    }

    async fn set_up(
        &self,
        host: usize,
        session: LoggedIn,
        purpose: Purpose,
    ) -> Result<(Connection, Arc<Survey>), Failure> {
        let (LoggedIn { mut driver, survey, mode, dialled }, context) = (session, &self.context);
        let survey = match purpose {
            Purpose::Pool => self.complete(survey, host, &mut driver, dialled).await.map_err(Failure::FirstQuery)?,
            _ => Arc::new(survey),
        };
        let policy = match context.options.after_connect {
            _ if purpose != Purpose::Pool || !context.options.reset_session || driver.session.is_console() => {
                Policy::Keep
            }
            Some(_) => Policy::ResetAndRunHook,
            None => Policy::Reset,
        };
        let statements = Statements::new(context.hints.clone(), context.options.statement_cache);
        let mut reuse = Reuse::new(policy, &driver, &survey, statements.can_name(&driver), mode);
        if survey.peer == Peer::Backend
            && survey.server.is_some()
            && self.memories.lock()[host].took_reset == survey.server
        {
            reuse.skip_first_reset();
        }
        let mut connection = Connection::new(driver, statements, reuse, context.clone());
        connection.set_up(purpose != Purpose::Investigation).await?;
        if policy != Policy::Keep {
            self.memories.lock()[host].took_reset.clone_from(&survey.server);
        }
        if !mode.standby {
            self.latest_primary.lock().clone_from(&survey.server);
        }
        Ok((connection, survey))
    }

    /// Adds what only a pool needs to know, unless an earlier connect has just asked the same server.
    async fn complete(
        &self,
        survey: Survey,
        host: usize,
        driver: &mut Driver,
        dialled: std::time::Instant,
    ) -> Result<Arc<Survey>, Error> {
        if let Some((earlier, taken)) = &self.memories.lock()[host].survey
            && (&earlier.server, earlier.peer) == (&survey.server, survey.peer)
            && taken.elapsed() < SURVEY_KEPT_FOR
        {
            return Ok(earlier.clone());
        }
        let mut survey = survey.for_pool(driver, self.config.options.as_deref().unwrap_or_default(), dialled).await?;
        let memory = &mut self.memories.lock()[host];
        if survey.peer == Peer::Pooler {
            // A pooler can be told to ignore start-up settings that it does not know.
            for (name, value) in &self.context.options.settings {
                survey.presets.restore(name, &escape_literal(value));
            }
            // A pooler's backends outlive our connections. Later on they may hold settings that our own
            // borrowers left, so only the first survey is believed about what the pooler itself sets.
            survey.presets = memory.pooler_settings.get_or_insert(survey.presets).clone();
        }
        Ok(memory.survey.insert((Arc::new(survey), Instant::now())).0.clone())
    }
}

/// Runs work that would hold up the runtime's worker.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| io::Error::from(error).into())
}
