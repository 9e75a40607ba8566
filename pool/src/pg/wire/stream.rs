//! A socket, with or without TLS on it.

use tokio::io::{AsyncRead, AsyncWrite};

use super::socket::Socket;

pub(crate) enum Stream {
    Plain(Socket),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::client::TlsStream<Socket>>),
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

impl Stream {
    #[inline]
    pub fn io(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(socket) => socket,
            #[cfg(feature = "tls")]
            Self::Tls(tls) => &mut **tls,
        }
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_ref().0,
        }
    }

    pub fn socket_mut(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Whether nothing waits to be read, in the socket or already decrypted.
    #[inline]
    pub fn is_silent(&self) -> bool {
        match self {
            Self::Plain(socket) => socket.is_silent(),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_ref().1.wants_read() && tls.get_ref().0.is_silent(),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        !matches!(self, Self::Plain(_))
    }

    /// The hash of the server's certificate, which ties a SCRAM login to this TLS session.
    pub fn server_end_point(&self) -> Option<Vec<u8>> {
        match self {
            Self::Plain(_) => None,
            #[cfg(feature = "tls")]
            Self::Tls(tls) => crate::pg::tls::server_end_point(tls.get_ref().1),
        }
    }
}
