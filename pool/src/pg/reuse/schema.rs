//! What the database's own functions, views and sequences ask of the reset.
//!
//! The server does not report what a function did. So the pool searches the stored code for the few
//! things that the usual reset leaves, much as it searches each statement's text.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pgweir_engine::Mutex;
use tokio::sync::OnceCell;

use super::survey::ask;
use crate::pg::driver::Driver;
use crate::pg::error::Error;
use crate::pg::statements::text;

/// Another program may migrate the database at any time, and nothing tells us.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// A catalog that could not be searched is too large, or is denied to us. Neither changes soon.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// Every place where a database keeps SQL. The ids of users' objects start at 16384.
const STORED_CODE: &str = "
    SELECT runs_in_reads, code FROM (
      SELECT oid, xmin, prorettype <> 'trigger'::regtype, p::text FROM pg_proc p
      UNION ALL SELECT oid, xmin, ev_type = '1', ev_qual::text || ev_action::text FROM pg_rewrite
      UNION ALL SELECT oid, xmin, true, p::text FROM pg_policy p
      UNION ALL SELECT oid, xmin, false, adbin::text FROM pg_attrdef
      UNION ALL SELECT oid, xmin, false, typdefaultbin::text FROM pg_type
      UNION ALL SELECT oid, xmin, false, conbin::text FROM pg_constraint
      UNION ALL SELECT oid, xmin, false, tgqual::text FROM pg_trigger
    ) AS stored (id, written_by, runs_in_reads, code)
    WHERE id >= 16384";

/// Most code is stored parsed, and then names a function by its id. The patterns match, in order:
/// `currval` or `lastval`; `nextval`, `setval` or a write; a new seed; and `PREPARE`.
const FINDINGS: &str = r"
    SELECT txid_snapshot_xmin(txid_current_snapshot()) % 4294967296,
      EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1),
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
    /// The last search failed, so stored code may do anything.
    is_unknown: AtomicBool,
    /// The oldest transaction whose changes the last search may not have seen.
    searched_up_to: Mutex<Option<u32>>,
    first_search: OnceCell<()>,
    time_limit: Duration,
    created: Instant,
    /// In milliseconds since `created`.
    next_search: AtomicU64,
}

impl Schema {
    /// A search is part of a connect or a clean-up, and must leave them time to finish.
    pub fn new(connect_timeout: Duration) -> Self {
        Self {
            has_cached_sequence: AtomicBool::new(false),
            last_value_is_read: AtomicBool::new(false),
            reads_may_draw: AtomicBool::new(false),
            sets_seed: AtomicBool::new(false),
            prepares: AtomicBool::new(false),
            is_unknown: AtomicBool::new(false),
            searched_up_to: Mutex::new(None),
            first_search: OnceCell::new(),
            time_limit: (connect_timeout / 4).clamp(Duration::from_millis(1), TRUSTED_FOR),
            created: Instant::now(),
            next_search: AtomicU64::new(0),
        }
    }

    /// The first search reads everything. Connects that start together wait for one of them to do it.
    pub async fn search_once(&self, driver: &mut Driver) -> Result<(), Error> {
        self.first_search.get_or_try_init(|| self.search(driver)).await.copied()
    }

    /// `may_have_changed` says that a borrower has run a command that could store code.
    pub async fn refresh(&self, driver: &mut Driver, may_have_changed: bool) -> Result<(), Error> {
        let is_due = self.is_stale() || (may_have_changed && !self.is_unknown.load(Relaxed));
        if is_due { self.search(driver).await } else { Ok(()) }
    }

    async fn search(&self, driver: &mut Driver) -> Result<(), Error> {
        self.search_again_in(TRUSTED_FOR);
        let since = *self.searched_up_to.lock();
        let is_recent = since.map(|id| format!("AND age(written_by) <= age('{id}'::xid)")).unwrap_or_default();
        // This runs before the reset, so that the reset can act on it, and a borrower's settings may be in force.
        // `OFFSET 0` makes the server unpack each piece of code once, and not once for each pattern.
        let sql = format!(
            "SET LOCAL statement_timeout TO {}; SET LOCAL search_path TO pg_catalog, pg_temp; \
             {FINDINGS} FROM ({STORED_CODE} {is_recent} OFFSET 0) AS unseen",
            self.time_limit.as_millis()
        );
        let [oldest_running, answers @ ..] = ask::<6>(driver, &sql).await?;
        let [has_cached_sequence, found @ ..] = answers.map(|answer| answer.as_deref() == Some("t"));
        let flags = [&self.last_value_is_read, &self.reads_may_draw, &self.sets_seed, &self.prepares];
        for (flag, is_found) in flags.into_iter().zip(found) {
            flag.fetch_or(is_found, Relaxed);
        }
        self.has_cached_sequence.store(has_cached_sequence, Release);
        self.is_unknown.store(oldest_running.is_none(), Relaxed);
        match oldest_running.and_then(|id| id.parse().ok()) {
            Some(id) => *self.searched_up_to.lock() = Some(id),
            None => {
                tracing::warn!(
                    target: "pgweir",
                    limit = ?self.time_limit,
                    "the catalog could not be searched in time, or at all, so each release undoes all that stored code could do"
                );
                self.search_again_in(since.map_or(RETRY_AFTER, |_| TRUSTED_FOR));
            }
        }
        Ok(())
    }

    fn search_again_in(&self, pause: Duration) {
        self.next_search.store((self.created.elapsed() + pause).as_millis() as u64, Relaxed);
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
        self.reads_may_draw.load(Relaxed) || self.is_unknown.load(Relaxed)
    }

    pub(super) fn sets_seed(&self) -> bool {
        self.sets_seed.load(Relaxed) || self.is_unknown.load(Relaxed)
    }

    pub(super) fn prepares(&self) -> bool {
        self.prepares.load(Relaxed) || self.is_unknown.load(Relaxed)
    }
}
