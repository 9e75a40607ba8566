//! Your pool. `make workshop` tests it, and says which page to read next.
//!
//! Keep the signatures of what is `pub`, since the tests call it. Add whatever else you like.

use std::collections::{HashMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use pgweir_workshop::{Config, Connection, Error, Gauges};
use tokio::sync::oneshot;
// Use this `Instant` and not the standard library's. The tests move tokio's clock, so that minutes pass at once.
use tokio::time::{Instant, sleep, timeout};

/// A handle to the pool. Its clones all share the same connections.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
}

struct Shared {
    config: Config,
    state: Mutex<State>,
}

/// All that changes while the pool runs.
struct State {
    // Step 1: what must the pool remember?
}

impl Pool {
    /// Makes a pool that has no connection yet.
    pub fn new(config: Config) -> Self {
        todo!("make the pool's state")
    }

    /// Borrows a connection, and waits for one if they are all in use.
    ///
    /// This is an `async fn` written out in full, which step 5 will need. Write your code in the `async` block.
    pub fn acquire(&self) -> impl Future<Output = Result<Lease, Error>> + Send {
        async move { todo!("lend an idle connection, or open one, or wait for one") }
    }
}

/// A borrowed connection. Dropping the lease gives the connection back.
pub struct Lease {
    // Step 1: the connection, and a way back to its pool.
}

impl Drop for Lease {
    fn drop(&mut self) {
        todo!("give the connection back")
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        todo!("return the borrowed connection")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Connection {
        todo!("return the borrowed connection")
    }
}
