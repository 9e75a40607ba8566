//! Ending a session so that the backend is really gone, and not left running a statement.

use std::net::Shutdown;

use postgres_protocol::message::frontend;

use super::Driver;
use super::cancel::BEFORE_FIRST_CANCEL;
use crate::pg::error::Loss;
use crate::pg::wire::Until;

impl Driver {
    /// Returns when the server has closed its end too. The caller limits the time.
    pub async fn close(&mut self) {
        self.timer.set_query_timeout(Some(BEFORE_FIRST_CANCEL));
        self.timer.set_deadline(None);
        // The statement is stopped first, since a pooler forgets the cancel key of a client that has
        // left. Its replies are read meanwhile, since a backend that is blocked on sending ignores a cancel.
        if self.loss.is_none() && self.is_busy() {
            // If this fails, the loss that it leaves is dealt with below.
            self.settle().await.ok();
        }
        match &self.loss {
            None => frontend::terminate(self.wire.output()),
            Some(loss) => {
                // The socket may be gone while the backend, unaware of that, runs on.
                if self.is_busy() && !loss.is_backends_goodbye() {
                    self.monitor.backend.send().await.unwrap_or_default();
                }
                self.wire.output().clear();
                self.wire.stream.socket().shut_down(Shutdown::Write);
            }
        }
        while self.wire.wait(Until::Read).await.is_ok() {
            self.wire.discard_input();
        }
        self.loss.get_or_insert(Loss::HungUp);
    }
}

/// Without a goodbye the server logs an error.
impl Drop for Driver {
    fn drop(&mut self) {
        if self.loss.is_none() && self.wire.is_written() {
            frontend::terminate(self.wire.output());
            self.wire.write_now();
        }
    }
}
