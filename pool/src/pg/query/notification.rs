//! Receiving what `NOTIFY` sends.

use postgres_protocol::message::backend::NotificationResponseBody;

use crate::error::Error;
use crate::pg::Connection;
use crate::pg::receive::Progress;
use crate::pg::wire::Until;
use crate::pg::wire::frame::Violation;

/// A message on a channel that the session listens to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    process_id: i32,
    channel: String,
    payload: String,
}

impl Notification {
    pub(crate) fn parse(body: &NotificationResponseBody) -> Result<Self, Violation> {
        Ok(Self { process_id: body.process_id(), channel: body.channel()?.into(), payload: body.message()?.into() })
    }

    /// The backend that sent it.
    pub fn process_id(&self) -> i32 {
        self.process_id
    }

    /// The channel's name.
    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// The text that came with it.
    pub fn payload(&self) -> &str {
        &self.payload
    }
}

impl Connection {
    /// Waits for the next notification. Those that arrive during other calls are kept for this one.
    ///
    /// A release ends the `LISTEN`, so a listener should [`detach`](crate::Lease::detach) first.
    ///
    /// # Cancel safety
    /// No notification is lost if this is dropped.
    pub async fn notification(&mut self) -> Result<Notification, Error> {
        loop {
            if let Some(notification) = self.session.notifications.pop_front() {
                return Ok(notification);
            }
            self.settle().await?;
            let progress = match self.read_frame() {
                Ok(Progress::NeedsBytes) if self.session.notifications.is_empty() => {
                    self.wire.wait(Until::Read).await.map_err(Into::into)
                }
                other => other.map(drop),
            };
            self.check_alive()?;
            progress.map_err(|loss| self.lose(loss))?;
        }
    }
}
