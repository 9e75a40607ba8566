//! Ending a session so that the backend is really gone, and not left running a statement.

use std::net::Shutdown;
use std::time::Duration;

use postgres_protocol::message::frontend;
use tokio::time::timeout;

use super::Connection;
use super::cancel::CANCEL_LIMIT;
use super::loss::Loss;
use super::wire::Until;

const BRIEF_GOODBYE: Duration = Duration::from_millis(500);

impl Connection {
    /// Ends the session, and returns when the server has let go. A statement that is still running
    /// is cancelled.
    ///
    /// # Cancel safety
    /// If this is dropped the socket closes at once, and a running statement runs on.
    pub async fn close(mut self) {
        self.say_goodbye().await;
    }

    pub(super) async fn say_goodbye_briefly(&mut self) {
        timeout(BRIEF_GOODBYE, self.say_goodbye()).await.ok();
    }

    async fn say_goodbye(&mut self) {
        // The statement is stopped first, since a proxy forgets the cancel key of a client that has
        // left. The reading goes on meanwhile: a backend that is blocked on sending ignores a cancel.
        if self.loss.is_none() && !self.wire.replies.is_settled() {
            self.backend.clone().cancel_until(async { drop(self.settle().await) }).await;
        }
        match self.loss {
            None => frontend::terminate(&mut self.wire.output),
            Some(ref loss) => {
                // The socket may be gone while the backend, unaware, runs on.
                if !self.wire.replies.is_settled() && !matches!(loss, Loss::Dismissed(_)) {
                    self.backend.cancel(CANCEL_LIMIT).await.ok();
                }
                self.wire.output.clear();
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
impl Drop for Connection {
    fn drop(&mut self) {
        if self.loss.is_none() && self.wire.is_written() {
            frontend::terminate(&mut self.wire.output);
            self.wire.write_now();
        }
    }
}
