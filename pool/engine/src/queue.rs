//! The waiters. [`order`](crate::order) keeps them in lists, and decides which of them is served.
//!
//! The lists are doubly linked, and their nodes live in a slab. So joining and leaving take constant time,
//! and a warm queue allocates nothing. A waiter that is answered keeps its node, which holds the answer
//! until its task collects it.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;

use crate::borrower::{Borrower, Limit};
use crate::time::Moment;

/// Nodes kept when the queue empties, which is a few hundred KiB. Whatever a storm added beyond these is freed.
const KEPT_CAPACITY: usize = 1024;

/// A waiter's claim on its node. Good until [`Queue::remove`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(usize);

pub(crate) struct Waiter<A> {
    pub borrower: Borrower,
    pub since: Moment,
    pub deadline: Moment,
    /// How many of its borrower's limits have let it through. It waits at the next, or else for the pool.
    pub limits_passed: usize,
    pub progress: Progress<A>,
    pub link: Link,
}

impl<A> Waiter<A> {
    /// The limit that it has to pass next, if there is one.
    #[inline]
    pub fn next_limit(&self) -> Option<&Arc<Limit>> {
        self.borrower.limits().nth(self.limits_passed)
    }
}

pub(crate) enum Progress<A> {
    /// Calling the waker makes the runtime poll the waiter's task again.
    Waiting(Waker),
    Answered(A),
}

/// A waiter's place in a [`List`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    /// Its number in the order of arrival. Two waiters can have the same `since`.
    pub arrival: u64,
    pub lane: Lane,
    ahead: Option<Ticket>,
    behind: Option<Ticket>,
}

/// Whether a waiter is in its line as usual, has stepped aside in a spell, or is replacing a dead connection.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Lane {
    #[default]
    Fresh,
    Aside,
    Replacing,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct List {
    pub front: Option<Ticket>,
    pub back: Option<Ticket>,
    pub len: usize,
}

pub(crate) struct Queue<A>(Slab<Waiter<A>>);

impl<A> Queue<A> {
    pub fn new() -> Self {
        Self(Slab::new())
    }

    pub fn insert(&mut self, waiter: Waiter<A>) -> Ticket {
        Ticket(self.0.insert(waiter))
    }

    pub fn remove(&mut self, ticket: Ticket) -> Waiter<A> {
        let waiter = self.0.remove(ticket.0);
        if self.0.capacity() > KEPT_CAPACITY && self.0.is_empty() {
            self.0 = Slab::with_capacity(KEPT_CAPACITY);
        }
        waiter
    }

    /// Those who have no answer yet, in no particular order.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, &Waiter<A>)> {
        let waiting = self.0.iter().filter(|(_, waiter)| matches!(waiter.progress, Progress::Waiting(_)));
        waiting.map(|(key, waiter)| (Ticket(key), waiter))
    }

    #[inline]
    pub fn push_back(&mut self, list: &mut List, ticket: Ticket, lane: Lane) {
        let link = &mut self[ticket].link;
        (link.lane, link.ahead, link.behind) = (lane, list.back, None);
        match list.back.replace(ticket) {
            Some(ahead) => self[ahead].link.behind = Some(ticket),
            None => list.front = Some(ticket),
        }
        list.len += 1;
    }

    #[inline]
    pub fn unlink(&mut self, list: &mut List, ticket: Ticket) {
        let Link { ahead, behind, .. } = self[ticket].link;
        match ahead {
            Some(ahead) => self[ahead].link.behind = behind,
            None => list.front = behind,
        }
        match behind {
            Some(behind) => self[behind].link.ahead = ahead,
            None => list.back = ahead,
        }
        list.len -= 1;
    }
}

impl<A> Index<Ticket> for Queue<A> {
    type Output = Waiter<A>;

    fn index(&self, ticket: Ticket) -> &Waiter<A> {
        &self.0[ticket.0]
    }
}

impl<A> IndexMut<Ticket> for Queue<A> {
    fn index_mut(&mut self, ticket: Ticket) -> &mut Waiter<A> {
        &mut self.0[ticket.0]
    }
}
