//! Why the pool is empty. [`roles`] sorts the holders, [`verdict`] weighs them, and [`message`] puts it in words.
//! This file gathers the evidence.

mod cause;
mod message;
mod roles;
mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::Location;
use std::time::Duration;

pub use cause::Cause;
pub(crate) use message::Shortage;
use pgweir_engine::Status;
use roles::Role;
pub(super) use roles::{inner_waits, roles};
pub(super) use verdict::{Samples, callers_give_up};

use super::Instruments;
use super::holder::{Activity, Origin};
use super::snapshot::{LeaseView, Snapshot};

/// A cause with its evidence. `Display` gives the cause, the line to look at and then the evidence, in one line.
///
/// The evidence is measured. The cause is an inference from it, and can be wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The likeliest cause.
    pub cause: Cause,
    /// A second cause that holds at the same time, such as an old leak in an overloaded pool.
    pub also: Option<Cause>,
    /// The gauges at the time.
    pub status: Status,
    /// The lines that the leases in question came from, the chief suspect first, with all that each holds.
    pub origins: Vec<(Origin, usize)>,
    /// The same by line alone, without the labels.
    pub sites: Vec<(&'static Location<'static>, usize)>,
    /// The statement that most of the suspect holders are running, with its literals masked, and how many are.
    pub statement: Option<(String, usize)>,
    /// For a nested acquire, a line at which the holders are waiting.
    pub waiting_at: Option<&'static Location<'static>>,
    /// The age of the oldest lease.
    pub oldest: Duration,
    /// How many holders are running SQL.
    pub running_sql: usize,
    /// How many have run none for suspiciously long.
    pub overdue: usize,
    /// Where the one that has been quiet for longest came from.
    pub most_overdue: Option<Origin>,
    /// How many are idle in a transaction.
    pub idle_in_transaction: usize,
    /// The one that has been so for longest, and for how long.
    pub idlest_transaction: Option<(Origin, Duration)>,
    /// The share of recent hold time that was spent waiting on the server, from 0 to 1. Lost leases are left out.
    pub sql_share: f64,
    /// The share of it in which a holder had its connection or its reply, and its task was not run. That is not
    /// part of `sql_share`.
    pub unscheduled_share: f64,
    /// The number of statements that recent leases ran, on average.
    pub statements_per_lease: f64,
    /// The time that an empty request takes, as of the holders' last pings.
    pub round_trip: Option<Duration>,
    /// How long ago a lease last came back, if any has.
    pub since_last_return: Option<Duration>,
    /// How many leases are marked as held on purpose.
    pub long_lived: usize,
    /// The age of the oldest connect in flight.
    pub connect_time: Option<Duration>,
    /// How many callers gave up waiting in the last few seconds.
    pub gave_up: u64,
    /// How many leases ended in that time with their statement cancelled or still running.
    pub cut_short: u64,
}

impl Diagnosis {
    /// Whether this is either of its causes.
    pub fn has(&self, cause: Cause) -> bool {
        self.cause == cause || self.also == Some(cause)
    }
}

pub(super) fn examine(snapshot: &Snapshot, settings: &Instruments, mut samples: Samples, is_refusal: bool) -> Shortage {
    let (Snapshot { now, status, recent, leases, .. }, roles) = (snapshot, roles(snapshot, settings));
    samples.add(snapshot, &roles);
    let (cause, also) = verdict::verdict(snapshot, &roles, &samples, is_refusal);
    let those = |keep: &dyn Fn(&LeaseView, Role) -> bool| -> Vec<_> {
        let mut kept: Vec<_> =
            leases.iter().zip(&roles).filter(|(lease, role)| keep(lease, **role)).map(|it| it.0).collect();
        kept.sort_by_key(|lease| Reverse(lease.quiet_for()));
        kept
    };
    let mut suspects = those(&|_, role| {
        use {Cause as C, Role as R};
        matches!(
            (cause, role),
            (C::Leak, R::Lost)
                | (C::Stuck, R::Stuck)
                | (C::NestedAcquire, R::Nested(_))
                | (C::Unknown, R::Doubtful)
                | (C::Overload, R::InSql)
                | (C::HeldAcrossWork, R::OtherWork)
        )
    });
    if suspects.is_empty() {
        suspects = those(&|_, _| true);
    }
    let overdue = those(&|lease, role| role == Role::Lost || lease.is_overdue);
    let transactions = those(&|lease, _| lease.activity() == Activity::IdleInTransaction);
    let running = suspects.iter().filter(|lease| lease.busy_since.is_some());
    let statements = most_first(running.filter_map(|lease| lease.monitor.statement()));
    let held = (samples.in_sql + samples.other_work + samples.nested + samples.unscheduled).max(f64::EPSILON);
    let (count, statements_run) = match recent.sums.returned {
        0 => (leases.len() as u64, leases.iter().map(|lease| lease.statements).sum()),
        returned => (returned, recent.sums.statements),
    };
    let diagnosis = Diagnosis {
        cause,
        also,
        status: *status,
        origins: held_by(&suspects, leases, |lease| lease.origin.clone()),
        sites: held_by(&suspects, leases, |lease| lease.origin.site),
        statement: statements.into_iter().next().filter(|_| matches!(cause, Cause::Overload | Cause::Stuck)),
        waiting_at: samples.waiting_at.filter(|_| [Some(cause), also].contains(&Some(Cause::NestedAcquire))),
        oldest: leases.iter().map(LeaseView::age).max().unwrap_or_default().duration(),
        running_sql: those(&|_, role| matches!(role, Role::InSql | Role::Stuck)).len(),
        overdue: overdue.len(),
        most_overdue: overdue.first().map(|lease| lease.origin.clone()),
        idle_in_transaction: transactions.len(),
        idlest_transaction: transactions.first().map(|lease| (lease.origin.clone(), lease.quiet_for().duration())),
        sql_share: samples.in_sql / held,
        unscheduled_share: samples.unscheduled / held,
        statements_per_lease: statements_run as f64 / count.max(1) as f64,
        round_trip: leases.iter().map(|lease| lease.monitor.round_trip()).min(),
        since_last_return: recent.last_return.map(|moment| (*now - moment).duration()),
        long_lived: those(&|lease, _| lease.is_long_lived).len(),
        connect_time: (status.connecting > 0).then(|| snapshot.longest_connect.duration()),
        gave_up: recent.sums.gave_up,
        cut_short: recent.sums.cut_short,
    };
    Shortage { diagnosis, connect_error: snapshot.connect_error.clone() }
}

/// The keys of the suspects, the commonest first, each with its number among all the leases.
fn held_by<K: Ord>(suspects: &[&LeaseView], all: &[LeaseView], key: impl Fn(&LeaseView) -> K) -> Vec<(K, usize)> {
    let totals: BTreeMap<_, _> = most_first(all.iter().map(&key)).into_iter().collect();
    let keys = most_first(suspects.iter().map(|lease| key(lease))).into_iter();
    keys.map(|(key, _)| (totals[&key], key)).map(|(total, key)| (key, total)).collect()
}

fn most_first<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<(K, usize)> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
