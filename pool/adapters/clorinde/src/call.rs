//! A call that has begun, and what it gives.
//!
//! The generated code expects a call to go on whether or not it is polled: a client may run a statement while its
//! stream is open, or inside a loop over `buffered` calls. Here a call holds the connection, so that statement would wait
//! for ever. So a call that finds an earlier one unfinished hands it to a task, which reads its results into memory.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::stream::{BoxStream, Stream, StreamExt};
use parking_lot::Mutex;
use pgweir::{Error, Row};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The latest call on a lease. Each hands on the one before it, so no other can be unfinished and unattended.
#[derive(Debug, Default)]
pub(crate) struct Latest(Mutex<Option<Weak<dyn HandOn>>>);

/// The results of a call. Dropping it drops the call.
pub(crate) struct Call<T>(Arc<Mutex<Runner<T>>>);

enum Runner<T> {
    /// Whoever polls the call runs it. If they are waiting, they must be woken when that changes.
    Caller(BoxStream<'static, T>, Option<Waker>),
    Task(UnboundedReceiver<T>),
}

pub(crate) trait HandOn: Send + Sync {
    fn hand_to_task(&self);
}

impl Latest {
    pub fn begin<T: Send + 'static>(&self, results: impl Stream<Item = T> + Send + 'static) -> Call<T> {
        let runner = Arc::new(Mutex::new(Runner::Caller(results.fuse().boxed(), None)));
        self.make_way(Some(Arc::downgrade(&runner) as _));
        Call(runner)
    }

    /// Lets the latest call finish by itself. A caller who waits for the connection itself has no `call` to leave.
    pub fn make_way(&self, call: Option<Weak<dyn HandOn>>) {
        let earlier = std::mem::replace(&mut *self.0.lock(), call);
        earlier.and_then(|earlier| earlier.upgrade()).inspect(|earlier| earlier.hand_to_task());
    }
}

impl<T: Send + 'static> HandOn for Mutex<Runner<T>> {
    fn hand_to_task(&self) {
        let (sender, receiver) = unbounded_channel();
        let Runner::Caller(results, waiting) = std::mem::replace(&mut *self.lock(), Runner::Task(receiver)) else {
            unreachable!("a call is the latest only once")
        };
        tokio::spawn(async move {
            let mut results = std::pin::pin!(results.take_until(sender.closed()));
            while results.next().await.is_some_and(|result| sender.send(result).is_ok()) {}
        });
        waiting.inspect(|waiting| waiting.wake_by_ref());
    }
}

impl<T> Call<Result<T, Error>> {
    pub async fn first(&self) -> Result<T, Error> {
        let first = std::future::poll_fn(|context| self.poll_next(context)).await;
        first.unwrap_or_else(|| Err(Error::other("the call's runtime shut down, and it may have run")))
    }

    fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<Result<T, Error>>> {
        match &mut *self.0.lock() {
            Runner::Task(results) => results.poll_recv(context),
            Runner::Caller(results, waiting) => {
                let result = results.poll_next_unpin(context);
                *waiting = result.is_pending().then(|| context.waker().clone());
                result
            }
        }
    }
}

/// The rows of a running statement. See [`pgweir::RowStream`].
pub struct RowStream(pub(crate) Call<Result<Option<Row>, Error>>);

impl Stream for RowStream {
    type Item = Result<Row, Error>;

    fn poll_next(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(context).map(|row| row?.transpose())
    }
}

impl std::fmt::Debug for RowStream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RowStream").finish_non_exhaustive()
    }
}
