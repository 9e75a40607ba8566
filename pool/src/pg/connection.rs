//! The state of one connection. The modules beside this one give it its methods.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use postgres_types::{Oid, Type};

use super::cache::StatementCache;
use super::cancel::{CancelKey, CancelToken};
use super::connect::Dialer;
use super::connect::survey::Survey;
use super::loss::Loss;
use super::monitor::Monitor;
use super::prelude::Reset;
use super::receive::Exchange;
use super::session::{Dialect, ServerMode, Session};
use super::wire::Wire;
use super::wire::replies::TransactionStatus;

/// One session with the server. A [`Lease`](crate::Lease) and a [`Transaction`](crate::Transaction)
/// both dereference to it.
///
/// # Cancel safety
/// Any future here can be dropped at any point, and the next call still gets its own answer. A
/// statement that was already queued may still run and commit. The next call waits for it; on
/// release, the pool waits briefly and then cancels it.
pub struct Connection {
    pub(super) wire: Wire,
    pub(super) exchange: Exchange,
    pub(super) session: Session,
    /// Once set, every call fails with it.
    pub(super) loss: Option<Loss>,

    pub(super) statements: StatementCache,
    pub(super) named_statements: bool,
    /// The types that are not built in.
    pub(super) types: HashMap<Oid, Type>,

    pub(super) reset: Reset,
    /// A transaction has been asked for, and starts with its first statement.
    pub(super) deferred_begin: Option<Cow<'static, str>>,
    pub(super) savepoints_made: u64,
    /// A pipeline is open, so a Sync now would commit a part of it.
    pub(super) in_pipeline: bool,

    /// The current user has done something that [`inspect`](Self::inspect) must look at.
    pub(super) used: bool,
    /// The current user has sent nothing yet, so a new session would serve as well as this one.
    pub(super) replaceable: bool,
    /// The current user vouches that it has changed nothing that a reset would undo.
    pub(super) left_no_trace: bool,
    pub(super) mode_at_start: ServerMode,
    pub(super) dialect_after_reset: Dialect,

    pub(super) backend: Arc<CancelKey>,
    pub(super) survey: Arc<Survey>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) dialer: Arc<Dialer>,
}

impl Connection {
    pub(super) fn new(
        wire: Wire,
        session: Session,
        backend: CancelKey,
        dialer: Arc<Dialer>,
        monitor: Arc<Monitor>,
    ) -> Self {
        let backend = Arc::new(backend);
        monitor.attach(backend.clone(), wire.stream.socket());
        Self {
            wire,
            exchange: Exchange::default(),
            loss: None,
            statements: StatementCache::new(dialer.options.statement_cache),
            named_statements: false,
            types: HashMap::new(),
            reset: Reset::default(),
            deferred_begin: None,
            savepoints_made: 0,
            in_pipeline: false,
            used: false,
            replaceable: false,
            left_no_trace: false,
            mode_at_start: ServerMode::default(),
            dialect_after_reset: session.dialect,
            session,
            backend,
            survey: Arc::default(),
            monitor,
            dialer,
        }
    }

    /// The id of its process on the server. A proxy such as PgBouncer makes one up.
    pub fn backend_pid(&self) -> i32 {
        self.backend.process_id
    }

    /// A setting that the server reports, such as `server_version` or `TimeZone`.
    ///
    /// Until a lease's first statement has carried the reset, one that a borrower can change is `None`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let is_fixed = matches!(name, "server_version" | "server_encoding" | "integer_datetimes" | "in_hot_standby");
        self.session.parameter(name).filter(|_| is_fixed || !self.reset.owed)
    }

    /// Whether the connection is known to be lost.
    pub fn is_closed(&self) -> bool {
        self.loss.is_some() || self.monitor.is_severed()
    }

    /// Whether it runs over TLS.
    pub fn is_encrypted(&self) -> bool {
        self.wire.stream.is_encrypted()
    }

    /// A handle with which another task can cancel the running statement.
    pub fn cancel_token(&mut self) -> CancelToken {
        self.used = true;
        CancelToken { monitor: self.monitor.clone(), user: self.monitor.user(), timeout: self.dialer.connect_timeout() }
    }

    /// Whether the server still owes replies to a call that was dropped. The next call waits for them.
    pub fn is_busy(&self) -> bool {
        !self.wire.replies.is_settled()
    }

    /// Whether a transaction is open. While the connection [is busy](Self::is_busy), this may be out of date.
    #[inline]
    pub fn in_transaction(&self) -> bool {
        self.deferred_begin.is_some() || self.wire.replies.status() != TransactionStatus::Idle
    }

    pub(crate) fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    pub(crate) fn survey(&self) -> &Survey {
        &self.survey
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("backend_pid", &self.backend_pid()).finish_non_exhaustive()
    }
}
