//! `COPY` in both directions, in constant memory.
//!
//! It goes by the simple protocol, which has no Sync for a `COPY` to swallow.

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::Stream;
use futures_util::stream::try_unfold;
use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use crate::error::Error;
use crate::pg::Connection;
use crate::pg::mistakes::Misuse;
use crate::pg::receive::Reply;
use crate::pg::statement::{Params, encode_values};
use crate::pg::wire::{BULK_SIZE, Until};

/// The signature, no flags, and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: i16 = -1;

/// A running `COPY ... FROM STDIN`. Unless it is [finished](Self::finish), nothing is stored.
#[derive(Debug)]
#[must_use = "nothing is stored unless the copy is finished"]
pub struct CopyIn<'connection> {
    connection: &'connection mut Connection,
    /// Small pieces are gathered, since the server pays for each message.
    gathered: BytesMut,
    binary: bool,
    sent: Sent,
    /// False during a call, so it stays false if one fails or is dropped with its data half sent.
    whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sent {
    Nothing,
    Bytes,
    /// By `send_row`, so the header and trailer are ours to add.
    Rows,
}

/// A running `COPY ... TO STDOUT`.
#[derive(Debug)]
pub struct CopyOut<'connection> {
    connection: &'connection mut Connection,
}

impl Connection {
    /// Starts a `COPY ... FROM STDIN`. `query_timeout` applies to each wait.
    ///
    /// # Cancel safety
    /// If this is dropped, nothing is stored.
    pub async fn copy_in(&mut self, sql: &str) -> Result<CopyIn<'_>, Error> {
        self.start_script(sql).await?;
        while let Some(reply) = self.next_reply().await? {
            match reply {
                Reply::Other(Message::CopyInResponse(body)) => {
                    let (gathered, binary) = (BytesMut::new(), body.format() == 1);
                    return Ok(CopyIn { connection: self, gathered, binary, sent: Sent::Nothing, whole: true });
                }
                other => self.pass_over(other)?,
            }
        }
        Err(Misuse::NotCopy("COPY FROM STDIN").into())
    }

    /// Starts a `COPY ... TO STDOUT`. `query_timeout` applies to each wait.
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn copy_out(&mut self, sql: &str) -> Result<CopyOut<'_>, Error> {
        self.start_script(sql).await?;
        while let Some(reply) = self.next_reply().await? {
            match reply {
                Reply::Other(Message::CopyOutResponse(_)) => return Ok(CopyOut { connection: self }),
                other => self.pass_over(other)?,
            }
        }
        Err(Misuse::NotCopy("COPY TO STDOUT").into())
    }
}

impl CopyIn<'_> {
    /// Sends data in the format that the statement named. It need not end where a row does.
    ///
    /// # Cancel safety
    /// If this is dropped, the copy can no longer be finished, and nothing is stored.
    pub async fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        self.begin_call()?;
        for piece in data.chunks(BULK_SIZE) {
            self.sent = Sent::Bytes;
            if self.gathered.is_empty() && piece.len() >= BULK_SIZE / 4 {
                self.connection.wire.copy_data(piece);
            } else {
                self.gathered.extend_from_slice(piece);
            }
            self.write_if_full().await?;
        }
        self.whole = true;
        Ok(())
    }

    /// Sends one row of a `COPY ... FROM STDIN (FORMAT binary)`, whose columns have these types.
    /// The format's header and trailer are added.
    ///
    /// # Cancel safety
    /// As for [`send`](Self::send).
    pub async fn send_row(&mut self, types: &[Type], values: Params<'_>) -> Result<(), Error> {
        self.begin_call()?;
        if !self.binary {
            return Err(Misuse::NotBinary.into());
        }
        if std::mem::replace(&mut self.sent, Sent::Rows) == Sent::Nothing {
            self.gathered.extend_from_slice(BINARY_HEADER);
        }
        encode_values(types, values, &mut self.gathered)?;
        self.write_if_full().await?;
        self.whole = true;
        Ok(())
    }

    /// Ends the copy and returns the number of rows stored.
    ///
    /// # Cancel safety
    /// If this is dropped after its first poll, the rows may or may not have been stored.
    pub async fn finish(mut self) -> Result<u64, Error> {
        self.begin_call()?;
        if self.binary && self.sent == Sent::Nothing {
            self.gathered.extend_from_slice(BINARY_HEADER);
        }
        if self.binary && self.sent != Sent::Bytes {
            self.gathered.put_i16(BINARY_TRAILER);
        }
        self.queue_gathered();
        self.connection.wire.copy_done();
        self.connection.exchange.may_copy_in = false;
        self.connection.finish_request().await
    }

    fn begin_call(&mut self) -> Result<(), Misuse> {
        self.connection.start_clock();
        // The data is as private as any parameter, and errors quote it in the same way.
        self.connection.exchange.has_parameters = true;
        if std::mem::take(&mut self.whole) { Ok(()) } else { Err(Misuse::Interrupted("COPY")) }
    }

    fn queue_gathered(&mut self) {
        for piece in self.gathered.chunks(2 * BULK_SIZE) {
            self.connection.wire.copy_data(piece);
        }
        self.gathered.clear();
    }

    async fn write_if_full(&mut self) -> Result<(), Error> {
        if self.gathered.len() >= BULK_SIZE {
            self.queue_gathered();
        }
        while !self.connection.wire.is_written() {
            self.connection.wait(Until::ReadOrWritten).await?;
            while self.connection.buffered_reply()?.is_some() {}
            if self.connection.exchange.failure.is_some() {
                return self.connection.finish_request().await.map(drop);
            }
        }
        Ok(())
    }
}

impl Drop for CopyIn<'_> {
    fn drop(&mut self) {
        self.connection.abandon();
        self.connection.wire.write_now();
    }
}

impl<'connection> CopyOut<'connection> {
    /// The next piece of data, usually one row. The copy has succeeded only at `Ok(None)`.
    ///
    /// # Cancel safety
    /// No data is lost if this is dropped.
    #[inline]
    pub async fn try_next(&mut self) -> Result<Option<Bytes>, Error> {
        self.connection.start_clock();
        while let Some(reply) = self.connection.next_reply().await? {
            match reply {
                Reply::CopyData(data) => return Ok(Some(data)),
                other => self.connection.pass_over(other)?,
            }
        }
        Ok(None)
    }

    /// The same data as a [`Stream`].
    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, Error>> + Send + 'connection {
        try_unfold(self, async |mut copy| Ok(copy.try_next().await?.map(|data| (data, copy))))
    }
}
