//! The tests that need the engine's insides. Those that need only its API are in `tests/engine`.

mod interleavings;
mod invariants;
mod settings;

use crate::{Nanos, QueueOrder, Settings};

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{
    Borrower, Caller, Condition, Connector, Context, Event, Limit, Moment, Observer, Poolable, Report, RetireReason,
    SlotId, Usage, View, Watch, Work,
};

#[track_caller]
fn borrower(label: Option<&str>, limit: Option<&Arc<Limit>>) -> Borrower {
    let context = Context { label: label.map(Into::into), limit: limit.cloned(), span: tracing::Span::none() };
    let (site, caller) = (std::panic::Location::caller(), Caller::Thread(std::thread::current().id()));
    Borrower { site, caller, context: Some(Arc::new(context)), renamed: None, is_long_lived: false }
}

/// A server that only counts.
#[derive(Default)]
struct Server {
    opened: AtomicUsize,
    open: AtomicUsize,
    /// Connections up to this number have been closed by the server.
    closed_up_to: AtomicUsize,
}

impl Server {
    fn connect(self: &Arc<Self>, slot: SlotId) -> Connection {
        self.open.fetch_add(1, Relaxed);
        let number = self.opened.fetch_add(1, Relaxed) + 1;
        Connection { slot, number, uses: 0, condition: Condition::Ready, server: self.clone() }
    }
}

struct Connection {
    slot: SlotId,
    number: usize,
    uses: usize,
    condition: Condition,
    server: Arc<Server>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.open.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Temporary,
    Permanent,
}

impl Connector for Arc<Server> {
    type Connection = Connection;
    type Error = Fault;
    type Runtime = interleavings::Threads;
    type Observer = ();

    async fn connect(&self, slot: SlotId) -> Result<Connection, Fault> {
        Ok(Server::connect(self, slot))
    }

    fn is_permanent(fault: &Fault) -> bool {
        *fault == Fault::Permanent
    }

    async fn maintain(&self, _: &mut Connection, _: Work) -> Result<(), RetireReason> {
        Ok(())
    }
}

impl Observer<Arc<Server>> for () {
    type Snapshot = ();

    fn observe(&mut self, _: Event<'_, ()>, _: Moment) -> Option<Report> {
        None
    }

    fn snapshot(&self, _: View<'_, '_, Arc<Server>>) {}
}

impl Watch for () {
    fn usage(&self) -> Usage {
        Usage::default()
    }

    async fn sever(self) {}
}

impl Poolable for Connection {
    type Watch = ();

    fn slot(&self) -> SlotId {
        self.slot
    }

    fn watch(&self) {}

    fn probe(&self) -> bool {
        self.number > self.server.closed_up_to.load(Relaxed)
    }

    fn inspect(&mut self) -> Condition {
        std::mem::replace(&mut self.condition, Condition::Ready)
    }

    async fn close(self) {}
}
