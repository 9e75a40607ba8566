//! The idle connections, most recently used on top.
//!
//! Lending from the top keeps a few connections warm and lets the rest reach their idle timeout.
//! A first-in-first-out order would touch them all in turn, and the pool would never shrink.

use crate::time::Moment;

pub(crate) struct Idle<T> {
    stack: Vec<(Moment, T)>,
}

impl<T> Idle<T> {
    pub fn new() -> Self {
        Self { stack: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.stack.len()
    }

    /// A connection usually goes on top. A keepalive ping does not count as a use, so a connection
    /// that returns from one goes back to the depth that it had.
    pub fn put(&mut self, connection: T, last_used: Moment) {
        let below = self.stack.iter().rposition(|(used, _)| *used <= last_used);
        self.stack.insert(below.map_or(0, |below| below + 1), (last_used, connection));
    }

    pub fn top(&self) -> Option<&T> {
        self.stack.last().map(|(_, connection)| connection)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.stack.pop().map(|(_, connection)| connection)
    }

    /// Empties the stack, least recently used first.
    pub fn take_all(&mut self) -> Vec<T> {
        self.stack.drain(..).map(|(_, connection)| connection).collect()
    }
}
