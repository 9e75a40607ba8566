//! The waiters, in arrival order.
//!
//! A doubly linked list whose nodes live in a slab: joining, leaving from the middle and serving
//! the front all take constant time, and a warm queue allocates nothing. A served waiter leaves the
//! list but keeps its node, which holds the answer until the waiter's task collects it.

use std::task::Waker;

use slab::Slab;

use super::holder::Borrower;
use crate::time::Moment;

/// Nodes kept when the queue empties. Whatever a storm added beyond these is freed.
const KEPT_CAPACITY: usize = 1024;

/// A waiter's claim on its node. Good until [`Queue::leave`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub borrower: Borrower,
    pub since: Moment,
}

struct Node<A> {
    waiter: Waiter,
    ahead: Option<usize>,
    behind: Option<usize>,
    progress: Progress<A>,
}

enum Progress<A> {
    Waiting(Waker),
    Answered(A),
}

pub(crate) struct Queue<A> {
    nodes: Slab<Node<A>>,
    front: Option<usize>,
    back: Option<usize>,
    waiting: usize,
}

impl<A> Queue<A> {
    pub fn new() -> Self {
        Self { nodes: Slab::new(), front: None, back: None, waiting: 0 }
    }

    /// Those who have no answer yet.
    pub fn len(&self) -> usize {
        self.waiting
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub fn front(&self) -> Option<Waiter> {
        self.front.map(|key| self.nodes[key].waiter)
    }

    /// Oldest first, each with its waker.
    pub fn iter(&self) -> impl Iterator<Item = (&Waiter, &Waker)> {
        std::iter::successors(self.front, |&key| self.nodes[key].behind).filter_map(|key| match &self.nodes[key] {
            Node { waiter, progress: Progress::Waiting(waker), .. } => Some((waiter, waker)),
            Node { progress: Progress::Answered(_), .. } => None,
        })
    }

    #[inline]
    pub fn join(&mut self, waiter: Waiter, waker: Waker) -> Ticket {
        let progress = Progress::Waiting(waker);
        let key = self.nodes.insert(Node { waiter, ahead: self.back, behind: None, progress });
        match self.back.replace(key) {
            Some(ahead) => self.nodes[ahead].behind = Some(key),
            None => self.front = Some(key),
        }
        self.waiting += 1;
        Ticket(key)
    }

    /// Gives the oldest waiter its answer. The caller wakes it, after unlocking.
    #[inline]
    pub fn answer_front(&mut self, answer: A) -> Option<Waker> {
        let key = self.front?;
        self.unlink(key);
        match std::mem::replace(&mut self.nodes[key].progress, Progress::Answered(answer)) {
            Progress::Waiting(waker) => Some(waker),
            Progress::Answered(_) => None,
        }
    }

    /// The waker of a waiter that has no answer yet.
    #[inline]
    pub fn waker_mut(&mut self, ticket: Ticket) -> Option<&mut Waker> {
        match &mut self.nodes[ticket.0].progress {
            Progress::Waiting(waker) => Some(waker),
            Progress::Answered(_) => None,
        }
    }

    /// Ends a wait. Returns the answer, or the waker if there was none.
    #[inline]
    pub fn leave(&mut self, ticket: Ticket) -> (Waiter, Result<A, Waker>) {
        if self.waker_mut(ticket).is_some() {
            self.unlink(ticket.0);
        }
        let node = self.nodes.remove(ticket.0);
        if self.nodes.capacity() > KEPT_CAPACITY && self.nodes.is_empty() {
            self.nodes = Slab::with_capacity(KEPT_CAPACITY);
        }
        match node.progress {
            Progress::Answered(answer) => (node.waiter, Ok(answer)),
            Progress::Waiting(waker) => (node.waiter, Err(waker)),
        }
    }

    #[inline]
    fn unlink(&mut self, key: usize) {
        let Node { ahead, behind, .. } = self.nodes[key];
        match ahead {
            Some(ahead) => self.nodes[ahead].behind = behind,
            None => self.front = behind,
        }
        match behind {
            Some(behind) => self.nodes[behind].ahead = ahead,
            None => self.back = ahead,
        }
        self.waiting -= 1;
    }
}
