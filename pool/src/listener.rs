//! `LISTEN` on a connection of its own, which is kept alive and replaced when it is lost.
//!
//! A task of the pool's reads the connection all the time. A listener that stopped reading would
//! keep the server from ever emptying its queue of notifications, for every other client too.

use std::sync::Arc;
use std::time::Duration;

use pgweir_engine::Place;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::pg::connect::{Dialer, Purpose};
use crate::pg::error::{LONGEST_NAME, Misuse, Problem};
use crate::{Connection, Error, ErrorKind, Notification, Pool};

const MOST_UNREAD: usize = 4_096;
/// After this much silence the link is pinged, since a dead one and a quiet one look the same.
const PING_AFTER: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const GOODBYE: Duration = Duration::from_millis(200);

/// What a [`Listener`] hears.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenEvent {
    /// A `NOTIFY` on one of its channels.
    Notification(Notification),
    /// Notifications may have been missed, because the connection was lost or 4,096 were unread. It
    /// is listening again by now, so read afresh whatever the notifications are about.
    Gap,
}

/// Receives notifications, from [`Pool::listen`]. Dropping it closes its connection.
#[derive(Debug)]
pub struct Listener(mpsc::Receiver<Result<ListenEvent, Error>>);

impl Listener {
    /// Waits for the next notification or gap.
    ///
    /// # Errors
    /// [`Closed`](ErrorKind::Closed) once the pool is closed and all that had arrived has been read.
    /// [`Connect`](ErrorKind::Connect), once for each outage, if the server refuses a new login. The
    /// listener goes on trying after that one.
    ///
    /// # Cancel safety
    /// Nothing is lost if this is dropped.
    pub async fn recv(&mut self) -> Result<ListenEvent, Error> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::new(Problem::Closed)))
    }
}

impl Pool {
    /// Listens on these channels, whose names are taken exactly as given, as `pg_notify` takes them.
    ///
    /// The listener has a connection of its own, which does not count towards `max_size`. It needs a
    /// session that lasts, so a pooler in transaction mode will not do.
    ///
    /// # Errors
    /// If a name is empty or longer than 63 bytes, the pool is closed, or the first connect or `LISTEN` fails.
    /// A limit from [`within`](Self::within) applies to those, and not to the listening that follows.
    ///
    /// # Cancel safety
    /// Dropping this closes the new connection.
    pub async fn listen(&self, channels: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Listener, Error> {
        let engine = &self.handle.engine;
        let (sender, receiver) = mpsc::channel(MOST_UNREAD);
        let sql = channels.into_iter().map(|channel| listen_sql(channel.as_ref())).collect::<Result<_, _>>()?;
        let relay = Relay { dialer: engine.connector.dialer.clone(), sql, sender };
        let closing = engine.closing.clone();
        let limit = self.time_allowed().unwrap_or(Duration::MAX);
        let late = |_| Error::new(Problem::Unanswered { limit, shortage: crate::instruments::shortage(engine) });
        let connected = timeout(limit, closing.run_until_cancelled(relay.connect())).await.map_err(late)?;
        let mut connection = connected.ok_or_else(|| Error::new(Problem::Closed))??;
        engine.spawn(Place::Background, async move {
            tokio::select! {
                () = relay.run(&mut connection) => {}
                () = relay.sender.closed() => {}
                () = closing.cancelled() => {}
            }
            timeout(GOODBYE, connection.close()).await.unwrap_or_default();
        });
        Ok(Listener(receiver))
    }
}

/// The server would cut a long name short, and two channels that start alike would then be one.
fn listen_sql(channel: &str) -> Result<String, Error> {
    if !(1..=LONGEST_NAME).contains(&channel.len()) {
        return Err(Error::new(Misuse::ChannelName(channel.len())));
    }
    Ok(format!("LISTEN {};", escape_identifier(channel)))
}

struct Relay {
    dialer: Arc<Dialer>,
    sql: String,
    sender: mpsc::Sender<Result<ListenEvent, Error>>,
}

impl Relay {
    async fn connect(&self) -> Result<Connection, Error> {
        let (mut connection, _) = self.dialer.connect(Purpose::Alone).await?;
        // Without a limit, a link that died just now would hold this up for good.
        connection.driver.timer.set_query_timeout(Some(self.dialer.context.connect_timeout));
        connection.batch_execute(&self.sql).await?;
        Ok(connection)
    }

    async fn run(&self, connection: &mut Connection) {
        let mut owes_gap = false;
        loop {
            let is_alive = tokio::select! {
                biased;
                // If the gap took the first free place, the next notification would overflow again. A
                // slow reader would then get a gap, and read everything afresh, for each one that it took.
                Ok(room) = self.sender.reserve_many(MOST_UNREAD / 2), if owes_gap => {
                    room.take(1).for_each(|place| place.send(Ok(ListenEvent::Gap)));
                    owes_gap = false;
                    true
                }
                heard = timeout(PING_AFTER, connection.notification()) => match heard {
                    // Until the gap has been reported, nothing may overtake it.
                    Ok(Ok(notification)) => {
                        owes_gap = owes_gap || self.sender.try_send(Ok(ListenEvent::Notification(notification))).is_err();
                        true
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::MissedNotifications => {
                        owes_gap = true;
                        true
                    }
                    Ok(Err(error)) => {
                        tracing::warn!(target: "pgweir", %error, "a listener lost its connection");
                        false
                    }
                    Err(_silence) => connection.ping().await.inspect_err(|_| {
                        tracing::warn!(target: "pgweir", "a listener lost its connection, which did not answer a ping");
                    }).is_ok(),
                },
            };
            if !is_alive {
                *connection = self.reconnect().await;
                owes_gap = true;
            }
        }
    }

    async fn reconnect(&self) -> Connection {
        let (mut backoff, mut reported) = (FIRST_BACKOFF, false);
        loop {
            let error = match self.connect().await {
                Ok(connection) => return connection,
                Err(error) => error,
            };
            if backoff == FIRST_BACKOFF {
                tracing::warn!(target: "pgweir", %error, "a listener could not reconnect, and will keep trying");
            }
            if error.is_permanent() && !reported {
                reported = self.sender.try_send(Err(error)).is_ok();
            }
            sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(2 * backoff);
        }
    }
}
