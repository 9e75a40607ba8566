//! One proxied connection: a loop that waits on both sockets, applies the rules to what arrives, and delivers
//! what is due. It waits in `poll`, whose timeout is far finer than an async runtime's timer.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

use super::disguise;
use super::lane::Lane;
use super::rules::{Chunk, Controls, Cut, End, IdleFate, Rules, Shared, Side, Stall};

/// A CancelRequest's length and code.
const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 0x04, 0xd2, 0x16, 0x2e];
/// Nothing wakes a flow when it is thawed, so it looks this often while frozen.
const FROZEN_TICK: Duration = Duration::from_millis(5);
const TICK: Duration = Duration::from_millis(250);

/// The flow's entry in the shared state, removed on drop.
struct Registration {
    id: usize,
    shared: Arc<Shared>,
}

impl Registration {
    fn controls<T>(&self, apply: impl FnOnce(&mut Controls, Rules) -> T) -> T {
        let mut state = self.shared.lock();
        let rules = state.rules;
        apply(state.flows.get_mut(&self.id).expect("only this registration removes its entry"), rules)
    }

    fn record(&self, from: Side, bytes: &[u8]) {
        if let Some(recording) = &mut self.shared.lock().recording {
            recording.push(Chunk { flow: self.id, from, bytes: bytes.into() });
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.shared.remove(self.id);
    }
}

pub(super) struct Flow {
    client: Arc<TcpStream>,
    server: TcpStream,
    requests: Lane,
    replies: Lane,
    /// Nothing reaches the server before this.
    connected_at: Instant,
    last_traffic: Instant,
    stall: Option<Stall>,
    /// The end of what the client last sent, in case a tripwire's bytes span two reads.
    recent: Vec<u8>,
    cut_at_next_reply: bool,
    client_spoke_last: bool,
    must_invent_pid: bool,
    /// Last, so that the sockets are closed by the time that the flow is seen to be gone.
    registration: Registration,
}

impl Flow {
    pub(super) fn open(client: TcpStream, upstream: SocketAddr, shared: Arc<Shared>) -> io::Result<Flow> {
        let client = Arc::new(client);
        let mut state = shared.lock();
        state.opened += 1;
        let (id, stall) = (state.opened, state.stall.take());
        let Rules { connect_delay, invent_pids, .. } = state.rules;
        let frozen = stall == Some(Stall::AfterAccept);
        state.flows.insert(id, Controls { client: client.clone(), frozen, end: None, client_left: false });
        drop(state);
        let registration = Registration { id, shared };

        let server = TcpStream::connect(upstream)?;
        for socket in [&*client, &server] {
            socket.set_nodelay(true)?;
            socket.set_nonblocking(true)?;
        }
        let now = Instant::now();
        Ok(Flow {
            client,
            server,
            requests: Lane::default(),
            replies: Lane::default(),
            connected_at: now + connect_delay,
            last_traffic: now + connect_delay,
            stall,
            recent: Vec::new(),
            cut_at_next_reply: false,
            client_spoke_last: false,
            must_invent_pid: invent_pids,
            registration,
        })
    }

    pub(super) fn run(mut self) {
        if self.relay().is_err() {
            // With no time to linger, closing a socket sends a reset.
            for socket in [&*self.client, &self.server] {
                let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
            }
        }
    }

    /// Returns `Ok` once both ends have closed, and an error when the flow is to be cut.
    fn relay(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        let mut frozen = false;
        while !(self.requests.is_finished() && self.replies.is_finished()) {
            let [from_client, from_server] = self.wait(frozen)?;
            if from_client && let Some(bytes) = receive(&self.client, &mut buffer) {
                self.registration.record(Side::Client, bytes);
                self.on_request(bytes)?;
            }
            if from_server && let Some(bytes) = receive(&self.server, &mut buffer) {
                self.registration.record(Side::Server, bytes);
                self.on_reply(bytes)?;
            }
            let (end, trickle);
            (end, frozen, trickle) = self.registration.controls(|flow, rules| (flow.end, flow.frozen, rules.trickle));
            match end {
                Some(End::Reset) => return Err(ErrorKind::ConnectionReset.into()),
                Some(End::Goodbye) => self.replies.close_with(&disguise::goodbye()),
                None => {}
            }
            if !frozen {
                // Replies first: a dying server's last words must not be lost to a failed write towards it.
                self.replies.deliver(&self.client, trickle)?;
                self.requests.deliver(&self.server, false)?;
            }
        }
        Ok(())
    }

    /// Sleeps until there is something to do, and says whether the client and the server can be read.
    fn wait(&self, frozen: bool) -> io::Result<[bool; 2]> {
        let now = Instant::now();
        let mut timeout = if frozen { FROZEN_TICK } else { TICK };
        let ends = [(&*self.client, &self.requests, &self.replies), (&self.server, &self.replies, &self.requests)];
        let mut watched = Vec::with_capacity(2);
        let slots = ends.map(|(socket, from_it, to_it)| {
            let mut interest = PollFlags::empty();
            interest.set(PollFlags::IN, from_it.has_room());
            match to_it.next_due().filter(|_| !frozen) {
                Some(due) if due <= now => interest |= PollFlags::OUT,
                Some(due) => timeout = timeout.min(due - now),
                None => {}
            }
            // A closed socket is always ready, so one that is of no interest must be left out.
            if !interest.is_empty() {
                watched.push(PollFd::new(socket, interest));
            }
            from_it.has_room().then(|| watched.len() - 1)
        });
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(slots.map(|slot| slot.is_some_and(|slot| !(watched[slot].revents() - PollFlags::OUT).is_empty())))
    }

    fn on_request(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let now = Instant::now();
        let rules = self.note_traffic(now)?;
        let mut due = now.max(self.connected_at) + rules.latency;
        if bytes.is_empty() {
            self.registration.controls(|flow, _| flow.client_left = true);
        } else if bytes.starts_with(&CANCEL_REQUEST) {
            self.registration.shared.lock().cancels += 1;
            due += rules.cancel_delay;
            if rules.invent_pids {
                disguise::restore_pid(bytes);
            }
        } else if self.stall.take_if(|point| *point == Stall::InTls).is_some() {
            return self.stall_after(b"S");
        }
        match self.tripped_by(bytes) {
            Some(Cut::BeforeServer) => return Err(ErrorKind::ConnectionReset.into()),
            Some(Cut::AfterServer) => self.cut_at_next_reply = true,
            None => {}
        }
        self.client_spoke_last |= !bytes.is_empty();
        self.requests.push(bytes, due);
        Ok(())
    }

    fn on_reply(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let now = Instant::now();
        self.note_traffic(now)?;
        if self.cut_at_next_reply && self.requests.next_due().is_none() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        if self.stall.take_if(|point| *point == Stall::InAuthentication && bytes.starts_with(b"R")).is_some() {
            return self.stall_after(bytes);
        }
        if self.must_invent_pid && disguise::invent_pid(bytes) {
            self.must_invent_pid = false;
        }
        if !bytes.is_empty() && std::mem::take(&mut self.client_spoke_last) {
            self.registration.shared.lock().round_trips += 1;
        }
        self.replies.push(bytes, now);
        Ok(())
    }

    /// Applies the idle rule. Doing so only when bytes arrive is enough, since neither end can tell before then.
    fn note_traffic(&mut self, now: Instant) -> io::Result<Rules> {
        let idle_for = now.saturating_duration_since(std::mem::replace(&mut self.last_traffic, now));
        self.registration.controls(|flow, rules| {
            match rules.idle.filter(|&(limit, _)| idle_for >= limit) {
                Some((_, IdleFate::Reset)) => return Err(ErrorKind::ConnectionReset.into()),
                Some((_, IdleFate::Freeze)) => flow.frozen = true,
                None => {}
            }
            Ok(rules)
        })
    }

    fn stall_after(&self, last_words: &[u8]) -> io::Result<()> {
        self.registration.controls(|flow, _| flow.frozen = true);
        (&*self.client).write_all(last_words)
    }

    fn tripped_by(&mut self, bytes: &[u8]) -> Option<Cut> {
        let mut state = self.registration.shared.lock();
        let (wanted, when) = state.tripwire.as_ref()?;
        self.recent.extend_from_slice(bytes);
        let tripped = wanted.is_empty() || self.recent.windows(wanted.len()).any(|window| window == wanted);
        let keep = if tripped { 0 } else { wanted.len() - 1 };
        self.recent.drain(..self.recent.len().saturating_sub(keep));
        let when = *when;
        state.tripwire.take_if(|_| tripped).map(|_| when)
    }
}

/// What the socket has to give. A broken socket reads as closed, which is to say empty.
fn receive<'a>(mut socket: &TcpStream, buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
    match socket.read(buffer) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => None,
        result => Some(&mut buffer[..result.unwrap_or(0)]),
    }
}
