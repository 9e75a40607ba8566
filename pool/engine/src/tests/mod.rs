//! The tests that need the engine's insides. Those that need only its API are in `tests/engine`.

mod interleavings;
mod invariants;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Condition, ConnectError, Description, Failure, Fitness, Nanos, Poolable, SlotId, Usage, Watch};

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

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0:?}")]
struct Fault(Failure);

impl ConnectError for Fault {
    fn failure(&self) -> Failure {
        self.0
    }
}

impl Watch for () {
    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn describe(&self) -> Description {
        Description::default()
    }

    async fn sever(self) {}
}

impl Poolable for Connection {
    type Watch = ();
    type Error = Fault;

    fn slot(&self) -> SlotId {
        self.slot
    }

    fn watch(&self) {}

    fn probe(&self) -> bool {
        self.number > self.server.closed_up_to.load(Relaxed)
    }

    async fn ping(&mut self) -> Fitness<Fault> {
        Ok(())
    }

    fn inspect(&mut self) -> Condition {
        std::mem::replace(&mut self.condition, Condition::Ready)
    }

    async fn clean(&mut self, _: Nanos) -> Fitness<Fault> {
        Ok(())
    }

    async fn close(self) {}
}
