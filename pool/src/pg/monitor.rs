//! What can be seen of a connection, and done to it, by someone who does not own it.

use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::cancel::CancelKey;
use super::redact;
use super::wire::socket::{Socket, WeakSocket};
use crate::platform::{Clock, Mutex};
use crate::time::{Moment, Span};

/// Enough to recognise a statement by.
const STATEMENT_KEPT: usize = 512;

/// Only the owner writes the times, so they need no lock, and a reader may see them a step apart.
pub(crate) struct Monitor {
    clock: Clock,
    busy_since: AtomicU64,
    busy_total: AtomicU64,
    last_active: AtomicU64,
    in_transaction: AtomicBool,
    severed: AtomicBool,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    backend: Option<Arc<CancelKey>>,
    socket: WeakSocket,
    statement: String,
    /// Counts the connection's users, so that one cannot cancel the next one's statement.
    user: u64,
    cancelled: bool,
}

/// Counts the time until it is dropped as time spent waiting on the server.
pub(crate) struct Busy<'monitor>(&'monitor Monitor, Moment);

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        let Self(monitor, since) = *self;
        let now = monitor.clock.now();
        monitor.last_active.store(now.0, Relaxed);
        monitor.busy_since.store(Moment::NEVER.0, Relaxed);
        monitor.busy_total.store((monitor.busy_total() + (now - since)).0, Relaxed);
    }
}

impl Monitor {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            clock,
            busy_since: Moment::NEVER.0.into(),
            busy_total: 0.into(),
            last_active: 0.into(),
            in_transaction: false.into(),
            severed: false.into(),
            details: Mutex::default(),
        })
    }

    pub fn attach(&self, backend: Arc<CancelKey>, socket: &Socket) {
        let mut details = self.details.lock();
        (details.backend, details.socket) = (Some(backend), socket.downgrade());
    }

    #[inline]
    pub fn busy(&self) -> Busy<'_> {
        let now = self.clock.now();
        self.busy_since.store(now.0, Relaxed);
        Busy(self, now)
    }

    #[inline]
    pub fn busy_since(&self) -> Option<Moment> {
        Some(Moment(self.busy_since.load(Relaxed))).filter(|since| *since != Moment::NEVER)
    }

    #[inline]
    pub fn busy_total(&self) -> Span {
        Span(self.busy_total.load(Relaxed))
    }

    #[inline]
    pub fn last_active(&self) -> Moment {
        Moment(self.last_active.load(Relaxed))
    }

    #[inline]
    pub fn set_in_transaction(&self, open: bool) {
        self.in_transaction.store(open, Relaxed);
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction.load(Relaxed)
    }

    #[inline]
    pub fn set_statement(&self, sql: &str) {
        let statement = &mut self.details.lock().statement;
        statement.clear();
        statement.push_str(&sql[..sql.floor_char_boundary(STATEMENT_KEPT)]);
    }

    pub fn statement(&self) -> Option<String> {
        let text = self.details.lock().statement.clone();
        Some(redact::password(text)).filter(|text| !text.is_empty())
    }

    pub fn backend_pid(&self) -> i32 {
        self.details.lock().backend.as_ref().map_or(0, |backend| backend.process_id)
    }

    pub fn user(&self) -> u64 {
        self.details.lock().user
    }

    /// The key with which `user` may cancel, unless the connection has moved on. One lock covers
    /// this and [`next_user`](Self::next_user), so a cancel is either refused or known about.
    pub fn claim_cancel(&self, user: u64) -> Option<Arc<CancelKey>> {
        let mut details = self.details.lock();
        details.cancelled |= details.user == user;
        details.backend.clone().filter(|_| details.user == user)
    }

    /// Forgets the user who has left. True if a cancel may still be on its way.
    #[inline]
    pub fn next_user(&self) -> bool {
        let mut details = self.details.lock();
        details.user += 1;
        details.statement.clear();
        details.cancelled
    }

    #[inline]
    pub fn is_severed(&self) -> bool {
        self.severed.load(SeqCst)
    }

    /// Ends the connection under its owner, and returns when the backend has gone.
    pub async fn sever(&self) {
        /// Wakes an owner who is waiting on a server that never answers.
        struct Closer(Socket);

        impl Drop for Closer {
            fn drop(&mut self) {
                self.0.shut_down(Shutdown::Both);
            }
        }

        // Set before any byte is discarded. The owner checks it after each read, and so never
        // parses a stream with a gap in it.
        self.severed.store(true, SeqCst);
        let (socket, backend) = {
            let details = self.details.lock();
            (details.socket.upgrade(), details.backend.clone())
        };
        let (Some(socket), Some(backend)) = (socket.map(Closer), backend) else { return };
        socket.0.shut_down(Shutdown::Write);
        backend.cancel_until(socket.0.discard_to_end()).await;
    }
}
