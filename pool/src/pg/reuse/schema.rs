//! What the database's own functions, views and sequences ask of the reset.
//!
//! The server does not report what a function did. So the pool searches the stored code for the few
//! things that the usual reset leaves, much as it searches each statement's text.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pgweir_engine::Mutex;

use super::survey::ask;
use crate::pg::driver::Driver;
use crate::pg::error::Error;
use crate::pg::statements::text;

/// Another program may migrate the database at any time, and nothing tells us.
const TRUSTED_FOR: Duration = Duration::from_secs(5);

/// Every place where a database keeps SQL. The ids of users' objects start at 16384.
const STORED_CODE: &str = "
    SELECT runs_in_reads, code FROM (
      SELECT oid, xmin, prorettype <> 'pg_catalog.trigger'::pg_catalog.regtype, p::text FROM pg_catalog.pg_proc p
      UNION ALL SELECT oid, xmin, ev_type = '1', ev_qual::text || ev_action::text FROM pg_catalog.pg_rewrite
      UNION ALL SELECT oid, xmin, true, p::text FROM pg_catalog.pg_policy p
      UNION ALL SELECT oid, xmin, false, adbin::text FROM pg_catalog.pg_attrdef
      UNION ALL SELECT oid, xmin, false, typdefaultbin::text FROM pg_catalog.pg_type
      UNION ALL SELECT oid, xmin, false, conbin::text FROM pg_catalog.pg_constraint
      UNION ALL SELECT oid, xmin, false, tgqual::text FROM pg_catalog.pg_trigger
    ) AS stored (id, written_by, runs_in_reads, code)
    WHERE id >= 16384";

/// Most code is stored parsed, and then names a function by its id. The patterns match, in order:
/// `currval` or `lastval`; `nextval`, `setval` or a write; a new seed; and `PREPARE`.
const FINDINGS: &str = r"
    SELECT pg_catalog.txid_snapshot_xmin(pg_catalog.txid_current_snapshot()) % 4294967296,
      EXISTS (SELECT FROM pg_catalog.pg_sequence WHERE seqcache > 1),
      bool_or(code ~* E'\\m(currval|lastval)\\M|:funcid (1575|2559) '),
      bool_or(runs_in_reads
        AND code ~* E'\\m(nextval|setval|insert|update|delete|merge)\\M|:funcid (1574|1576|1765) |:commandType [2-5]'),
      bool_or(code ~* E'setseed|\\mset\\s+(\\w+\\s+)?seed\\M|''seed''|:funcid 1599 '),
      bool_or(code ~* E'\\mprepare\\s+[^\\s(]+\\s*(\\([^;]*\\))?\\s*as\\M|[''$]\\s*prepare\\s')";

/// One of these is shared by all the connections of a pool. What has been found once stays found, so
/// that a later search need only look at the code that has changed.
pub(crate) struct Schema {
    has_cached_sequence: AtomicBool,
    /// By stored code, or by any statement so far.
    last_value_is_read: AtomicBool,
    reads_may_draw: AtomicBool,
    sets_seed: AtomicBool,
    prepares: AtomicBool,
    /// The oldest transaction whose changes the last search may not have seen.
    searched_up_to: Mutex<Option<u32>>,
    created: Instant,
    /// In milliseconds since `created`.
    next_search: AtomicU64,
}

impl Schema {
    pub fn new() -> Self {
        Self {
            has_cached_sequence: AtomicBool::new(false),
            last_value_is_read: AtomicBool::new(false),
            reads_may_draw: AtomicBool::new(false),
            sets_seed: AtomicBool::new(false),
            prepares: AtomicBool::new(false),
            searched_up_to: Mutex::new(None),
            created: Instant::now(),
            next_search: AtomicU64::new(0),
        }
    }

    pub async fn search(&self, driver: &mut Driver) -> Result<(), Error> {
        self.next_search.store((self.created.elapsed() + TRUSTED_FOR).as_millis() as u64, Relaxed);
        let is_recent = |id| format!("AND pg_catalog.age(written_by) <= pg_catalog.age('{id}'::pg_catalog.xid)");
        let is_recent = self.searched_up_to.lock().map(is_recent).unwrap_or_default();
        // `OFFSET 0` makes the server unpack each piece of code once, and not once for each pattern.
        let sql = format!("{FINDINGS} FROM ({STORED_CODE} {is_recent} OFFSET 0) AS unseen");
        let [oldest_running, answers @ ..] = ask::<6>(driver, &sql).await?;
        let [has_cached_sequence, found @ ..] = answers.map(|answer| answer.as_deref() == Some("t"));
        let flags = [&self.last_value_is_read, &self.reads_may_draw, &self.sets_seed, &self.prepares];
        for (flag, is_found) in flags.into_iter().zip(found) {
            flag.fetch_or(is_found, Relaxed);
        }
        self.has_cached_sequence.store(has_cached_sequence, Release);
        *self.searched_up_to.lock() = oldest_running.and_then(|id| id.parse().ok());
        Ok(())
    }

    pub fn is_stale(&self) -> bool {
        self.created.elapsed() >= Duration::from_millis(self.next_search.load(Relaxed))
    }

    /// Whether the reset leaves out `DISCARD SEQUENCES`. [`sequences`](super::sequences) says why it might.
    pub fn spares_sequences(&self) -> bool {
        self.has_cached_sequence.load(Acquire) && !self.last_value_is_read.load(Relaxed)
    }

    pub(super) fn note_statement(&self, sql: &str) {
        if self.spares_sequences() && (text::mentions(sql, "currval") || text::mentions(sql, "lastval")) {
            self.last_value_is_read.store(true, Relaxed);
        }
    }

    /// Whether even a `SELECT` could draw a number from a sequence, through a function or a view.
    pub(super) fn reads_may_draw(&self) -> bool {
        self.reads_may_draw.load(Relaxed)
    }

    pub(super) fn sets_seed(&self) -> bool {
        self.sets_seed.load(Relaxed)
    }

    pub(super) fn prepares(&self) -> bool {
        self.prepares.load(Relaxed)
    }
}
