//! A pool with nothing but the essentials: a limit, a queue, and a guard that gives back.
//!
//! It works, until something goes wrong. `main.rs` shows six ways in which that happens.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use pgweir::{Builder, Connection, Error};
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct TinyPool {
    /// Used only for its `connect`, which opens one connection and no pool.
    settings: Builder,
    state: Arc<Mutex<State>>,
}

struct State {
    /// How many more connections may be opened.
    permits: usize,
    idle: Vec<Connection>,
    waiters: VecDeque<oneshot::Sender<Connection>>,
}

enum Next {
    Use(Box<Connection>),
    Open,
    Wait(oneshot::Receiver<Connection>),
}

impl TinyPool {
    pub fn new(settings: Builder, max_size: usize) -> Self {
        let state = State { permits: max_size, idle: Vec::new(), waiters: VecDeque::new() };
        Self { settings, state: Arc::new(Mutex::new(state)) }
    }

    pub async fn acquire(&self) -> Result<TinyLease, Error> {
        let connection = match self.decide() {
            Next::Use(connection) => *connection,
            Next::Open => self.open().await?,
            Next::Wait(turn) => turn.await.expect("the pool keeps its waiters"),
        };
        Ok(TinyLease { pool: self.clone(), connection: Some(connection) })
    }

    /// The decision is made under the lock, and the waiting is done outside it.
    fn decide(&self) -> Next {
        let mut state = self.state.lock().unwrap();
        if let Some(connection) = state.idle.pop() {
            Next::Use(Box::new(connection))
        } else if state.permits > 0 {
            state.permits -= 1;
            Next::Open
        } else {
            let (sender, receiver) = oneshot::channel();
            state.waiters.push_back(sender);
            Next::Wait(receiver)
        }
    }

    async fn open(&self) -> Result<Connection, Error> {
        self.settings.clone().connect().await.inspect_err(|_| self.state.lock().unwrap().permits += 1)
    }

    /// Straight to the oldest waiter that is still there, or else onto the stack.
    fn release(&self, mut connection: Connection) {
        let mut state = self.state.lock().unwrap();
        while let Some(waiter) = state.waiters.pop_front() {
            match waiter.send(connection) {
                Ok(()) => return,
                Err(refused) => connection = refused,
            }
        }
        state.idle.push(connection);
    }
}

pub struct TinyLease {
    pool: TinyPool,
    connection: Option<Connection>,
}

impl Drop for TinyLease {
    fn drop(&mut self) {
        self.pool.release(self.connection.take().unwrap());
    }
}

impl Deref for TinyLease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().unwrap()
    }
}

impl DerefMut for TinyLease {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().unwrap()
    }
}
