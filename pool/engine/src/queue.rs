//! The waiters, in arrival order. [`order`](crate::order) decides which of them is served.
//!
//! Each lane is a doubly linked list whose nodes live in a slab. Joining, leaving from the middle
//! and serving either end all take constant time, and a warm queue allocates nothing. A waiter that
//! is answered leaves its list but keeps its node, which holds the answer until its task collects it.

use std::task::Waker;

use slab::Slab;

use crate::borrower::Borrower;
use crate::time::{Moment, Nanos};

/// Nodes kept when the queue empties. Whatever a storm added beyond these is freed.
const KEPT_CAPACITY: usize = 1024;

/// A waiter's claim on its node. Good until [`Queue::leave`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Borrowers whose connection turned out to be dead. It is usually empty.
    Replacing,
    /// Tasks that have just released a lease. See [`steps`](crate::steps).
    FollowUp,
    Newcomer,
}

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub borrower: Borrower,
    pub since: Moment,
    /// When it times out.
    pub deadline: Moment,
    /// If the deadline is the caller's own, and covers its work too: how long that work should take.
    pub needs: Option<Needs>,
    /// If this seems to be a later step of a request, when that request began.
    pub request_since: Option<Moment>,
}

/// The shortest and the longest of the recent leases from a waiter's line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    pub at_best: Nanos,
    pub at_worst: Nanos,
}

struct Node<A> {
    waiter: Waiter,
    lane: Lane,
    /// Its place in the order of arrival over all the lanes. Two waiters can have the same `since`.
    arrival: u64,
    ahead: Option<usize>,
    behind: Option<usize>,
    progress: Progress<A>,
}

pub(crate) enum Progress<A> {
    Waiting(Waker),
    Answered(A),
}

#[derive(Clone, Copy, Default)]
struct Ends {
    front: Option<usize>,
    back: Option<usize>,
}

pub(crate) struct Queue<A> {
    nodes: Slab<Node<A>>,
    lanes: [Ends; 3],
    arrivals: u64,
    waiting: usize,
}

impl<A> Queue<A> {
    pub fn new() -> Self {
        Self { nodes: Slab::new(), lanes: Default::default(), arrivals: 0, waiting: 0 }
    }

    /// How many waiters have no answer yet.
    pub fn len(&self) -> usize {
        self.waiting
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub fn oldest(&self, lane: Lane) -> Option<Ticket> {
        self.lanes[lane as usize].front.map(Ticket)
    }

    pub fn oldest_of_all(&self) -> Option<Ticket> {
        self.lanes.iter().filter_map(|lane| lane.front).min_by_key(|&key| self.nodes[key].arrival).map(Ticket)
    }

    pub fn newest(&self, lane: Lane) -> Option<Ticket> {
        self.lanes[lane as usize].back.map(Ticket)
    }

    pub fn waiter(&self, ticket: Ticket) -> &Waiter {
        &self.nodes[ticket.0].waiter
    }

    /// Those who have no answer yet, lane by lane, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &Waiter)> {
        let keys = |lane: &Ends| std::iter::successors(lane.front, |&key| self.nodes[key].behind);
        self.lanes.iter().flat_map(keys).map(|key| (Ticket(key), &self.nodes[key].waiter))
    }

    pub fn join(&mut self, lane: Lane, waiter: Waiter, waker: Waker) -> Ticket {
        let ends = &mut self.lanes[lane as usize];
        let progress = Progress::Waiting(waker);
        self.arrivals += 1;
        let arrival = self.arrivals;
        let key = self.nodes.insert(Node { waiter, lane, arrival, ahead: ends.back, behind: None, progress });
        match ends.back.replace(key) {
            Some(ahead) => self.nodes[ahead].behind = Some(key),
            None => ends.front = Some(key),
        }
        self.waiting += 1;
        Ticket(key)
    }

    /// Gives a waiter its answer. Returns its waker, which must be woken after the pool is unlocked.
    pub fn answer(&mut self, ticket: Ticket, answer: A) -> Waker {
        self.unlink(ticket.0);
        match std::mem::replace(&mut self.nodes[ticket.0].progress, Progress::Answered(answer)) {
            Progress::Waiting(waker) => waker,
            Progress::Answered(_) => unreachable!("only waiters in a lane are answered, and they then leave it"),
        }
    }

    /// The waker of a waiter that has no answer yet.
    pub fn waker_mut(&mut self, ticket: Ticket) -> Option<&mut Waker> {
        match &mut self.nodes[ticket.0].progress {
            Progress::Waiting(waker) => Some(waker),
            Progress::Answered(_) => None,
        }
    }

    /// Ends a wait, whether or not it has been answered.
    pub fn leave(&mut self, ticket: Ticket) -> (Waiter, Progress<A>) {
        if self.waker_mut(ticket).is_some() {
            self.unlink(ticket.0);
        }
        let node = self.nodes.remove(ticket.0);
        if self.nodes.capacity() > KEPT_CAPACITY && self.nodes.is_empty() {
            self.nodes = Slab::with_capacity(KEPT_CAPACITY);
        }
        (node.waiter, node.progress)
    }

    fn unlink(&mut self, key: usize) {
        let Node { ahead, behind, lane, .. } = self.nodes[key];
        let ends = &mut self.lanes[lane as usize];
        match ahead {
            Some(ahead) => self.nodes[ahead].behind = behind,
            None => ends.front = behind,
        }
        match behind {
            Some(behind) => self.nodes[behind].ahead = ahead,
            None => ends.back = ahead,
        }
        self.waiting -= 1;
    }
}
