//! Every workload: its name, what it does, and how to run it.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::field::Field;
use super::goodput::{self, Load};
use super::race::{Drive, Record, race, tasks};
use super::reads::Passed::{Prepared, Text};
use super::{Options, calls, cycles, pgbench, reads, wide};
use crate::deadpool::Setup;

pub const THROUGH_PGBOUNCER: &str = "point-pgbouncer";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Goodput,
    Pool,
    Connection,
    /// pgweir's own calls, each beside the plain call that it wraps.
    Calls,
}

pub struct Workload {
    pub group: Group,
    pub name: &'static str,
    pub work: &'static str,
    /// pgweir's record comes first, then that of the peer which the workload is about, and then the others.
    pub run: for<'run> fn(&'run Field, &'run Options) -> LocalBoxFuture<'run, Result<Vec<Record>>>,
}

/// A row with a `Drive` is a race between contestants. One without runs itself.
macro_rules! workloads {
    ($($group:ident: $([$name:expr, $work:literal, $($how:tt)*])*)*) => {
        vec![$($(Workload { group: Group::$group, name: $name, work: $work, run: workloads!(@run $($how)*) },)*)*]
    };
    (@run |$field:ident, $options:ident| $records:expr) => {
        |$field, $options| Box::pin($records)
    };
    (@run $drive:expr, |$field:ident| $contestants:expr) => {
        |$field, options| {
            Box::pin(async move { race(&$contestants.await?, $drive, options.rounds.into(), options.turn).await })
        }
    };
}

/// A prime, so that the timed operations do not fall in step with tokio's budget.
const fn sampled(tasks: usize) -> Drive {
    Drive { tasks, timed_one_in: 61, proxied: false }
}

const FAR: Drive = Drive { proxied: true, ..tasks(64) };

pub fn all() -> Vec<Workload> {
    workloads! {
        Goodput:
        ["overload", "twice capacity, from clients who wait 1 s", |on, options| goodput::run(&on.near, Load::Overload, options)]
        ["recovery", "80% load after a burst, with retries", |on, options| goodput::run(&on.near, Load::Recovery, options)]

        Pool:
        ["cycle-1", "acquire and release, one task", sampled(1), |on| cycles::uncontended(&on.near)]
        ["cycle-64-queued", "the same, 64 tasks in a queue", sampled(64), |on| cycles::queued(&on.near)]
        ["handoff", "64 tasks, each yields before it releases", sampled(64), |on| cycles::yielding(&on.near)]
        ["point-str", "read by key, text, on defaults", tasks(64), |on| reads::as_text(&on.near)]
        ["point-str-1ms", "the same, 1 ms away", FAR, |on| reads::against(&on.far, Text, Setup::Default)]
        ["point-tls", "the same, on loopback over TLS", tasks(64), |on| reads::against(&on.secure, Text, Setup::Default)]
        [THROUGH_PGBOUNCER, "the same, through PgBouncer in transaction mode", |on, options| reads::through_pooler(on, options)]
        ["point-clean", "read by key, prepared, both resetting", tasks(64), |on| reads::against(&on.near, Prepared, Setup::Clean)]
        ["point-fast", "the same, neither resetting", tasks(64), |on| reads::prepared(&on.near, false)]
        ["point-pgbench", "the same, against pgbench", |on, options| pgbench::run(on, options)]
        ["point-default", "the same, only pgweir resetting", tasks(64), |on| reads::prepared(&on.near, true)]
        ["point-default-1ms", "the same, 1 ms away", FAR, |on| reads::against(&on.far, Prepared, Setup::Default)]
        ["rows-1000", "1,000 rows of four columns, prepared", tasks(64), |on| reads::thousand_rows(&on.near)]
        ["txn-str", "a one-statement transaction, text, 1 ms away", FAR, |on| reads::transaction(&on.far, Text)]
        ["txn", "the same, prepared", FAR, |on| reads::transaction(&on.far, Prepared)]
        ["batched", "read by key, prepared, 256 tasks, batched()", tasks(256), |on| reads::batched(&on.near)]
        ["batched-best", "the same, against pipelining clients", tasks(256), |on| reads::against_pipelining(&on.near)]

        Connection:
        ["large-parameter", "4 MiB there and back", tasks(1), |on| wide::large_parameter(&on.near)]
        ["wide-rows", "100 rows of 200 columns", tasks(1), |on| wide::wide_rows(&on.near)]
        ["stream", "a million rows, streamed", tasks(1), |on| wide::stream(&on.near)]
        ["copy-in", "COPY of 100,000 rows in", tasks(1), |on| wide::copy_in(&on.near)]
        ["copy-out", "COPY of 100,000 rows out", tasks(1), |on| wide::copy_out(&on.near)]
        ["pipeline", "1,000 reads in flight", tasks(1), |on| wide::pipeline(&on.near)]
        ["uncached", "a new text each time", tasks(1), |on| wide::uncached(&on.near)]
        ["connect-scram", "log in and run one statement", tasks(1), |on| wide::connect(&on.near)]
        ["connect-tls", "the same over verified TLS", tasks(1), |on| wide::connect(&on.secure)]

        Calls:
        ["within", "read by key through within() and labelled()", tasks(64), |on| calls::within(&on.near)]
        ["begin", "a transaction from pool.begin()", tasks(64), |on| calls::begin(&on.near)]
        ["run", "a transaction that would retry", tasks(64), |on| calls::run(&on.near)]
        ["query-as", "1,000 rows into a derived struct", tasks(64), |on| calls::query_as(&on.near)]
        ["owned-stream", "1,000 rows from pool.query_stream()", tasks(64), |on| calls::owned_stream(&on.near)]
        ["batched-text", "batched() with text, 256 tasks", tasks(256), |on| calls::batched(&on.near)]
        ["batched-alone", "the same with one task", tasks(1), |on| calls::batched(&on.near)]
        ["cycle-500", "acquire and release, 500 connections", sampled(1), |on| cycles::large_pool(&on.near)]
    }
}
