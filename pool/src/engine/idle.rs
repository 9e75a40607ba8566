//! The idle connections, most recently used on top.
//!
//! Lending from the top keeps a few connections warm and lets the rest reach their idle timeout.
//! A first-in-first-out order would touch them all in turn, and the pool would never shrink.

use super::ledger::Pooled;
use crate::time::Moment;

pub(crate) struct Idle<T> {
    stack: Vec<(Moment, Pooled<T>)>,
}

impl<T> Idle<T> {
    pub fn new() -> Self {
        Self { stack: Vec::new() }
    }

    /// A keepalive is not a use, so a connection that returns from one goes back to its old depth.
    #[inline]
    pub fn put(&mut self, pooled: Pooled<T>, last_used: Moment) {
        if self.stack.last().is_none_or(|(top, _)| *top <= last_used) {
            self.stack.push((last_used, pooled));
        } else {
            let depth = self.stack.partition_point(|(used, _)| *used <= last_used);
            self.stack.insert(depth, (last_used, pooled));
        }
    }

    #[inline]
    pub fn top(&self) -> Option<&Pooled<T>> {
        self.stack.last().map(|(_, pooled)| pooled)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Pooled<T>> {
        self.stack.pop().map(|(_, pooled)| pooled)
    }

    /// Empties the stack, least recently used first.
    pub fn take_all(&mut self) -> Vec<Pooled<T>> {
        self.stack.drain(..).map(|(_, pooled)| pooled).collect()
    }
}
