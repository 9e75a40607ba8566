//! Drives one request at a time over the wire.
//!
//! The [`Driver`] moves the bytes, and tells each reply to the part that it concerns: the [`Request`], the
//! [`TransactionState`] or the [`Session`]. It keeps one invariant: a new request starts only after
//! [`settle`](Driver::settle) has read every reply to the last, so no caller gets another's answer.

mod cancel;
mod close;
mod monitor;
mod receive;
mod request;
mod session;
mod timer;
mod trace;
mod transaction;
mod wait;

use std::sync::Arc;

pub(crate) use cancel::CancelKey;
pub(crate) use monitor::{LastError, Monitor};
pub(crate) use receive::{Reply, log_notice};
use request::Form;
pub(crate) use request::{Open, Request};
pub use session::Notification;
pub(crate) use session::{ModeSign, Residue, Session};
use timer::Timer;
pub(crate) use timer::{Deadline, Diagnose};
use trace::Trace;
pub(crate) use trace::Tracer;
pub(crate) use transaction::{BeginCall, TransactionState, Work};

use super::error::{Error, Loss, Problem, Secrets};
use super::text;
use super::wire::Wire;
use super::wire::outbox::Outbox;
use super::wire::replies::Owner;

/// The protocol has no message that fails a transaction. Asking about a portal that does not exist does
/// it, and this name then explains the error in the server's log.
const ABORT: &str = "pgweir: a pipeline was dropped, or a parameter's type has changed";

pub(crate) struct Driver {
    wire: Wire,
    /// Once this is set, every call fails with it.
    loss: Option<Loss>,
    trace: Trace,
    pub request: Request,
    pub transaction: TransactionState,
    pub session: Session,
    pub secrets: Secrets,
    pub timer: Timer,
    pub monitor: Arc<Monitor>,
    pub peer: Peer,
    /// The server has synchronous standbys, which a commit waits for.
    pub waits_for_standby: bool,
}

/// What is at the other end of the socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Peer {
    Backend,
    /// It may give each transaction another backend. Until we know better, we assume this.
    #[default]
    Pooler,
}

/// How a borrower left its last request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    Finished,
    /// Replies are owed, or a transaction is open.
    Unfinished,
    /// The same, because it stopped waiting for the server.
    GaveUp,
    /// A cancel has been sent, and may not have arrived yet.
    Cancelled,
}

impl Driver {
    pub fn new(wire: Wire, session: Session, backend: CancelKey, tracer: Arc<dyn Tracer>) -> Self {
        Self {
            monitor: Monitor::new(backend, wire.stream.socket()),
            wire,
            loss: None,
            trace: Trace { tracer, running: None },
            request: Request::default(),
            transaction: TransactionState::default(),
            session,
            secrets: Secrets::default(),
            timer: Timer::default(),
            peer: Peer::default(),
            waits_for_standby: false,
        }
    }

    /// Reads the replies that an earlier, dropped request left behind, and starts a new request.
    pub async fn settle(&mut self) -> Result<(), Error> {
        self.stop_waiting();
        self.abandon();
        self.request.disown();
        self.check_alive()?;
        if self.is_busy() || self.timer.is_cancelling() || self.request.wrong_hint().is_some() {
            Box::pin(self.finish_dropped_request()).await?;
        }
        self.request = Request::default();
        self.secrets.begin_request(self.transaction.is_open());
        self.transaction.begin_request();
        self.timer.start_request();
        Ok(())
    }

    async fn finish_dropped_request(&mut self) -> Result<(), Error> {
        self.timer.start_request();
        // The dropped request's error is for nobody, since its caller is gone. A lost connection is reported below.
        self.finish_request().await.ok();
        if self.request.wrong_hint().is_some() && self.transaction.is_open() {
            self.abort();
            self.finish_request().await.ok();
        }
        self.check_alive()?;
        self.timer.await_cancel().await;
        Ok(())
    }

    fn abort(&mut self) {
        self.wire.outbox.describe_portal(ABORT);
        self.wire.outbox.sync(Owner::Caller);
        self.request.forget_hints();
    }

    /// Fails a pipeline or a `COPY` that was left unfinished. The server would wait for the rest for ever.
    fn abandon(&mut self) {
        match std::mem::take(&mut self.request.open) {
            Open::Pipeline => self.abort(),
            Open::CopyIn if self.is_busy() => self.wire.outbox.copy_fail("the client did not finish the copy"),
            Open::CopyIn | Open::Nothing => {}
        }
    }

    /// The same for `Drop`, which cannot wait.
    pub fn abandon_now(&mut self) {
        if self.request.open != Open::Nothing {
            self.abandon();
            self.wire.write_now();
        }
    }

    /// One round trip that does nothing. A pooler may hold on to a lone Sync, or answer it without
    /// asking the server, so this is an empty query. Even an error shows that someone is there.
    pub async fn ping(&mut self) -> Result<(), Error> {
        self.wire.outbox.query(";", Owner::Caller);
        match self.finish_request().await {
            Err(error) if !error.is_from_server() => return Err(error),
            _ => self.request.disown(),
        }
        Ok(())
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.wire.outbox
    }

    /// Asks for the replies to all that is queued. Inside a pipeline that must not commit anything.
    pub fn ask_for_replies(&mut self) {
        if self.request.open == Open::Pipeline { self.outbox().flush() } else { self.outbox().sync(Owner::Caller) }
    }

    /// Queues SQL by the simple protocol.
    pub fn queue_script(&mut self, sql: &str) {
        self.wire.outbox.query(sql, Owner::Caller);
        self.request.script_queued(if text::is_one_statement(sql) { Form::OneStatement } else { Form::Script });
    }

    /// Queues a `BEGIN` that has been waiting for a statement to travel with.
    pub fn queue_begin(&mut self) -> Result<(), Error> {
        self.transaction.queue_begin(&mut self.wire.outbox, &mut self.secrets)
    }

    /// Rolls back without waiting, so that it can be called from `Drop` and frees locks at once.
    pub fn queue_rollback(&mut self, sql: &str, stays_in_transaction: bool) {
        if self.transaction.withdraw_begin(self.is_busy()) && !self.is_closed() {
            self.abandon();
            self.wire.outbox.query(sql, Owner::Upkeep);
            self.wire.write_now();
            self.monitor.set_in_transaction(stays_in_transaction);
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.wire.replies().is_settled()
    }

    pub fn is_written(&self) -> bool {
        self.wire.is_written()
    }

    pub fn is_closed(&self) -> bool {
        self.loss.is_some() || self.monitor.is_severed()
    }

    pub fn is_encrypted(&self) -> bool {
        self.wire.stream.is_encrypted()
    }

    /// Whether the server has stayed quiet, as a healthy one does between requests. It takes no round trip.
    pub fn is_silent(&self) -> bool {
        self.wire.is_silent()
    }

    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_ref()
    }

    /// The borrower has left. Ends what it had open, and says how it left its last request.
    pub fn end_lease(&mut self) -> Parting {
        self.stop_waiting();
        self.end_statement(None);
        self.abandon();
        self.transaction.end();
        if self.monitor.next_borrower() {
            Parting::Cancelled
        } else if self.is_busy() && self.request.interrupted {
            Parting::GaveUp
        } else if self.is_busy() || !self.is_written() || self.transaction.is_open() {
            Parting::Unfinished
        } else {
            Parting::Finished
        }
    }

    /// Forgets what belonged to the last borrower, and gives back the memory that it needed.
    pub fn await_next_borrower(&mut self) {
        self.request = Request::default();
        self.secrets.begin_request(false);
        self.session.forget_borrower();
        self.wire.shrink();
    }

    fn check_alive(&mut self) -> Result<(), Error> {
        if self.is_closed() { Err(self.lose(Loss::Severed)) } else { Ok(()) }
    }

    /// Gives the connection up. The first cause is the one that is kept and reported.
    #[cold]
    pub fn lose(&mut self, loss: Loss) -> Error {
        let loss = self.loss.get_or_insert(loss).clone();
        // After an error the server skips the rest, so a failed reset means that nothing behind it ran.
        if matches!(loss, Loss::ResetFailed(_)) || (loss.is_backends_goodbye() && self.peer == Peer::Backend) {
            self.request.rest_was_skipped();
        }
        self.monitor.set_in_transaction(false);
        let error = Error::new(Problem::Lost { loss, fate: self.request.fate() });
        self.end_statement(Some(&error));
        error
    }
}
