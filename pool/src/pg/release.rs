//! What happens to a connection between one user and the next.

use std::time::Duration;

use tokio::time::timeout;

use super::Connection;
use super::loss::Loss;
use super::session::Traces;
use super::wire::replies::Owner;
use crate::error::Error;

/// A dropped statement that ends within this, and two round trips, is cheaper than a new connection.
const DRAIN_GRACE: Duration = Duration::from_millis(100);

/// How a user left the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aftermath {
    Ready,
    /// The next request resets the session on its way.
    Untidy,
    Dirty,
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
    ModeChanged,
}

impl Connection {
    /// Whether the server has stayed quiet, as a healthy one does. It takes no round trip.
    #[inline]
    pub(crate) fn probe(&self) -> bool {
        self.wire.is_silent()
    }

    /// The user has left. This does no I/O.
    #[inline]
    pub(crate) fn inspect(&mut self) -> Aftermath {
        if self.used { self.take_stock() } else { Aftermath::Ready }
    }

    /// Spares the next user a reset, after work that was all rolled back and holds no lock.
    pub(crate) fn vouch_for_session(&mut self) {
        // A hook's locks have been freed with the rest, and a proxy has other backends.
        self.left_no_trace = self.dialer.options.after_connect.is_none() && !self.survey.behind_proxy;
    }

    fn take_stock(&mut self) -> Aftermath {
        let cancelled = self.monitor.next_user();
        self.reset.owed |= self.dialer.options.reset_session && !std::mem::take(&mut self.left_no_trace);
        self.abandon();
        let (options, traces) = (&self.dialer.options, self.session.traces);
        let unfit = match &self.loss {
            Some(Loss::Silent) => Some(Unfit::Silent),
            Some(Loss::Encoding | Loss::StrayCopy | Loss::TransactionControlFailed(_)) => Some(Unfit::Tainted),
            Some(_) => Some(Unfit::Lost),
            None if cancelled => Some(Unfit::Cancelled),
            None if self.is_beyond_reset() => Some(Unfit::Tainted),
            // Waiting for `clean` to make sure would let the next write go to the old primary too.
            None if traces.write_refused && traces.mode_reported && !traces.ran_set && self.mode_has_changed() => {
                Some(Unfit::ModeChanged)
            }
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
        if unfinished || reset_cannot_wait || traces.write_refused || traces.mode_reported {
            return Aftermath::Dirty;
        }
        self.await_next_user();
        if self.reset.owed { Aftermath::Untidy } else { Aftermath::Ready }
    }

    #[inline]
    pub(super) fn await_next_user(&mut self) {
        self.used = false;
        self.replaceable = self.dialer.options.reopen_within.is_some();
        self.session.traces = Traces::default();
        self.session.notifications = Default::default();
        self.wire.shrink();
    }

    /// Whether a clean session is promised, and no reset could make this one clean.
    fn is_beyond_reset(&self) -> bool {
        self.session.traces.loaded_library && self.dialer.options.reset_session
    }

    fn mode_has_changed(&self) -> bool {
        self.session.reported_mode().is_some_and(|mode| mode != self.mode_at_start)
    }

    /// One round trip, which carries the reset if one is owed.
    pub(crate) async fn ping(&mut self) -> Result<(), Unfit> {
        self.round_trip().await.map_err(|_| Unfit::Lost)?;
        if self.session.traces.mode_reported && self.mode_has_changed() {
            return Err(Unfit::ModeChanged);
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
    pub(crate) async fn clean(&mut self) -> Result<(), Unfit> {
        self.replaceable = false;
        let grace = DRAIN_GRACE + 2 * self.survey.round_trip;
        // The statement is cancelled as the connection is closed.
        timeout(grace, self.settle()).await.map_err(|_| Unfit::Cancelled)?.map_err(|_| Unfit::Lost)?;
        let traces = self.session.traces;
        if self.is_beyond_reset() {
            return Err(Unfit::Tainted);
        }
        self.undo(traces).await.map_err(|_| Unfit::Lost)?;
        // A user's own `SET` or `BEGIN READ ONLY` looks the same as a failover until it is undone.
        let in_doubt = traces.write_refused || self.session.traces.mode_reported;
        if in_doubt && self.ask_mode().await.map_err(|_| Unfit::Lost)? != self.mode_at_start {
            return Err(Unfit::ModeChanged);
        }
        if self.monitor.next_user() {
            return Err(Unfit::Cancelled);
        }
        self.await_next_user();
        Ok(())
    }

    async fn undo(&mut self, traces: Traces) -> Result<(), Error> {
        // It must not go out in front of the rollback, where a failed transaction would refuse it.
        self.reset.owed = false;
        if self.in_transaction() {
            self.batch_execute("ROLLBACK").await?;
        }
        if self.dialer.options.reset_session {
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
}
