//! The acquire benchmark, timed as `make compare` times it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use pgweir_bench::harness::race::{Contestant, Drive, median, race};
use pgweir_bench::progress::Progress;
use pgweir_bench::report::units::{number, time};
use pgweir_bench::report::{Report, Table};
use serde_json::json;

use crate::session::HasSession;
use crate::wire::Target;
use crate::{Config, Error, Lends, Subject};

const POOL_SIZE: usize = 5;
const ROUNDS: usize = 5;

/// What a task does while it holds the lease.
#[derive(Clone, Copy)]
pub enum Work {
    Nothing,
    Yield,
    Query,
}

const WORKLOADS: [(&str, usize, Work); 3] = [
    ("acquire and release, one task", 1, Work::Nothing),
    ("hand-off, 64 tasks", 64, Work::Yield),
    ("a query, 64 tasks", 64, Work::Query),
];

pub type NewContestant = fn(&'static str, Config, Work) -> Contestant;

pub fn contestant<P: Lends>(name: &'static str, config: Config, work: Work) -> Contestant {
    let pool = Arc::new(P::new(config));
    let contestant = Contestant::new(name, pool.clone(), move |pool, mut meter| async move {
        while let Some(key) = meter.next() {
            let mut lease = black_box(pool.acquire().await?);
            match work {
                Work::Nothing => {}
                Work::Yield => tokio::task::yield_now().await,
                Work::Query => lease.session_mut().execute("select $1::int4", &key).await.map_err(Error::Database)?,
            }
        }
        Ok(())
    });
    // Any connect or ping that the other pool's turn has made necessary is done off the clock.
    contestant.warmed_by(move || {
        let pool = pool.clone();
        async move { Ok(try_join_all((0..POOL_SIZE).map(|_| pool.acquire())).await.map(drop)?) }
    })
}

pub async fn report(
    name: &'static str,
    subject: Subject,
    target: &Target,
    turn: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut table = Table::new(["Work", "Pool", "Per second", "p50", "p99"]);
    let (progress, mut summary) = (Progress::start("speed", Duration::ZERO), Vec::new());
    for (title, tasks, work) in WORKLOADS {
        let enter = |(name, subject): (_, Subject)| {
            (subject.new_contestant)(name, subject.config(target.clone(), POOL_SIZE), work)
        };
        let contestants = [(name, subject), ("pgweir", Subject::PGWEIR)].map(enter);
        for record in race(&contestants, Drive { tasks, timed_one_in: 61, proxied: false }, ROUNDS, turn).await? {
            let (rate, [p50, p99]) = (median(&record.per_second), [0.5, 0.99].map(|share| time(record.latency(share))));
            table.row([title, record.name, &number(rate), &p50, &p99]);
            summary.push(json!({ "work": title, "pool": record.name, "per_s": rate }));
        }
    }
    progress.finish("done");
    report.heading("Speed");
    report.text(format!("Pools of {POOL_SIZE} take turns of {}. This is the median of {ROUNDS} rounds.", time(turn)));
    if cfg!(debug_assertions) {
        report.text("This build is not optimised, which costs each pool a different amount. To compare them, add PROFILE=release.");
    }
    report.table(table).summary("speed", summary);
    Ok(())
}
