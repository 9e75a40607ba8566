//! What can be seen of a connection, and done to it, by someone who does not own it.

use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::cancel::CancelKey;
use crate::pg::clock::now;
use crate::pg::error::sqlstate::{LOCK_NOT_AVAILABLE, QUERY_CANCELED};
use crate::pg::log::log;
use crate::pg::redact;
use crate::pg::wire::socket::{Socket, WeakSocket};

/// Stands for a time that is not set.
const NEVER: u64 = u64::MAX;
/// Enough to recognise a statement by.
const STATEMENT_KEPT: usize = 512;

/// Times are readings of the [clock](crate::pg::clock). The numbers need no lock. A reader may see one of them a
/// step behind another, which does no harm to a report.
pub(crate) struct Monitor {
    pub backend: Arc<CancelKey>,
    busy_since: AtomicU64,
    /// When somebody else saw that a reply was there to be read. From then on the wait is not the server's doing.
    reply_seen: AtomicU64,
    busy_total: AtomicU64,
    last_active: AtomicU64,
    statements: AtomicU64,
    round_trip: AtomicU64,
    in_transaction: AtomicBool,
    last_error: AtomicU8,
    severed: AtomicBool,
    socket: WeakSocket,
    lease: Mutex<LeaseDetails>,
}

#[derive(Default)]
struct LeaseDetails {
    statement: String,
    /// Counts the connection's borrowers, so that one cannot cancel the next one's statement.
    borrower: u64,
    cancelled: bool,
}

/// How the server answered the last statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LastError {
    None,
    /// It was cancelled, or gave up waiting for a lock.
    Stopped,
    Other,
}

impl Monitor {
    pub(super) fn new(backend: CancelKey, socket: &Socket) -> Arc<Self> {
        let (busy_total, last_active, statements, round_trip, in_transaction, last_error, severed) = Default::default();
        Arc::new(Self {
            backend: Arc::new(backend),
            busy_since: NEVER.into(),
            reply_seen: NEVER.into(),
            busy_total,
            last_active,
            statements,
            round_trip,
            in_transaction,
            last_error,
            severed,
            socket: socket.downgrade(),
            lease: Mutex::default(),
        })
    }

    pub(super) fn begin_wait(&self) {
        if self.busy_since().is_none() {
            self.busy_since.store(now(), Relaxed);
        }
    }

    pub(super) fn end_wait(&self) {
        if let Some(since) = self.busy_since() {
            let now = now();
            let waited = self.reply_seen(since).unwrap_or(now).saturating_sub(since);
            self.last_active.store(now, Relaxed);
            self.busy_since.store(NEVER, Relaxed);
            self.busy_total.store(self.busy_total() + waited, Relaxed);
        }
    }

    /// When a reply to the wait that began at `since` was first seen to lie unread.
    pub fn reply_seen(&self, since: u64) -> Option<u64> {
        Some(self.reply_seen.load(Relaxed)).filter(|seen| (since..NEVER).contains(seen))
    }

    /// Asks the system whether the owner is waiting for a reply that has already come.
    pub fn has_unread_reply(&self) -> bool {
        self.busy_since().is_some() && self.socket.has_unread()
    }

    /// Stops counting the current wait as the server's, if there was an unread reply at that time.
    pub fn note_reply_at(&self, time: u64) {
        if self.busy_since().is_some_and(|since| self.reply_seen(since).is_none()) {
            self.reply_seen.store(time, Relaxed);
        }
    }

    /// The owner has read or written a piece of a stream. That may take no wait, but it is no leak either.
    pub fn note_activity(&self) {
        self.last_active.store(now(), Relaxed);
    }

    /// When the owner began to wait for the server, if it is waiting now.
    #[inline]
    pub fn busy_since(&self) -> Option<u64> {
        Some(self.busy_since.load(Relaxed)).filter(|since| *since != NEVER)
    }

    #[inline]
    pub fn busy_total(&self) -> u64 {
        self.busy_total.load(Relaxed)
    }

    #[inline]
    pub fn last_active(&self) -> u64 {
        self.last_active.load(Relaxed)
    }

    #[inline]
    pub fn statements(&self) -> u64 {
        self.statements.load(Relaxed)
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction.load(Relaxed)
    }

    pub(super) fn set_in_transaction(&self, open: bool) {
        self.in_transaction.store(open, Relaxed);
    }

    pub fn round_trip(&self) -> Duration {
        Duration::from_nanos(self.round_trip.load(Relaxed))
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.round_trip.store(time.as_nanos() as u64, Relaxed);
    }

    pub(super) fn note_error(&self, code: &str) {
        let error =
            if matches!(code, QUERY_CANCELED | LOCK_NOT_AVAILABLE) { LastError::Stopped } else { LastError::Other };
        self.last_error.store(error as u8, Relaxed);
    }

    #[inline]
    pub fn last_error(&self) -> LastError {
        [LastError::None, LastError::Stopped, LastError::Other][usize::from(self.last_error.load(Relaxed))]
    }

    pub(super) fn set_statement(&self, sql: &str) {
        self.last_error.store(LastError::None as u8, Relaxed);
        self.statements.store(self.statements() + 1, Relaxed);
        let statement = &mut self.lease.lock().statement;
        statement.clear();
        statement.push_str(&sql[..sql.floor_char_boundary(STATEMENT_KEPT)]);
    }

    /// The start of the last statement, with its literals masked.
    pub fn statement(&self) -> Option<String> {
        let text = self.lease.lock().statement.clone();
        (!text.is_empty()).then(|| redact::literals(&text))
    }

    pub fn backend_pid(&self) -> i32 {
        self.backend.process_id
    }

    pub fn borrower(&self) -> u64 {
        self.lease.lock().borrower
    }

    /// The key with which `borrower` may cancel, unless the connection has moved on. One lock covers
    /// this and [`next_borrower`](Self::next_borrower), so a cancel is either refused or known about.
    pub fn claim_cancel(&self, borrower: u64) -> Option<&Arc<CancelKey>> {
        let mut lease = self.lease.lock();
        lease.cancelled |= lease.borrower == borrower;
        (lease.borrower == borrower).then_some(&self.backend)
    }

    /// Forgets the borrower who has left. True if a cancel may still be on its way.
    pub(super) fn next_borrower(&self) -> bool {
        let mut lease = self.lease.lock();
        lease.borrower += 1;
        lease.statement.clear();
        lease.cancelled
    }

    pub(super) fn is_severed(&self) -> bool {
        self.severed.load(SeqCst)
    }

    /// Ends the connection while its owner still has it, and returns when the backend has gone.
    pub async fn sever(&self) {
        /// Wakes an owner who is waiting on a server that never answers.
        struct Closer(Socket);

        impl Drop for Closer {
            fn drop(&mut self) {
                self.0.shut_down(Shutdown::Both);
            }
        }

        // This is set before any byte is discarded. The owner checks it after each read, and so never
        // parses a stream with a gap in it.
        self.severed.store(true, SeqCst);
        let Some(socket) = self.socket.upgrade() else { return };
        let Closer(socket) = &Closer(socket);
        socket.shut_down(Shutdown::Write);
        let ending = async {
            if let Err(error) = socket.discard_to_end().await {
                log!(debug, %error, "could not wait for a connection to close");
            }
        };
        self.backend.cancel_until(ending).await;
    }
}
