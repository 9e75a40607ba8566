//! Compares the pool's settings with the server's, once the first connection has shown them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgweir_engine::{Nanos, Settings};

use crate::pg::driver::Peer;
use crate::pg::log::log;
use crate::pg::reuse::survey::Survey;

/// A database with a schema for each tenant can have thousands of sequences. [`Adviser::advice`] has them all.
const MOST_LOGGED: usize = 20;

/// A setting of the pool's that does not suit the server. `Display` says what to change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// The server ends idle sessions before `max_lifetime`, `idle_timeout` or `keepalive` comes round.
    ServerEndsIdleSessions {
        /// The server's limit.
        idle_session_timeout: Duration,
    },
    /// This one pool may take more than half of the connections that it is allowed.
    PoolIsLarge {
        /// The pool's size.
        max_size: usize,
        /// The lowest of the server's, the database's and the role's limits.
        connection_limit: usize,
    },
    /// The reset throws away the numbers that a session has cached, so this sequence will have large gaps.
    SequenceHasCache {
        /// Its name with its schema, quoted as SQL needs.
        sequence: String,
        /// How many numbers it gives a session at a time.
        cache: u64,
    },
}

impl fmt::Display for Advice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServerEndsIdleSessions { idle_session_timeout } => write!(
                formatter,
                "the server ends sessions that are idle for {idle_session_timeout:?} (idle_session_timeout), before \
                 the pool would retire or ping them; set max_lifetime or keepalive below that"
            ),
            Self::PoolIsLarge { max_size, connection_limit } if max_size > connection_limit => write!(
                formatter,
                "max_size is {max_size}, but the server allows this role only {connection_limit} connections; \
                 lower max_size"
            ),
            Self::PoolIsLarge { max_size, connection_limit } => write!(
                formatter,
                "max_size is {max_size} of the {connection_limit} connections that the server allows this role, so a \
                 second instance, as in a rolling deploy, would not fit"
            ),
            Self::SequenceHasCache { sequence, cache } => write!(
                formatter,
                "each lease that draws from the sequence {sequence} uses up {cache} numbers, because the reset empties \
                 its cache; run ALTER SEQUENCE {sequence} CACHE 1"
            ),
        }
    }
}

pub(crate) struct Adviser {
    settings: Settings,
    name: Arc<str>,
    resets: bool,
    survey: Mutex<Option<Arc<Survey>>>,
}

impl Adviser {
    pub fn new(settings: Settings, name: Arc<str>, resets: bool) -> Self {
        Self { settings, name, resets, survey: Mutex::new(None) }
    }

    /// Logs the advice for the first connection, and remembers the latest server's limits.
    pub fn consider(&self, survey: Arc<Survey>) {
        let first = self.survey.lock().replace(survey).is_none();
        if first {
            for advice in self.advice(self.settings.max_size).iter().take(MOST_LOGGED) {
                log!(warn, pool = &*self.name, "{advice}");
            }
        }
    }

    pub fn advice(&self, max_size: usize) -> Vec<Advice> {
        let Some(survey) = self.survey.lock().clone() else { return Vec::new() };
        let cached = survey.cached_sequences.iter().filter(|_| self.resets).cloned();
        let cached = cached.map(|(sequence, cache)| Advice::SequenceHasCache { sequence, cache });
        // Behind a pooler, the server's limits apply to the pooler's connections and not to ours.
        if survey.peer == Peer::Pooler {
            return cached.collect();
        }
        let Settings { max_lifetime, keepalive, idle_timeout, min_idle, .. } = self.settings;
        let longest_silence =
            max_lifetime.min(keepalive).min(if min_idle == 0 { idle_timeout } else { Nanos::FOREVER });
        let idle = survey.idle_session_timeout.filter(|limit| longest_silence >= Nanos::from(*limit));
        let limit = survey.connection_limit.filter(|limit| max_size > limit / 2);
        let idle = idle.map(|idle_session_timeout| Advice::ServerEndsIdleSessions { idle_session_timeout });
        idle.into_iter()
            .chain(limit.map(|connection_limit| Advice::PoolIsLarge { max_size, connection_limit }))
            .chain(cached)
            .collect()
    }
}
