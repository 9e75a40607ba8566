//! The reads that are waiting to be taken along, and what is known about each statement.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use pgweir_engine::Nanos;
use tokio::sync::oneshot;

use crate::pg::statements::{Call, Risk, Sql};
use crate::pg::text;
use crate::{Error, Params, Pool, Row};

/// More would save little, and would leave one connection with the work of several.
const MOST_READS: usize = 64;
const MOST_BYTES: usize = 64 * 1024;
/// The last read of a batch waits for all the others, so their expected time is bounded too.
const MOST_COST: Nanos = Nanos::millis(20);
const STATEMENTS_KNOWN: usize = 1024;

pub(super) type ReadResult = Result<Vec<Row>, Error>;

/// A query that has run alone, so that its cost is known.
pub(super) struct Known {
    pub sql: Arc<str>,
    /// The server's time for one run, in nanoseconds.
    cost: AtomicU64,
}

impl Known {
    fn cost(&self) -> Nanos {
        Nanos(self.cost.load(Relaxed))
    }

    /// The estimate rises at once and falls slowly, so one that is sometimes slow stays out of batches.
    pub fn took(&self, time: Duration) {
        self.cost.store(Nanos::from(time).0.max(self.cost().0 / 16 * 15), Relaxed);
    }
}

/// Dropping one unanswered sends it back to its caller.
pub(super) struct Read {
    pub known: Arc<Known>,
    pub call: Call,
    pub answer: oneshot::Sender<ReadResult>,
}

impl Read {
    /// If its caller has gone, so has the need for an answer.
    pub fn send(self, result: ReadResult) {
        self.answer.send(result).ok();
    }
}

pub(crate) struct Batcher {
    known: Mutex<LruCache<Arc<str>, Arc<Known>>>,
    pending: Mutex<PendingReads>,
}

#[derive(Default)]
struct PendingReads {
    /// Dropping the sender tells a caller that its read has been taken.
    reads: BTreeMap<Key, (Read, oneshot::Sender<()>)>,
    last_number: u64,
}

/// The address of a read's limit, and its number in the order of arrival. Only reads under the same limit go
/// together, or one that a full limit holds back would run on another caller's lease.
type Key = (usize, u64);

fn under(limit: usize) -> RangeInclusive<Key> {
    (limit, 0)..=(limit, u64::MAX)
}

impl Default for Batcher {
    fn default() -> Self {
        Self { known: Mutex::new(LruCache::new(STATEMENTS_KNOWN)), pending: Mutex::default() }
    }
}

impl Batcher {
    pub(super) fn learn(&self, sql: &str, took: Duration) {
        // Anything but a query might be a `COMMIT`, which would end the batch's read-only transaction.
        if !text::is_query(sql) || sql.len() > MOST_BYTES {
            return;
        }
        let mut all = self.known.lock();
        match all.get(sql) {
            Some(known) => known.took(took),
            None => {
                let known = Known { sql: sql.into(), cost: Nanos::from(took).0.into() };
                all.insert(known.sql.clone(), Arc::new(known));
            }
        }
    }

    /// Leaves a read for whoever next gets a connection. `None` if it is not fit to share one.
    pub(super) fn leave(&self, pool: &Pool, sql: Sql<'_>, params: Params<'_>) -> Option<Claim<'_>> {
        let hints = &pool.handle.engine.connector.dialer.context.hints;
        let limit = pool.limit.as_ref().map_or(0, |limit| Arc::as_ptr(limit).addr());
        let known = self.known.lock().get(sql.text()).filter(|known| known.cost().times(2) <= MOST_COST)?.clone();
        let call = hints.call(sql, params, Risk::RollsBack).filter(|call| call.arguments().len() <= MOST_BYTES / 2)?;
        let ((answer_sender, answer), (taken_sender, taken)) = (oneshot::channel(), oneshot::channel());
        let mut pending = self.pending.lock();
        pending.last_number += 1;
        let number = pending.last_number;
        pending.reads.insert((limit, number), (Read { known, call, answer: answer_sender }, taken_sender));
        Some(Claim { batcher: self, limit, number: Some(number), taken, answer })
    }
}

/// A caller's claim on its read. Dropping it takes the read off the list.
pub(super) struct Claim<'batcher> {
    batcher: &'batcher Batcher,
    limit: usize,
    /// `None` once the read is known to have left the list.
    number: Option<u64>,
    taken: oneshot::Receiver<()>,
    answer: oneshot::Receiver<ReadResult>,
}

impl Claim<'_> {
    pub async fn taken(&mut self) {
        (&mut self.taken).await.ok();
        self.number = None;
    }

    /// False if someone has already taken the read along.
    pub fn take_back(&mut self) -> bool {
        let read =
            self.number.take().and_then(|number| self.batcher.pending.lock().reads.remove(&(self.limit, number)));
        read.is_some()
    }

    /// This caller's read and the oldest of the others, within the limits. `None` if there is only its own.
    pub fn take_batch(&mut self) -> Option<Vec<Read>> {
        let mut pending = self.batcher.pending.lock();
        let own = self.number.take().and_then(|number| pending.reads.remove(&(self.limit, number)));
        if own.is_some() && pending.reads.range(under(self.limit)).next().is_none() {
            return None;
        }
        let mut batch = Vec::with_capacity(MOST_READS.min(pending.reads.len() + 1));
        let (mut bytes, mut cost) = (0, Nanos::ZERO);
        let others = pending.reads.extract_if(under(self.limit), |_, _| true).map(|(_, entry)| entry);
        for entry in own.into_iter().chain(others) {
            bytes += entry.0.call.arguments().len();
            cost = cost + entry.0.known.cost();
            batch.push(entry);
            if batch.len() == MOST_READS || bytes >= MOST_BYTES || cost >= MOST_COST {
                break;
            }
        }
        // The callers are woken only now, with the lock free.
        drop(pending);
        Some(batch.into_iter().map(|(read, _taken)| read).collect())
    }

    /// `None` if the read was sent back.
    pub async fn answer(&mut self) -> Option<ReadResult> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.take_back();
    }
}
