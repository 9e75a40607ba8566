//! Decides which waiter gets the next connection.
//!
//! Arrival order is fair, but it fails when callers give up sooner than `acquire_timeout`. Under
//! overload the queue grows until the oldest waiter is always the one who is about to give up. It
//! gets a connection, starts a statement and leaves. The database is fully busy and nobody is served.
//!
//! So the pool watches for that waste, and follows three rules:
//!
//! 1. Serve in arrival order, until several grants have lately been wasted.
//! 2. Then serve the newest waiter, who has the most time left. But the oldest goes first once it
//!    has outlasted everyone who gave up, because it has shown that it is patient.
//! 3. Go back to arrival order when the queue stays empty, when callers stop giving up, or when a
//!    patient caller times out.

use tokio::task;

use crate::ledger::Loan;
use crate::queue::{Lane, Queue, Ticket, Waiter};
use crate::steps::{Ending, Steps};
use crate::time::{Moment, Nanos};
use crate::window::Window;

/// Rule 1 ends when at least this many recent grants were wasted, and one in every `WASTE_SHARE`.
const WASTE_COUNT: u32 = 3;
const WASTE_SHARE: u32 = 20;
/// After a shorter wait than this there is no overload, so the release is not worth remembering.
const NOTABLE_WAIT: Nanos = Nanos::millis(10);
/// Just above capacity the queue often empties for an instant. Only a longer calm ends the overload.
const CALM: Nanos = Nanos::millis(200);

/// The order in which waiters are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueOrder {
    /// Arrival order, until that hands connections to callers who are about to give up. Then the
    /// newest waiter goes first, unless the oldest has outlasted all who gave up.
    #[default]
    Adaptive,
    /// Arrival order always. Under overload, callers with short timeouts may then all fail.
    Fifo,
}

/// The order in which waiters are being served at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueMode {
    /// The usual mode.
    #[default]
    OldestFirst,
    /// The pool is overloaded, and [`QueueOrder::Adaptive`] has switched.
    NewestFirst,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    grants: u32,
    wasted: u32,
    /// The longest that a caller held out before it gave up.
    patience: Nanos,
}

pub(crate) struct Order {
    chosen: QueueOrder,
    mode: QueueMode,
    recent: Window<Tally>,
    steps: Steps,
    queue_emptied_at: Moment,
    acquire_timeout: Nanos,
}

impl Order {
    pub fn new(chosen: QueueOrder, acquire_timeout: Nanos) -> Self {
        Self {
            chosen,
            mode: QueueMode::OldestFirst,
            recent: Window::default(),
            steps: Steps::new(),
            queue_emptied_at: Moment::START,
            acquire_timeout,
        }
    }

    pub fn mode<A>(&self, queue: &Queue<A>) -> QueueMode {
        if queue.is_empty() { QueueMode::OldestFirst } else { self.mode }
    }

    /// The waiter to serve next, if there is one.
    pub fn next<A>(&mut self, queue: &Queue<A>, now: Moment) -> Option<Ticket> {
        let oldest = [Lane::Express, Lane::Normal].map(|lane| queue.oldest(lane));
        if self.mode == QueueMode::NewestFirst && self.patience(now) == Nanos::ZERO {
            self.mode = QueueMode::OldestFirst;
        }
        if self.mode == QueueMode::OldestFirst {
            return oldest[0].or(oldest[1]);
        }
        let patient = oldest.into_iter().flatten().find(|ticket| self.is_patient(queue.waiter(*ticket), now));
        patient.or(queue.newest(Lane::Express)).or(queue.newest(Lane::Normal))
    }

    /// Whether a waiter's own deadline is too near for its work to finish. Serving it would be a waste.
    pub fn is_too_late(&self, waiter: &Waiter, now: Moment) -> bool {
        self.chosen == QueueOrder::Adaptive && waiter.needs.is_some_and(|needs| now + needs > waiter.deadline)
    }

    /// With the newest served first, newcomers would overtake the second step of a request, and the
    /// work of its first step would be lost. So in that mode a follow-up takes the express lane.
    pub fn lane_for(&self, waiter: &Waiter) -> Lane {
        let is_follow_up = waiter.request_since.is_some();
        if is_follow_up && self.mode == QueueMode::NewestFirst { Lane::Express } else { Lane::Normal }
    }

    /// A caller is about to wait. If that is a later step of a request, returns when the request began.
    pub fn arrived(&mut self, task: Option<task::Id>, now: Moment) -> Option<Moment> {
        self.count_lost_requests(now);
        self.steps.arrived(task)
    }

    pub fn granted(&mut self, now: Moment) {
        self.recent.current(now).grants += 1;
    }

    /// A lease has come back with its work done.
    pub fn released(&mut self, loan: &Loan, now: Moment) {
        if loan.waited >= NOTABLE_WAIT || self.mode == QueueMode::NewestFirst {
            self.count_lost_requests(now);
            let request_since = loan.request_since.unwrap_or(Moment(loan.since.0 - loan.waited.0));
            self.steps.left(loan.borrower.task, Ending::Released, request_since, now);
        }
    }

    /// A borrower gave up with its statement running.
    pub fn abandoned(&mut self, loan: &Loan, now: Moment) {
        // If it hardly waited, then its statement was too slow, and another order would not have helped.
        let held = now - loan.since;
        if loan.waited.times(2) >= held {
            self.wasted(loan.waited + held, now);
        }
    }

    /// A waiter gave up, or reached a deadline of its own.
    pub fn gave_up(&mut self, waiter: &Waiter, now: Moment) {
        let tally = self.recent.current(now);
        tally.patience = tally.patience.max(now - waiter.since);
        if let Some(request_since) = waiter.request_since {
            self.count_lost_requests(now);
            self.steps.left(waiter.borrower.task, Ending::GaveUp, request_since, now);
        }
    }

    fn count_lost_requests(&mut self, now: Moment) {
        while let Some(lasted) = self.steps.next_lost_request(now) {
            // One that seems to have outlasted `acquire_timeout` was probably several, on one HTTP connection.
            let is_plausible = lasted < self.acquire_timeout - self.acquire_timeout.over(10);
            self.wasted(if is_plausible { lasted } else { Nanos::ZERO }, now);
        }
    }

    /// A grant went, or would have gone, to a caller who gave up after this long.
    pub fn wasted(&mut self, patience: Nanos, now: Moment) {
        let tally = self.recent.current(now);
        tally.wasted += 1;
        tally.patience = tally.patience.max(patience);
        let [newer, older] = self.recent.buckets(now);
        let (wasted, grants) = (newer.wasted + older.wasted, newer.grants + older.grants);
        if self.chosen == QueueOrder::Adaptive && wasted >= WASTE_COUNT && wasted * WASTE_SHARE >= grants {
            self.mode = QueueMode::NewestFirst;
        }
    }

    /// A waiter reached `acquire_timeout`.
    pub fn timed_out(&mut self, waiter: &Waiter, now: Moment) {
        if self.is_patient(waiter, now) {
            self.mode = QueueMode::OldestFirst;
        } else {
            // Callers last a little longer than `acquire_timeout`, so arrival order would waste grants again.
            self.recent.current(now).patience = self.patience(now);
        }
    }

    pub fn queue_emptied(&mut self, now: Moment) {
        self.queue_emptied_at = now;
    }

    pub fn queue_formed(&mut self, now: Moment) {
        if now - self.queue_emptied_at >= CALM {
            self.mode = QueueMode::OldestFirst;
        }
    }

    fn patience(&self, now: Moment) -> Nanos {
        let [newer, older] = self.recent.buckets(now);
        newer.patience.max(older.patience)
    }

    /// The margin allows for callers whose timeouts are alike but not exact. It shrinks as the
    /// waiter's deadline nears, to leave time in which to serve the patient.
    fn is_patient(&self, waiter: &Waiter, now: Moment) -> bool {
        let patience = self.patience(now);
        let time_left = waiter.deadline - (waiter.since + patience);
        now - waiter.since > patience + patience.min(time_left).over(5)
    }
}
