//! What happens to a connection between one user and the next, and at its end.

use std::net::Shutdown;
use std::time::Duration;

use postgres_protocol::message::frontend;
use tokio::time::timeout;

use super::Connection;
use super::loss::Loss;
use super::session::Traces;
use super::wire::Until;
use super::wire::replies::Owner;
use crate::error::Error;

/// A dropped statement that ends within this, and two round trips, is cheaper than a new connection.
const DRAIN_GRACE: Duration = Duration::from_millis(100);
const BRIEF_GOODBYE: Duration = Duration::from_millis(500);

/// How a user left the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aftermath {
    Clean,
    /// The next request resets the session on its way.
    ResetOwed,
    NeedsRepair,
    Unfit(Unfit),
}

/// Why a connection must not have another user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unfit {
    Lost,
    Silent,
    /// A cancel has been sent, or is about to be.
    Cancelled,
    Tainted,
    RoleChanged,
}

/// Without a goodbye the server logs an error.
impl Drop for Connection {
    fn drop(&mut self) {
        if self.loss.is_none() && self.wire.is_written() {
            frontend::terminate(&mut self.wire.output);
            self.wire.write_now();
        }
    }
}

impl Connection {
    /// Whether the server has stayed quiet, as a healthy one does. It takes no round trip.
    #[inline]
    pub(crate) fn probe(&self) -> bool {
        self.wire.is_silent()
    }

    /// The user has left. This does no I/O.
    #[inline]
    pub(crate) fn end_use(&mut self) -> Aftermath {
        if self.used { self.take_stock() } else { Aftermath::Clean }
    }

    /// Spares the next user a reset, after work that was all rolled back and holds no lock.
    pub(crate) fn vouch_for_session(&mut self) {
        // A hook's locks have been freed with the rest, and a proxy has other backends.
        self.left_no_trace = self.dialer.options.after_connect.is_none() && !self.survey.behind_proxy;
    }

    fn take_stock(&mut self) -> Aftermath {
        let cancelled = self.monitor.next_user();
        let (options, traces) = (&self.dialer.options, self.session.traces);
        self.reset.owed |= options.reset_session && !std::mem::take(&mut self.left_no_trace);
        // A pipeline is still open only if it was forgotten without being dropped.
        let unfit = match &self.loss {
            Some(Loss::Silent) => Some(Unfit::Silent),
            Some(Loss::Encoding | Loss::StrayCopy | Loss::TransactionControlFailed(_)) => Some(Unfit::Tainted),
            Some(_) => Some(Unfit::Lost),
            None if cancelled => Some(Unfit::Cancelled),
            None if self.in_pipeline || (traces.loaded_library && options.reset_session) => Some(Unfit::Tainted),
            None if traces.role_reported && !traces.ran_set && self.role_has_changed() => Some(Unfit::RoleChanged),
            None => None,
        };
        if let Some(unfit) = unfit {
            return Aftermath::Unfit(unfit);
        }
        self.deferred_begin = None;
        let unfinished = !self.wire.replies.is_settled() || !self.wire.is_written() || self.in_transaction();
        // The next user's first statement is looked up, and sent, before a lazy reset has run.
        let reset_cannot_wait = options.reset_session
            && (traces.may_have_prepared
                || options.after_connect.is_some()
                || self.session.dialect != self.dialect_after_reset);
        if unfinished || reset_cannot_wait || traces.write_refused || traces.role_reported {
            return Aftermath::NeedsRepair;
        }
        self.await_next_user();
        if self.reset.owed { Aftermath::ResetOwed } else { Aftermath::Clean }
    }

    #[inline]
    pub(super) fn await_next_user(&mut self) {
        self.used = false;
        self.replaceable = self.dialer.options.reopen_within.is_some();
        self.session.traces = Traces::default();
        self.session.notifications = Default::default();
        self.wire.shrink();
    }

    fn role_has_changed(&self) -> bool {
        self.session.reported_role().is_some_and(|role| role != self.role_at_start)
    }

    /// One round trip, which carries the reset if one is owed.
    pub(crate) async fn ping(&mut self) -> Result<(), Unfit> {
        self.round_trip().await.map_err(|_| Unfit::Lost)?;
        if self.session.traces.role_reported && self.role_has_changed() {
            return Err(Unfit::RoleChanged);
        }
        self.await_next_user();
        Ok(())
    }

    async fn round_trip(&mut self) -> Result<(), Error> {
        self.settle().await?;
        self.exchange.deadline = None;
        self.queue_prelude();
        if self.survey.behind_proxy {
            // A proxy may hold on to a lone Sync, or answer it without asking the server.
            self.wire.query(";", Owner::Caller);
        } else {
            self.wire.sync(Owner::Caller);
        }
        self.finish_request().await.map(drop)
    }

    /// Finishes what the user left unfinished, and undoes the rest.
    pub(crate) async fn repair(&mut self) -> Result<(), Unfit> {
        self.replaceable = false;
        let grace = DRAIN_GRACE + 2 * self.survey.round_trip;
        // The statement is cancelled as the connection is closed.
        timeout(grace, self.settle()).await.map_err(|_| Unfit::Cancelled)?.map_err(|_| Unfit::Lost)?;
        let traces = self.session.traces;
        if traces.loaded_library && self.reset.owed {
            return Err(Unfit::Tainted);
        }
        self.undo(traces).await.map_err(|_| Unfit::Lost)?;
        // A user's own `SET` or `BEGIN READ ONLY` looks the same as a failover until it is undone.
        let in_doubt = traces.write_refused || self.session.traces.role_reported;
        if in_doubt && self.ask_role().await.map_err(|_| Unfit::Lost)? != self.role_at_start {
            return Err(Unfit::RoleChanged);
        }
        if self.monitor.next_user() {
            return Err(Unfit::Cancelled);
        }
        self.await_next_user();
        Ok(())
    }

    async fn undo(&mut self, traces: Traces) -> Result<(), Error> {
        let reset = std::mem::take(&mut self.reset.owed) || self.dialer.options.reset_session;
        if self.in_transaction() {
            self.batch_execute("ROLLBACK").await?;
        }
        if reset {
            if traces.may_have_prepared {
                self.batch_execute("DISCARD ALL").await?;
            }
            self.reset.owed = true;
            self.round_trip().await?;
            self.run_hook().await?;
            self.reset.owed = self.survey.behind_proxy && self.dialer.options.after_connect.is_none();
        }
        Ok(())
    }

    /// Ends the session, and returns when the server has let go. A statement that is still running
    /// is cancelled.
    ///
    /// # Cancel safety
    /// If this is dropped the socket closes at once, and a running statement runs on.
    pub async fn close(mut self) {
        self.say_goodbye().await;
    }

    pub(super) async fn say_goodbye_briefly(&mut self) {
        timeout(BRIEF_GOODBYE, self.say_goodbye()).await.ok();
    }

    async fn say_goodbye(&mut self) {
        // The statement is stopped first, since a proxy forgets the cancel key of a client that has
        // left. The reading goes on meanwhile: a backend that is blocked on sending ignores a cancel.
        if self.loss.is_none() && !self.wire.replies.is_settled() {
            self.wire.flush();
            self.backend.clone().cancel_until(async { drop(self.settle().await) }).await;
        }
        match self.loss {
            None => frontend::terminate(&mut self.wire.output),
            Some(ref loss) => {
                // The socket may be gone while the backend, unaware, runs on.
                if !self.wire.replies.is_settled() && !matches!(loss, Loss::Dismissed(_)) {
                    self.backend.cancel().await.ok();
                }
                self.wire.output.clear();
                self.wire.stream.socket().shut_down(Shutdown::Write);
            }
        }
        while self.wire.wait(Until::Read).await.is_ok() {
            self.wire.discard_input();
        }
        self.loss.get_or_insert(Loss::HungUp);
    }
}
