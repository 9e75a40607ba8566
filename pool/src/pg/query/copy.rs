//! `COPY` in both directions, in constant memory.
//!
//! It goes by the simple protocol, which has no Sync for a `COPY` to swallow.

use std::fmt;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::Stream;
use futures_util::stream::try_unfold;
use postgres_protocol::message::backend::Message;
use postgres_types::Type;

use super::Connection;
use crate::pg::driver::{Open, Reply};
use crate::pg::error::{Error, Misuse};
use crate::pg::statements::arguments::encode_values;
use crate::pg::statements::{Column, Params, Row};
use crate::pg::wire::{BULK_SIZE, Until};

/// The signature, no flags, and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: i16 = -1;

/// A running `COPY ... FROM STDIN`. Unless it is [finished](Self::finish), nothing is stored.
#[must_use = "nothing is stored unless the copy is finished"]
pub struct CopyIn<'connection> {
    connection: &'connection mut Connection,
    /// Small pieces are gathered, since the server pays for each message.
    gathered: BytesMut,
    binary: bool,
    sent: Sent,
    /// Set during each call, so it stays set if one fails or is dropped with its data half sent.
    interrupted: bool,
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
    binary: bool,
    /// Those of the last row that was read with types.
    columns: Option<Arc<[Column]>>,
}

impl Connection {
    /// Starts a `COPY ... FROM STDIN`. `query_timeout` applies to each wait.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// If this is dropped, nothing is stored.
    pub async fn copy_in(&mut self, sql: &str) -> Result<CopyIn<'_>, Error> {
        self.start_script(sql).await?;
        self.driver.request.open = Open::CopyIn;
        while let Some(reply) = self.driver.next_reply().await? {
            match reply {
                Reply::Other(Message::CopyInResponse(body)) => {
                    let (gathered, binary) = (BytesMut::new(), body.format() == 1);
                    return Ok(CopyIn { connection: self, gathered, binary, sent: Sent::Nothing, interrupted: false });
                }
                other => self.driver.pass_over(other)?,
            }
        }
        Err(Error::new(Misuse::NotCopy("COPY FROM STDIN")))
    }

    /// Starts a `COPY ... TO STDOUT`. `query_timeout` applies to each wait.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// As for [`query`](Self::query).
    pub async fn copy_out(&mut self, sql: &str) -> Result<CopyOut<'_>, Error> {
        self.start_script(sql).await?;
        while let Some(reply) = self.driver.next_reply().await? {
            match reply {
                Reply::Other(Message::CopyOutResponse(body)) => {
                    return Ok(CopyOut { connection: self, binary: body.format() == 1, columns: None });
                }
                other => self.driver.pass_over(other)?,
            }
        }
        Err(Error::new(Misuse::NotCopy("COPY TO STDOUT")))
    }
}

impl CopyIn<'_> {
    /// Sends data in the format that the statement named. It need not end where a row does.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// If this is dropped, the copy can no longer be finished, and nothing is stored.
    pub async fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        self.begin_call()?;
        for piece in data.chunks(BULK_SIZE) {
            self.sent = Sent::Bytes;
            if self.gathered.is_empty() && piece.len() >= BULK_SIZE / 4 {
                self.connection.driver.outbox().copy_data(piece);
            } else {
                self.gathered.extend_from_slice(piece);
            }
            self.write_if_full().await?;
        }
        self.interrupted = false;
        Ok(())
    }

    /// Sends one row of a `COPY ... FROM STDIN (FORMAT binary)`, whose columns have these types.
    /// The format's header and trailer are added.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// As for [`send`](Self::send).
    pub async fn send_row(&mut self, types: &[Type], values: Params<'_>) -> Result<(), Error> {
        self.begin_call()?;
        if !self.binary {
            return Err(Error::new(Misuse::NotBinary("send_row")));
        }
        if std::mem::replace(&mut self.sent, Sent::Rows) == Sent::Nothing {
            self.gathered.extend_from_slice(BINARY_HEADER);
        }
        encode_values(types, values, &mut self.gathered)?;
        self.write_if_full().await?;
        self.interrupted = false;
        Ok(())
    }

    /// Ends the copy and returns the number of rows stored.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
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
        self.connection.driver.outbox().copy_done();
        self.connection.driver.request.open = Open::Nothing;
        self.connection.driver.finish_request().await
    }

    fn begin_call(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.interrupted, true) {
            return Err(Error::new(Misuse::Interrupted("COPY")));
        }
        let driver = &mut self.connection.driver;
        driver.restart_timer();
        driver.secrets.add_unseen();
        driver.monitor.note_activity();
        driver.timer.check_deadline()
    }

    fn queue_gathered(&mut self) {
        for piece in self.gathered.chunks(2 * BULK_SIZE) {
            self.connection.driver.outbox().copy_data(piece);
        }
        self.gathered.clear();
    }

    async fn write_if_full(&mut self) -> Result<(), Error> {
        if self.gathered.len() >= BULK_SIZE {
            self.queue_gathered();
        }
        while !self.connection.driver.is_written() {
            self.connection.driver.wait(Until::ReadOrWritten).await?;
            while self.connection.driver.buffered_reply()?.is_some() {}
            if self.connection.driver.request.failure().is_some() {
                return self.connection.driver.finish_request().await.map(drop);
            }
        }
        Ok(())
    }
}

/// Shows none of the data.
impl fmt::Debug for CopyIn<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CopyIn").field("connection", &self.connection).finish_non_exhaustive()
    }
}

impl Drop for CopyIn<'_> {
    fn drop(&mut self) {
        self.connection.driver.abandon_now();
    }
}

impl<'connection> CopyOut<'connection> {
    /// The next piece of data, usually one row. The copy has succeeded only at `Ok(None)`.
    ///
    /// # Errors
    /// As for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// No data is lost if this is dropped.
    pub async fn try_next(&mut self) -> Result<Option<Bytes>, Error> {
        self.connection.driver.monitor.note_activity();
        self.connection.driver.restart_timer();
        while let Some(reply) = self.connection.driver.next_reply().await? {
            match reply {
                Reply::CopyData(data) => return Ok(Some(data)),
                other => self.connection.driver.pass_over(other)?,
            }
        }
        Ok(None)
    }

    /// The next row of a `COPY ... TO STDOUT (FORMAT binary)`, whose columns have these types.
    ///
    /// # Errors
    /// If the format is not binary or the number of types is wrong, and as for [any call](Connection#errors).
    ///
    /// # Cancel safety
    /// No row is lost if this is dropped.
    pub async fn try_next_row(&mut self, types: &[Type]) -> Result<Option<Row>, Error> {
        if !self.binary {
            return Err(Error::new(Misuse::NotBinary("try_next_row")));
        }
        // The server sends one message for each row. The header comes with the first, and the trailer by itself.
        while let Some(mut data) = self.try_next().await? {
            if data.starts_with(BINARY_HEADER) {
                data.advance(BINARY_HEADER.len());
            }
            if data[..] != BINARY_TRAILER.to_be_bytes() {
                self.columns.take_if(|columns| !columns.iter().map(Column::type_).eq(types));
                let columns = self.columns.get_or_insert_with(|| types.iter().cloned().map(Column::unnamed).collect());
                return Row::from_copy(columns.clone(), data)
                    .map(Some)
                    .map_err(|_| Error::new(Misuse::CopyWidth(types.len())));
            }
        }
        Ok(None)
    }

    /// The same data as a [`Stream`].
    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, Error>> + Send + 'connection {
        try_unfold(self, async |mut copy| Ok(copy.try_next().await?.map(|data| (data, copy))))
    }
}
