//! The pool's own I/O, one task for each job.
//!
//! A job holds a slot, so the pool would shrink for good if one never reported back. Every job ends
//! in bounded time and reports exactly once, even if it is dropped or panics.

use std::sync::Arc;

use crate::connector::{Connector, Poolable, SlotId, Watch, Work};
use crate::effects::{Effects, Job};
use crate::runtime::Place;
use crate::shared::Shared;
use crate::state::State;
use crate::time::{Moment, Nanos};

/// How long the server has to acknowledge that a connection is closed. That allows for several cancels
/// of a statement that is still running.
const CLOSE_TIMEOUT: Nanos = Nanos::seconds(2);

pub(crate) fn spawn<C: Connector>(shared: &Arc<Shared<C>>, job: Job<C::Connection>) {
    let place = match job {
        Job::Maintain(_, Work::Validate | Work::Upkeep | Work::Verify | Work::Clean) => Place::Caller,
        // A connect runs the user's password callback, which may block. The others may have a statement to
        // stop, and the reason for that may be that the caller's runtime is ending.
        _ => Place::Background,
    };
    // The guard is made out here, because a task that is dropped before its first poll runs none of its body.
    let guard = SlotGuard { shared: shared.clone(), slot: job.slot(), reported: false };
    shared.spawn(place, run(job, guard));
}

async fn run<C: Connector>(job: Job<C::Connection>, guard: SlotGuard<C>) {
    let shared = guard.shared.clone();
    match job {
        Job::Connect(id) => match shared.closing.run_until_cancelled(shared.connector.connect(id)).await {
            Some(Ok(connection)) => {
                guard.report(|state, now, effects| state.connected(connection, now, effects));
                shared.opened.notify_waiters();
            }
            Some(Err(error)) => guard.report(|state, now, effects| state.connect_failed(id, error, now, effects)),
            None => guard.free(),
        },
        Job::Maintain(mut connection, work) => {
            let outcome = shared.connector.maintain(&mut connection, work).await;
            guard.report(|state, now, effects| state.maintained(connection, work, outcome, now, effects));
        }
        Job::Close(connection) => {
            shared.within(CLOSE_TIMEOUT, connection.close()).await;
            guard.free();
        }
        Job::Sever(_, watch) => {
            shared.within(CLOSE_TIMEOUT, watch.sever()).await;
            guard.free();
        }
    }
}

/// Frees a job's slot if the job is dropped before it reports.
struct SlotGuard<C: Connector> {
    shared: Arc<Shared<C>>,
    slot: SlotId,
    reported: bool,
}

impl<C: Connector> SlotGuard<C> {
    fn report(mut self, transition: impl FnOnce(&mut State<C>, Moment, &mut Effects<C>)) {
        self.reported = true;
        self.shared.update(transition);
    }

    fn free(self) {
        let slot = self.slot;
        self.report(|state, now, effects| state.free(slot, now, effects));
    }
}

impl<C: Connector> Drop for SlotGuard<C> {
    fn drop(&mut self) {
        if !self.reported {
            self.shared.update(|state, now, effects| state.job_lost(self.slot, now, effects));
        }
    }
}
