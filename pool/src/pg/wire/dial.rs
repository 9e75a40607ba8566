//! From an address to a stream: the socket, its options and TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use socket2::SockRef;
use tokio::net::{TcpStream, lookup_host};

use super::socket::Socket;
use super::stream::Stream;
use crate::pg::config::{Address, Host, TcpSettings};
use crate::pg::error::connect::Failure;

/// Takes the place of the system's lookup of a name and a port.
pub(crate) type Resolver = Arc<dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

/// One of the addresses that a host has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Peer {
    /// Names are looked up on every connect, since a failover often works by changing them.
    pub async fn resolve(host: &Host, resolver: Option<&Resolver>) -> Result<Vec<Self>, Failure> {
        let addresses = match (&host.address, resolver) {
            (Address::Unix(folder), _) => return Ok(vec![Self::Unix(host.socket_in(folder))]),
            (Address::Tcp { ip: Some(ip), .. }, _) => Ok(vec![(*ip, host.port).into()]),
            (Address::Tcp { name, .. }, Some(resolver)) => resolver(name.clone(), host.port).await,
            (Address::Tcp { name, .. }, None) => lookup_host((name.as_str(), host.port)).await.map(Vec::from_iter),
        };
        match addresses.map_err(Failure::Resolve)? {
            none if none.is_empty() => Err(Failure::Resolve(io::Error::other("it has no address"))),
            some => Ok(some.into_iter().map(Self::Tcp).collect()),
        }
    }

    pub async fn connect(&self, settings: Option<&TcpSettings>) -> Result<Socket, Failure> {
        let stream = match self {
            #[cfg(unix)]
            Self::Unix(path) => return Ok(tokio::net::UnixStream::connect(path).await?.into()),
            #[cfg(not(unix))]
            Self::Unix(_) => return Err(io::Error::other("Unix sockets are not supported on this system").into()),
            Self::Tcp(address) => TcpStream::connect(address).await?,
        };
        stream.set_nodelay(true)?;
        if let Some(keepalive) = settings.and_then(|settings| settings.keepalive.as_ref()) {
            SockRef::from(&stream).set_tcp_keepalive(keepalive)?;
        }
        let socket = Socket::from(stream);
        socket.replace_user_timeout(settings.and_then(|settings| settings.user_timeout))?;
        Ok(socket)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// The way by which a connection was made, so that a cancel can take the same.
pub(crate) struct Route {
    pub host: Host,
    pub peer: Peer,
    #[cfg(feature = "tls")]
    pub tls: Option<secure::Client>,
}

impl Route {
    pub fn plain(host: Host, peer: Peer) -> Self {
        Self {
            host,
            peer,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    pub async fn open(&self) -> Result<Stream, Failure> {
        let socket = self.peer.connect(None).await?;
        #[cfg(feature = "tls")]
        if let Some(client) = &self.tls {
            let socket = secure::request(socket).await?.or(Err(Failure::TlsDeclined))?;
            return secure::handshake(socket, client).await;
        }
        Ok(Stream::Plain(socket))
    }
}

#[cfg(feature = "tls")]
pub(crate) mod secure {
    use bytes::BytesMut;
    use postgres_protocol::message::frontend;
    use rustls::pki_types::ServerName;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_rustls::TlsConnector;

    use super::{Failure, Socket, Stream};
    use crate::pg::error::Violation;

    pub(crate) type Client = (TlsConnector, ServerName<'static>);

    /// Asks for TLS. The inner `Err` is the socket, still good for a plain login, if the server declines.
    pub async fn request(mut socket: Socket) -> Result<Result<Socket, Socket>, Failure> {
        let mut message = BytesMut::new();
        frontend::ssl_request(&mut message);
        socket.write_all(&message).await?;
        // Exactly one byte. Any more would be plain text that passes for part of the secure session.
        match socket.read_u8().await? {
            b'S' => Ok(Ok(socket)),
            b'N' => Ok(Err(socket)),
            b'E' => Err(Failure::TlsRequestFailed),
            other => Err(Violation::Unexpected(other).into()),
        }
    }

    pub async fn handshake(socket: Socket, (connector, name): &Client) -> Result<Stream, Failure> {
        Ok(Stream::Tls(Box::new(connector.connect(name.clone(), socket).await?)))
    }
}
