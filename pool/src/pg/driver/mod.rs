//! Drives one request at a time over the wire.
//!
//! The [`Driver`] knows what has been sent and not yet answered, and what would become of it if the
//! connection were lost now. It keeps one invariant: a new request starts only after
//! [`settle`](Driver::settle) has read every reply to the last, so no caller gets another's answer.

mod cancel;
mod close;
mod monitor;
mod receive;
mod session;
mod trace;
mod wait;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use cancel::CancelKey;
pub(crate) use monitor::Monitor;
pub(crate) use receive::{Reply, log_notice};
pub use session::Notification;
pub(crate) use session::{Session, Traces};
pub(crate) use trace::StatementLog;
use trace::Trace;
pub(crate) use wait::Deadline;
use wait::Timer;

use super::error::{DbError, Error, Fate, Loss, Problem};
use super::wire::Wire;
use super::wire::replies::{Owner, TransactionStatus};
use super::wire::send::NO_ARGUMENTS;

/// The protocol has no message that aborts. Asking about a portal that does not exist does it, and
/// this name then explains the error in the server's log.
const ABORT: &str = "pgweir: pipeline dropped before finish";
const SET_LOCAL: &str = "SELECT pg_catalog.set_config($1, $2, true)";

pub(crate) struct Driver {
    wire: Wire,
    request: Request,
    open: Open,
    begin: Begin,
    /// Once this is set, every call fails with it.
    loss: Option<Loss>,
    session: Session,
    peer: Peer,
    /// The server has synchronous standbys, which a commit waits for.
    waits_for_standby: bool,
    timer: Timer,
    trace: Trace,
    backend: Arc<CancelKey>,
    monitor: Arc<Monitor>,
}

/// What is known about the request that is in flight.
#[derive(Default)]
struct Request {
    /// What becomes of it if the connection is lost now.
    fate: Fate,
    /// The server has yet to answer its first Bind. Nothing runs before that.
    unacknowledged: bool,
    /// Errors may then quote a value, and are printed with more care.
    has_parameters: bool,
    /// Its caller stopped waiting for it.
    interrupted: bool,
    /// The first thing that went wrong.
    failure: Option<Error>,
}

/// An exchange in which the server waits for us to say that it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Open {
    Nothing,
    /// A Sync now would commit a part of it.
    Pipeline,
    /// A script that is, or may turn out to be, a `COPY FROM STDIN`.
    CopyIn,
}

/// How far a transaction's `BEGIN` has got. It waits to share a write with the first statement.
#[derive(Clone, Debug, Default)]
enum Begin {
    /// None is on its way. The server's own status says whether a transaction is open.
    #[default]
    Nothing,
    Deferred(BeginCall),
    Sent,
    /// The transaction's statements must now fail too, or each would be committed by itself.
    Refused(DbError),
}

#[derive(Clone, Debug)]
pub(crate) struct BeginCall {
    pub sql: Cow<'static, str>,
    /// The encoded name and value of each setting that lasts for the transaction.
    pub settings: Vec<Bytes>,
}

/// What is at the other end of the socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Peer {
    Backend,
    /// It may give each transaction another backend. Until we know better, we assume this.
    #[default]
    Pooler,
}

impl Driver {
    pub fn new(wire: Wire, session: Session, backend: CancelKey, log: Arc<StatementLog>) -> Self {
        let backend = Arc::new(backend);
        Self {
            monitor: Monitor::new(backend.clone(), wire.stream.socket()),
            wire,
            request: Request::default(),
            open: Open::Nothing,
            begin: Begin::Nothing,
            loss: None,
            session,
            peer: Peer::default(),
            waits_for_standby: false,
            timer: Timer::default(),
            trace: Trace::new(log),
            backend,
        }
    }

    /// Reads the replies that an earlier, dropped request left behind, and starts a new request.
    pub async fn settle(&mut self) -> Result<(), Error> {
        self.stop_waiting();
        self.abandon();
        // A notice that is still to come may quote a parameter of the dropped request.
        self.request = Request { has_parameters: self.request.has_parameters, ..Request::default() };
        self.check_alive()?;
        if self.is_busy() || self.timer.is_cancelling() {
            Box::pin(self.finish_dropped_request()).await?;
        }
        self.request = Request::default();
        self.timer.start_request();
        Ok(())
    }

    async fn finish_dropped_request(&mut self) -> Result<(), Error> {
        self.timer.start_request();
        // Ignore the dropped request's error, since its caller is gone. Still report a lost connection.
        self.finish_request().await.ok();
        self.check_alive()?;
        self.timer.await_cancel().await;
        Ok(())
    }

    /// Fails a pipeline or a `COPY` that was left unfinished. The server would wait for the rest for ever.
    pub fn abandon(&mut self) {
        match std::mem::replace(&mut self.open, Open::Nothing) {
            Open::Pipeline => {
                self.wire.describe_portal(ABORT);
                self.wire.sync(Owner::Caller);
            }
            Open::CopyIn if self.is_busy() => self.wire.copy_fail("the client did not finish the copy"),
            Open::CopyIn | Open::Nothing => {}
        }
    }

    /// The same for `Drop`, which cannot wait.
    pub fn abandon_now(&mut self) {
        if self.open != Open::Nothing {
            self.abandon();
            self.wire.write_now();
        }
    }

    /// One round trip that does nothing. A pooler may hold on to a lone Sync, or answer it without
    /// asking the server, so this is an empty query. Even an error shows that someone is there.
    pub async fn ping(&mut self) -> Result<(), Error> {
        self.wire.query(";", Owner::Caller);
        self.finish_request().await.ok();
        self.request.failure.take_if(|failure| failure.is_from_server());
        self.finish_request().await.map(drop)
    }

    /// Runs SQL of the pool's own.
    pub async fn run_script(&mut self, sql: &str) -> Result<(), Error> {
        self.settle().await?;
        self.queue_script(sql);
        self.finish_request().await.map(drop)
    }

    /// For queueing messages.
    pub fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    pub fn open(&self) -> Open {
        self.open
    }

    pub fn set_open(&mut self, open: Open) {
        self.open = open;
    }

    /// Asks for the replies to all that is queued. Inside a pipeline that must not commit anything.
    pub fn ask_for_replies(&mut self) {
        if self.open == Open::Pipeline { self.wire.flush() } else { self.wire.sync(Owner::Caller) }
    }

    /// Notes that one of the caller's statements has been queued by the extended protocol.
    pub fn statement_queued(&mut self, could_commit: bool, has_parameters: bool) {
        let request = &mut self.request;
        request.unacknowledged |= request.fate == Fate::NotRun;
        request.fate = request.fate.max(if could_commit { Fate::Unknown } else { Fate::RolledBack });
        request.has_parameters |= has_parameters;
    }

    /// Queues SQL by the simple protocol, in which no reply comes before the statements have run.
    pub fn queue_script(&mut self, sql: &str) {
        self.wire.query(sql, Owner::Caller);
        self.request.fate = Fate::Unknown;
    }

    /// The data of a `COPY` is as private as any parameter, and errors quote it in the same way.
    pub fn note_private_data(&mut self) {
        self.request.has_parameters = true;
    }

    /// Whether the request was refused before any of it ran.
    pub fn never_ran(&self) -> bool {
        self.request.fate == Fate::NotRun || (self.request.unacknowledged && self.loss.is_none())
    }

    pub fn has_failed(&self) -> bool {
        self.request.failure.is_some()
    }

    pub fn defer_begin(&mut self, call: BeginCall) {
        self.begin = Begin::Deferred(call);
    }

    pub fn deferred_begin(&self) -> Option<&BeginCall> {
        if let Begin::Deferred(call) = &self.begin { Some(call) } else { None }
    }

    pub fn has_begin_to_send(&self) -> bool {
        matches!(self.begin, Begin::Deferred(_) | Begin::Refused(_))
    }

    /// Queues a `BEGIN` that has been waiting for a statement to travel with.
    pub fn queue_begin(&mut self) -> Result<(), Error> {
        match &self.begin {
            Begin::Deferred(BeginCall { sql, settings }) => {
                self.wire.run_unnamed(sql, NO_ARGUMENTS, Owner::Begin);
                settings.iter().for_each(|setting| self.wire.run_unnamed(SET_LOCAL, setting, Owner::Begin));
                self.request.has_parameters |= !settings.is_empty();
                self.begin = Begin::Sent;
                Ok(())
            }
            Begin::Refused(error) => Err(Error::new(Problem::Server(error.clone()))),
            Begin::Sent | Begin::Nothing => Ok(()),
        }
    }

    /// Rolls back without waiting, so that it can be called from `Drop` and frees locks at once.
    pub fn queue_rollback(&mut self, sql: &str, stays_in_transaction: bool) {
        let reached_server = match std::mem::take(&mut self.begin) {
            Begin::Deferred(_) => false,
            Begin::Refused(_) => self.is_busy() || self.in_transaction(),
            Begin::Sent | Begin::Nothing => true,
        };
        if reached_server && !self.is_closed() {
            self.abandon();
            self.wire.query(sql, Owner::Upkeep);
            self.wire.write_now();
            self.monitor.set_in_transaction(stays_in_transaction);
        }
    }

    /// Exact only when no reply is owed.
    pub fn in_transaction(&self) -> bool {
        !matches!(self.begin, Begin::Nothing) || self.wire.replies.status() != TransactionStatus::Idle
    }

    pub fn in_failed_transaction(&self) -> bool {
        matches!(self.begin, Begin::Refused(_)) || self.wire.replies.status() == TransactionStatus::Failed
    }

    pub fn is_busy(&self) -> bool {
        !self.wire.replies.is_settled()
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

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    pub fn peer(&self) -> Peer {
        self.peer
    }

    pub fn set_peer(&mut self, peer: Peer, round_trip: Duration, waits_for_standby: bool) {
        self.peer = peer;
        self.waits_for_standby = waits_for_standby;
        self.monitor.set_round_trip(round_trip);
    }

    /// The borrower has left. Ends what it had open, and says how it left its last request.
    pub fn end_lease(&mut self) -> Parting {
        self.stop_waiting();
        self.trace.end(&self.monitor, None);
        self.abandon();
        if self.deferred_begin().is_some() {
            self.begin = Begin::Nothing;
        }
        if self.monitor.next_borrower() {
            Parting::Cancelled
        } else if self.is_busy() && self.request.interrupted {
            Parting::GaveUp
        } else if self.is_busy() || !self.wire.is_written() || self.in_transaction() {
            Parting::Unfinished
        } else {
            Parting::Finished
        }
    }

    /// Forgets what belonged to the last borrower, and gives back the memory that it needed.
    pub fn await_next_borrower(&mut self) {
        self.session.forget_borrower();
        self.wire.shrink();
    }

    pub fn check_alive(&mut self) -> Result<(), Error> {
        if self.is_closed() { Err(self.lose(Loss::Severed)) } else { Ok(()) }
    }

    /// Gives the connection up. The first cause is the one that is kept and reported.
    #[cold]
    pub fn lose(&mut self, loss: Loss) -> Error {
        let loss = self.loss.get_or_insert(loss).clone();
        // After an error the server skips the rest, so a failed reset means that nothing behind it ran.
        let proves_it_never_ran =
            matches!(loss, Loss::ResetFailed(_)) || (loss.is_backends_goodbye() && self.peer == Peer::Backend);
        if self.request.unacknowledged && proves_it_never_ran {
            self.request.fate = Fate::NotRun;
        }
        self.monitor.set_in_transaction(false);
        let error = Error::new(Problem::Lost { loss, fate: self.request.fate });
        self.trace.end(&self.monitor, Some(&error));
        error
    }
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
