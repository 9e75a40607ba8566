//! One direction of a flow: the bytes in transit, each delivered in order and no earlier than it is due.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

/// Past this many bytes in transit the sender has to wait, as on a real link.
const WINDOW: usize = 1 << 20;
/// Long enough that the receiver usually reads each byte on its own.
const TRICKLE_PAUSE: Duration = Duration::from_micros(100);

#[derive(Debug, Default)]
pub(super) struct Lane {
    /// An empty chunk stands for the sender's close.
    chunks: VecDeque<(Instant, VecDeque<u8>)>,
    in_transit: usize,
    sender_closed: bool,
}

impl Lane {
    /// Takes bytes from the sender, or its close if there are none.
    pub(super) fn push(&mut self, bytes: &[u8], due: Instant) {
        self.sender_closed |= bytes.is_empty();
        self.in_transit += bytes.len();
        self.chunks.push_back((due, bytes.to_vec().into()));
    }

    /// Ends the lane with these bytes in place of whatever the sender has yet to send, unless it has ended.
    pub(super) fn close_with(&mut self, last_words: &[u8]) {
        if !self.sender_closed {
            self.push(last_words, Instant::now());
            self.push(&[], Instant::now());
        }
    }

    pub(super) fn has_room(&self) -> bool {
        !self.sender_closed && self.in_transit < WINDOW
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.chunks.front().map(|&(due, _)| due)
    }

    /// Whether the sender's close has been passed on.
    pub(super) fn is_finished(&self) -> bool {
        self.sender_closed && self.chunks.is_empty()
    }

    /// Writes what is due, as far as the receiver takes it.
    pub(super) fn deliver(&mut self, mut receiver: &TcpStream, trickle: bool) -> io::Result<()> {
        let now = Instant::now();
        while let Some((due, chunk)) = self.chunks.front_mut().filter(|(due, _)| *due <= now) {
            if chunk.is_empty() {
                receiver.shutdown(Shutdown::Write)?;
            } else {
                let bytes = chunk.make_contiguous();
                let written = match receiver.write(if trickle { &bytes[..1] } else { bytes }) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    result => result?,
                };
                chunk.drain(..written);
                self.in_transit -= written;
                if trickle {
                    *due = now + TRICKLE_PAUSE;
                }
            }
            if chunk.is_empty() {
                self.chunks.pop_front();
            }
        }
        Ok(())
    }
}
