//! A TCP proxy that misbehaves on request.
//!
//! A *flow* is one client connection and the server connection made for it. Each flow has a thread of its own,
//! so the proxy keeps time to a fraction of a millisecond and runs on while its owner's runtime is busy or blocked.

mod disguise;
mod flow;
mod lane;
mod rules;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flow::Flow;
pub use rules::{Chunk, Cut, Side, Stall};
use rules::{End, IdleFate, Shared};

/// A proxy on a free loopback port. It is faithful until told otherwise, and dropping it cuts every flow.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Starts to forward connections to `upstream`.
    pub async fn start(upstream: SocketAddr) -> io::Result<Proxy> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?.into_std()?;
        listener.set_nonblocking(false)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared::default());
        let acceptor = thread::Builder::new().name("proxy".to_owned()).spawn({
            let shared = shared.clone();
            move || accept(&listener, upstream, &shared)
        })?;
        Ok(Proxy { address, shared, acceptor: Some(acceptor) })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends new flows elsewhere and leaves the others, which is how a change of a host's name looks to its clients.
    pub fn redirect(&self, upstream: SocketAddr) {
        self.shared.lock().redirected = Some(upstream);
    }

    /// Acts as a NAT that forgets a flow after `idle` without traffic. Neither end is told, and the next bytes
    /// are answered with a reset.
    pub fn forget_idle_after(&self, idle: Duration) {
        self.shared.lock().rules.idle = Some((idle, IdleFate::Reset));
    }

    /// Acts as a firewall that silently drops a flow after `idle` without traffic. New flows work.
    pub fn black_hole_idle_after(&self, idle: Duration) {
        self.shared.lock().rules.idle = Some((idle, IdleFate::Freeze));
    }

    /// Lets nothing more through the flows that exist now, not even a close. New flows work. The kernel still
    /// acknowledges what each end sends, so only a deadline of the client's own can notice.
    pub fn freeze(&self) {
        self.shared.lock().flows.values_mut().for_each(|flow| flow.frozen = true);
    }

    /// Lets every frozen flow go on, starting with what it held back.
    pub fn thaw(&self) {
        self.shared.lock().flows.values_mut().for_each(|flow| flow.frozen = false);
    }

    /// Resets both ends of the flows that exist now, and returns once that is done.
    pub fn cut(&self) {
        self.shared.end_all(End::Reset);
    }

    /// Gives each new flow in the clear an invented process id, as a pooler does. Cancel requests still work.
    pub fn pose_as_pooler(&self) {
        self.shared.lock().rules.invent_pids = true;
    }

    /// Acts as a pooler that shuts down without waiting. Each client, busy or not, is sent FATAL 57P01 in the clear
    /// and a close, while its backend goes on with what it was sent, and commits. New flows work.
    pub fn drain(&self) {
        self.shared.end_all(End::Goodbye);
    }

    /// Cuts the next flow whose client sends `bytes` in the clear, once.
    pub fn cut_on(&self, bytes: impl AsRef<[u8]>, when: Cut) {
        self.shared.lock().tripwire = Some((bytes.as_ref().to_vec(), when));
    }

    /// Freezes the next new flow at the given point of its start-up, once.
    pub fn stall_next(&self, point: Stall) {
        self.shared.lock().stall = Some(point);
    }

    /// Holds back the first bytes of each new flow.
    pub fn delay_connects(&self, delay: Duration) {
        self.shared.lock().rules.connect_delay = delay;
    }

    /// Holds back each cancel request that is sent in the clear, and nothing else.
    pub fn delay_cancels(&self, delay: Duration) {
        self.shared.lock().rules.cancel_delay = delay;
    }

    /// Adds to every round trip, without limiting bandwidth or pipelining. The whole delay is spent on the way
    /// to the server, which neither end can tell from half each way.
    pub fn set_latency(&self, round_trip: Duration) {
        self.shared.lock().rules.latency = round_trip;
    }

    /// Delivers replies one byte at a time, with a short pause after each.
    pub fn trickle_replies(&self, trickle: bool) {
        self.shared.lock().rules.trickle = trickle;
    }

    /// Keeps all that either end sends from now on, passwords included.
    pub fn record(&self) {
        self.shared.lock().recording.get_or_insert_default();
    }

    /// What has been kept since [`record`](Self::record), in the order in which it reached the proxy. A chunk is
    /// here before the other end can read it, and also if a fault keeps it from ever getting there.
    pub fn recording(&self) -> Vec<Chunk> {
        self.shared.lock().recording.clone().unwrap_or_default()
    }

    /// How many connections have been accepted, those for cancel requests included.
    pub fn opened(&self) -> usize {
        self.shared.lock().opened
    }

    /// How many cancel requests have been sent in the clear.
    pub fn cancels(&self) -> usize {
        self.shared.lock().cancels
    }

    /// How many times, over all flows, the server has spoken after the client. Each is counted before the client
    /// can hear the reply.
    pub fn round_trips(&self) -> usize {
        self.shared.lock().round_trips
    }

    /// How many flows exist whose client has not closed its socket.
    pub fn open(&self) -> usize {
        self.shared.lock().flows.values().filter(|flow| !flow.client_left).count()
    }

    /// How many flows are frozen. Each may strand a backend, whether or not its client has left.
    pub fn frozen(&self) -> usize {
        self.shared.lock().flows.values().filter(|flow| flow.frozen).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        // Only a connection wakes a thread that is blocked in `accept`.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.address), self.acceptor.take()) {
            let _ = acceptor.join();
        }
        self.cut();
    }
}

fn accept(listener: &TcpListener, upstream: SocketAddr, shared: &Arc<Shared>) {
    for client in listener.incoming() {
        if shared.lock().closed {
            return;
        }
        let upstream = shared.lock().redirected.unwrap_or(upstream);
        // A flow that cannot start closes its client's socket, which is how the failure gets noticed.
        if let Ok(flow) = client.and_then(|client| Flow::open(client, upstream, shared.clone())) {
            let _ = thread::Builder::new().name("proxy flow".to_owned()).spawn(move || flow.run());
        }
    }
}
