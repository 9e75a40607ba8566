//! Drives the bare state with random events, and checks what must hold after every one.

use std::collections::VecDeque;
use std::panic::Location;
use std::task::{Poll, Waker};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::engine::connector::Condition;
use crate::engine::effects::{Effect, Effects, Job, PingFor};
use crate::engine::holder::Borrower;
use crate::engine::ledger::Pooled;
use crate::engine::metrics::{Outcome, RetireReason};
use crate::engine::queue::Ticket;
use crate::engine::settings::Settings;
use crate::engine::state::{Refusal, State};
use crate::fake::{Connection, Fake, Fault};
use crate::time::{Moment, Span};

/// A number picks one of the waiters, leases or jobs that exist at the time.
#[derive(Clone, Debug)]
enum Event {
    Acquire,
    Cancel(usize),
    /// Lets the waiters who have answers collect them.
    Poll,
    Release(usize, Condition),
    Detach(usize),
    FinishJob(usize, Option<Fault>),
    ServerClosesAll,
    Resize(usize),
    Wait(u64),
    Close,
}

fn event() -> impl Strategy<Value = Event> {
    let unfit = [RetireReason::Broken, RetireReason::Unresponsive, RetireReason::Failover].map(Condition::Unfit);
    let conditions = [&[Condition::Ready; 3][..], &[Condition::Untidy, Condition::Dirty], &unfit].concat();
    let faults = vec![None, None, None, None, None, Some(Fault::Down), Some(Fault::Down), Some(Fault::WrongPassword)];
    prop_oneof![
        60 => Just(Event::Acquire),
        15 => (0..99usize).prop_map(Event::Cancel),
        40 => Just(Event::Poll),
        40 => (0..99usize, prop::sample::select(conditions)).prop_map(|(which, left)| Event::Release(which, left)),
        3 => (0..99usize).prop_map(Event::Detach),
        70 => (0..99usize, prop::sample::select(faults)).prop_map(|(which, fault)| Event::FinishJob(which, fault)),
        4 => Just(Event::ServerClosesAll),
        8 => (1..6usize).prop_map(Event::Resize),
        30 => (0..700u64).prop_map(Event::Wait),
        1 => Just(Event::Close),
    ]
}

struct Harness {
    state: State<Fake>,
    server: Fake,
    settings: Settings,
    now: Moment,
    next_tick: Moment,
    closed: bool,
    /// In arrival order. The last `status().waiting` of them must be the ones with no answer.
    waiters: VecDeque<(Ticket, Moment)>,
    leases: Vec<Pooled<Connection>>,
    jobs: Vec<Job<Fake>>,
}

impl Harness {
    fn new(settings: Settings) -> Self {
        let mut harness = Self {
            state: State::new(settings.clone(), fastrand::Rng::with_seed(0)),
            server: Fake::default(),
            settings,
            now: Moment::START,
            next_tick: Moment::START,
            closed: false,
            waiters: VecDeque::new(),
            leases: Vec::new(),
            jobs: Vec::new(),
        };
        harness.step(|state, _, effects| state.ensure_housekeeper(effects));
        harness
    }

    fn step<T>(&mut self, transition: impl FnOnce(&mut State<Fake>, Moment, &mut Effects<Fake>) -> T) -> T {
        let mut effects = Effects::new();
        let result = transition(&mut self.state, self.now, &mut effects);
        for effect in effects.others {
            match effect {
                Effect::Spawn(job) => {
                    let status = self.state.status();
                    let has_room = status.total + status.connecting <= status.max_size;
                    assert!(has_room || !matches!(job, Job::Connect(_)), "a connect beyond max_size: {status:?}");
                    self.jobs.push(job);
                }
                Effect::WakeHousekeeper => self.next_tick = self.now,
                _ => {}
            }
        }
        result
    }

    fn apply(&mut self, event: Event) {
        let borrower = Borrower { site: Location::caller(), task: None };
        match event {
            Event::Acquire => {
                let waiting = self.state.status().waiting;
                if let Some(lease) = self.step(|state, now, effects| state.try_acquire(borrower, now, effects)) {
                    assert!(waiting == 0 && !self.closed, "a newcomer overtook");
                    assert!(lease.connection.number > self.server.world().closed_up_to, "a dead connection was lent");
                    self.leases.push(lease);
                } else if let Ok(ticket) =
                    self.step(|state, now, effects| state.enqueue(borrower, Waker::noop(), now, effects))
                {
                    self.waiters.push_back((ticket, self.now));
                }
            }
            Event::Cancel(which) if !self.waiters.is_empty() => {
                let (ticket, _) = self.waiters.remove(which % self.waiters.len()).unwrap();
                self.step(|state, now, effects| state.cancel(ticket, Outcome::Cancelled, now, effects));
            }
            Event::Poll => self.poll(),
            Event::Release(which, condition) if !self.leases.is_empty() => {
                let lease = self.leases.swap_remove(which % self.leases.len());
                self.step(|state, now, effects| state.release(lease, condition, now, effects));
            }
            Event::Detach(which) if !self.leases.is_empty() => {
                let lease = self.leases.swap_remove(which % self.leases.len());
                self.step(|state, now, effects| state.detach(lease.id, now, effects));
            }
            Event::FinishJob(which, fault) if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(which % self.jobs.len());
                self.finish(job, fault);
            }
            Event::ServerClosesAll => {
                let mut world = self.server.world();
                world.closed_up_to = world.opened;
            }
            Event::Resize(size) => {
                let size = size.max(self.settings.min_idle);
                self.step(|state, now, effects| state.resize(size, now, effects));
            }
            Event::Wait(millis) => self.now = self.now + Span::millis(millis),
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

    fn poll(&mut self) {
        let answered = self.waiters.len() - self.state.status().waiting;
        for (place, (ticket, since)) in std::mem::take(&mut self.waiters).into_iter().enumerate() {
            let answer = self.step(|state, _, effects| state.collect(ticket, Waker::noop(), effects));
            assert_eq!(answer.is_ready(), place < answered, "waiters were answered out of order");
            match answer {
                Poll::Pending => self.waiters.push_back((ticket, since)),
                Poll::Ready(Ok(lease)) => self.leases.push(lease),
                Poll::Ready(Err(Refusal::TimedOut(_))) => assert!(self.now >= since + self.settings.acquire_timeout),
                Poll::Ready(Err(_)) => {}
            }
        }
    }

    fn finish(&mut self, job: Job<Fake>, fault: Option<Fault>) {
        let (server, slot) = (self.server.clone(), job.slot());
        let counts_as_use = !matches!(job, Job::Ping(_, PingFor::Upkeep | PingFor::Suspicion));
        self.step(|state, now, effects| match (job, fault) {
            (Job::Connect(id), Some(fault)) => state.connect_failed(id, fault, now, effects),
            (Job::Connect(id), None) => {
                let connection = server.open();
                let watch = connection.watch.clone();
                state.connected(Pooled { id, connection }, watch, now, effects);
            }
            (Job::Ping(pooled, _) | Job::Clean(pooled), _) => {
                let alive = fault.is_none() && pooled.connection.number > server.world().closed_up_to;
                state.maintained(pooled, alive.then_some(()).ok_or(RetireReason::Broken), counts_as_use, now, effects);
            }
            (Job::Close(_) | Job::Sever(..), _) => state.free(slot, now, effects),
        });
    }

    fn check(&self) {
        let status = self.state.status();
        let connects = self.jobs.iter().filter(|job| matches!(job, Job::Connect(_))).count();
        assert_eq!(status.total, status.active + status.idle + status.maintenance);
        assert_eq!((status.connecting, status.maintenance), (connects, self.jobs.len() - connects));
        assert_eq!(status.active, self.state.holders(self.now).len());
        if self.settings.reclaim_after == Span::FOREVER {
            assert_eq!(status.total, self.server.world().open);
        }
        if let Some((_, since)) = self.waiters.get(self.waiters.len() - status.waiting) {
            assert!(!self.closed && self.now < *since + self.settings.acquire_timeout, "a waiter is past its time");
            let can_be_helped = status.idle > 0 || status.total < status.max_size;
            let backing_off = self.next_tick <= self.now + Span::millis(100);
            assert!(!can_be_helped || !self.jobs.is_empty() || backing_off, "a waiter is stranded: {status:?}");
        }
    }

    /// With the faults over and the borrowers gone, everything comes back.
    fn wind_down(mut self) {
        while !(self.waiters.is_empty() && self.leases.is_empty() && self.jobs.is_empty()) {
            for event in [Event::FinishJob(0, None), Event::Poll, Event::Release(0, Condition::Ready), Event::Wait(1)] {
                self.apply(event);
            }
        }
        let status = self.state.status();
        assert!(status.idle == status.total && status.total <= status.max_size, "{status:?}");
        self.apply(Event::Close);
        while !self.jobs.is_empty() {
            self.apply(Event::FinishJob(0, None));
        }
        assert!(self.state.is_drained() && self.server.world().open == 0);
        assert_eq!(self.state.metrics(self.now).overdue, 0);
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn capacity_gauges_and_order_hold_and_no_waiter_is_stranded(
        max_size in 1..5usize,
        min_idle in 0..3usize,
        max_waiters in 0..12usize,
        reclaim in any::<bool>(),
        events in prop::collection::vec(event(), 0..300),
    ) {
        let mut harness = Harness::new(Settings {
            max_size,
            min_idle: min_idle.min(max_size),
            max_waiters,
            acquire_timeout: Span::seconds(2),
            max_lifetime: Span::seconds(6),
            idle_timeout: Span::seconds(3),
            keepalive: Span::seconds(1),
            leak_threshold: Span::seconds(1),
            reclaim_after: if reclaim { Span::millis(1_500) } else { Span::FOREVER },
            ..Settings::default()
        });
        events.into_iter().for_each(|event| harness.apply(event));
        harness.wind_down();
    }
}
