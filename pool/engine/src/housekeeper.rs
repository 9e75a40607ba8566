//! The pool's one timer.
//!
//! It sleeps until the next deadline of any kind, ticks the state and sleeps again. It never awaits
//! I/O, so a dead connection cannot delay a waiter's timeout.

use std::sync::Arc;

use crate::connector::Connector;
use crate::shared::Shared;
use crate::state::State;

pub(crate) async fn run<C: Connector>(shared: Arc<Shared<C>>) {
    let ticking = async {
        loop {
            let next = shared.update_now(State::tick);
            // `Notify` remembers a notification that was sent since the tick, so an earlier deadline
            // that appears just now is not missed.
            shared.until(next, shared.deadline_moved.notified()).await;
        }
    };
    shared.drained.run_until_cancelled(ticking).await;
}
