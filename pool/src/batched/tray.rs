//! The reads that are waiting to be taken along, and what is known about each statement.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use hashlink::LruCache;
use tokio::sync::oneshot;

use crate::pg::statement::encode_parameters;
use crate::platform::Mutex;
use crate::time::Span;
use crate::{Error, Params, Row, Statement};

/// More would save little, and would leave one connection with the work of several.
const MOST_READS: usize = 64;
const MOST_BYTES: usize = 64 * 1024;
/// The last read of a batch waits for all the others, so their expected time is bounded too.
const MOST_COST: Span = Span::millis(20);
const STATEMENTS_KNOWN: usize = 1024;

pub(super) type ReadResult = Result<Vec<Row>, Error>;

/// A statement that has run alone. Its types let a caller encode parameters without a connection.
pub(super) struct Known {
    pub statement: Statement,
    /// The server's time for one run, in nanoseconds.
    cost: AtomicU64,
}

impl Known {
    fn cost(&self) -> Span {
        Span(self.cost.load(Relaxed))
    }

    /// The estimate rises at once and falls slowly, so one that is sometimes slow stays out of batches.
    pub fn took(&self, time: Duration) {
        self.cost.store(Span::from(time).0.max(self.cost().0 / 16 * 15), Relaxed);
    }
}

/// Dropping one unanswered sends it back to its caller.
pub(super) struct Read {
    pub known: Arc<Known>,
    pub parameters: BytesMut,
    pub answer: oneshot::Sender<ReadResult>,
}

pub(crate) struct Batcher {
    known: Mutex<LruCache<Arc<str>, Arc<Known>>>,
    tray: Mutex<Tray>,
}

#[derive(Default)]
struct Tray {
    /// By order of arrival. Dropping the sender tells a caller that its read has been taken.
    reads: BTreeMap<u64, (Read, oneshot::Sender<()>)>,
    last_number: u64,
}

impl Default for Batcher {
    fn default() -> Self {
        Self { known: Mutex::new(LruCache::new(STATEMENTS_KNOWN)), tray: Mutex::default() }
    }
}

impl Batcher {
    pub(super) fn learn(&self, statement: &Statement, took: Duration) {
        // One without columns is not a read, and might be `COMMIT`.
        if statement.columns().is_empty() || statement.len() > MOST_BYTES {
            return;
        }
        let mut all = self.known.lock();
        match all.get(&**statement).filter(|known| known.statement.params() == statement.params()) {
            Some(known) => known.took(took),
            None => {
                let known = Known { statement: statement.clone(), cost: Span::from(took).0.into() };
                all.insert(statement.0.sql.clone(), Arc::new(known));
            }
        }
    }

    /// Leaves a read for whoever next gets a connection. `None` if it is not fit to share one.
    pub(super) fn leave(&self, sql: &str, params: Params<'_>) -> Option<Claim<'_>> {
        let known = self.known.lock().get(sql).filter(|known| known.cost().times(2) <= MOST_COST)?.clone();
        let mut parameters = BytesMut::with_capacity(64);
        encode_parameters(known.statement.params(), params, &mut parameters).ok()?;
        if parameters.len() > MOST_BYTES / 2 {
            return None;
        }
        let ((answer_sender, answer), (taken_sender, taken)) = (oneshot::channel(), oneshot::channel());
        let mut tray = self.tray.lock();
        tray.last_number += 1;
        let number = tray.last_number;
        tray.reads.insert(number, (Read { known, parameters, answer: answer_sender }, taken_sender));
        Some(Claim { batcher: self, number: Some(number), taken, answer })
    }
}

/// A caller's claim on its read. Dropping it takes the read out of the tray.
pub(super) struct Claim<'batcher> {
    batcher: &'batcher Batcher,
    /// `None` once the read is known to have left the tray.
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
        let read = self.number.take().and_then(|number| self.batcher.tray.lock().reads.remove(&number));
        read.is_some()
    }

    /// This caller's read and the oldest of the others, within the limits. `None` if there is only its own.
    pub fn take_batch(&mut self) -> Option<Vec<Read>> {
        let mut tray = self.batcher.tray.lock();
        let own = self.number.take().and_then(|number| tray.reads.remove(&number));
        if own.is_some() && tray.reads.is_empty() {
            return None;
        }
        let mut batch = Vec::with_capacity(MOST_READS.min(tray.reads.len() + 1));
        let (mut bytes, mut cost) = (0, Span::ZERO);
        for entry in own.into_iter().chain(std::iter::from_fn(|| Some(tray.reads.pop_first()?.1))) {
            bytes += entry.0.parameters.len();
            cost += entry.0.known.cost();
            batch.push(entry);
            if batch.len() == MOST_READS || bytes >= MOST_BYTES || cost >= MOST_COST {
                break;
            }
        }
        // The callers are woken only now, with the lock free.
        drop(tray);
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
