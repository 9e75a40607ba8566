//! Joins the two halves: tells the engine how to look after a PostgreSQL connection.
//!
//! A time limit here must find a dead server without killing a slow one. A ping does no work, so it has a
//! short limit. A reset or a hook may do any amount, so it has `connect_timeout`, which is how long a new
//! connection could take to do the same.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use pgweir_engine::{
    Condition, Connector, Moment, Nanos, Poolable, RetireReason, Settings, Shared, SlotId, Usage, Watch, Work,
};
use tokio::time::timeout;

use crate::advice::Adviser;
use crate::instruments::{Instruments, Pace, Recorder};
use crate::pg::config::Target;
use crate::pg::connect::{Dialer, Purpose};
use crate::pg::driver::{ModeSign, Monitor, Parting, Residue};
use crate::pg::error::{BadSetting, Error, Loss, Problem};
use crate::pg::log::log;
use crate::pg::query::{Connection, Home, Supplier};
use crate::pg::reuse::Policy;
use crate::pg::reuse::survey::ServerMode;
use crate::request::explain;
use crate::runtime::Tokio;

/// To cancel a statement, close its connection and open another takes about this long, and this many round
/// trips. So a dropped statement is given that long to end by itself.
const REPLACING_TAKES: (Duration, u32) = (Duration::from_millis(100), 8);
/// How often a connection is replaced because its server refuses writes. Writes then resume soon after the
/// host's name is right, and stray writes to a standby cause no storm of connects.
const READ_ONLY_PACE: Nanos = Nanos::seconds(1);

pub(crate) type Engine = Shared<PgConnector>;

pub(crate) struct PgConnector {
    pub dialer: Arc<Dialer>,
    pub adviser: Adviser,
    pub instruments: Arc<Instruments>,
    way_home: Arc<WayHome>,
    /// Replacing a connection that is found dead on first use is the last step of validation.
    replaces_dead: bool,
    read_only_pace: Pace,
    /// A write has been refused by a server that takes none, and no connect has reached a better one since.
    seeks_primary: AtomicBool,
}

/// Lets a connection find its pool, without keeping the pool alive.
struct WayHome(Weak<Engine>);

/// Boxed, so that a hand-off moves a pointer.
pub(crate) struct Pooled(pub Box<Connection>);

#[derive(Clone)]
pub(crate) struct Watcher(pub Arc<Monitor>);

pub(crate) fn start_engine(
    dialer: Arc<Dialer>,
    settings: Settings,
    instruments: Arc<Instruments>,
) -> Result<Arc<Engine>, Error> {
    let runtime = Tokio::start().map_err(|cause| Error::new(BadSetting::NoThread(cause)))?;
    Ok(Shared::new(settings.clone(), runtime, |engine| {
        let recorder = Recorder::new(engine.clone(), instruments.clone());
        let connector = PgConnector {
            replaces_dead: settings.validates,
            adviser: Adviser::new(settings, instruments.name.clone(), dialer.context.options.reset_session),
            way_home: Arc::new(WayHome(engine.clone())),
            read_only_pace: Pace::new(READ_ONLY_PACE),
            seeks_primary: AtomicBool::new(false),
            dialer,
            instruments,
        };
        (connector, recorder)
    }))
}

impl Connector for PgConnector {
    type Connection = Pooled;
    type Error = Error;
    type Runtime = Tokio;
    type Observer = Recorder;

    async fn connect(&self, slot: SlotId) -> Result<Pooled, Error> {
        let connected = self.dialer.connect(Purpose::Pool).await;
        self.instruments.log_connect(connected.as_ref().err());
        let (mut connection, survey) = connected?;
        self.adviser.consider(survey);
        // The name leads to a primary again, so the other connections are on the wrong server.
        if !connection.reuse.mode.read_only
            && self.seeks_primary.swap(false, Relaxed)
            && let Some(engine) = self.way_home.0.upgrade()
        {
            engine.retire_all(RetireReason::Failover);
        }
        let supplier = self.replaces_dead.then(|| self.way_home.clone() as _);
        connection.home = Some(Home { slot: (slot.index, slot.serial), supplier });
        Ok(Pooled(Box::new(connection)))
    }

    fn is_permanent(error: &Error) -> bool {
        error.is_permanent()
    }

    async fn maintain(&self, Pooled(connection): &mut Pooled, work: Work) -> Result<(), RetireReason> {
        let is_clean = matches!(work, Work::Clean | Work::Drain);
        // The connection's own timer stops a dropped statement. It reads the clock between any two reads, so
        // it is on time even if rows never stop arriving.
        let grace = REPLACING_TAKES.0 + REPLACING_TAKES.1 * connection.driver.monitor.round_trip();
        connection.driver.timer.set_query_timeout(is_clean.then_some(grace));
        let answered = if is_clean { connection.driver.settle().await } else { connection.ping().await };
        if connection.driver.end_lease() == Parting::Cancelled && answered.is_ok() {
            return Err(RetireReason::Cancelled);
        }
        answered.map_err(|error| self.blame(&error))?;
        connection.driver.timer.set_query_timeout(None);
        connection.reuse.begin_use();
        let limit = connection.context.connect_timeout;
        timeout(limit, self.restore(connection, work)).await.unwrap_or(Err(RetireReason::Unresponsive))?;
        if connection.await_next_borrower() == Parting::Cancelled { Err(RetireReason::Cancelled) } else { Ok(()) }
    }
}

impl PgConnector {
    /// Undoes what the last holder left, on a connection that owes no reply.
    async fn restore(&self, connection: &mut Connection, work: Work) -> Result<(), RetireReason> {
        let (sign, blame) = (connection.driver.session.mode_sign(), |error| self.blame(&error));
        // The rollback comes first, since a failed transaction would refuse the reset.
        if connection.in_transaction() {
            connection.driver.queue_script("ROLLBACK");
            connection.driver.finish_request().await.map_err(blame)?;
            connection.driver.settle().await.map_err(blame)?;
        }
        if has_loaded_library(connection) {
            return Err(RetireReason::Tainted);
        }
        if connection.reuse.is_reset_owed() {
            connection.send_preamble().await.map_err(blame)?;
            connection.run_hook().await.map_err(|failure| match connection.driver.loss() {
                Some(loss) => reason_for(loss),
                None => blame(Error::other(failure)),
            })?;
        }
        if sign.is_none() && work != Work::Verify {
            return Ok(());
        }
        let mode = ServerMode::ask(&mut connection.driver).await.map_err(blame)?;
        let wants_writes =
            !matches!(self.dialer.config.target, Target::ReadOnly | Target::Standby | Target::PreferStandby);
        if connection.reuse.mode.is_failover_to(mode) {
            Err(RetireReason::Failover)
        } else if sign == Some(ModeSign::WriteRefused)
            && mode.refuses_writes()
            && wants_writes
            && self.read_only_pace.is_due()
        {
            self.seeks_primary.store(true, Relaxed);
            Err(RetireReason::ReadOnly)
        } else {
            Ok(())
        }
    }

    /// A reset or a hook that fails may do so on every connection, so its cause is logged.
    fn blame(&self, error: &Error) -> RetireReason {
        let reason = match error.problem() {
            Problem::Lost { loss, .. } => reason_for(loss),
            _ => RetireReason::Unclean,
        };
        if reason == RetireReason::Unclean {
            self.instruments.log_unclean(error);
        }
        reason
    }
}

fn reason_for(loss: &Loss) -> RetireReason {
    match loss {
        Loss::Silent => RetireReason::Unresponsive,
        Loss::ResetFailed(_) => RetireReason::Unclean,
        Loss::Encoding | Loss::StrayCopy | Loss::RollbackFailed(_) => RetireReason::Tainted,
        _ => RetireReason::Broken,
    }
}

fn has_loaded_library(connection: &Connection) -> bool {
    connection.reuse.policy != Policy::Keep && connection.driver.session.residue() == Residue::Library
}

impl Supplier for WayHome {
    fn replace<'a>(&'a self, dead: &'a mut Connection, cause: Error) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            log!(debug, error = %cause, "replacing a connection that died before its first statement");
            let engine = self.0.upgrade().ok_or_else(|| Error::new(Problem::Closed))?;
            // The wait is part of the statement, and an acquire too. A deadline takes the place of both limits.
            let timer = &dead.driver.timer;
            let for_acquire = if timer.deadline().is_some() { Nanos::FOREVER } else { engine.settings.acquire_timeout };
            let limit = timer.time_left().unwrap_or(Duration::MAX).min(for_acquire.duration());
            let lease = engine.replace(slot_of(dead), engine.connector.blame(&cause), limit.into()).await;
            // It goes into the borrower's own lease, which releases whichever slot its connection names.
            let Pooled(mut new) = lease.map_err(|refusal| explain(&engine, refusal, limit))?.into_connection();
            new.driver.timer.set_deadline(dead.driver.timer.deadline().cloned());
            *dead = *new;
            Ok(())
        })
    }
}

#[inline]
fn slot_of(connection: &Connection) -> SlotId {
    let (index, serial) =
        connection.home.as_ref().expect("the engine has only connections that were opened for it").slot;
    SlotId { index, serial }
}

impl Poolable for Pooled {
    type Watch = Watcher;

    #[inline]
    fn slot(&self) -> SlotId {
        slot_of(&self.0)
    }

    fn watch(&self) -> Watcher {
        Watcher(self.0.driver.monitor.clone())
    }

    #[inline]
    fn probe(&self) -> bool {
        self.0.driver.is_silent()
    }

    #[inline]
    fn inspect(&mut self) -> Condition {
        self.0.driver.timer.set_deadline(None);
        if self.0.reuse.is_unused() && !self.0.in_transaction() { Condition::Ready } else { inspect_used(&mut self.0) }
    }

    async fn close(self) {
        self.0.close().await;
    }
}

/// Decides what a connection needs before its next borrower, from how the last one left it.
fn inspect_used(connection: &mut Connection) -> Condition {
    let is_reset_urgent = connection.reuse.borrower_left(&connection.driver, connection.statements.keeps_plans());
    let parting = connection.driver.end_lease();
    match (connection.driver.loss(), parting, connection.driver.session.mode_sign()) {
        (Some(loss), ..) => Condition::Unfit(reason_for(loss)),
        (_, Parting::Cancelled, _) => Condition::Unfit(RetireReason::Cancelled),
        _ if has_loaded_library(connection) => Condition::Unfit(RetireReason::Tainted),
        (_, Parting::GaveUp, _) => Condition::Abandoned,
        // That may be the borrower's own doing, or the first sign of a failover. Only the server can say.
        (.., Some(ModeSign::WriteRefused)) => Condition::Suspect,
        (_, Parting::Unfinished, _) | (.., Some(ModeSign::Reported)) => Condition::Dirty,
        _ if is_reset_urgent => Condition::Dirty,
        _ => {
            connection.reuse.await_next_borrower(&mut connection.driver);
            if connection.reuse.is_reset_owed() { Condition::Untidy } else { Condition::Ready }
        }
    }
}

impl Watch for Watcher {
    #[inline]
    fn usage(&self) -> Usage {
        Usage {
            busy_since: self.0.busy_since().map(Moment),
            busy_total: Nanos(self.0.busy_total()),
            last_active: Moment(self.0.last_active()),
            statements: self.0.statements(),
        }
    }

    async fn sever(self) {
        self.0.sever().await;
    }
}
