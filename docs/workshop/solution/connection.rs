//! The wire track's solution: a connection to PostgreSQL in one file.
//!
//! A comment that starts with a step's number says which step added the code under it. The rest is from step 1.
//! What must outlive a dropped future is kept in a field: the bytes that have been read, the bytes that are still to
//! be written, and the count of the answers that the server owes.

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
    socket: TcpStream,
    /// What has been read and not yet returned: any number of whole messages, and perhaps the start of one more.
    input: BytesMut,
    /// Step 2: what has yet to be written.
    output: BytesMut,
}

impl Wire {
    /// Takes over a socket that is already connected.
    pub fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            input: BytesMut::new(),
            // Step 2: `flush` empties it.
            output: BytesMut::new(),
        }
    }

    /// Returns the server's next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = self.take_frame()? {
                return Ok(frame);
            }
            // A read takes no more than there is room for, and each read is a system call.
            self.input.reserve(8 * 1024);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(Error::Closed);
            }
        }
    }

    /// Takes the first message out of the input, if all of it is there, and otherwise takes nothing.
    fn take_frame(&mut self) -> Result<Option<Frame>, Error> {
        let Some(mut header) = self.input.get(..5) else { return Ok(None) };
        let (tag, length) = (header.get_u8(), header.get_u32() as usize);
        if !(4..=LONGEST_MESSAGE).contains(&length) {
            return Err(Error::Protocol("a message of an impossible length"));
        }
        // The length counts its own four bytes, and not the tag.
        if self.input.len() < 1 + length {
            return Ok(None);
        }
        self.input.advance(5);
        Ok(Some(Frame { tag, body: self.input.split_to(length - 4).freeze() }))
    }

    /// Step 2: bytes leave the output only as they are written, so a later flush can finish one that was dropped.
    async fn flush(&mut self) -> Result<(), Error> {
        Ok(self.socket.write_all_buf(&mut self.output).await?)
    }

    /// Step 2: sends the output, and returns the data of the reply, which must be this turn of the login.
    async fn login_turn(&mut self, code: i32) -> Result<Bytes, Error> {
        self.flush().await?;
        let Frame { tag, mut body } = self.receive().await?;
        match tag {
            b'R' if body.try_get_i32()? == code => Ok(body),
            b'E' => Err(ServerError::parse(&body).into()),
            _ => Err(Error::Protocol("a login that does not follow SCRAM")),
        }
    }

    /// Step 2: each side proves that it knows the password. The order is fixed, so a server cannot skip its proof.
    async fn authenticate(&mut self, password: &str) -> Result<(), Error> {
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        self.login_turn(10).await?;
        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut self.output)?;
        scram.update(&self.login_turn(11).await?)?;
        frontend::sasl_response(scram.message(), &mut self.output)?;
        scram.finish(&self.login_turn(12).await?)?;
        self.login_turn(0).await?;
        Ok(())
    }

    /// Step 7: throws away whatever comes, until the server closes its end.
    async fn until_closed(&mut self) -> Result<(), Error> {
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await?;
        Ok(())
    }
}

/// One session with the server.
pub struct Connection {
    /// Step 2: the socket.
    wire: Wire,
    /// Step 2: the backend's process id, and the secret that a cancel request must show.
    key: (i32, i32),
    /// Step 3: what the last ReadyForQuery said.
    in_transaction: bool,
    /// Step 5: once this is true, it stays true.
    is_closed: bool,
    /// Step 6: how many ReadyForQuery messages have yet to be read.
    owed: usize,
    /// Step 7: where a cancel request goes.
    address: SocketAddr,
}

/// Step 3: all that the server said to one request. An error here leaves the connection fit for the next.
type Answer = Result<Vec<Row>, ServerError>;

impl Connection {
    /// Step 2: logs in, and returns once the server is ready for a query.
    pub async fn connect(target: &Target) -> Result<Self, Error> {
        let mut wire = Wire::new(TcpStream::connect(target.address).await?);
        wire.socket.set_nodelay(true)?;
        let settings = [("user", &*target.user), ("database", &*target.database), ("client_encoding", "UTF8")];
        frontend::startup_message(settings, &mut wire.output)?;
        wire.authenticate(&target.password).await?;
        let mut key = None;
        loop {
            let Frame { tag, mut body } = wire.receive().await?;
            match tag {
                b'K' => key = Some((body.try_get_i32()?, body.try_get_i32()?)),
                b'E' => return Err(ServerError::parse(&body).into()),
                b'Z' => break,
                _ => {}
            }
        }
        Ok(Self {
            wire,
            key: key.ok_or(Error::Protocol("a login with no BackendKeyData"))?,
            // Step 3: a session starts outside any transaction.
            in_transaction: false,
            // Step 5: `answer` sets it.
            is_closed: false,
            // Step 6: the login's ReadyForQuery has been read.
            owed: 0,
            // Step 7: only this server knows the key.
            address: target.address,
        })
    }

    /// Step 2: the id of the server's process for this session.
    pub fn backend_pid(&self) -> i32 {
        self.key.0
    }

    /// Step 3: runs any number of statements, and returns the rows of them all.
    pub async fn simple_query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        // A buffer of its own, because an encoder that fails leaves half a message behind.
        let mut request = BytesMut::new();
        frontend::query(sql, &mut request)?;
        self.exchange(&request).await
    }

    /// Step 4: runs one statement, whose values travel apart from its text.
    pub async fn query(&mut self, sql: &str, values: &[Option<&str>]) -> Result<Vec<Row>, Error> {
        let mut request = BytesMut::new();
        frontend::parse("", sql, [], &mut request)?;
        bind(values, &mut request)?;
        frontend::execute("", 0, &mut request)?;
        frontend::sync(&mut request);
        self.exchange(&request).await
    }

    /// Step 3: whether a transaction is open, or has failed and awaits its rollback.
    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Step 5: whether a call has found the connection broken.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Step 6: whether the server still owes an answer.
    pub fn is_busy(&self) -> bool {
        self.owed > 0
    }

    /// Step 3: sends a request for which exactly one ReadyForQuery will come, and reads its answer.
    async fn exchange(&mut self, request: &[u8]) -> Result<Vec<Row>, Error> {
        // Step 6: an answer that is still owed is for a caller who has left, and so is any error in it.
        while self.owed > 0 {
            let _for_nobody = self.answer().await?;
        }
        self.wire.output.extend_from_slice(request);
        // Step 6: no await comes between queueing the request and counting it.
        self.owed += 1;
        Ok(self.answer().await??)
    }

    /// Step 3: finishes sending the request, and reads its answer.
    async fn answer(&mut self) -> Result<Answer, Error> {
        // Step 5: whatever else the socket may hold cannot be trusted.
        if self.is_closed {
            return Err(Error::Closed);
        }
        let answer = self.read_until_ready().await;
        // Step 5: every way of not reaching ReadyForQuery comes through here.
        self.is_closed = answer.is_err();
        answer
    }

    /// Step 3: only ReadyForQuery ends an answer. An error is kept until then.
    async fn read_until_ready(&mut self) -> Result<Answer, Error> {
        self.wire.flush().await?;
        let (mut rows, mut failure) = (Vec::new(), None);
        loop {
            let Frame { tag, mut body } = self.wire.receive().await?;
            match tag {
                b'D' => rows.push(read_row(body)?),
                b'E' => {
                    let error = ServerError::parse(&body);
                    // Step 5: no ReadyForQuery follows a fatal error, and it says more than the closed socket would.
                    if error.is_fatal {
                        return Err(error.into());
                    }
                    failure = Some(error);
                }
                // Step 5: the server would wait for data that never comes, or send rows that nobody reads.
                b'G' | b'H' => return Err(Error::Protocol("a COPY, which this connection cannot do")),
                b'Z' => {
                    self.in_transaction = body.try_get_u8()? != b'I';
                    // Step 6: this is the one message that pays for a request.
                    self.owed -= 1;
                    return Ok(failure.map_or(Ok(rows), Err));
                }
                _ => {}
            }
        }
    }

    /// Step 7: stops any running statement, and returns once the backend has ended. If this is dropped, the socket
    /// closes at once and the statement runs on.
    pub async fn close(mut self) {
        while self.is_busy() {
            // A cancel that fails is no worse than one that comes too early. Either way the next one follows.
            self.cancel().await.ok();
            // Read meanwhile, because a backend that is blocked on sending does not act on a cancel.
            if timeout(Duration::from_millis(200), self.answer()).await.is_ok() {
                break;
            }
        }
        // An error means that the server has hung up already, which is all that was wanted.
        self.say_goodbye().await.ok();
    }

    /// Step 7: the backend is not reading its socket, so this goes over a second one, which needs no login.
    async fn cancel(&self) -> Result<(), Error> {
        let mut wire = Wire::new(TcpStream::connect(self.address).await?);
        frontend::cancel_request(self.key.0, self.key.1, &mut wire.output);
        wire.flush().await?;
        wire.until_closed().await
    }

    /// Step 7: without a Terminate, the server cannot tell the closed socket from a client that has crashed.
    async fn say_goodbye(&mut self) -> Result<(), Error> {
        frontend::terminate(&mut self.wire.output);
        self.wire.flush().await?;
        // In the middle of a COPY, some servers take a Terminate for a mistake, and would wait for more.
        self.wire.socket.shutdown().await?;
        self.wire.until_closed().await
    }
}

/// Step 3: a DataRow is a count of values, and then the length and the bytes of each.
fn read_row(mut body: Bytes) -> Result<Row, Error> {
    let mut row = Row::new();
    for _ in 0..body.try_get_u16()? {
        row.push(match body.try_get_i32()? {
            -1 => None,
            length if length as usize > body.len() => return Err(Error::Protocol("a value longer than its row")),
            length => Some(String::from_utf8(body.split_to(length as usize).into())?),
        });
    }
    Ok(row)
}

/// Step 4: adds a Bind of these values to the unnamed statement. The values and the results are all text.
fn bind(values: &[Option<&str>], request: &mut BytesMut) -> Result<(), Error> {
    // The portal's name and the statement's are empty, and no format is given for the values.
    let mut body = vec![0, 0, 0, 0];
    body.put_u16(u16::try_from(values.len()).map_err(|_| Error::TooLarge)?);
    for value in values {
        body.put_i32(value.map_or(Ok(-1), |text| i32::try_from(text.len())).map_err(|_| Error::TooLarge)?);
        body.put_slice(value.unwrap_or_default().as_bytes());
    }
    // Nor is one given for the results.
    body.put_u16(0);
    request.put_u8(b'B');
    request.put_i32(i32::try_from(4 + body.len()).map_err(|_| Error::TooLarge)?);
    request.put_slice(&body);
    Ok(())
}
