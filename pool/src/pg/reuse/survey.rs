//! What a connection asks about its server: before anyone uses it, and when it is in doubt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use postgres_types::Type;

use super::reset::Presets;
use crate::pg::driver::{Driver, Peer};
use crate::pg::error::Error;
use crate::pg::log::log;
use crate::pg::statements::{Column, Row, Rows};
use crate::pg::text;

/// A standby refuses every query if the default is `serializable`.
const ANY_SERVER: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

const BACKEND: &str = "\
    SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('synchronous_standby_names', true) <> '', \
      pg_catalog.current_setting('default_transaction_isolation') = 'serializable', \
      pg_catalog.pg_postmaster_start_time()";

const CACHED_SEQUENCES: &str = "\
    SELECT pg_catalog.format('%I.%I', nspname, relname), seqcache FROM pg_catalog.pg_sequence \
      JOIN pg_catalog.pg_class c ON c.oid = seqrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
    WHERE seqcache > 1 AND relpersistence <> 't' ORDER BY 1";

const LIMITS: &str = "\
    SELECT (extract(epoch FROM pg_catalog.current_setting('idle_session_timeout', true)::interval) * 1000)::int8, \
      least(pg_catalog.current_setting('max_connections')::int4 - CASE WHEN r.rolsuper THEN 0 \
              ELSE pg_catalog.current_setting('superuser_reserved_connections')::int4 + CASE WHEN EXISTS ( \
                  SELECT FROM pg_catalog.pg_roles g WHERE g.rolname = 'pg_use_reserved_connections' \
                    AND NOT pg_catalog.pg_has_role(r.oid, g.oid, 'USAGE')) \
                THEN pg_catalog.current_setting('reserved_connections', true)::int4 ELSE 0 END END, \
            CASE WHEN NOT r.rolsuper AND r.rolconnlimit >= 0 THEN r.rolconnlimit END, \
            CASE WHEN NOT r.rolsuper AND d.datconnlimit >= 0 THEN d.datconnlimit END) \
    FROM pg_catalog.pg_roles r, pg_catalog.pg_database d \
    WHERE r.rolname = session_user AND d.datname = pg_catalog.current_database()";

/// `RESET ALL` returns to the start-up values, and so loses these, which a pooler or a login trigger
/// has set since. The user and the role come last, because they may take away the right to set the rest.
const SESSION_SETTINGS: &str = "\
    SELECT name, pg_catalog.current_setting(name) FROM pg_catalog.pg_settings WHERE source = 'session' \
      AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable') \
    UNION ALL VALUES ('session_authorization', session_user::text), ('role', pg_catalog.current_setting('role'))";

/// Only the role that logged in may see when its backend started.
const BACKEND_AGE: &str = "\
    SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE; \
    SELECT '', extract(epoch FROM pg_catalog.now() - backend_start) \
    FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())";

/// `reset_val` is untouched by any `SET`, so a borrower's own choice is never taken for a failover. A
/// value from `ALTER ROLE` or `ALTER DATABASE` lasts as long as the session, so it counts only while
/// a new session would get it too.
const MODE: &str = "\
    SELECT pg_catalog.pg_is_in_recovery(), setting = 'on', \
      reset_val = 'on' AND (source NOT IN ('global', 'database', 'user', 'database user') OR EXISTS ( \
        SELECT FROM pg_catalog.pg_db_role_setting s, pg_catalog.unnest(s.setconfig) c \
        WHERE c ~* '^default_transaction_read_only=(on|t|y|1)' \
          AND s.setrole IN (0, (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user)) \
          AND s.setdatabase IN (0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())))), \
      source = 'client' \
    FROM pg_catalog.pg_settings WHERE name = 'default_transaction_read_only'";

/// The microsecond at which a server started. That tells two apart, whatever names and proxies lead to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServerId(String);

/// What the connections to one server have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    pub server: Option<ServerId>,
    pub peer: Peer,
    pub round_trip: Duration,
    pub waits_for_standby: bool,
    /// Whether that is the default isolation level.
    pub is_serializable: bool,
    pub idle_session_timeout: Option<Duration>,
    /// The most connections that the server, the database and the role allow.
    pub connection_limit: Option<usize>,
    /// The name of each sequence that has a cache, and the size of that.
    pub cached_sequences: Vec<(String, u64)>,
    pub presets: Presets,
    /// What the server, or a pooler, announced before the first query.
    at_login: BTreeMap<String, String>,
}

/// What a server can be used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerMode {
    pub standby: bool,
    /// Whether this session refuses writes, for any reason.
    pub read_only: bool,
    /// Whether a new session would start with `default_transaction_read_only`.
    starts_read_only: bool,
    /// Whether that is because our own connection string or settings say so. Only [`ask`](Self::ask) finds out.
    is_by_choice: bool,
}

impl Survey {
    /// Finds out whether there is a pooler in between, which is all that a connection without a pool needs.
    pub async fn of_peer(driver: &mut Driver) -> Result<Self, Error> {
        let (started, at_login) = (Instant::now(), driver.session.parameters().clone());
        let [pid, has_standbys, is_serializable, server] = ask(driver, BACKEND).await?;
        // A pooler cannot hand on one backend's cancel key, so it makes up a process id.
        let is_direct = pid == Some(driver.monitor.backend_pid().to_string());
        let peer = if is_direct { Peer::Backend } else { Peer::Pooler };
        let [waits_for_standby, is_serializable] = [has_standbys, is_serializable].map(|it| it.as_deref() == Some("t"));
        let (server, round_trip) = (server.map(ServerId), started.elapsed());
        Ok(Self { server, peer, round_trip, at_login, waits_for_standby, is_serializable, ..Self::default() })
    }

    /// `options` is that of the connection string, and `dialled` is when the connect began.
    pub async fn for_pool(self, driver: &mut Driver, options: &str, dialled: Instant) -> Result<Self, Error> {
        let presets = ask_presets(driver, self.peer, &self.at_login, options, dialled).await?;
        let [idle_millis, limit] = ask(driver, LIMITS).await?.map(|text| text?.parse::<u64>().ok());
        let sequence = |row: &Row| Some((row.try_get(0).ok()?, row.try_get::<_, &str>(1).ok()?.parse().ok()?));
        Ok(Self {
            idle_session_timeout: idle_millis.filter(|millis| *millis > 0).map(Duration::from_millis),
            connection_limit: limit.map(|limit| limit as usize),
            cached_sequences: ask_rows::<2>(driver, CACHED_SEQUENCES).await?.iter().filter_map(sequence).collect(),
            presets,
            ..self
        })
    }
}

async fn ask_presets(
    driver: &mut Driver,
    peer: Peer,
    at_login: &BTreeMap<String, String>,
    options: &str,
    dialled: Instant,
) -> Result<Presets, Error> {
    let (mut presets, connect_age) = (Presets::default(), dialled.elapsed().as_secs_f64());
    let mut rows = ask_rows::<2>(driver, &format!("{SESSION_SETTINGS}; {BACKEND_AGE}")).await?;
    let backend_age = rows.pop().and_then(|row| row.try_get::<_, &str>(1).ok()?.parse::<f64>().ok());
    // A backend that is older than our connect may have had other clients, and its role may be one of theirs.
    let is_ours = peer == Peer::Backend || backend_age.is_some_and(|age| age <= connect_age);
    for row in &rows {
        let (name, value): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        // A pooler gives every backend the values that it announced at login, and those that we asked for.
        let is_announced = at_login.get(name).is_some_and(|announced| announced == value);
        match (name, value) {
            ("role", "none") => {}
            ("session_authorization", _) if is_announced => {}
            ("role" | "session_authorization", _) if !is_ours => log!(
                warn,
                role = value,
                "a pooler's backend had a role that may be another client's, so each reset returns to the role that \
                 logged in; to give every session a role, use ALTER ROLE ... SET role"
            ),
            _ if is_announced || text::mentions(options, name) => presets.restore(name, &escape_literal(value)),
            _ => presets.restore_where_found(name, value),
        }
    }
    Ok(presets)
}

impl ServerMode {
    /// For a session that has run nothing yet. From version 14 the server says it unasked, but a
    /// pooler repeats what its first backend said, which may be long out of date.
    pub async fn at_start(driver: &mut Driver) -> Result<Self, Error> {
        let is_on = |name| driver.session.parameter(name).map(|value| value == "on");
        match (driver.peer, is_on("in_hot_standby"), is_on("default_transaction_read_only")) {
            (Peer::Backend, Some(standby), Some(starts_read_only)) => {
                Ok(Self { standby, read_only: standby || starts_read_only, starts_read_only, is_by_choice: false })
            }
            _ => Self::ask(driver).await,
        }
    }

    pub async fn ask(driver: &mut Driver) -> Result<Self, Error> {
        let [standby, read_only, starts_read_only, is_by_choice] =
            ask(driver, MODE).await?.map(|text| text.as_deref() == Some("t"));
        Ok(Self { standby, read_only: standby || read_only, starts_read_only, is_by_choice })
    }

    /// Whether the server itself refuses writes, when we have not asked it to.
    pub fn refuses_writes(self) -> bool {
        (self.standby || self.starts_read_only) && !(self.starts_read_only && self.is_by_choice)
    }

    /// Whether the change from `self` to `now` is the server's, and not one session's.
    pub fn is_failover_to(self, now: Self) -> bool {
        (self.standby, self.starts_read_only) != (now.standby, now.starts_read_only)
    }
}

/// The values of a query's one row.
async fn ask<const WIDTH: usize>(driver: &mut Driver, sql: &str) -> Result<[Option<String>; WIDTH], Error> {
    let row = ask_rows::<WIDTH>(driver, sql).await?.pop();
    Ok(std::array::from_fn(|index| row.as_ref()?.try_get(index).ok()))
}

/// A query's rows, as text. Some servers speak the protocol and lack the catalog, or deny it to us,
/// and then there are none.
async fn ask_rows<const WIDTH: usize>(driver: &mut Driver, sql: &str) -> Result<Vec<Row>, Error> {
    let columns: Arc<[Column]> = [const { Type::TEXT }; WIDTH].map(Column::unnamed).into();
    if driver.session.is_console() {
        return Ok(Vec::new());
    }
    driver.settle().await?;
    driver.queue_script(&format!("{ANY_SERVER}; {sql}"));
    match Rows::read_all(driver, &columns).await {
        Err(error) if error.is_from_server() => {
            log!(debug, %error, "the server would not describe itself");
            Ok(Vec::new())
        }
        answer => answer,
    }
}
