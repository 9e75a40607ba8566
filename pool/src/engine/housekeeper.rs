//! The pool's one timer.
//!
//! It sleeps until the next deadline of any kind, ticks the state and sleeps again. It never awaits
//! I/O, so a dead connection cannot delay a waiter's timeout.

use std::sync::Arc;

use tokio::time::timeout;

use super::connector::Connector;
use super::shared::Shared;
use super::state::State;

pub(crate) fn run<C: Connector>(shared: &Arc<Shared<C>>) -> impl Future<Output = ()> + Send + use<C> {
    let post = Post(shared.clone());
    async move {
        let shared = &post.0;
        loop {
            let next = shared.update_now(State::tick);
            // A notification sent since the tick is remembered, so an earlier deadline is not missed.
            timeout((next - shared.clock.now()).duration(), shared.deadline_moved.notified()).await.ok();
        }
    }
}

/// Tells the state when the housekeeper's task is dropped, as it is when its runtime shuts down.
struct Post<C: Connector>(Arc<Shared<C>>);

impl<C: Connector> Drop for Post<C> {
    fn drop(&mut self) {
        self.0.update(State::housekeeper_lost);
    }
}
