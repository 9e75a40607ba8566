//! Joins the two halves: tells the engine how to look after a PostgreSQL connection.

use std::sync::Arc;

use crate::advice::Adviser;
use crate::engine::connector::{Condition, Connector, Description, Fitness, Usage, Watch};
use crate::engine::metrics::RetireReason;
use crate::error::Error;
use crate::pg::Connection;
use crate::pg::connect::Dialer;
use crate::pg::monitor::Monitor;
use crate::pg::release::{Aftermath, Unfit};
use crate::platform::Clock;

pub(crate) struct PgConnector {
    pub dialer: Arc<Dialer>,
    /// The engine's own, so that the times which a connection notes can be compared with its.
    pub clock: Clock,
    pub adviser: Adviser,
}

impl Connector for PgConnector {
    /// Boxed, so that a hand-off moves a pointer.
    type Connection = Box<Connection>;
    type Watch = Arc<Monitor>;
    type Error = Error;

    async fn connect(&self) -> Result<Box<Connection>, Error> {
        let connection = self.dialer.clone().connect(Monitor::new(self.clock.clone())).await?;
        self.adviser.consider(connection.survey());
        Ok(Box::new(connection))
    }

    fn is_permanent(error: &Error) -> bool {
        error.is_permanent()
    }

    fn watch(connection: &Box<Connection>) -> Arc<Monitor> {
        connection.monitor().clone()
    }

    #[inline]
    fn probe(connection: &Box<Connection>) -> bool {
        connection.probe()
    }

    async fn ping(connection: &mut Box<Connection>) -> Fitness {
        connection.ping().await.map_err(reason)
    }

    #[inline]
    fn inspect(connection: &mut Box<Connection>) -> Condition {
        match connection.inspect() {
            Aftermath::Ready => Condition::Ready,
            Aftermath::Untidy => Condition::Untidy,
            Aftermath::Dirty => Condition::Dirty,
            Aftermath::Unfit(unfit) => Condition::Unfit(reason(unfit)),
        }
    }

    async fn clean(connection: &mut Box<Connection>) -> Fitness {
        connection.clean().await.map_err(reason)
    }

    async fn close(connection: Box<Connection>) {
        connection.close().await;
    }
}

fn reason(unfit: Unfit) -> RetireReason {
    match unfit {
        Unfit::Lost => RetireReason::Broken,
        Unfit::Silent => RetireReason::Unresponsive,
        Unfit::Cancelled => RetireReason::Cancelled,
        Unfit::Tainted => RetireReason::Tainted,
        Unfit::ModeChanged => RetireReason::Failover,
    }
}

impl Watch for Arc<Monitor> {
    #[inline]
    fn usage(&self) -> Usage {
        Usage { busy_since: self.busy_since(), busy_total: self.busy_total(), last_active: self.last_active() }
    }

    fn describe(&self) -> Description {
        Description {
            backend_pid: self.backend_pid(),
            in_transaction: self.in_transaction(),
            last_statement: self.statement(),
        }
    }

    async fn sever(self) {
        Monitor::sever(&self).await;
    }
}
