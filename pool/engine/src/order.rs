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
//!    has outlasted everyone who gave up, because it has shown that it is patient. And a request that
//!    is under way, and needs a connection for its next step, goes before one that has not begun.
//! 3. Go back to arrival order when the queue stays empty, when callers stop giving up, or when a
//!    patient caller times out.

use tokio::task;

use crate::ledger::Loan;
use crate::queue::{Lane, Queue, Ticket, Waiter};
use crate::steps::Steps;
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
        if self.mode == QueueMode::NewestFirst && self.patience(now) == Nanos::ZERO {
            self.mode = QueueMode::OldestFirst;
        }
        if let Some(replacing) = queue.oldest(Lane::Replacing) {
            return Some(replacing);
        }
        let oldest = queue.oldest_of_all()?;
        if self.mode == QueueMode::OldestFirst || self.is_patient(queue.waiter(oldest), now) {
            return Some(oldest);
        }
        // If newcomers overtook the second step of a request, the work of its first step would be lost.
        queue.oldest(Lane::FollowUp).or(queue.newest(Lane::Newcomer))
    }

    /// Whether a waiter's own deadline is too near for its work. A statement that misses its deadline
    /// is cancelled, which costs the connection as well as the time.
    pub fn is_too_late(&self, waiter: &Waiter, is_alone: bool, now: Moment) -> bool {
        let Some(needs) = waiter.needs.filter(|_| self.chosen == QueueOrder::Adaptive) else { return false };
        match self.mode {
            // Nothing shows an overload yet, so the waiter gets any chance that it has.
            QueueMode::OldestFirst => !is_alone && now + needs.at_best > waiter.deadline,
            QueueMode::NewestFirst => now + needs.at_worst > waiter.deadline,
        }
    }

    /// A caller is about to wait. If that is a later step of a request, returns when the request began.
    pub fn arrived(&mut self, task: Option<task::Id>, now: Moment) -> Option<Moment> {
        self.steps.arrived(task, now)
    }

    pub fn granted(&mut self, now: Moment) {
        self.recent.current(now).grants += 1;
    }

    /// A lease has come back with its work done.
    pub fn released(&mut self, loan: &Loan, now: Moment) {
        if loan.waited >= NOTABLE_WAIT || self.mode == QueueMode::NewestFirst {
            let request_since = loan.request_since.unwrap_or(Moment(loan.since.0 - loan.waited.0));
            self.steps.released(loan.borrower.task, request_since, now);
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
        // The grants for its earlier steps were for nothing.
        if let Some(lasted) = waiter.request_since.map(|since| now - since) {
            // One that seems to have outlasted `acquire_timeout` was probably several, from a worker's loop.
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
