//! Asks the server what the pool's holders are waiting for, and joins that to who they are.

mod report;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub use report::{Blockage, Blocker, Caveat, Investigation, Lock};

use crate::pg::connect::Purpose;
use crate::pg::driver::Peer;
use crate::pg::redact;
use crate::{Activity, Error, FromRow, Holder, Pool, Row};

const DEFAULT_LIMIT: Duration = Duration::from_secs(3);

/// Our own sessions, and then whoever blocks them, and whoever blocks those. Behind a pooler we do not
/// know our process ids, so `$2` starts from all of this user's sessions that wait for a lock.
const SESSIONS: &str = "\
    WITH RECURSIVE ours AS ( \
        SELECT pid FROM pg_catalog.pg_stat_activity \
        WHERE usename = session_user AND datname = pg_catalog.current_database() \
          AND (pid = ANY($1::int4[]) OR ($2::bool AND wait_event_type = 'Lock')) \
    ), involved AS ( \
        SELECT pid FROM ours UNION SELECT pg_catalog.unnest(pg_catalog.pg_blocking_pids(pid)) FROM involved \
    ) \
    SELECT i.pid, i.pid IN (SELECT pid FROM ours), pg_catalog.pg_blocking_pids(i.pid), a.state, \
        extract(epoch FROM pg_catalog.clock_timestamp() - a.state_change)::float8, a.application_name, a.query, \
        a.wait_event_type || ': ' || a.wait_event, l.locktype, l.relation::pg_catalog.regclass::text \
    FROM involved i LEFT JOIN pg_catalog.pg_stat_activity a USING (pid) \
        LEFT JOIN pg_catalog.pg_locks l ON l.pid = i.pid AND NOT l.granted";

/// One row of [`SESSIONS`].
struct Session {
    pid: i32,
    is_ours: bool,
    blocked_by: Vec<i32>,
    /// Our role may not see what it is doing.
    is_hidden: bool,
    /// It waits behind another session that also wants the row, and not for the row's owner.
    is_in_line_for_row: bool,
    /// `None` if it is hidden, has just ended, or the server does not track activity.
    activity: Option<Activity>,
    since: Option<Duration>,
    application: Option<String>,
    statement: Option<String>,
    wait_event: Option<String>,
    lock: Option<Lock>,
}

impl FromRow for Session {
    fn from_row(row: &Row) -> Result<Self, Error> {
        let activity = match row.try_get::<_, Option<&str>>(3)? {
            Some("active" | "fastpath function call") => Some(Activity::RunningSql),
            Some("idle") => Some(Activity::Idle),
            Some("idle in transaction" | "idle in transaction (aborted)") => Some(Activity::IdleInTransaction),
            _ => None,
        };
        let (statement, lock_type) = (row.try_get::<_, Option<&str>>(6)?, row.try_get::<_, Option<&str>>(8)?);
        let lock = match (lock_type, row.try_get::<_, Option<String>>(9)?) {
            (None, _) => None,
            // The first to wait for a row waits for the transaction that has it, and the others for the row itself.
            (Some("transactionid" | "tuple"), _) => Some(Lock::Row),
            (Some("relation"), Some(table)) => Some(Lock::Table(table)),
            (Some("advisory"), _) => Some(Lock::Advisory),
            (Some(other), _) => Some(Lock::Other(other.to_owned())),
        };
        Ok(Self {
            pid: row.try_get(0)?,
            is_ours: row.try_get(1)?,
            blocked_by: row.try_get(2)?,
            since: row.try_get::<_, Option<f64>>(4)?.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            application: row.try_get::<_, Option<String>>(5)?.filter(|name| !name.is_empty()),
            statement: activity.and(statement).map(|sql| redact::shortened(&redact::literals(sql))),
            is_hidden: statement == Some("<insufficient privilege>"),
            is_in_line_for_row: lock_type == Some("tuple"),
            wait_event: row.try_get(7)?,
            activity,
            lock,
        })
    }
}

impl Pool {
    /// The [diagnosis](Self::diagnose), with the server's view of what the holders wait for and who blocks them.
    ///
    /// It opens one connection of its own, outside `max_size`, and closes it again. The pool never
    /// does this unasked. It has 3 s, or until the view's deadline.
    ///
    /// # Errors
    /// If the server cannot be reached in that time. For a pool that is stuck, that points at the network,
    /// or at a pooler whose backends are all taken.
    ///
    /// # Cancel safety
    /// Dropping this closes the connection.
    pub async fn investigate(&self) -> Result<Investigation, Error> {
        let pool = self.clone();
        let asking = async move {
            let (mut connection, survey) = pool.handle.engine.connector.dialer.connect(Purpose::Investigation).await?;
            let is_pooled = survey.peer == Peer::Pooler;
            let holders = if is_pooled { Vec::new() } else { pool.holders() };
            let pids: Vec<i32> = holders.iter().map(|holder| holder.backend_pid).collect();
            let sessions: Vec<Session> = connection.query_as(SESSIONS, &[&pids, &is_pooled]).await?;
            Ok(join(&pool, holders, sessions, is_pooled))
        };
        self.in_background(self.time_allowed(tokio::time::Instant::now()).unwrap_or(DEFAULT_LIMIT), asking).await
    }
}

fn join(pool: &Pool, holders: Vec<Holder>, sessions: Vec<Session>, is_pooled: bool) -> Investigation {
    let holders: HashMap<i32, Holder> = holders.into_iter().map(|holder| (holder.backend_pid, holder)).collect();
    let sessions: BTreeMap<i32, Session> = sessions.into_iter().map(|session| (session.pid, session)).collect();
    let (mut blockages, mut unblocked) = (Vec::<Blockage>::new(), BTreeMap::new());
    for session in sessions.values().filter(|session| session.is_ours) {
        let (Some(lock), Some(_)) = (&session.lock, session.blocked_by.first()) else {
            if session.activity == Some(Activity::RunningSql) {
                *unblocked.entry(session.wait_event.clone()).or_default() += 1;
            }
            continue;
        };
        let chain: Vec<_> = chain_from(session, &sessions).iter().map(|blocker| describe(blocker, &holders)).collect();
        let pids = |chain: &[Blocker]| chain.iter().map(|blocker| blocker.backend_pid).collect::<Vec<_>>();
        let known = blockages.iter().position(|known| known.lock == *lock && pids(&known.blockers) == pids(&chain));
        let index = known.unwrap_or_else(|| {
            blockages.push(Blockage { waiting: 0, holders: Vec::new(), lock: lock.clone(), blockers: chain });
            blockages.len() - 1
        });
        blockages[index].waiting += 1;
        blockages[index].holders.extend(holders.get(&session.pid).cloned());
    }
    blockages.sort_by_key(|blockage| std::cmp::Reverse(blockage.waiting));
    let missing = holders.keys().filter(|pid| !sessions.contains_key(pid)).count();
    let caveats = [
        is_pooled.then_some(Caveat::BehindPooler),
        sessions.values().any(|session| session.is_hidden).then_some(Caveat::LacksRights),
        (missing > 0).then_some(Caveat::NotFound(missing)),
    ];
    let (unblocked, caveats) = (unblocked.into_iter().collect(), caveats.into_iter().flatten().collect());
    Investigation { diagnosis: pool.diagnose(), blockages, unblocked, caveats }
}

/// Who blocks this session, who blocks that one, and so on. Sessions that merely stand ahead in the
/// line for a row are left out, so that all who wait for one culprit get the same chain.
fn chain_from<'all>(start: &'all Session, sessions: &'all BTreeMap<i32, Session>) -> Vec<&'all Session> {
    let mut chain = vec![start];
    loop {
        let blockers = chain[chain.len() - 1].blocked_by.iter().filter_map(|pid| sessions.get(pid));
        // A deadlock is a cycle, until the server breaks it.
        let new = blockers.filter(|blocker| chain.iter().all(|seen| seen.pid != blocker.pid));
        // Of several, one that is not itself waiting is the cause, and the one that has been so for longest.
        let Some(next) = new.max_by_key(|blocker| (blocker.blocked_by.is_empty(), blocker.since)) else { break };
        chain.push(next);
    }
    let is_worth_naming = |pair: &&[&Session]| !pair[0].is_in_line_for_row || pair[1].lock != Some(Lock::Row);
    chain.windows(2).filter(is_worth_naming).map(|pair| pair[1]).collect()
}

fn describe(session: &Session, holders: &HashMap<i32, Holder>) -> Blocker {
    Blocker {
        backend_pid: session.pid,
        holder: holders.get(&session.pid).cloned(),
        application: session.application.clone(),
        activity: session.activity,
        since: session.since,
        statement: session.statement.clone(),
    }
}
