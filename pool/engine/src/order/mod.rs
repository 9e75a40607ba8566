//! Decides which waiter gets the next connection.
//!
//! In plain arrival order (FIFO), a flood of slow requests on one route keeps every other route waiting. So:
//!
//! 1. The next connection goes to the waiting line that holds the fewest. Within a line, and between
//!    equals, the oldest waiter goes first. That is *fair queueing*.
//! 2. When connections are being wasted on callers who then give up, a [`spell`] begins.
//! 3. During a spell, a waiter steps aside for fresher ones, until it has outlasted those who give up. It
//!    is still served if nobody else is waiting. A line with most of its waiters aside is the likely
//!    cause of the overload, so what it holds counts twice.

mod lines;
mod spell;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use lines::Lines;
use spell::Spell;

use crate::borrower::Borrower;
use crate::ledger::Holding;
use crate::queue::{Lane, List, Queue, Ticket};
use crate::settings::Settings;
use crate::time::{Moment, Nanos};

/// The order in which waiters are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueOrder {
    /// The waiting line that holds the fewest connections goes first, and within a line the oldest waiter.
    /// When that wastes connections on callers who give up, the old waiters step aside for a spell.
    #[default]
    Adaptive,
    /// Arrival order always. One slow route can then take the whole pool, and under overload callers with
    /// short timeouts may all fail.
    Fifo,
}

/// The order in which waiters are being served at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueMode {
    /// The usual mode.
    #[default]
    OldestFirst,
    /// The pool is overloaded, so old waiters step aside for fresh ones. See [`QueueOrder::Adaptive`].
    NewestFirst,
}

/// A line's claim to the next connection: what it holds, and which of its waiters is next. The least wins.
type Rank = (usize, Turn, Ticket);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// By number of arrival.
    Due(u64),
    /// All of the line's waiters have stepped aside. The newest has the best chance of still being there.
    Aside(Reverse<u64>),
}

#[derive(Default)]
pub(crate) struct Order {
    is_fair: bool,
    acquire_timeout: Nanos,
    lines: Lines,
    /// The lines that have waiters, best first, so that a grant need not look at them all.
    ranking: BTreeSet<Rank>,
    /// One of them is kept here instead. Often it is the only one, and then the set is never touched.
    first_ranked: Option<Rank>,
    /// The times at which a line's rank will change because one of its waiters has aged.
    alarms: BTreeSet<(Moment, usize)>,
    /// Holders whose connection turned out to be dead. They have had their turn, so they go first.
    replacing: List,
    spell: Spell,
    arrivals: u64,
    pub waiting: usize,
}

impl Order {
    pub fn new(settings: &Settings) -> Self {
        let is_fair = settings.queue_order == QueueOrder::Adaptive;
        Self { is_fair, acquire_timeout: settings.acquire_timeout, ..Self::default() }
    }

    pub fn is_in_spell(&self, now: Moment) -> bool {
        self.waiting > 0 && now < self.spell.ends
    }

    /// Counts a lease that was had with no wait.
    #[inline]
    pub fn hold(&mut self, borrower: &Borrower) {
        let key = self.lines.find(borrower, self.is_fair);
        self.lines.entries[key].held += 1;
    }

    #[inline]
    pub fn join<A>(&mut self, queue: &mut Queue<A>, ticket: Ticket, lane: Lane, now: Moment) {
        // A queue that has emptied was not overloaded any more.
        if self.waiting == 0 {
            self.spell.ends = Moment::START;
        }
        (self.waiting, self.arrivals) = (self.waiting + 1, self.arrivals + 1);
        queue[ticket].link.arrival = self.arrivals;
        let key = self.lines.find(&queue[ticket].borrower, self.is_fair);
        queue.push_back(self.list(key, lane), ticket, lane);
        self.rerank(queue, key, now);
    }

    /// Takes out a waiter, who now holds a lease if it `is_served`.
    #[inline]
    pub fn leave<A>(&mut self, queue: &mut Queue<A>, ticket: Ticket, is_served: bool, now: Moment) {
        let key = self.lines.find(&queue[ticket].borrower, self.is_fair);
        queue.unlink(self.list(key, queue[ticket].link.lane), ticket);
        self.waiting -= 1;
        self.lines.entries[key].held += usize::from(is_served);
        self.rerank(queue, key, now);
    }

    /// Takes out the waiter whose turn it is, and counts its lease.
    #[inline]
    pub fn next<A>(&mut self, queue: &mut Queue<A>, now: Moment) -> Option<Ticket> {
        while let Some(&(_, key)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.rerank(queue, key, now);
        }
        let ticket = self
            .replacing
            .front
            .or_else(|| Some(self.ranking.first().into_iter().chain(&self.first_ranked).min()?.2))?;
        self.leave(queue, ticket, true, now);
        Some(ticket)
    }

    /// A lease has ended, or a waiter has given up what a limit had granted it.
    #[inline]
    pub fn unhold<A>(&mut self, queue: &mut Queue<A>, borrower: &Borrower, now: Moment) {
        let key = self.lines.find(borrower, self.is_fair);
        self.lines.entries[key].held -= 1;
        if self.waiting > 0 {
            self.rerank(queue, key, now);
        }
    }

    /// Counts a lease towards a spell. It is not finished if its holder left with a statement running.
    #[inline(always)]
    pub fn judge<A>(&mut self, queue: &mut Queue<A>, holding: &Holding, is_finished: bool, now: Moment) {
        let wasted_at = if is_finished || !self.is_fair { None } else { self.wasted_at(queue, holding, now) };
        if self.spell.count(holding.since, wasted_at, self.acquire_timeout, now) {
            let keys: Vec<_> = self.lines.entries.iter().map(|(key, _)| key).collect();
            keys.into_iter().for_each(|key| self.rerank(queue, key, now));
        }
    }

    /// The age at which callers leave, if this unfinished lease is the queue's fault. If nobody had waited
    /// long, then its statement was simply too slow, and another order would not have helped. A wait is
    /// long from a third of its caller's time, which did best in the same loads as the numbers of [`spell`].
    fn wasted_at<A>(&self, queue: &Queue<A>, holding: &Holding, now: Moment) -> Option<Nanos> {
        let held = now - holding.since;
        let age = holding.waited + held;
        if holding.waited.times(2) >= held {
            return Some(age);
        }
        // It may be a later statement of a request that did its waiting on another line.
        let fronts = self.lines.entries.iter().filter_map(|(_, line)| line.fresh.front);
        let longest_wait = now - fronts.map(|front| queue[front].since).min()?;
        (longest_wait > age.times(2)).then_some(longest_wait + age)
    }

    fn list(&mut self, key: usize, lane: Lane) -> &mut List {
        match lane {
            Lane::Fresh => &mut self.lines.entries[key].fresh,
            Lane::Aside => &mut self.lines.entries[key].aside,
            Lane::Replacing => &mut self.replacing,
        }
    }

    /// Applies the rules to one line.
    #[inline(always)]
    fn rerank<A>(&mut self, queue: &mut Queue<A>, key: usize, now: Moment) {
        let (line, spell) = (&mut self.lines.entries[key], &self.spell);
        let mut alarm = None;
        while let Some(oldest) = line.fresh.front.filter(|_| now < spell.ends) {
            let steps_aside = queue[oldest].since + spell.aside_after;
            if steps_aside > now {
                alarm = Some(steps_aside);
                break;
            }
            queue.unlink(&mut line.fresh, oldest);
            queue.push_back(&mut line.aside, oldest, Lane::Aside);
        }
        let returns = line.aside.front.map(|oldest| queue[oldest].since + spell.back_after);
        let due = if returns.is_some_and(|at| at <= now) { line.aside.front } else { line.fresh.front };
        let held = if line.aside.len > line.fresh.len { 2 * line.held } else { line.held };
        let rank = match due {
            Some(ticket) => Some((held, Turn::Due(queue[ticket].link.arrival), ticket)),
            None => line.aside.back.map(|ticket| (held, Turn::Aside(Reverse(queue[ticket].link.arrival)), ticket)),
        };
        let alarm = alarm.into_iter().chain(returns.filter(|at| *at > now)).min();
        match std::mem::replace(&mut line.rank, rank) {
            old if old == self.first_ranked => self.first_ranked = rank,
            old => rekey(&mut self.ranking, old, rank),
        }
        let old_alarm = std::mem::replace(&mut line.alarm, alarm);
        rekey(&mut self.alarms, old_alarm.map(|at| (at, key)), alarm.map(|at| (at, key)));
    }
}

#[inline]
fn rekey<T: Ord>(set: &mut BTreeSet<T>, old: Option<T>, new: Option<T>) {
    if old != new {
        old.map(|old| set.remove(&old));
        set.extend(new);
    }
}
