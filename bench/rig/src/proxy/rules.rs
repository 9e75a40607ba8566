//! What the proxy's owner has asked for, shared with the flows under one lock.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// When [`Proxy::cut_on`](super::Proxy::cut_on) cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The write that holds the bytes never reaches the server.
    BeforeServer,
    /// The server receives the bytes and acts on them. Its answer is lost.
    AfterServer,
}

/// Where [`Proxy::stall_next`](super::Proxy::stall_next) stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The client hears nothing at all.
    AfterAccept,
    /// The client's request for TLS is granted, whatever the server supports, and the handshake gets no answer.
    InTls,
    /// The client hears the server's first authentication request, which must be in the clear, and no more.
    InAuthentication,
}

/// One end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The end that connected.
    Client,
    /// The end upstream.
    Server,
}

/// What the proxy got from one read of a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Flows are numbered from 1, in order of arrival.
    pub flow: usize,
    /// Who sent it.
    pub from: Side,
    /// Empty if the sender closed its socket.
    pub bytes: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdleFate {
    Reset,
    Freeze,
}

/// The standing rules, which apply to every flow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rules {
    pub(super) idle: Option<(Duration, IdleFate)>,
    pub(super) connect_delay: Duration,
    pub(super) cancel_delay: Duration,
    pub(super) latency: Duration,
    pub(super) trickle: bool,
    pub(super) invent_pids: bool,
}

/// How the owner ends a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Reset,
    Goodbye,
}

/// The part of a flow that the owner can see and change.
#[derive(Debug)]
pub(super) struct Controls {
    pub(super) client: Arc<TcpStream>,
    pub(super) frozen: bool,
    pub(super) end: Option<End>,
    pub(super) client_left: bool,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) rules: Rules,
    pub(super) tripwire: Option<(Vec<u8>, Cut)>,
    pub(super) stall: Option<Stall>,
    pub(super) redirected: Option<std::net::SocketAddr>,
    /// Keyed by order of arrival.
    pub(super) flows: HashMap<usize, Controls>,
    pub(super) opened: usize,
    pub(super) cancels: usize,
    pub(super) round_trips: usize,
    pub(super) recording: Option<Vec<Chunk>>,
    pub(super) closed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    flow_ended: Condvar,
}

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn end_all(&self, end: End) {
        let mut state = self.lock();
        for flow in state.flows.values_mut() {
            flow.end = Some(end);
            flow.frozen &= end == End::Reset;
            // This wakes the flow's thread and sends nothing.
            let _ = flow.client.shutdown(Shutdown::Read);
        }
        drop(self.flow_ended.wait_while(state, |state| state.flows.values().any(|flow| flow.end.is_some())));
    }

    pub(super) fn remove(&self, id: usize) {
        self.lock().flows.remove(&id);
        self.flow_ended.notify_all();
    }
}
