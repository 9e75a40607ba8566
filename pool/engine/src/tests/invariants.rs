//! Drives the bare state with random events. After each one, what the pool says and does is compared
//! with what the test itself knows: the leases and jobs that it holds, and the server's own count.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Poll, Wake, Waker};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Connection, Fault, Server};
use crate::effects::{Effect, Effects, Job};
use crate::instruments::Outcome;
use crate::queue::Ticket;
use crate::state::{Denial, State};
use crate::{Borrower, Condition, Failure, Moment, Nanos, Poolable, QueueOrder, RetireReason, Settings, Unfit};

/// A number picks one of the waiters, leases or jobs that exist at the time.
#[derive(Clone, Debug)]
enum Event {
    /// With the caller's own deadline in milliseconds, if it has one.
    Acquire(Option<u64>),
    Cancel(usize),
    /// Lets the waiters who have been woken collect their answers.
    Poll,
    Release(usize, Condition),
    Detach(usize),
    Replace(usize),
    FinishJob(usize, Option<Failure>),
    ServerClosesAll,
    Resize(usize),
    Wait(u64),
    Close,
}

fn event() -> impl Strategy<Value = Event> {
    use Condition::{Abandoned, Dirty, Ready, Suspect, Untidy};
    let unfit = [RetireReason::Broken, RetireReason::Unresponsive, RetireReason::Failover].map(Condition::Unfit);
    let conditions = [&[Ready; 4][..], &[Abandoned; 8], &[Untidy, Dirty, Suspect], &unfit].concat();
    let failures = [&[None; 8][..], &[Some(Failure::Temporary); 2], &[Some(Failure::Permanent)]].concat();
    prop_oneof![
        80 => prop::option::weighted(0.2, 1..3_000u64).prop_map(Event::Acquire),
        15 => (0..99usize).prop_map(Event::Cancel),
        50 => Just(Event::Poll),
        60 => (0..99usize, prop::sample::select(conditions)).prop_map(|(which, left)| Event::Release(which, left)),
        3 => (0..99usize).prop_map(Event::Detach),
        3 => (0..99usize).prop_map(Event::Replace),
        80 => (0..99usize, prop::sample::select(failures)).prop_map(|(which, fault)| Event::FinishJob(which, fault)),
        3 => Just(Event::ServerClosesAll),
        6 => (1..6usize).prop_map(Event::Resize),
        30 => (0..40u64).prop_map(Event::Wait),
        10 => (0..900u64).prop_map(Event::Wait),
        1 => Just(Event::Close),
    ]
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    ticket: Ticket,
    since: Moment,
    deadline: Moment,
    has_budget: bool,
    is_replacing: bool,
    woken: Arc<Woken>,
    /// Once it is answered: who was left waiting at that moment.
    passed: Option<Passed>,
}

#[derive(Clone, Copy)]
struct Passed {
    an_older: bool,
    a_newer: bool,
    /// An older waiter who had outlasted, by the margin, everyone who has ever given up.
    a_patient: bool,
    after_waste: bool,
}

struct Harness {
    state: State<Connection>,
    server: Arc<Server>,
    settings: Settings,
    now: Moment,
    next_tick: Moment,
    closed: bool,
    /// In arrival order.
    callers: Vec<Caller>,
    /// Each with the time at which its borrower began to wait.
    leases: Vec<(Connection, Moment)>,
    /// Connections that the pool has written off, and that their borrowers still have.
    written_off: Vec<Connection>,
    jobs: Vec<Job<Connection>>,
    /// Events that may count as waste, and the longest that any caller lasted before it gave up.
    waste: usize,
    longest_patience: Nanos,
    overtakes: usize,
}

impl Harness {
    fn new(settings: Settings) -> Self {
        Self {
            state: State::new(settings.clone(), fastrand::Rng::with_seed(0)),
            server: Arc::default(),
            settings,
            now: Moment::START,
            next_tick: Moment::START,
            closed: false,
            callers: Vec::new(),
            leases: Vec::new(),
            written_off: Vec::new(),
            jobs: Vec::new(),
            waste: 0,
            longest_patience: Nanos::ZERO,
            overtakes: 0,
        }
    }

    fn step<T>(&mut self, transition: impl FnOnce(&mut State<Connection>, Moment, &mut Effects<Connection>) -> T) -> T {
        let mut effects = Effects::new();
        let result = transition(&mut self.state, self.now, &mut effects);
        self.state.assert_invariants();
        effects.only_wake.into_iter().for_each(Waker::wake);
        for effect in effects.list {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::Spawn(job) => {
                    let is_connect = matches!(job, Job::Connect(_));
                    self.jobs.push(job);
                    let status = self.state.status();
                    let taken = status.active + status.idle + self.jobs.len();
                    assert!(!is_connect || taken <= status.max_size, "a connect beyond max_size: {status:?}");
                }
                Effect::WakeHousekeeper => self.next_tick = self.now,
                _ => {}
            }
        }
        self.note_answers();
        result
    }

    fn note_answers(&mut self) {
        let is_new = |caller: &Caller| caller.passed.is_none() && caller.woken.0.load(Relaxed);
        for caller in self.callers.iter().filter(|caller| is_new(caller) && caller.has_budget) {
            self.waste += 1;
            self.longest_patience = self.longest_patience.max(self.now.max(caller.deadline) - caller.since);
        }
        for place in 0..self.callers.len() {
            if is_new(&self.callers[place]) {
                let waits = |caller: &&Caller| !caller.woken.0.load(Relaxed) && !caller.is_replacing;
                let oldest = self.callers[..place].iter().find(waits);
                let margin = self.longest_patience + self.longest_patience.over(5);
                self.callers[place].passed = Some(Passed {
                    an_older: oldest.is_some(),
                    a_newer: self.callers[place..].iter().any(|caller| waits(&caller)),
                    a_patient: oldest.is_some_and(|oldest| self.now - oldest.since > margin),
                    after_waste: self.waste >= 3,
                });
            }
        }
    }

    fn wait(&mut self, budget: Option<Nanos>, replacing: Option<Connection>) {
        let (woken, borrower) = (Arc::<Woken>::default(), Borrower::current(Location::caller(), None));
        let (waker, limit) = (Waker::from(woken.clone()), budget.unwrap_or(self.settings.acquire_timeout));
        let ticket = self.step(|state, now, effects| match &replacing {
            None => state.enqueue(&borrower, budget, &waker, now, effects).ok(),
            Some(dead) => {
                let unfit = Unfit::Retire(RetireReason::Broken);
                state.replace(dead.slot(), unfit, limit, &waker, now, effects).map(|(ticket, _)| ticket)
            }
        });
        let (since, has_budget, is_replacing) = (self.now, budget.is_some(), replacing.is_some());
        match ticket {
            Some(ticket) => {
                let deadline = since + limit;
                self.callers.push(Caller { ticket, since, deadline, has_budget, is_replacing, woken, passed: None });
                self.written_off.extend(replacing);
                self.note_answers();
            }
            None => self.leases.extend(replacing.map(|dead| (dead, since))),
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Acquire(budget) => {
                let borrower = Borrower::current(Location::caller(), None);
                match self.step(|state, now, effects| state.try_acquire(&borrower, now, effects)) {
                    Some(lease) => {
                        assert!(self.waiting().count() == 0 && !self.closed, "a newcomer overtook");
                        assert!(lease.number > self.server.closed_up_to.load(Relaxed), "a dead connection was lent");
                        self.leases.push((lease, self.now));
                    }
                    None => self.wait(budget.map(Nanos::millis), None),
                }
            }
            Event::Cancel(which) if !self.callers.is_empty() => {
                let caller = self.callers.remove(which % self.callers.len());
                self.longest_patience = self.longest_patience.max(self.now - caller.since);
                self.step(|state, now, effects| state.cancel(caller.ticket, Outcome::Cancelled, now, effects));
            }
            Event::Poll => self.poll(),
            Event::Release(which, condition) if !self.leases.is_empty() => {
                let (lease, since) = self.leases.swap_remove(which % self.leases.len());
                if condition == Condition::Abandoned {
                    self.waste += 1;
                    self.longest_patience = self.longest_patience.max(self.now - since);
                }
                self.step(|state, now, effects| state.release(lease, condition, now, effects));
            }
            Event::Detach(which) if !self.leases.is_empty() => {
                let (lease, _) = self.leases.swap_remove(which % self.leases.len());
                self.step(|state, now, effects| state.detach(lease.slot(), now, effects));
            }
            Event::Replace(which) if !self.leases.is_empty() => {
                let (dead, _) = self.leases.swap_remove(which % self.leases.len());
                self.wait(None, Some(dead));
            }
            Event::FinishJob(which, failure) if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(which % self.jobs.len());
                self.finish(job, failure);
            }
            Event::ServerClosesAll => self.server.closed_up_to.store(self.server.opened.load(Relaxed), Relaxed),
            Event::Resize(size) => {
                let size = size.max(self.settings.min_idle);
                self.step(|state, now, effects| state.resize(size, now, effects));
            }
            Event::Wait(millis) => self.now = self.now + Nanos::millis(millis),
            Event::Close => {
                self.closed = true;
                self.step(State::close);
            }
            _ => {}
        }
        // The housekeeper runs only when it has been told to, so a deadline that it was not told of shows.
        if self.now >= self.next_tick {
            self.next_tick = self.step(State::tick);
        }
        self.check();
    }

    fn waiting(&self) -> impl Iterator<Item = &Caller> {
        self.callers.iter().filter(|caller| caller.passed.is_none())
    }

    fn poll(&mut self) {
        for caller in std::mem::take(&mut self.callers) {
            let waker = Waker::from(caller.woken.clone());
            let answer = self.step(|state, _, effects| state.collect(caller.ticket, &waker, effects));
            assert_eq!(answer.is_ready(), caller.passed.is_some(), "a waiter is woken if and only if it is answered");
            match (answer, caller.passed) {
                (Poll::Ready(Ok(lease)), Some(passed)) => {
                    if passed.an_older && !caller.is_replacing {
                        assert_eq!(self.settings.queue_order, QueueOrder::Adaptive, "served out of order");
                        assert!(passed.after_waste, "served out of order with no waste");
                        assert!(!passed.a_newer, "served from the middle of the queue");
                        assert!(!passed.a_patient, "served ahead of a patient caller");
                        self.overtakes += 1;
                    }
                    self.leases.push((lease, caller.since));
                }
                (Poll::Ready(Err(Denial::TimedOut)), _) => {
                    let may_be_passed_over = caller.has_budget && self.settings.queue_order == QueueOrder::Adaptive;
                    assert!(self.now >= caller.deadline || may_be_passed_over, "timed out early");
                }
                (Poll::Ready(_), _) => {}
                (Poll::Pending, _) => self.callers.push(caller),
            }
        }
    }

    fn finish(&mut self, job: Job<Connection>, failure: Option<Failure>) {
        let (server, slot) = (self.server.clone(), job.slot());
        self.step(|state, now, effects| match (job, failure) {
            (Job::Connect(id), Some(failure)) => state.connect_failed(id, Fault(failure), now, effects),
            (Job::Connect(id), None) => state.connected(server.connect(id), now, effects),
            (Job::Maintain(connection, work), _) => {
                let fitness = match failure {
                    None if connection.probe() => Ok(()),
                    Some(Failure::Permanent) => Err(Unfit::Unclean(Fault(Failure::Permanent))),
                    _ => Err(Unfit::Retire(RetireReason::Broken)),
                };
                state.maintained(connection, work, fitness, now, effects);
            }
            (Job::Close(_) | Job::Sever(..), _) => state.free(slot, now, effects),
        });
    }

    fn check(&self) {
        let status = self.state.status();
        let jobs = |wanted: fn(&Job<Connection>) -> bool| self.jobs.iter().filter(|job| wanted(job)).count();
        let (connects, severs) =
            (jobs(|job| matches!(job, Job::Connect(_))), jobs(|job| matches!(job, Job::Sever(..))));
        assert_eq!((status.connecting, status.maintenance), (connects, self.jobs.len() - connects));
        assert_eq!(status.waiting, self.waiting().count());
        // A reclaimed connection stays with its borrower, and the test cannot tell which that was.
        if self.settings.reclaim_after == Nanos::FOREVER {
            assert_eq!(status.total - severs, self.server.open.load(Relaxed) - self.written_off.len());
            let answered = self.callers.len() - status.waiting;
            assert!((self.leases.len()..=self.leases.len() + answered).contains(&status.active), "{status:?}");
        }
        for caller in self.waiting() {
            assert!(!self.closed && self.now < caller.deadline + Nanos::millis(1), "a waiter is past its time");
            let can_be_helped = status.idle > 0 || status.total < status.max_size;
            let backing_off = self.state.is_backing_off(self.now) && self.next_tick <= self.now + Nanos::millis(100);
            assert!(!can_be_helped || !self.jobs.is_empty() || backing_off, "a waiter is stranded: {status:?}");
        }
    }

    /// With the faults over and the borrowers gone, everything comes back.
    fn wind_down(&mut self) {
        self.written_off.clear();
        while !(self.callers.is_empty() && self.leases.is_empty() && self.jobs.is_empty()) {
            for event in [Event::FinishJob(0, None), Event::Poll, Event::Release(0, Condition::Ready), Event::Wait(1)] {
                self.apply(event);
            }
        }
        let open = self.server.open.load(Relaxed);
        assert!(self.state.status().idle == open && open <= self.state.status().max_size);
        self.apply(Event::Close);
        while !self.jobs.is_empty() {
            self.apply(Event::FinishJob(0, None));
        }
        assert!(self.state.is_drained() && self.server.open.load(Relaxed) == 0);
    }
}

#[test]
fn capacity_gauges_and_order_hold_in_both_modes_and_no_waiter_is_stranded() {
    let config = Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let orders = prop_oneof![3 => Just(QueueOrder::Adaptive), 1 => Just(QueueOrder::Fifo)];
    let inputs = (1..5usize, 0..3usize, 0..12usize, orders, any::<bool>(), prop::collection::vec(event(), 0..400));
    let overtakes = AtomicUsize::new(0);
    let outcome =
        TestRunner::new(config).run(&inputs, |(max_size, min_idle, max_waiters, queue_order, reclaim, events)| {
            let mut harness = Harness::new(Settings {
                max_size,
                min_idle: min_idle.min(max_size),
                max_waiters,
                queue_order,
                acquire_timeout: Nanos::seconds(2),
                max_lifetime: Nanos::seconds(6),
                idle_timeout: Nanos::seconds(3),
                keepalive: Nanos::seconds(1),
                leak_threshold: Nanos::seconds(1),
                reclaim_after: if reclaim { Nanos::millis(1_500) } else { Nanos::FOREVER },
                ..Settings::default()
            });
            events.into_iter().for_each(|event| harness.apply(event));
            harness.wind_down();
            overtakes.fetch_add(harness.overtakes, Relaxed);
            Ok(())
        });
    outcome.unwrap();
    assert!(overtakes.into_inner() > 100, "the newest was seldom served first, so that mode was hardly tested");
}
