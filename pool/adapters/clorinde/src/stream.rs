//! Rows as they arrive. The generated code lets a client run another statement while its stream is open, and
//! that one would wait for ever. So a call that finds an open stream has the rest of it read into memory.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use pgweir::{Error, Row};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

type Item = Result<Row, Error>;

/// The rows of a running statement. See [`pgweir::RowStream`].
#[derive(Debug)]
pub struct RowStream {
    live: Arc<Live>,
    read_ahead: UnboundedReceiver<Item>,
}

/// The connection's own stream, until another call needs the connection.
#[derive(Debug)]
pub(crate) struct Live(Mutex<Option<(pgweir::RowStream<'static>, UnboundedSender<Item>)>>);

impl RowStream {
    pub(crate) fn new(rows: pgweir::RowStream<'static>) -> (Self, Weak<Live>) {
        let (sender, read_ahead) = unbounded_channel();
        let live = Arc::new(Live(Mutex::new(Some((rows, sender)))));
        let weak = Arc::downgrade(&live);
        (Self { live, read_ahead }, weak)
    }
}

impl Live {
    fn lock(&self) -> MutexGuard<'_, Option<(pgweir::RowStream<'static>, UnboundedSender<Item>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In a task, so that the stream loses no rows if the call that asked for this is dropped.
    pub fn read_ahead(&self) {
        let Some((rows, sender)) = self.lock().take() else { return };
        tokio::spawn(async move {
            let mut rows = std::pin::pin!(rows.take_until(sender.closed()));
            while rows.next().await.is_some_and(|row| sender.send(row).is_ok()) {}
        });
    }
}

impl Stream for RowStream {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Item>> {
        if let Some((rows, _)) = &mut *self.live.lock()
            && let Poll::Ready(row) = rows.poll_next_unpin(context)
        {
            return Poll::Ready(row);
        }
        // Even while the stream is live, so that this task is woken if another takes it over.
        self.read_ahead.poll_recv(context)
    }
}
