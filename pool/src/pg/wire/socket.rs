//! A TCP or Unix socket that can be looked at, or shut down, without being its reader.

use std::io::{self, ErrorKind::WouldBlock};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

#[derive(Debug)]
enum Kind {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// tokio's two stream types have the same methods and no trait for them.
macro_rules! with_stream {
    ($socket:expr, |$stream:ident| $body:expr) => {
        match &*$socket.0 {
            Kind::Tcp($stream) => $body,
            Kind::Unix($stream) => $body,
        }
    };
}

#[derive(Clone, Debug)]
pub(crate) struct Socket(Arc<Kind>);

/// Does not keep the socket open.
#[derive(Clone, Debug, Default)]
pub(crate) struct WeakSocket(Weak<Kind>);

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self(Arc::new(Kind::Tcp(stream)))
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self(Arc::new(Kind::Unix(stream)))
    }
}

impl WeakSocket {
    pub fn upgrade(&self) -> Option<Socket> {
        self.0.upgrade().map(Socket)
    }
}

impl Socket {
    pub fn downgrade(&self) -> WeakSocket {
        WeakSocket(Arc::downgrade(&self.0))
    }

    /// Whether nothing has arrived, not even the end of the stream.
    ///
    /// tokio notes readiness even when nobody waits, so on a quiet socket this is one atomic load.
    #[inline]
    pub fn is_silent(&self) -> bool {
        let peeked = with_stream!(self, |stream| {
            stream.try_io(Interest::READABLE, || SockRef::from(stream).peek(&mut [MaybeUninit::uninit()]))
        });
        peeked.is_err_and(|error| error.kind() == WouldBlock)
    }

    /// Asks the system, not tokio, whether there is something to read.
    pub fn has_last_words(&self) -> bool {
        with_stream!(self, |stream| SockRef::from(stream).peek(&mut [MaybeUninit::uninit()])).is_ok()
    }

    /// Sets `TCP_USER_TIMEOUT` and returns its old value. Only a TCP socket on Linux has the option.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn replace_user_timeout(&self, limit: Option<Duration>) -> io::Result<Option<Duration>> {
        #[cfg(target_os = "linux")]
        if let Kind::Tcp(stream) = &*self.0 {
            let old = SockRef::from(stream).tcp_user_timeout()?;
            return SockRef::from(stream).set_tcp_user_timeout(limit).map(|()| old);
        }
        Ok(None)
    }

    /// A failure means that the socket is down already.
    pub fn shut_down(&self, how: Shutdown) {
        with_stream!(self, |stream| SockRef::from(stream).shutdown(how)).ok();
    }

    /// Throws away what arrives until the other side closes. It can run beside the socket's reader.
    pub async fn discard_to_end(&self) {
        let mut scrap = vec![0; 16 * 1024];
        with_stream!(self, |stream| while stream.readable().await.is_ok() {
            match stream.try_read(&mut scrap) {
                Ok(1..) => {}
                Err(error) if error.kind() == WouldBlock => {}
                Ok(0) | Err(_) => break,
            }
        });
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with_stream!(self, |stream| loop {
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
        with_stream!(self, |stream| loop {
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
