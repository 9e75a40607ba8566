//! `LISTEN` on a connection of its own, which is kept alive and replaced when it is lost or the pool has moved.
//!
//! A task of the pool's reads the connection all the time. A listener that stopped reading would
//! keep the server from ever emptying its queue of notifications, for every other client too.

use std::sync::Arc;
use std::time::Duration;

use pgweir_engine::Place;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::pg::connect::{Dialer, Purpose};
use crate::pg::driver::Peer;
use crate::pg::error::{LONGEST_NAME, Misuse, Problem};
use crate::pg::log::log;
use crate::pg::reuse::survey::{ServerId, ServerMode};
use crate::{Connection, Error, Notification, Pool};

const MOST_UNREAD: usize = 4_096;
/// While that many are unread, the rest wait on the server. They are dropped if the reader takes none for the
/// first of these times, or has not caught up after the second.
const READER_GRACE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// How often the link is pinged, since a dead one and a quiet one look the same. A test notification gets as long.
const CHECK_EVERY: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const GOODBYE: Duration = Duration::from_millis(200);

/// To the server, a session that only listens is idle. Before version 14 it has no such setting.
const STAY_CONNECTED: &str = "\
    SELECT pg_catalog.set_config('idle_session_timeout', '0', false) \
    WHERE pg_catalog.current_setting('idle_session_timeout', true) <> '0'";

/// What a [`Listener`] hears.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenEvent {
    /// A `NOTIFY` on one of its channels.
    Notification(Notification),
    /// Notifications may have been missed, because the connection was lost, the server changed or the
    /// reader fell behind. It is listening again by now, so read afresh whatever the notifications are about.
    Gap,
}

/// Receives notifications, from [`Pool::listen`]. Dropping it closes its connection.
#[derive(Debug)]
pub struct Listener(mpsc::Receiver<Result<ListenEvent, Error>>);

impl Listener {
    /// Waits for the next notification or gap.
    ///
    /// # Errors
    /// [`Closed`](crate::ErrorKind::Closed) once the pool is closed and all that had arrived has been read.
    /// [`Connect`](crate::ErrorKind::Connect), once for each outage, if the server refuses a new login. The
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
    /// session that lasts, so a pooler in transaction mode will not do. It sends itself a notification first, to
    /// prove that one can reach it.
    ///
    /// # Errors
    /// If a name is empty or longer than 63 bytes, the pool is closed, or the first connect, `LISTEN` or that proof fails.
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
        let limit = self.time_allowed(Instant::now()).unwrap_or(Duration::MAX);
        let late = |_| Error::new(Problem::Unanswered { limit, shortage: crate::instruments::shortage(engine) });
        let connected = timeout(limit, closing.run_until_cancelled(relay.connect())).await.map_err(late)?;
        let mut link = connected.ok_or_else(|| Error::new(Problem::Closed))??;
        engine.spawn(Place::Background, async move {
            tokio::select! {
                () = relay.run(&mut link) => {}
                () = relay.sender.closed() => {}
                () = closing.cancelled() => {}
            }
            timeout(GOODBYE, link.connection.close()).await.unwrap_or_default();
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

struct Link {
    connection: Connection,
    server: Option<ServerId>,
}

impl Relay {
    async fn connect(&self) -> Result<Link, Error> {
        let (mut connection, survey) = self.dialer.connect(Purpose::Alone).await?;
        // Without a limit, a link that died just now would hold this up for good.
        connection.driver.timer.set_query_timeout(Some(self.dialer.context.connect_timeout));
        connection.driver.session.keeps_all_notifications = true;
        let test = format!("pgweir_test_{:x}", fastrand::u64(..));
        connection.batch_execute(&format!("LISTEN {test}")).await?;
        // A pooler in transaction mode passes on a client's own notification, and no other.
        let mut other = match survey.peer {
            Peer::Pooler => Some(self.dialer.connect(Purpose::Investigation).await?.0),
            Peer::Backend => None,
        };
        let notifier = other.as_mut().unwrap_or(&mut connection);
        notifier.driver.timer.set_query_timeout(Some(self.dialer.context.connect_timeout));
        notifier.batch_execute(&format!("NOTIFY {test}")).await?;
        timeout(CHECK_EVERY, connection.notification()).await.map_err(|_| Error::new(Misuse::Deaf))??;
        connection.batch_execute(&format!("{STAY_CONNECTED}; UNLISTEN {test}; {}", self.sql)).await?;
        Ok(Link { connection, server: survey.server.clone() })
    }

    async fn run(&self, link: &mut Link) {
        let (mut owes_gap, mut took_writes) = (false, false);
        let (mut next_check, mut caught_up) = (Instant::now() + CHECK_EVERY, Instant::now());
        loop {
            took_writes |= !link.connection.reuse.mode.read_only;
            let successor = tokio::select! {
                biased;
                // If the gap took the first free place, the next notification would overflow again. A
                // slow reader would then get a gap, and read everything afresh, for each one that it took.
                Ok(room) = self.sender.reserve_many(MOST_UNREAD / 2), if owes_gap => {
                    room.take(1).for_each(|place| place.send(Ok(ListenEvent::Gap)));
                    owes_gap = false;
                    continue;
                }
                heard = link.connection.notification() => match heard {
                    Ok(notification) => {
                        // Until the gap has been reported, nothing may overtake it.
                        owes_gap = owes_gap || !self.deliver(notification, &mut caught_up).await;
                        continue;
                    }
                    Err(error) => Err(error),
                },
                () = sleep_until(next_check) => self.check(link, took_writes).await,
            };
            owes_gap |= !matches!(successor, Ok(None));
            match successor {
                Ok(None) => {}
                Ok(Some(successor)) => *link = successor,
                Err(error) => {
                    log!(warn, %error, "a listener lost its connection");
                    *link = self.reconnect().await;
                }
            }
            next_check = Instant::now() + CHECK_EVERY;
        }
    }

    /// False if the reader is too far behind.
    async fn deliver(&self, notification: Notification, caught_up: &mut Instant) -> bool {
        if self.sender.capacity() > MOST_UNREAD / 2 {
            *caught_up = Instant::now();
        }
        let Err(TrySendError::Full(event)) = self.sender.try_send(Ok(ListenEvent::Notification(notification))) else {
            return true;
        };
        let deadline = (Instant::now() + READER_GRACE.0).min(*caught_up + READER_GRACE.1);
        timeout_at(deadline, self.sender.send(event)).await.is_ok()
    }

    /// Pings. If the pool has gone to another server, or this one has stopped taking writes, then
    /// notifications are being sent elsewhere. So it looks for where, and returns a link to a better server.
    async fn check(&self, link: &mut Link, took_writes: bool) -> Result<Option<Link>, Error> {
        link.connection.ping().await?;
        let is_read_only = ServerMode::at_start(&mut link.connection.driver).await?.read_only;
        if *self.dialer.latest_primary.lock() == link.server && !(is_read_only && took_writes) {
            return Ok(None);
        }
        let found = self.connect().await;
        let found = found.inspect_err(|error| log!(debug, %error, "a listener could not move"));
        Ok(found.ok().filter(|new| new.server != link.server && (is_read_only || !new.connection.reuse.mode.read_only)))
    }

    async fn reconnect(&self) -> Link {
        let (mut backoff, mut reported) = (FIRST_BACKOFF, false);
        loop {
            let error = match self.connect().await {
                Ok(link) => return link,
                Err(error) => error,
            };
            if backoff == FIRST_BACKOFF {
                log!(warn, %error, "a listener could not reconnect, and will keep trying");
            }
            if error.is_permanent() && !reported {
                reported = self.sender.try_send(Err(error)).is_ok();
            }
            sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(2 * backoff);
        }
    }
}
