//! Stopping a statement on the server.
//!
//! Closing the socket does not do it. A cancel goes over a second connection, names a backend and
//! not a statement, and hits whatever is running when it lands. Nothing shows that it is spent, so
//! a connection that has been cancelled is never given to another borrower.

use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::message::frontend;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::pg::error::connect::Failure;
use crate::pg::log::log;
use crate::pg::wire::dial::Route;
use crate::pg::wire::{Until, Wire};

/// A backend that is running nothing ends sooner than this, and then needs no cancel.
pub(super) const BEFORE_FIRST_CANCEL: Duration = Duration::from_millis(20);
/// A cancel that lands just before its statement starts is lost, so it is repeated.
pub(super) const BETWEEN_CANCELS: Duration = Duration::from_millis(200);
/// The most that one cancel of the connection's own may take.
const CANCEL_LIMIT: Duration = Duration::from_millis(1_500);

/// The address that was really connected to, and the secret that the backend gave.
pub(crate) struct CancelKey {
    pub route: Route,
    pub process_id: i32,
    pub secret: i32,
}

impl CancelKey {
    /// The task ends when the server has closed the second connection, by which time it has acted.
    ///
    /// It is a task of its own so that it is never cut short: PgBouncer 1.18 can crash if a
    /// cancel's socket is closed before it has been passed on.
    pub fn cancel(self: &Arc<Self>, limit: Duration) -> JoinHandle<Result<(), Failure>> {
        let key = self.clone();
        let sending = timeout(limit, async move {
            let mut wire = Wire::new(key.route.open().await?);
            frontend::cancel_request(key.process_id, key.secret, wire.output());
            while wire.wait(Until::Read).await.is_ok() {
                wire.discard_input();
            }
            Ok(())
        });
        tokio::spawn(async move { sending.await.unwrap_or(Err(Failure::TimedOut(limit))) })
    }

    /// A cancel of the connection's own. No caller waits for its result, so a failure is logged.
    pub fn send(self: &Arc<Self>) -> JoinHandle<()> {
        let sending = self.cancel(CANCEL_LIMIT);
        tokio::spawn(async {
            if let Ok(Err(error)) = sending.await {
                log!(debug, %error, "could not cancel a statement");
            }
        })
    }

    /// Cancels again and again until `ended` does. The caller limits the time.
    pub async fn cancel_until(self: &Arc<Self>, ended: impl Future<Output = ()>) {
        let cancelling = async {
            sleep(BEFORE_FIRST_CANCEL).await;
            loop {
                self.send().await.unwrap_or_default();
                sleep(BETWEEN_CANCELS).await;
            }
        };
        tokio::select! {
            biased;
            () = ended => {}
            () = cancelling => {}
        }
    }
}
