//! Every workload: its name, what it does, and how to run it.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::field::Field;
use super::goodput::{self, Load};
use super::race::{Drive, Record, race, tasks};
use super::reads::Passed::{Prepared, Text};
use super::{Options, calls, cycles, pgbench, reads, wide};
use crate::pools::deadpool::Setup;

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
        ["overload", "Twice capacity, from clients who wait 1 s", |on, options| goodput::run(&on.near, Load::Overload, options)]
        ["recovery", "80% load after a burst, with retries", |on, options| goodput::run(&on.near, Load::Recovery, options)]
        ["isolation", "A quick route beside a slow flood", |on, options| goodput::isolation(&on.near, options)]

        Pool:
        ["cycle-1", "Borrow and return, one task", sampled(1), |on| cycles::uncontended(&on.near)]
        ["cycle-64-queued", "Borrow and return, 64 tasks", sampled(64), |on| cycles::queued(&on.near)]
        ["handoff", "Borrow, yield and return, 64 tasks", sampled(64), |on| cycles::yielding(&on.near)]
        ["point-str", "Read a row, as text", tasks(64), |on| reads::as_text(&on.near)]
        ["point-str-1ms", "Read a row, as text, 1 ms away", FAR, |on| reads::against(&on.far, Text, Setup::Default)]
        ["point-tls", "Read a row, as text, over TLS", tasks(64), |on| reads::against(&on.secure, Text, Setup::Default)]
        [THROUGH_PGBOUNCER, "Read a row, as text, through PgBouncer", |on, options| reads::through_pooler(on, options)]
        ["point-clean", "Read a row, prepared, both resetting", tasks(64), |on| reads::against(&on.near, Prepared, Setup::Clean)]
        ["point-fast", "Read a row, prepared, neither resetting", tasks(64), |on| reads::prepared(&on.near, false)]
        ["point-pgbench", "Read a row, prepared, beside pgbench", |on, options| pgbench::run(on, options)]
        ["point-default", "Read a row, prepared", tasks(64), |on| reads::prepared(&on.near, true)]
        ["point-default-1ms", "Read a row, prepared, 1 ms away", FAR, |on| reads::against(&on.far, Prepared, Setup::Default)]
        ["rows-1000", "Read 1,000 rows, prepared", tasks(64), |on| reads::thousand_rows(&on.near)]
        ["function", "Call a PL/pgSQL function, as text", tasks(64), |on| reads::function(&on.near)]
        ["write-str", "Insert a row, as text", tasks(64), |on| reads::lone_insert(&on.near)]
        ["txn-str", "A transaction, as text, 1 ms away", FAR, |on| reads::transaction(&on.far, Text)]
        ["txn", "A transaction, prepared, 1 ms away", FAR, |on| reads::transaction(&on.far, Prepared)]
        ["batched", "Read a row, batched, 256 tasks", tasks(256), |on| reads::batched(&on.near)]
        ["batched-best", "Batched reads, beside pipelining clients", tasks(256), |on| reads::against_pipelining(&on.near)]

        Connection:
        ["large-parameter", "4 MiB there and back", tasks(1), |on| wide::large_parameter(&on.near)]
        ["wide-rows", "100 rows of 200 columns", tasks(1), |on| wide::wide_rows(&on.near)]
        ["stream", "A million rows, streamed", tasks(1), |on| wide::stream(&on.near)]
        ["copy-in", "COPY of 100,000 rows in", tasks(1), |on| wide::copy_in(&on.near)]
        ["copy-out", "COPY of 100,000 rows out", tasks(1), |on| wide::copy_out(&on.near)]
        ["pipeline", "1,000 reads in flight", tasks(1), |on| wide::pipeline(&on.near)]
        ["uncached", "A new text each time", tasks(1), |on| wide::uncached(&on.near)]
        ["connect-scram", "Log in and run one statement", tasks(1), |on| wide::connect(&on.near)]
        ["connect-tls", "Log in and run one, over TLS", tasks(1), |on| wide::connect(&on.secure)]

        Calls:
        ["within", "Read a row through within() and labelled()", tasks(64), |on| calls::within(&on.near)]
        ["begin", "A transaction from pool.begin()", tasks(64), |on| calls::begin(&on.near)]
        ["run", "A transaction that would retry", tasks(64), |on| calls::run(&on.near)]
        ["query-as", "1,000 rows into a derived struct", tasks(64), |on| calls::query_as(&on.near)]
        ["owned-stream", "1,000 rows from pool.query_stream()", tasks(64), |on| calls::owned_stream(&on.near)]
        ["batched-text", "batched() with text, 256 tasks", tasks(256), |on| calls::batched(&on.near)]
        ["batched-alone", "batched() with text, one task", tasks(1), |on| calls::batched(&on.near)]
        ["until", "Read a row through until() and limited()", tasks(64), |on| calls::until(&on.near)]
        ["many-lines", "Borrow, yield and return: 10,000 tasks on 1,000 labels", sampled(10_000), |on| cycles::many_lines(&on.near)]
        ["cycle-500", "Borrow and return, 500 connections", sampled(1), |on| cycles::large_pool(&on.near)]
    }
}
