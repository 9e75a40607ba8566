//! What a new connection asks about its server before anyone uses it.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Problem};
use crate::pg::Connection;
use crate::pg::row::Row;
use crate::pg::session::ServerMode;

const SURVEY: &str = "\
    SELECT pg_catalog.pg_backend_pid(), \
      (extract(epoch FROM pg_catalog.current_setting('idle_session_timeout', true)::interval) * 1000)::int8, \
      least(pg_catalog.current_setting('max_connections')::int4 - CASE WHEN r.rolsuper THEN 0 \
              ELSE pg_catalog.current_setting('superuser_reserved_connections')::int4 END, \
            CASE WHEN NOT r.rolsuper AND r.rolconnlimit >= 0 THEN r.rolconnlimit END, \
            CASE WHEN NOT r.rolsuper AND d.datconnlimit >= 0 THEN d.datconnlimit END) \
    FROM pg_catalog.pg_roles r, pg_catalog.pg_database d \
    WHERE r.rolname = session_user AND d.datname = pg_catalog.current_database()";

const MODE: &str = "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('default_transaction_read_only')";

#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// Something stands between us and the backend, and may give each transaction another.
    pub behind_proxy: bool,
    pub round_trip: Duration,
    pub idle_session_timeout: Option<Duration>,
    /// The most connections that the server, the database and the role allow.
    pub connection_limit: Option<usize>,
}

impl Connection {
    pub(super) async fn take_survey(&mut self) -> Result<Survey, Error> {
        let started = Instant::now();
        let answer = match self.simple_query(SURVEY).await {
            Ok(rows) => rows.into_iter().next(),
            // Some servers speak the protocol and lack the catalog. They are treated as proxies.
            Err(error) if error.kind() == ErrorKind::Server => None,
            Err(error) => return Err(error),
        };
        let number = |index: usize| text(answer.as_ref()?, index)?.parse::<u64>().ok();
        Ok(Survey {
            // A proxy cannot hand on one backend's cancel key, so it makes up a process id.
            behind_proxy: number(0) != u64::try_from(self.backend_pid()).ok().or(Some(0)),
            round_trip: started.elapsed(),
            idle_session_timeout: number(1).filter(|millis| *millis > 0).map(Duration::from_millis),
            connection_limit: number(2).map(|limit| limit as usize),
        })
    }

    pub(in crate::pg) async fn ask_mode(&mut self) -> Result<ServerMode, Error> {
        let row = self.simple_query(MODE).await?.pop().ok_or(Problem::RowCount(0))?;
        let standby = text(&row, 0) == Some("t");
        Ok(ServerMode { standby, read_only: standby || text(&row, 1) == Some("on") })
    }
}

fn text(row: &Row, index: usize) -> Option<&str> {
    row.try_get(index).ok()
}
