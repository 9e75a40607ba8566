//! A TCP or Unix socket that can be looked at, or shut down, without being its reader.

use std::io::{self, ErrorKind::WouldBlock};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
#[cfg(unix)]
use tokio::net::UnixStream;
use tokio::runtime::{self, Handle};

#[derive(Debug)]
enum Kind {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
    /// It has left one runtime, and the next would not have it.
    Lost,
}

/// tokio's two stream types have the same methods and no trait for them.
macro_rules! with_stream {
    ($kind:expr, |$stream:ident| $body:expr) => {
        match &*$kind {
            Kind::Tcp($stream) => $body,
            #[cfg(unix)]
            Kind::Unix($stream) => $body,
            Kind::Lost => Err(io::Error::from(io::ErrorKind::NotConnected)).into(),
        }
    };
}

#[derive(Clone, Debug)]
pub(crate) struct Socket {
    stream: Arc<Kind>,
    /// The runtime that says when the stream is ready. Only that runtime's threads ever look.
    runtime: runtime::Id,
    link: WeakSocket,
}

/// Finds a socket wherever it has moved to, and does not keep it open.
#[derive(Clone, Debug, Default)]
pub(crate) struct WeakSocket(Arc<Mutex<Option<Whereabouts>>>);

type Whereabouts = (Weak<Kind>, runtime::Id);

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self::new(Kind::Tcp(stream), WeakSocket::default())
    }
}

#[cfg(unix)]
impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self::new(Kind::Unix(stream), WeakSocket::default())
    }
}

impl WeakSocket {
    /// A second handle on the socket, with which to end it. The first cannot move for as long as this exists.
    pub fn upgrade(&self) -> Option<Socket> {
        let whereabouts = self.0.lock();
        let (stream, runtime) = whereabouts.as_ref()?;
        Some(Socket { stream: stream.upgrade()?, runtime: *runtime, link: Self::default() })
    }

    /// Asks the system, not tokio, whether there is something to read. The lock keeps the socket from moving.
    pub fn has_unread(&self) -> bool {
        let whereabouts = self.0.lock();
        let Some(kind) = whereabouts.as_ref().and_then(|(stream, _)| stream.upgrade()) else { return false };
        with_stream!(kind, |stream| SockRef::from(stream).peek(&mut [MaybeUninit::uninit()])).is_ok()
    }
}

impl Socket {
    fn new(stream: Kind, link: WeakSocket) -> Self {
        let (stream, runtime) = (Arc::new(stream), Handle::current().id());
        *link.0.lock() = Some((Arc::downgrade(&stream), runtime));
        Self { stream, runtime, link }
    }

    pub fn downgrade(&self) -> WeakSocket {
        self.link.clone()
    }

    /// Moves the socket to the current runtime, if it was last used in another. That one may have
    /// ended or be sitting idle, and would then never say that a reply has come.
    pub fn follow_runtime(&mut self) -> io::Result<()> {
        if Handle::current().id() != self.runtime {
            self.link.0.lock().take();
            let moved = match Arc::into_inner(std::mem::replace(&mut self.stream, Arc::new(Kind::Lost))) {
                Some(Kind::Tcp(stream)) => Kind::Tcp(TcpStream::from_std(stream.into_std()?)?),
                #[cfg(unix)]
                Some(Kind::Unix(stream)) => Kind::Unix(UnixStream::from_std(stream.into_std()?)?),
                Some(Kind::Lost) | None => return Err(io::ErrorKind::NotConnected.into()),
            };
            *self = Self::new(moved, self.link.clone());
        }
        Ok(())
    }

    /// Whether nothing has arrived, not even the end of the stream.
    ///
    /// tokio notes readiness even when nobody waits, so on a quiet socket this is one atomic load.
    #[inline]
    pub fn is_silent(&self) -> bool {
        let peeked = with_stream!(self.stream, |stream| {
            stream.try_io(Interest::READABLE, || SockRef::from(stream).peek(&mut [MaybeUninit::uninit()]))
        });
        peeked.is_err_and(|error| error.kind() == WouldBlock)
    }

    /// Sets `TCP_USER_TIMEOUT` and returns its old value. Only a TCP socket on Linux has the option.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn replace_user_timeout(&self, limit: Option<Duration>) -> io::Result<Option<Duration>> {
        #[cfg(target_os = "linux")]
        if let Kind::Tcp(stream) = &*self.stream {
            let old = SockRef::from(stream).tcp_user_timeout()?;
            return SockRef::from(stream).set_tcp_user_timeout(limit).map(|()| old);
        }
        Ok(None)
    }

    /// A failure means that the socket is down already.
    pub fn shut_down(&self, how: Shutdown) {
        with_stream!(self.stream, |stream| SockRef::from(stream).shutdown(how)).ok();
    }

    /// Throws away what arrives until the other side closes. It reads from a duplicate, so that it can run
    /// beside the socket's reader, in another runtime.
    pub async fn discard_to_end(&self) -> io::Result<u64> {
        let duplicate = with_stream!(self.stream, |stream| SockRef::from(stream).try_clone())?;
        duplicate.set_nonblocking(true)?;
        // To read from it, tokio need not know what kind of socket it is.
        tokio::io::copy(&mut TcpStream::from_std(duplicate.into())?, &mut tokio::io::sink()).await
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with_stream!(self.stream, |stream| loop {
            ready!(stream.poll_read_ready(context))?;
            let mut was_read = false;
            let outcome = stream.try_io(Interest::READABLE, || {
                let count = stream.try_read_buf(buffer)?;
                was_read = true;
                // A short read has emptied the socket. Telling tokio so saves the system call by
                // which the next read, or the next probe, would find that out.
                if count > 0 && buffer.remaining() > 0 { Err(WouldBlock.into()) } else { Ok(()) }
            });
            match outcome {
                _ if was_read => return Poll::Ready(Ok(())),
                Err(error) if error.kind() == WouldBlock => {}
                failure => return Poll::Ready(failure),
            }
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        with_stream!(self.stream, |stream| loop {
            let written = match slices {
                [only] => stream.try_write(only),
                several => stream.try_write_vectored(several),
            };
            match written {
                Err(error) if error.kind() == WouldBlock => ready!(stream.poll_write_ready(context))?,
                outcome => return Poll::Ready(outcome),
            }
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shut_down(Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
