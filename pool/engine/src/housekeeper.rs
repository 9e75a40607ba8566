//! The pool's one timer.
//!
//! It sleeps until the next deadline of any kind, ticks the state and sleeps again. It runs no I/O and
//! none of the users' code, so neither a dead connection nor a blocked callback can delay a timeout.

use std::mem::take;
use std::sync::Arc;

use crate::connector::Connector;
use crate::runtime::{Place, Runtime};
use crate::shared::{Shared, publish};

pub(crate) async fn run<C: Connector>(shared: Arc<Shared<C>>) {
    let ticking = async {
        loop {
            let (next, reports) =
                shared.update(|state, now, effects| (state.tick(now, effects), take(&mut effects.reports)));
            if !reports.is_empty() {
                shared.runtime.spawn(Place::Background, async { publish(reports) });
            }
            // `Notify` remembers a notification that was sent since the tick, so an earlier deadline
            // that appears just now is not missed.
            shared.until(next, shared.deadline_moved.notified()).await;
        }
    };
    shared.emptied.run_until_cancelled(ticking).await;
}
