//! Every workload, with its peer and the ratio that pgweir aims at.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::field::Field;
use super::pooled::Start::{Idle, Warm};
use super::race::{Contestant, Drive};
use super::{pooled, wide};

pub struct Workload {
    pub name: &'static str,
    pub work: &'static str,
    pub drive: Drive,
    /// The least throughput ratio against the peer.
    pub target: f64,
    /// pgweir comes first. The peer is the fastest of the next `rivals`, and the rest are only shown.
    pub rivals: usize,
    pub also: Option<Also>,
    pub contestants: for<'field> fn(&'field Field) -> LocalBoxFuture<'field, Result<Vec<Contestant>>>,
}

/// A second target.
#[derive(Clone, Copy)]
pub enum Also {
    NoWorseP99,
    HalfTheCpu,
}

macro_rules! workload {
    ($name:literal, $work:literal, $drive:expr, $target:literal, |$field:ident| $contestants:expr) => {
        Workload {
            name: $name,
            work: $work,
            drive: $drive,
            target: $target,
            rivals: 1,
            also: None,
            contestants: |$field| Box::pin($contestants),
        }
    };
}

const fn tasks(tasks: usize) -> Drive {
    Drive { tasks, timed_one_in: 1, proxied: false }
}

/// A prime, so that the timed operations do not fall in step with tokio's budget.
const fn sampled(tasks: usize) -> Drive {
    Drive { tasks, timed_one_in: 61, proxied: false }
}

const FAR: Drive = Drive { proxied: true, ..tasks(64) };

#[rustfmt::skip]
pub fn all() -> Vec<Workload> {
    vec![
        workload!("cycle-1", "acquire and release, one task", sampled(1), 3.0, |on| pooled::cycle::<false>(&on.near, Warm)),
        workload!("cycle-64", "the same, 64 tasks", sampled(64), 2.5, |on| pooled::cycle::<false>(&on.near, Warm)),
        workload!("cycle-64-queued", "the same, once a queue has formed", sampled(64), 1.0, |on| pooled::cycle::<false>(&on.near, Idle)),
        Workload { also: Some(Also::NoWorseP99),
            ..workload!("handoff", "64 tasks, a yield while holding", sampled(64), 1.7, |on| pooled::cycle::<true>(&on.near, Warm)) },
        workload!("point-str", "read by key, all on defaults, SQL as a string", tasks(64), 2.0, |on| pooled::point_as_string(&on.near)),
        workload!("point-clean", "read by key, both resetting the session", tasks(64), 2.0, |on| pooled::point_against_clean(&on.near)),
        workload!("point-fast", "read by key, neither resetting", tasks(64), 1.1, |on| pooled::point(&on.near, false)),
        workload!("point-default", "read by key, only pgweir resetting", tasks(64), 0.85, |on| pooled::point(&on.near, true)),
        workload!("point-default-1ms", "the same, 1 ms away", FAR, 0.97, |on| pooled::point(&on.far, true)),
        Workload { also: Some(Also::HalfTheCpu),
            ..workload!("rows-1000", "1,000 rows of four columns", tasks(64), 1.4, |on| pooled::thousand_rows(&on.near)) },
        workload!("txn", "a one-statement transaction, 1 ms away", FAR, 1.4, |on| pooled::transaction(&on.far)),
        workload!("batched", "read by key, 256 tasks, pool.batched()", tasks(256), 3.5, |on| pooled::batched(&on.near)),
        Workload { rivals: 2,
            ..workload!("batched-best", "the same, against pipelining", tasks(256), 1.5, |on| pooled::batched_against_pipelining(&on.near)) },
        workload!("batched-alone", "pool.batched() with one task", tasks(1), 1.0, |on| pooled::batched_alone(&on.near)),
        workload!("cycle-500", "acquire and release, 500 connections", sampled(1), 0.9, |on| pooled::large_pool(&on.near)),
        workload!("large-parameter", "4 MiB there and back", tasks(1), 1.0, |on| wide::large_parameter(&on.near)),
        workload!("wide-rows", "100 rows of 200 columns", tasks(1), 1.0, |on| wide::wide_rows(&on.near)),
        workload!("stream", "a million rows, streamed", tasks(1), 1.0, |on| wide::stream(&on.near)),
        workload!("copy-in", "COPY of 100,000 rows in", tasks(1), 1.0, |on| wide::copy_in(&on.near)),
        workload!("copy-out", "COPY of 100,000 rows out", tasks(1), 1.0, |on| wide::copy_out(&on.near)),
        workload!("pipeline", "1,000 reads in flight", tasks(1), 1.0, |on| wide::pipeline(&on.near)),
        workload!("uncached", "a new statement each time", tasks(1), 1.0, |on| wide::uncached(&on.near)),
        workload!("connect-scram", "log in and run one statement", tasks(1), 1.0, |on| wide::connect(on, false)),
        workload!("connect-tls", "the same over verified TLS", tasks(1), 1.0, |on| wide::connect(on, true)),
    ]
}
