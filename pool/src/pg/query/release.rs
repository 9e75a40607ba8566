//! The pool's own work on a connection between one borrower and the next.
//!
//! A time limit here must find a dead server without killing a slow one. An empty query does no
//! work, so it has a short limit. A reset or a hook may do any amount, so it has `connect_timeout`,
//! which is how long a new connection could take to do the same.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use pgweir_engine::{Condition, Fitness, RetireReason, Unfit};
use tokio::time::timeout;

use super::Connection;
use crate::pg::driver::{Parting, Peer, Residue};
use crate::pg::error::connect::Failure;
use crate::pg::error::{Error, Loss, Misuse, Problem};
use crate::pg::reuse::Policy;
use crate::pg::reuse::survey::ServerMode;

/// A few round trips are added to this.
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// To cancel a statement, close its connection and open another takes about this long, and this many round trips.
const REPLACING_TAKES: (Duration, u32) = (Duration::from_millis(100), 8);
/// A dropped statement that is expected to need longer than this is not waited for.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

impl Connection {
    /// The borrower has left. This does no I/O.
    #[inline]
    pub(crate) fn inspect(&mut self) -> Condition {
        self.driver.timer.set_deadline(None);
        self.reuse.inspect(&mut self.driver, self.statements.keeps_plans())
    }

    /// Checks that the server answers, and does the reset if one is owed. With `ask_mode`, it also
    /// checks that the server has not turned read-only or writable.
    pub(crate) async fn ping(&mut self, ask_mode: bool) -> Fitness<Error> {
        self.check_answers().await?;
        self.own_work(async |connection| {
            if connection.reuse.is_reset_owed() {
                connection.send_preamble().await.map_err(unfit)?;
            }
            let is_in_doubt = ask_mode || connection.driver.session.mode_sign().is_some();
            if is_in_doubt { connection.check_mode().await } else { Ok(()) }
        })
        .await
    }

    /// One empty query, within a limit that a live server meets however busy it is.
    pub(crate) async fn check_answers(&mut self) -> Fitness<Error> {
        let limit = match self.driver.peer {
            Peer::Backend => PING_TIMEOUT + 4 * self.driver.monitor.round_trip(),
            // Even an empty query waits in the pooler's own queue for a backend.
            Peer::Pooler => self.context.connect_timeout,
        };
        let ping = async {
            self.driver.timer.set_query_timeout(None);
            self.driver.settle().await?;
            let started = Instant::now();
            self.driver.ping().await?;
            self.driver.monitor.set_round_trip(started.elapsed());
            Ok(())
        };
        let answered = timeout(limit, ping).await;
        self.driver.timer.set_query_timeout(self.context.options.query_timeout);
        answered.map_err(|_| Unfit::Retire(RetireReason::Unresponsive))?.map_err(unfit)
    }

    /// Finishes what the borrower left unfinished, and undoes the rest.
    pub(crate) async fn clean(&mut self, expected_in: Duration) -> Fitness<Error> {
        // A dropped statement may go on for as long as it would take to replace the connection, or
        // for as long as such statements usually need. If it is still running then, closing cancels it.
        let mut grace = REPLACING_TAKES.0 + REPLACING_TAKES.1 * self.driver.monitor.round_trip();
        if expected_in <= LONGEST_DRAIN {
            grace = grace.max(expected_in);
        }
        self.driver.timer.set_query_timeout(None);
        let drained = timeout(grace, self.driver.settle()).await;
        drained.map_err(|_| Unfit::Retire(RetireReason::Cancelled))?.map_err(unfit)?;
        self.own_work(Self::undo).await
    }

    async fn undo(&mut self) -> Fitness<Error> {
        let is_mode_in_doubt = self.driver.session.mode_sign().is_some();
        // The rollback comes first, since a failed transaction would refuse the reset.
        if self.driver.transaction.is_open() {
            self.driver.queue_script("ROLLBACK");
            self.driver.finish_request().await.map_err(unfit)?;
            self.driver.settle().await.map_err(unfit)?;
        }
        if self.reuse.policy != Policy::Keep {
            if self.driver.session.residue() == Residue::Library {
                return Err(Unfit::Retire(RetireReason::Tainted));
            }
            self.send_preamble().await.map_err(unfit)?;
            self.run_hook().await.map_err(|failure| match self.driver.loss() {
                Some(_) => Unfit::Retire(RetireReason::Broken),
                None => Unfit::Unclean(Error::other(failure)),
            })?;
        }
        if is_mode_in_doubt { self.check_mode().await } else { Ok(()) }
    }

    async fn check_mode(&mut self) -> Fitness<Error> {
        let mode = ServerMode::ask(&mut self.driver).await.map_err(unfit)?;
        if self.reuse.mode.is_failover_to(mode) { Err(Unfit::Retire(RetireReason::Failover)) } else { Ok(()) }
    }

    async fn own_work(&mut self, work: impl AsyncFnOnce(&mut Self) -> Fitness<Error>) -> Fitness<Error> {
        self.reuse.begin_use();
        self.driver.timer.set_query_timeout(None);
        let limit = self.context.connect_timeout;
        timeout(limit, work(self)).await.map_err(|_| Unfit::Retire(RetireReason::Unresponsive))??;
        if self.await_next_borrower() == Parting::Cancelled {
            Err(Unfit::Retire(RetireReason::Cancelled))
        } else {
            Ok(())
        }
    }

    fn await_next_borrower(&mut self) -> Parting {
        let parting = self.driver.end_lease();
        self.driver.timer.set_query_timeout(self.context.options.query_timeout);
        self.reuse.cleaned(&mut self.driver);
        parting
    }

    /// Readies a new session for its first borrower.
    pub(crate) async fn set_up(&mut self, with_hook: bool) -> Result<(), Failure> {
        if self.reuse.is_reset_owed() {
            self.driver.settle().await.map_err(Failure::FirstQuery)?;
            self.send_preamble().await.map_err(|error| match self.driver.loss() {
                Some(Loss::ResetFailed(refusal)) => Failure::Reset(refusal.clone()),
                _ => Failure::FirstQuery(error),
            })?;
        }
        if with_hook {
            self.run_hook().await?;
        }
        self.await_next_borrower();
        Ok(())
    }

    async fn run_hook(&mut self) -> Result<(), Failure> {
        let Some(hook) = self.context.options.after_connect.clone() else { return Ok(()) };
        // The connection is thrown away after a panic, so nobody sees it in a broken state.
        let outcome = AssertUnwindSafe(async { hook(self).await }).catch_unwind().await;
        outcome.map_err(|panic| Failure::from_panic(&*panic))?.map_err(Failure::Hook)?;
        self.driver.settle().await.map_err(Failure::Hook)?;
        if self.driver.transaction.is_open() {
            return Err(Failure::Hook(Error::new(Misuse::HookLeftTransaction)));
        }
        Ok(())
    }
}

fn unfit(error: Error) -> Unfit<Error> {
    match error.problem() {
        Problem::Lost { loss: Loss::ResetFailed(_) | Loss::RollbackFailed(_), .. } | Problem::Server(_) => {
            Unfit::Unclean(error)
        }
        _ => Unfit::Retire(RetireReason::Broken),
    }
}
