//! What can be seen of a connection, and done to it, by someone who does not own it.

use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use pgweir_engine::{Description, Moment, Mutex, Nanos, Usage, now};

use super::cancel::CancelKey;
use crate::pg::redact;
use crate::pg::wire::socket::{Socket, WeakSocket};

/// Enough to recognise a statement by.
const STATEMENT_KEPT: usize = 512;

/// Only the connection's owner writes the numbers, so they need no lock. A reader may see one of
/// them a step behind another, which does no harm to a report.
pub(crate) struct Monitor {
    busy_since: AtomicU64,
    busy_total: AtomicU64,
    last_active: AtomicU64,
    statements: AtomicU64,
    round_trip: AtomicU64,
    in_transaction: AtomicBool,
    has_failed: AtomicBool,
    severed: AtomicBool,
    pub(super) backend: Arc<CancelKey>,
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

impl Monitor {
    pub(super) fn new(backend: CancelKey, socket: &Socket) -> Arc<Self> {
        Arc::new(Self {
            busy_since: Moment::NEVER.0.into(),
            busy_total: 0.into(),
            last_active: 0.into(),
            statements: 0.into(),
            round_trip: 0.into(),
            in_transaction: false.into(),
            has_failed: false.into(),
            severed: false.into(),
            backend: Arc::new(backend),
            socket: socket.downgrade(),
            lease: Mutex::default(),
        })
    }

    pub(super) fn begin_wait(&self) {
        if self.busy_since().is_none() {
            self.busy_since.store(now().0, Relaxed);
        }
    }

    pub(super) fn end_wait(&self) {
        if let Some(since) = self.busy_since() {
            let now = now();
            self.last_active.store(now.0, Relaxed);
            self.busy_since.store(Moment::NEVER.0, Relaxed);
            self.busy_total.store((Nanos(self.busy_total.load(Relaxed)) + (now - since)).0, Relaxed);
        }
    }

    /// The owner has read or written a piece of a stream. That may take no wait, but it is no leak either.
    pub fn note_activity(&self) {
        self.last_active.store(now().0, Relaxed);
    }

    #[inline]
    pub(super) fn busy_since(&self) -> Option<Moment> {
        Some(Moment(self.busy_since.load(Relaxed))).filter(|since| *since != Moment::NEVER)
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage {
            busy_since: self.busy_since(),
            busy_total: Nanos(self.busy_total.load(Relaxed)),
            last_active: Moment(self.last_active.load(Relaxed)),
            statements: self.statements.load(Relaxed),
        }
    }

    pub fn describe(&self) -> Description {
        Description {
            backend_pid: self.backend_pid(),
            in_transaction: self.in_transaction.load(Relaxed),
            has_unread_reply: self.busy_since().is_some() && self.socket.upgrade().is_some_and(|it| it.has_unread()),
            has_failed: self.has_failed.load(Relaxed),
            round_trip: self.round_trip().into(),
            last_statement: self.statement(),
        }
    }

    pub(super) fn set_in_transaction(&self, open: bool) {
        self.in_transaction.store(open, Relaxed);
    }

    pub fn round_trip(&self) -> Duration {
        Duration::from_nanos(self.round_trip.load(Relaxed))
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.round_trip.store(Nanos::from(time).0, Relaxed);
    }

    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub(super) fn set_statement(&self, sql: &str) {
        self.has_failed.store(false, Relaxed);
        self.statements.store(self.statements.load(Relaxed) + 1, Relaxed);
        let statement = &mut self.lease.lock().statement;
        statement.clear();
        statement.push_str(&sql[..sql.floor_char_boundary(STATEMENT_KEPT)]);
    }

    /// The start of the last statement, with its literals masked.
    pub(super) fn statement(&self) -> Option<String> {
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
        let _closer = Closer(socket.clone());
        socket.shut_down(Shutdown::Write);
        self.backend.cancel_until(socket.discard_to_end()).await;
    }
}
