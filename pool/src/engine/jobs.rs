//! The pool's own I/O, one task per job.
//!
//! Every job ends in bounded time and reports exactly once, even if it is dropped or panics.

use std::sync::Arc;

use tokio::time::timeout;

use super::connector::{Connector, Fitness, Watch};
use super::effects::{Effects, Job, PingFor};
use super::ledger::{Pooled, SlotId};
use super::metrics::RetireReason;
use super::settings::{CLEAN_TIMEOUT, CLOSE_TIMEOUT, PING_TIMEOUT};
use super::shared::Shared;
use super::state::State;
use crate::time::{Moment, Span};

pub(crate) fn spawn<C: Connector>(shared: &Arc<Shared<C>>, job: Job<C>) {
    // Made out here, because a task that is dropped before its first poll runs none of its body.
    let report = Report { shared: shared.clone(), slot: job.slot(), made: false };
    shared.spawn(run(job, report));
}

async fn run<C: Connector>(job: Job<C>, report: Report<C>) {
    match job {
        Job::Connect(id) => {
            let shared = &report.shared;
            match shared.closing.run_until_cancelled(shared.connector.connect()).await {
                Some(Ok(connection)) => {
                    let watch = C::watch(&connection);
                    report.make(|state, now, effects| state.connected(Pooled { id, connection }, watch, now, effects));
                }
                Some(Err(error)) => report.make(|state, now, effects| state.connect_failed(id, error, now, effects)),
                None => report.free(),
            }
        }
        Job::Ping(mut pooled, purpose) => {
            let fitness = within(PING_TIMEOUT, C::ping(&mut pooled.connection)).await;
            report.make(|state, now, effects| {
                state.maintained(pooled, fitness, purpose == PingFor::Borrow, now, effects)
            });
        }
        Job::Clean(mut pooled) => {
            let fitness = within(CLEAN_TIMEOUT, C::clean(&mut pooled.connection)).await;
            report.make(|state, now, effects| state.maintained(pooled, fitness, true, now, effects));
        }
        Job::Close(pooled) => {
            timeout(CLOSE_TIMEOUT.duration(), C::close(pooled.connection)).await.ok();
            report.free();
        }
        Job::Sever(_, watch) => {
            timeout(CLOSE_TIMEOUT.duration(), watch.sever()).await.ok();
            report.free();
        }
    }
}

async fn within(limit: Span, work: impl Future<Output = Fitness>) -> Fitness {
    timeout(limit.duration(), work).await.unwrap_or(Err(RetireReason::Unresponsive))
}

/// A job's duty to account for its slot.
struct Report<C: Connector> {
    shared: Arc<Shared<C>>,
    slot: SlotId,
    made: bool,
}

impl<C: Connector> Report<C> {
    fn make(mut self, transition: impl FnOnce(&mut State<C>, Moment, &mut Effects<C>)) {
        self.made = true;
        self.shared.update_now(transition);
    }

    fn free(self) {
        let slot = self.slot;
        self.make(|state, now, effects| state.free(slot, now, effects));
    }
}

impl<C: Connector> Drop for Report<C> {
    fn drop(&mut self) {
        if !self.made {
            self.shared.update_now(|state, now, effects| state.job_lost(self.slot, now, effects));
        }
    }
}
