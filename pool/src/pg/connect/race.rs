//! Chooses among the addresses of a connection string.
//!
//! They are tried in order, as libpq tries them. But a host that has lost power sends no refusal, and to wait out
//! `connect_timeout` for it would use up the caller's time. So each address has a *head start*, after which the
//! next is dialled beside it, and the first to answer wins. Browsers do the same, as Happy Eyeballs (RFC 8305).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use super::Dialer;
use super::attempt::{Attempt, LoggedIn};
use crate::pg::config::Target;
use crate::pg::error::connect::ConnectError;
use crate::pg::wire::dial::Peer;

/// A place that has used up its head start is tried last for this long, so that only one connect pays for it.
const SHUNNED_FOR: Duration = Duration::from_secs(40);
/// While only silent addresses are left, the names are looked up and the others are tried again this often. A
/// standby may have been promoted meanwhile, and this connect holds one of the pool's permits.
const START_OVER_AFTER: Duration = Duration::from_millis(400);

/// A host, by its position in the connection string, and one of its addresses once its name has been looked up.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub host: usize,
    peer: Option<Peer>,
}

enum Answer {
    Addresses(Vec<Peer>),
    Session(Box<LoggedIn>),
}

pub(super) struct Race<'dialer> {
    dialer: &'dialer Arc<Dialer>,
    /// Each with whether errors need its address to tell it from the host's others.
    untried: VecDeque<(Place, bool)>,
    /// The addresses that have won, and whose sessions then could not be set up.
    spent: Vec<Place>,
    pub error: ConnectError,
}

impl<'dialer> Race<'dialer> {
    pub fn new(dialer: &'dialer Arc<Dialer>) -> Self {
        Self { dialer, untried: VecDeque::new(), spent: Vec::new(), error: ConnectError::default() }
    }

    fn try_next(&mut self, mut places: Vec<Place>, in_flight: &[Place]) {
        if self.dialer.config.shuffle_hosts {
            fastrand::shuffle(&mut places);
        }
        let are_several = places.len() > 1;
        places.retain(|place| !in_flight.contains(place) && !self.spent.contains(place));
        places.into_iter().rev().for_each(|place| self.untried.push_front((place, are_several)));
    }

    /// The best session at an address that has not won before. Without one, `error` says what happened at each.
    pub async fn next_winner(&mut self) -> Option<(Place, LoggedIn)> {
        self.untried.clear();
        self.run().await.inspect(|(place, _)| self.spent.push(place.clone()))
    }

    async fn run(&mut self) -> Option<(Place, LoggedIn)> {
        let (dialer, mut running, mut in_flight, started) =
            (self.dialer, FuturesUnordered::new(), Vec::new(), Instant::now());
        let hosts = || (0..dialer.config.hosts.len()).map(|host| Place { host, peer: None }).collect();
        // Under `prefer-standby`, a primary is kept while the other places have their turn.
        let (mut second_best, mut head_start) = (None, dialer.head_start);
        self.try_next(hosts(), &in_flight);
        loop {
            let is_shunned = |place: &Place| {
                let mut silent = dialer.silent.lock();
                silent.retain(|(_, since)| since.elapsed() < SHUNNED_FOR);
                silent.iter().any(|(other, _)| other == place)
            };
            let first_choice = self.untried.iter().position(|(place, _)| !is_shunned(place));
            let next = self.untried.remove(first_choice.unwrap_or(0));
            running.extend(next.clone().map(|(place, is_one_of_several)| ask(dialer, place, is_one_of_several)));
            in_flight.extend(next.clone().map(|(place, _)| place));
            let patience = match first_choice {
                Some(_) => head_start,
                None if next.is_some() || second_best.is_some() => Duration::ZERO,
                None if self.error.permanent || started.elapsed() >= dialer.context.connect_timeout => Duration::MAX,
                None => START_OVER_AFTER,
            };
            let (place, answer) = match timeout(patience, running.next()).await {
                Ok(Some(answered)) => answered,
                Ok(None) => return second_best,
                Err(_) if next.is_none() && second_best.is_some() => return second_best,
                Err(_) if next.is_none() => {
                    self.try_next(hosts(), &in_flight);
                    continue;
                }
                Err(_) => {
                    // Halving keeps the sum under two head starts, however many places are silent.
                    head_start -= patience / 2;
                    let silent = next.filter(|_| first_choice.is_some()).map(|(place, _)| (place, Instant::now()));
                    dialer.silent.lock().extend(silent);
                    continue;
                }
            };
            in_flight.retain(|other| *other != place);
            if answer.is_ok() {
                dialer.silent.lock().retain(|(other, _)| *other != place);
            }
            match answer {
                Ok(Answer::Addresses(peers)) if !self.error.permanent => {
                    self.try_next(
                        peers.into_iter().map(|peer| Place { peer: Some(peer), ..place }).collect(),
                        &in_flight,
                    );
                }
                Ok(Answer::Addresses(_)) => {}
                Ok(Answer::Session(session))
                    if dialer.config.target == Target::PreferStandby && !session.mode.standby =>
                {
                    second_best = second_best.or(Some((place, *session))).filter(|_| !self.error.permanent);
                }
                Ok(Answer::Session(session)) => return Some((place, *session)),
                Err(error) => self.error.append(error),
            }
            // As in libpq, no other host is tried once a server has turned the login down.
            if self.error.permanent {
                self.untried.clear();
                second_best = None;
            }
        }
    }
}

async fn ask(dialer: &Arc<Dialer>, place: Place, is_one_of_several: bool) -> (Place, Result<Answer, ConnectError>) {
    let host = &dialer.config.hosts[place.host];
    let answer = if let Some(peer) = &place.peer {
        let name = if is_one_of_several { format!("{host} at {peer}") } else { host.to_string() };
        let attempt = Attempt { dialer, host, peer, encrypted: false };
        attempt.run(name).await.map(|session| Answer::Session(Box::new(session)))
    } else {
        let peers = dialer.limited(Peer::resolve(host, dialer.context.options.resolver.as_ref())).await;
        peers.map(Answer::Addresses).map_err(|failure| ConnectError::single(host, failure))
    };
    (place, answer)
}
