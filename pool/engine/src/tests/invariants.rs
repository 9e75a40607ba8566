//! Drives the bare state with random events. After each one, what the pool says and does is compared
//! with what the test itself knows: the leases and jobs that it holds, and the server's own count.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Poll, Wake, Waker};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Connection, Fault, Server, borrower};
use crate::effects::{Effect, Effects, Job};
use crate::queue::Ticket;
use crate::{Condition, Limit, Moment, Nanos, Outcome, Poolable, QueueOrder, Refusal, RetireReason, Settings, Work};

type State = crate::state::State<Arc<Server>>;

/// The kinds of caller: two lines with no limit, one under a limit of 2, and one under a limit of 1 within that.
const KINDS: [&str; 4] = ["one", "other", "outer", "inner"];
const OUTER: usize = 2;
const INNER: usize = 3;

/// A number picks one of the waiters, leases or jobs that exist at the time.
#[derive(Clone, Debug)]
enum Event {
    /// With the caller's kind, and its own deadline in milliseconds if it has one.
    Acquire(usize, Option<u64>),
    Cancel(usize),
    /// Lets the waiters who have been woken collect their answers.
    Poll,
    Release(usize, Condition),
    Detach(usize),
    Replace(usize),
    FinishJob(usize, Option<Fault>),
    ServerClosesAll,
    Resize(usize),
    RetireAll,
    Wait(u64),
    Close,
}

fn event() -> impl Strategy<Value = Event> {
    use Condition::{Abandoned, Dirty, Ready, Suspect, Untidy};
    let unfit = [RetireReason::Broken, RetireReason::Unresponsive, RetireReason::Failover].map(Condition::Unfit);
    let conditions = [&[Ready; 4][..], &[Abandoned; 8], &[Untidy, Dirty, Suspect], &unfit].concat();
    let failures = [&[None; 8][..], &[Some(Fault::Temporary); 2], &[Some(Fault::Permanent)]].concat();
    prop_oneof![
        80 => (0..7usize, prop::option::weighted(0.2, 1..3_000u64)).prop_map(|(kind, limit)| Event::Acquire(kind.saturating_sub(3), limit)),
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
        1 => Just(Event::RetireAll),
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
    kind: usize,
    deadline: Moment,
    is_replacing: bool,
    woken: Arc<Woken>,
    /// Once it is answered: who was left waiting at that moment.
    passed: Option<Passed>,
}

#[derive(Clone, Copy)]
struct Passed {
    an_older: bool,
    an_older_on_its_line: bool,
    after_waste: bool,
}

struct Harness {
    state: State,
    server: Arc<Server>,
    settings: Settings,
    now: Moment,
    next_tick: Moment,
    closed: bool,
    /// In arrival order.
    callers: Vec<Caller>,
    /// Each with the kind of its borrower.
    leases: Vec<(Connection, usize)>,
    /// Connections that the pool has written off, and that their borrowers still have.
    written_off: Vec<Connection>,
    jobs: Vec<Job<Connection>>,
    limits: [Option<Arc<Limit>>; 4],
    /// Leases that were abandoned, and so may count as waste.
    waste: usize,
    overtakes: usize,
}

impl Harness {
    fn new(settings: Settings) -> Self {
        let outer = Arc::new(Limit { most: 2, outer: None });
        Self {
            state: State::new(settings.clone(), (), fastrand::Rng::with_seed(0)),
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
            limits: [None, None, Some(outer.clone()), Some(Arc::new(Limit { most: 1, outer: Some(outer) }))],
            overtakes: 0,
        }
    }

    fn step<T>(&mut self, transition: impl FnOnce(&mut State, Moment, &mut Effects<Arc<Server>>) -> T) -> T {
        let mut effects = Effects::new();
        let result = transition(&mut self.state, self.now, &mut effects);
        self.state.assert_invariants();
        effects.first_wake.into_iter().for_each(Waker::wake);
        for effect in effects.list {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::Spawn(job) => {
                    let is_connect = matches!(job, Job::Connect(_));
                    self.jobs.push(job);
                    let status = self.state.status(self.now);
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
        for place in 0..self.callers.len() {
            if is_new(&self.callers[place]) {
                let older = || self.callers[..place].iter().filter(|it| !it.woken.0.load(Relaxed) && !it.is_replacing);
                let kind = self.callers[place].kind;
                self.callers[place].passed = Some(Passed {
                    // A caller with a limit may be held back by that.
                    an_older: older().any(|caller| caller.kind < OUTER),
                    an_older_on_its_line: older().any(|caller| caller.kind == kind),
                    after_waste: self.waste >= 4,
                });
            }
        }
    }

    fn borrower(&self, kind: usize) -> crate::Borrower {
        borrower(Some(KINDS[kind]), self.limits[kind].as_ref())
    }

    fn wait(&mut self, kind: usize, budget: Option<Nanos>, replacing: Option<Connection>) {
        let (woken, borrower) = (Arc::<Woken>::default(), self.borrower(kind));
        let (waker, limit) = (Waker::from(woken.clone()), budget.unwrap_or(self.settings.acquire_timeout));
        let ticket = self.step(|state, now, effects| match &replacing {
            None => state.enqueue(&borrower, limit, &waker, now, effects).ok(),
            Some(dead) => state.replace(dead.slot(), RetireReason::Broken, limit, &waker, now, effects).map(|it| it.0),
        });
        match ticket {
            Some(ticket) => {
                let (deadline, is_replacing) = (self.now + limit, replacing.is_some());
                self.callers.push(Caller { ticket, kind, deadline, is_replacing, woken, passed: None });
                self.written_off.extend(replacing);
                self.note_answers();
            }
            None => self.leases.extend(replacing.map(|dead| (dead, kind))),
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Acquire(kind, budget) => {
                let borrower = self.borrower(kind);
                match self.step(|state, now, effects| state.try_acquire(&borrower, now, effects)) {
                    Some(lease) => {
                        assert!(
                            self.waiting().all(|caller| caller.kind >= OUTER && caller.kind != kind) && !self.closed,
                            "a newcomer overtook"
                        );
                        assert!(lease.number > self.server.closed_up_to.load(Relaxed), "a dead connection was lent");
                        self.leases.push((lease, kind));
                    }
                    None => self.wait(kind, budget.map(Nanos::millis), None),
                }
            }
            Event::Cancel(which) if !self.callers.is_empty() => {
                let caller = self.callers.remove(which % self.callers.len());
                self.step(|state, now, effects| state.cancel(caller.ticket, Outcome::Cancelled, now, effects));
            }
            Event::Poll => self.poll(),
            Event::Release(which, condition) if !self.leases.is_empty() => {
                let (lease, _) = self.leases.swap_remove(which % self.leases.len());
                self.waste += usize::from(condition == Condition::Abandoned);
                self.step(|state, now, effects| state.release(lease, condition, now, effects));
            }
            Event::Detach(which) if !self.leases.is_empty() => {
                let (lease, _) = self.leases.swap_remove(which % self.leases.len());
                self.step(|state, now, effects| state.detach(lease.slot(), now, effects));
            }
            Event::Replace(which) if !self.leases.is_empty() => {
                let (dead, kind) = self.leases.swap_remove(which % self.leases.len());
                self.wait(kind, None, Some(dead));
            }
            Event::FinishJob(which, failure) if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(which % self.jobs.len());
                self.finish(job, failure);
            }
            Event::ServerClosesAll => self.server.closed_up_to.store(self.server.opened.load(Relaxed), Relaxed),
            Event::Resize(size) => {
                self.step(|state, now, effects| state.resize(size, now, effects));
            }
            Event::RetireAll => {
                self.step(|state, now, effects| state.retire_all(RetireReason::Requested, now, effects))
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
            match (answer.map_err(|refusal| *refusal), caller.passed) {
                (Poll::Ready(Ok(lease)), Some(passed)) => {
                    let is_fair = self.settings.queue_order == QueueOrder::Adaptive;
                    assert!(!passed.an_older || caller.is_replacing || is_fair, "served out of arrival order");
                    if passed.an_older_on_its_line && !caller.is_replacing {
                        assert!(is_fair && passed.after_waste, "served ahead of its own line with no waste");
                        self.overtakes += 1;
                    }
                    self.leases.push((lease, caller.kind));
                }
                (Poll::Ready(Err(Refusal::TimedOut { .. })), _) => {
                    assert!(self.now >= caller.deadline, "timed out early")
                }
                (Poll::Ready(_), _) => {}
                (Poll::Pending, _) => self.callers.push(caller),
            }
        }
    }

    fn finish(&mut self, job: Job<Connection>, failure: Option<Fault>) {
        let (server, slot) = (self.server.clone(), job.slot());
        self.step(|state, now, effects| match (job, failure) {
            (Job::Connect(id), Some(failure)) => state.connect_failed(id, failure, now, effects),
            (Job::Connect(id), None) => state.connected(server.connect(id), now, effects),
            (Job::Maintain(connection, work), _) => {
                let fitness = match failure {
                    None if connection.probe() => Ok(()),
                    Some(Fault::Permanent) => Err(RetireReason::Unclean),
                    _ => Err(RetireReason::Broken),
                };
                state.maintained(connection, work, fitness, now, effects);
            }
            (Job::Close(_) | Job::Sever(..), _) => state.free(slot, now, effects),
        });
    }

    fn check(&self) {
        let status = self.state.status(self.now);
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
            let held = |least: usize| self.leases.iter().filter(|(_, kind)| *kind >= least).count();
            assert!(held(OUTER) <= 2 && held(INNER) <= 1, "a limit is exceeded");
            // A limit holds a waiter back only while others under it have passed.
            let limited = self.callers.iter().filter(|caller| caller.kind >= OUTER).count() + held(OUTER);
            assert!(status.waiting_at_limits == 0 || limited > status.waiting_at_limits, "a limit is stuck");
        }
        assert!(
            self.waiting().all(|it| !self.closed && self.now < it.deadline + Nanos::millis(1)),
            "a waiter is past its time"
        );
        let wanting = status.waiting - status.waiting_at_limits;
        let pings = jobs(|job| matches!(job, Job::Maintain(_, Work::Validate | Work::Upkeep)));
        assert!(status.idle == 0 || wanting <= pings, "a waiter sleeps beside an idle connection: {status:?}");
        let will_try_again = self.next_tick <= self.now + Nanos::millis(100);
        let is_helped = status.total >= status.max_size || !self.jobs.is_empty() || will_try_again;
        assert!(wanting == 0 || is_helped, "a waiter is stranded: {status:?}");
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
        assert!(self.state.status(self.now).idle == open && open <= self.state.status(self.now).max_size);
        self.apply(Event::Close);
        while !self.jobs.is_empty() {
            self.apply(Event::FinishJob(0, None));
        }
        assert!(self.state.status(self.now).total == 0 && self.server.open.load(Relaxed) == 0);
    }
}

#[test]
fn capacity_gauges_and_order_hold_in_both_modes_and_no_waiter_is_stranded() {
    let config = Config { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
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
                reclaim_after: if reclaim { Nanos::millis(1_500) } else { Nanos::FOREVER },
                ..super::settings::settings(1)
            });
            events.into_iter().for_each(|event| harness.apply(event));
            harness.wind_down();
            overtakes.fetch_add(harness.overtakes, Relaxed);
            Ok(())
        });
    outcome.unwrap();
    assert!(overtakes.into_inner() > 20, "nobody stepped aside, so spells were hardly tested");
}
