//! The little of an HTTP client that the lab needs.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HOST;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

/// One connection. Dropping it hangs up, as a client that times out does.
pub struct Client {
    sender: SendRequest<Empty<Bytes>>,
    host: String,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Client {
    /// Opens the connection.
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        Ok(Self { sender, host: address.to_string(), _driver: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    /// Sends a request and reads the whole reply. The connection stays open for the next.
    pub async fn get(&mut self, path: &str) -> Result<Response<Bytes>> {
        self.sender.ready().await?;
        let request = Request::get(path).header(HOST, &self.host).body(Empty::new())?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}

/// One request on a connection of its own.
pub async fn get(address: SocketAddr, path: &str) -> Result<Response<Bytes>> {
    Client::connect(address).await?.get(path).await
}
