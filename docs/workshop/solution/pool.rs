//! The workshop's solution: a connection pool in one file.
//!
//! A comment that starts with a step's number says which step added the code under it. The rest is from step 1.
//! There are always `max_size` permits, and each is in one place: in the pool's state, on its way to a waiter, or
//! with whoever is connecting, borrowing or cleaning.

use std::collections::{HashMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use pgweir_workshop::{Config, Connection, Error, Gauges};
use scopeguard::{ScopeGuard, guard};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

/// A handle to the pool. Its clones all share the same connections.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
}

struct Shared {
    config: Config,
    /// A plain mutex and not an async one, because `Drop` must lock it and cannot await.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Permits that nobody holds and that have no connection.
    spare_permits: usize,
    /// Connections that nobody holds. Each keeps its permit.
    idle: Vec<Pooled>,
    /// The oldest is at the front. Nobody waits while there is a spare permit or an idle connection.
    waiters: VecDeque<Waiter>,
    /// Step 2: leases that are out.
    active: usize,
    /// Step 2: connections that are open, wherever they are.
    total: usize,
    /// Step 5: the leases that are out and have not been reported, by number.
    holders: HashMap<u64, Holder>,
    /// Step 5: the number of the latest lease.
    last_number: u64,
    /// Step 8: which end of the queue is served.
    order: Order,
}

/// The right to have one connection, with the connection if it is open.
struct Permit(Option<Pooled>);

/// A connection, and what the pool knows about it.
struct Pooled {
    connection: Connection,
    /// Step 6: for `max_lifetime`.
    opened_at: Instant,
    /// Step 6: for `ping_after`.
    released_at: Instant,
}

struct Waiter {
    sender: oneshot::Sender<Permit>,
    /// Step 8: when it joined the queue.
    since: Instant,
}

/// Step 5: where a lease was borrowed, and when.
struct Holder {
    site: &'static Location<'static>,
    since: Instant,
}

impl Pool {
    /// Makes a pool that has no connection yet.
    pub fn new(config: Config) -> Self {
        let state = Mutex::new(State { spare_permits: config.max_size, ..State::default() });
        let shared = Arc::new(Shared { config, state });
        // Step 5: with an `Arc` of its own, the task would keep the pool and its connections for ever.
        tokio::spawn(keep_house(Arc::downgrade(&shared)));
        Self { shared }
    }

    /// Borrows a connection, and waits for one if they are all in use.
    // Step 5: this makes `Location::caller` give the line that called `acquire`.
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<Lease, Error>> + Send {
        // Step 5: this must be read now. The `async` block runs later, when the caller is no longer known.
        let site = Location::caller();
        async move {
            // Step 8: a caller's patience runs from here.
            let asked_at = Instant::now();
            let permit = self.permit_with_connection();
            // Step 4: one deadline over all of it, since the caller does not care which part was slow.
            let permit = self.with_deadline(permit);
            let Permit(pooled) = permit.await?;
            // Step 2: no await comes between this and the lease whose `Drop` undoes it.
            self.lock().active += 1;
            Ok(Lease {
                pool: self.clone(),
                pooled,
                // Step 5: the leak timer starts now, and not when the caller began to wait.
                number: self.lock().add_holder(site),
                // Step 7: `deref_mut` sets it.
                used: false,
                // Step 8: `Drop` reads it.
                asked_at,
            })
        }
    }

    /// Step 2: all four are read under one lock, so they describe one moment.
    pub fn gauges(&self) -> Gauges {
        let state = self.lock();
        Gauges { active: state.active, idle: state.idle.len(), total: state.total, waiting: state.waiters.len() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().expect("nothing panics under the lock")
    }

    /// Step 4: at the deadline `timeout` drops the work, and the guards of steps 3a and 3b tidy up.
    async fn with_deadline(&self, work: impl Future<Output = Result<Permit, Error>>) -> Result<Permit, Error> {
        timeout(self.shared.config.acquire_timeout, work).await.map_err(|_| Error::TimedOut(self.gauges()))?
    }

    async fn permit_with_connection(&self) -> Result<Permit, Error> {
        let mut permit = self.take_permit().await?;
        // Step 6: the caller keeps the permit of a bad connection, and so does not queue a second time.
        if permit.0.as_ref().is_some_and(|pooled| pooled.is_worn_out(&self.shared.config)) {
            self.retire(&mut permit);
        }
        // Step 3a: from here the permit goes back if the connect fails, or if the caller leaves at an await.
        let mut permit = guard(permit, |permit| self.give_back(permit));
        // Step 6: a connection that has sat unused may have died without a sign.
        if let Some(pooled) = &mut permit.0
            && pooled.released_at.elapsed() >= self.shared.config.ping_after
            && !pooled.answers_ping(&self.shared.config).await
        {
            self.retire(&mut permit);
        }
        if permit.0.is_none() {
            permit.0 = Some(Pooled {
                connection: self.shared.config.connect().await?,
                // Step 6: its lifetime starts now.
                opened_at: Instant::now(),
                // Step 6: a new connection needs no ping.
                released_at: Instant::now(),
            });
            // Step 2: a permit counts only once it has a connection.
            self.lock().total += 1;
        }
        // Step 3a: all went well, so the guard is disarmed.
        let permit = ScopeGuard::into_inner(permit);
        Ok(permit)
    }

    async fn take_permit(&self) -> Result<Permit, Error> {
        // The decision is made under the lock. The waiting is done after this block, without it.
        let turn = {
            let mut state = self.lock();
            if let Some(pooled) = state.idle.pop() {
                return Ok(Permit(Some(pooled)));
            }
            if state.spare_permits > 0 {
                state.spare_permits -= 1;
                return Ok(Permit(None));
            }
            // Step 4: only a caller who would have to wait is refused.
            if state.waiters.len() >= self.shared.config.max_waiters {
                return Err(Error::QueueFull);
            }
            let (sender, receiver) = oneshot::channel();
            state.waiters.push_back(Waiter {
                sender,
                // Step 8: `next_waiter` reads it.
                since: Instant::now(),
            });
            receiver
        };
        // Step 3b: the caller may leave while it waits.
        let turn = self.wait_or_leave(turn);
        Ok(turn.await.expect("the pool never drops the sender of a caller who still waits"))
    }

    /// Step 3b: if this is dropped, it leaves the queue, and passes on a permit that it was sent and never collected.
    async fn wait_or_leave(&self, receiver: oneshot::Receiver<Permit>) -> Result<Permit, oneshot::error::RecvError> {
        let mut receiver = guard(receiver, |mut receiver| {
            // Close first. In the other order, another thread could send a permit just after we had looked for one.
            receiver.close();
            match receiver.try_recv() {
                Ok(permit) => self.give_back(permit),
                Err(_) => self.lock().waiters.retain(|waiter| !waiter.sender.is_closed()),
            }
        });
        let permit = (&mut *receiver).await;
        ScopeGuard::into_inner(receiver);
        permit
    }

    /// The permit goes straight to a waiter. If it were put down first, a newcomer could take it.
    fn give_back(&self, mut permit: Permit) {
        let mut state = self.lock();
        while let Some(waiter) = state.next_waiter() {
            match waiter.sender.send(permit) {
                Ok(()) => return,
                Err(not_wanted) => permit = not_wanted,
            }
        }
        // Step 8: nobody is waiting, so any overload is over.
        state.order = Order::default();
        match permit.0 {
            Some(pooled) => state.idle.push(pooled),
            None => state.spare_permits += 1,
        }
    }

    /// Step 6: drops the permit's connection, which closes the socket and waits for nothing.
    fn retire(&self, permit: &mut Permit) {
        permit.0 = None;
        self.lock().total -= 1;
    }

    /// Step 7: this holds the permit until the server is done, or the pool could have more than `max_size` backends.
    async fn clean_and_give_back(self, mut pooled: Pooled) {
        let (connection, limit) = (&mut pooled.connection, self.shared.config.reply_timeout);
        if !connection.is_busy() && matches!(timeout(limit, reset_session(connection)).await, Ok(Ok(()))) {
            return self.give_back(Permit(Some(pooled)));
        }
        // `close` cancels a running statement. At the deadline the connection is dropped, which is all we can do.
        timeout(limit, pooled.connection.close()).await.ok();
        self.lock().total -= 1;
        self.give_back(Permit(None));
    }
}

impl State {
    fn next_waiter(&mut self) -> Option<Waiter> {
        // Step 8: a waiter who has far outstayed those who gave up is patient, and keeps its place.
        if let Order::NewestFirst { patience } = self.order
            && self.waiters.front()?.since.elapsed() <= 2 * patience
        {
            return self.waiters.pop_back();
        }
        self.waiters.pop_front()
    }

    /// Step 5: returns the number by which the lease will take its entry out again.
    fn add_holder(&mut self, site: &'static Location<'static>) -> u64 {
        self.last_number += 1;
        self.holders.insert(self.last_number, Holder { site, since: Instant::now() });
        self.last_number
    }
}

/// Step 5: the housekeeper does what must happen even when nobody calls the pool.
async fn keep_house(pool: Weak<Shared>) {
    loop {
        sleep(Duration::from_millis(100)).await;
        let Some(shared) = pool.upgrade() else { return };
        let (config, pool) = (&shared.config, Pool { shared: shared.clone() });
        let is_overdue = |_: &u64, holder: &mut Holder| holder.since.elapsed() >= config.leak_threshold;
        let overdue: Vec<_> = pool.lock().holders.extract_if(is_overdue).collect();
        // The lock is free again, because the report is the user's code and may call the pool.
        for (_, holder) in overdue {
            config.report_leak(holder.site);
        }
        // Step 6: an idle connection is retired on time, whether or not anyone asks for it.
        {
            let worn_out: Vec<_> = pool.lock().idle.extract_if(.., |pooled| pooled.is_worn_out(config)).collect();
            for pooled in worn_out {
                let mut permit = Permit(Some(pooled));
                pool.retire(&mut permit);
                pool.give_back(permit);
            }
        }
    }
}

/// Step 6: the checks that come before a connection is lent again.
impl Pooled {
    fn is_worn_out(&self, config: &Config) -> bool {
        self.connection.is_closed() || self.opened_at.elapsed() >= config.max_lifetime
    }

    async fn answers_ping(&mut self, config: &Config) -> bool {
        // If it is busy, an earlier caller left during its ping. Another ping would start the deadline afresh, and
        // callers who always leave before the deadline would then never be rid of a dead connection.
        !self.connection.is_busy()
            && matches!(timeout(config.reply_timeout, self.connection.batch_execute("select 1")).await, Ok(Ok(())))
    }
}

/// Step 7: these are two calls, because the server refuses `discard all` inside a transaction.
async fn reset_session(connection: &mut Connection) -> Result<(), Error> {
    if connection.in_transaction() {
        connection.batch_execute("rollback").await?;
    }
    connection.batch_execute("discard all").await
}

/// Step 8: a lease is *wasted* if its borrower gave up and left a statement running.
#[derive(Clone, Copy)]
enum Order {
    OldestFirst { wasted_in_a_row: u32 },
    NewestFirst { patience: Duration },
}

/// Step 8: a pool starts out fair.
impl Default for Order {
    fn default() -> Self {
        Self::OldestFirst { wasted_in_a_row: 0 }
    }
}

/// Step 8: only `give_back` returns to the oldest. Leases stop being wasted as soon as the newest are served, so that
/// is no sign that the overload is over.
impl Order {
    fn note_release(&mut self, is_wasted: bool, stayed: Duration) {
        *self = match (*self, is_wasted) {
            (Self::OldestFirst { wasted_in_a_row: count @ 0..2 }, true) => {
                Self::OldestFirst { wasted_in_a_row: count + 1 }
            }
            (_, true) => Self::NewestFirst { patience: stayed },
            (Self::OldestFirst { .. }, false) => Self::default(),
            (newest_first, false) => newest_first,
        };
    }
}

/// A borrowed connection. Dropping the lease gives the connection back.
pub struct Lease {
    pool: Pool,
    /// Only `Drop` takes it out.
    pooled: Option<Pooled>,
    /// Step 5: its key in `State::holders`.
    number: u64,
    /// Step 7: whether the borrower may have run SQL.
    used: bool,
    /// Step 8: when the borrower called `acquire`.
    asked_at: Instant,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut pooled = self.pooled.take().expect("a lease is dropped once");
        // Step 2: undoes the count in `acquire`.
        self.pool.lock().active -= 1;
        // Step 5: stops the leak timer.
        self.pool.lock().holders.remove(&self.number);
        // Step 6: idle time runs from here.
        pooled.released_at = Instant::now();
        // Step 8: a connection is busy if its borrower left without the answer.
        self.pool.lock().order.note_release(pooled.connection.is_busy(), self.asked_at.elapsed());
        // Step 7: `Drop` cannot await, so a task does the cleaning.
        if self.used {
            tokio::spawn(self.pool.clone().clean_and_give_back(pooled));
            return;
        }
        self.pool.give_back(Permit(Some(pooled)));
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.pooled.as_ref().expect("the lease has not been dropped").connection
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Connection {
        // Step 7: all SQL needs `&mut Connection`, so a lease that never comes here needs no cleaning.
        self.used = true;
        &mut self.pooled.as_mut().expect("the lease has not been dropped").connection
    }
}
