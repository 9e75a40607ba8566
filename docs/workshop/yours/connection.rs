//! Your connection. `make workshop ARGS=--wire` tests it, and says which page to read next.
//!
//! Keep the signatures of what is `pub`, since the tests call it. Add whatever else you like.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pgweir_workshop::wire::{Error, Frame, LONGEST_MESSAGE, Row, ServerError, Target};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A socket that is read one message at a time.
pub struct Wire {
    // Step 1: the socket, and what has been read from it but not yet returned.
}

impl Wire {
    /// Step 1: takes over a socket that is already connected.
    pub fn new(socket: TcpStream) -> Self {
        todo!("keep the socket, and an empty buffer")
    }

    /// Step 1: returns the server's next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Frame, Error> {
        todo!("read until the buffer holds a whole message, and take that out")
    }
}

/// One session with the server.
pub struct Connection {
    // Step 2: a `Wire`, and what the server has said about the session.
}

impl Connection {
    /// Step 2: logs in, and returns once the server is ready for a query.
    pub async fn connect(target: &Target) -> Result<Self, Error> {
        todo!("send a StartupMessage, prove the password, and read up to ReadyForQuery")
    }

    /// Step 2: the id of the server's process for this session.
    pub fn backend_pid(&self) -> i32 {
        todo!("return the process id from BackendKeyData")
    }

    /// Step 3: runs any number of statements, and returns the rows of them all.
    pub async fn simple_query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        todo!("send a Query, and read up to ReadyForQuery")
    }

    /// Step 3: whether a transaction is open, or has failed and awaits its rollback.
    pub fn in_transaction(&self) -> bool {
        todo!("return what the last ReadyForQuery said")
    }

    /// Step 4: runs one statement, whose values travel apart from its text.
    pub async fn query(&mut self, sql: &str, values: &[Option<&str>]) -> Result<Vec<Row>, Error> {
        todo!("send Parse, Bind, Execute and Sync, and read up to ReadyForQuery")
    }

    /// Step 5: whether a call has found the connection broken.
    pub fn is_closed(&self) -> bool {
        todo!("return whether a call has failed to reach ReadyForQuery")
    }

    /// Step 6: whether the server still owes an answer.
    pub fn is_busy(&self) -> bool {
        todo!("return whether any ReadyForQuery is owed")
    }

    /// Step 7: stops any running statement, and returns once the backend has ended.
    pub async fn close(mut self) {
        todo!("cancel if an answer is owed, send Terminate, and wait for the server to hang up")
    }
}
