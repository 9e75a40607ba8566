//! A stream with its two buffers and its list of owed replies.
//!
//! Waiting moves bytes between the stream and the buffers and does nothing else, so it can stop at
//! any point and lose nothing.

pub(crate) mod dial;
pub(crate) mod frame;
pub(crate) mod outbox;
pub(crate) mod replies;
pub(crate) mod socket;
pub(crate) mod stream;
mod user_timeout;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::backend::{DATA_ROW_TAG, Message};
use tokio::io::AsyncReadExt;

use super::error::Violation;
use frame::{Frame, Phase};
use outbox::Outbox;
use replies::Replies;
use stream::Stream;
use user_timeout::UserTimeout;

/// The most that each buffer keeps between borrowers.
const RESTING_SIZE: usize = 8 * 1024;
/// The size of a read or a write when there is plenty to move.
pub(crate) const BULK_SIZE: usize = 64 * 1024;
/// A read into less room than this is not worth its system call.
const LEAST_ROOM: usize = 1024;

/// What ends a wait, apart from bytes arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    Read,
    ReadOrWritten,
}

pub(crate) struct Wire {
    pub stream: Stream,
    pub outbox: Outbox,
    pub phase: Phase,
    input: BytesMut,
    user_timeout: UserTimeout,
    /// TLS holds back bytes that it has accepted.
    unflushed: bool,
    /// The room made for a read. It follows the size of recent results.
    read_size: usize,
    read_lately: usize,
    /// A buffer's capacity does not show the allocation behind it, so growth is noted here.
    input_grew: bool,
    output_grew: bool,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            outbox: Outbox::default(),
            phase: Phase::Login,
            input: BytesMut::new(),
            user_timeout: UserTimeout::default(),
            unflushed: false,
            read_size: RESTING_SIZE,
            read_lately: 0,
            input_grew: false,
            output_grew: false,
        }
    }

    /// For the messages that begin and end a session, whose replies are not counted.
    pub fn output(&mut self) -> &mut BytesMut {
        &mut self.outbox.output
    }

    #[inline]
    pub fn replies(&self) -> &Replies {
        &self.outbox.replies
    }

    pub async fn wait(&mut self, until: Until) -> io::Result<()> {
        poll_fn(|context| self.poll_wait(context, until)).await
    }

    /// Writes what is queued and reads what comes, both at once. A client that only wrote would
    /// deadlock with a server that had filled the socket with replies and stopped reading.
    pub fn poll_wait(&mut self, context: &mut Context<'_>, until: Until) -> Poll<io::Result<()>> {
        self.stream.socket_mut().follow_runtime()?;
        let written = self.poll_write(context);
        match (self.poll_read(context), written) {
            (Poll::Pending, Poll::Ready(Ok(()))) if until == Until::ReadOrWritten => Poll::Ready(Ok(())),
            // A server that hangs up says why first. If that is there to be read, it is the better error.
            (Poll::Pending, Poll::Ready(Err(error))) if !self.stream.socket().downgrade().has_unread() => {
                Poll::Ready(Err(error))
            }
            (read, _) => read,
        }
    }

    /// Writes as much as the socket takes at once, for `Drop`. The next wait meets any error again.
    pub fn write_now(&mut self) {
        let _ = self.poll_write(&mut Context::from_waker(Waker::noop()));
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output_grew |= self.outbox.output.len() > RESTING_SIZE / 2;
        while !self.outbox.output.is_empty() {
            let count = ready!(Pin::new(self.stream.io()).poll_write(context, &self.outbox.output))?;
            match count {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                _ if count == self.outbox.output.len() => self.outbox.output.clear(),
                _ => self.outbox.output.advance(count),
            }
            self.unflushed = self.stream.is_encrypted();
            self.user_timeout.wrote(count, self.stream.socket())?;
        }
        if self.unflushed {
            ready!(Pin::new(self.stream.io()).poll_flush(context))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.input.capacity() - self.input.len() < LEAST_ROOM.max(self.read_size / 4) {
            // Room for a long message doubles as its bytes arrive, so a false length costs nothing.
            let for_message = frame::bytes_missing(&self.input).min(self.input.len());
            let room = for_message.max(self.read_size - self.input.len().min(self.read_size / 2));
            self.input_grew |= self.input.len() + room > RESTING_SIZE;
            self.input.reserve(room);
        }
        match ready!(pin!(self.stream.io().read_buf(&mut self.input)).poll(context))? {
            0 => Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            count => {
                self.read_lately += count;
                if self.read_lately > self.read_size {
                    self.read_size = BULK_SIZE.min(self.read_size * 2);
                }
                Poll::Ready(Ok(()))
            }
        }
    }

    /// The next frame, if all of it has arrived, beside the list that it must be checked against.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<(Frame<'_>, &mut Replies)>, Violation> {
        Ok(Frame::first(&self.input, self.phase)?.map(|frame| (frame, &mut self.outbox.replies)))
    }

    /// Decodes the frame that [`peek`](Self::peek) showed.
    pub fn take(&mut self) -> Result<Message, Violation> {
        Message::parse(&mut self.input)?.ok_or(Violation::Malformed)
    }

    /// Takes the body of that frame as it is, without a copy.
    #[inline]
    pub fn take_body(&mut self, frame_length: usize, body_length: usize) -> Bytes {
        self.input.advance(frame_length - body_length);
        self.input.split_to(body_length).freeze()
    }

    /// Takes that frame, which is a DataRow, and all the whole ones behind it. Returns their number too.
    pub fn take_rows(&mut self) -> (Bytes, usize) {
        let (mut length, mut count) = (0, 0);
        while let Ok(Some(frame @ Frame { tag: DATA_ROW_TAG, .. })) = Frame::first(&self.input[length..], self.phase) {
            length += frame.length();
            count += 1;
        }
        (self.input.split_to(length).freeze(), count)
    }

    /// Drops that frame. Each request ends here, with its ReadyForQuery.
    #[inline]
    pub fn skip(&mut self, frame_length: usize) {
        self.input.advance(frame_length);
        if self.outbox.replies.is_settled() {
            self.user_timeout.answered();
        }
    }

    pub fn discard_input(&mut self) {
        self.input.clear();
    }

    #[inline]
    pub fn is_written(&self) -> bool {
        self.outbox.output.is_empty() && !self.unflushed
    }

    /// Whether the server has said nothing that has not been dealt with.
    #[inline]
    pub fn is_silent(&self) -> bool {
        self.input.is_empty() && self.stream.is_silent()
    }

    /// Gives back the memory that a large request or result needed.
    #[inline]
    pub fn shrink(&mut self) {
        if std::mem::take(&mut self.read_lately) <= self.read_size / 4 {
            self.read_size = RESTING_SIZE.max(self.read_size / 2);
        }
        if std::mem::take(&mut self.input_grew) {
            self.input = BytesMut::from(&self.input[..]);
        }
        if std::mem::take(&mut self.output_grew) {
            self.outbox.output = BytesMut::from(&self.outbox.output[..]);
        }
        self.outbox.replies.shrink();
    }
}
