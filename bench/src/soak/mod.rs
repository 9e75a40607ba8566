//! The soak: mixed work under random cancellation, terminated backends, frozen sockets and restarts, followed by
//! an audit of what the callers were told against what the database holds.

mod audit;
mod chaos;
mod failover;
mod journal;
mod news;
mod tally;
mod watch;
mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use pgweir::{Connection, Pool};
use pgweir_chart::{Colour, Figure, Panel, Row, Series};
use pgweir_rig::{PgBouncer, Postgres, Proxy};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::report::units::{number, time};
use crate::report::{Report, Table, Verdict};
use audit::Audit;
use chaos::{Chaos, Strike};
use journal::Journal;
use tally::Tally;
use watch::Sample;
use work::Worker;

const POOL_SIZE: usize = 8;
const WORKERS: i32 = 32;
const APPLICATION: &str = "soak";
/// Short enough that statements behind a frozen socket run into it.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);
/// A shorter run is all warm-up, and says nothing of whether memory is flat.
const SHORTEST_FOR_MEMORY: Duration = Duration::from_secs(60);
const MEMORY_TOLERANCE_MEGABYTES: f64 = 2.0;

/// How long, and with which random choices.
#[derive(clap::Args)]
pub struct Options {
    /// How long to run, such as 30s or 1h. From 10s, for each kind of fault to have its turn, to 6h
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// Seeds the work and the faults. Thread timing still differs from run to run
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Go through a PgBouncer in transaction mode, which is killed and drained in place of the server
    #[arg(long)]
    pub pgbouncer: bool,
    /// In place of the other faults, promote a standby again and again, with a listener
    #[arg(long, conflicts_with = "pgbouncer")]
    pub failover: bool,
}

/// Runs the soak on a private server.
pub async fn run(Options { duration, seed, pgbouncer: is_pooled, failover }: Options) -> Result<Report> {
    ensure!((10..=6 * 3600).contains(&duration.as_secs()), "--duration must be between 10s and 6h");
    // A small WAL keeps each recovery from a crash short.
    // A server that logs durations can meet a cancel after it has committed.
    let server = Postgres::builder().setting("max_wal_size", "64MB").setting("log_min_duration_statement", "1ms");
    let postgres = spawn_blocking(|| server.start()).await??;
    postgres.psql(work::SCHEMA)?;
    if failover {
        return failover::run(postgres, duration, fastrand::Rng::with_seed(seed)).await;
    }
    let postgres = Arc::new(postgres);
    let server = postgres.clone();
    let pgbouncer = spawn_blocking(move || is_pooled.then(|| PgBouncer::start(&server, &[]))).await?.transpose()?;
    let proxy = Proxy::start(pgbouncer.as_ref().map_or(postgres.address(), |pooler| pooler.address())).await?;
    let pool = pool(&postgres, &proxy)?;

    let mut random = fastrand::Rng::with_seed(seed);
    let stop = CancellationToken::new();
    let litter = if is_pooled { work::TRANSACTION_LITTER } else { work::SESSION_LITTER };
    let workers = start_workers(&pool, litter, &mut random, &stop)?;
    let chaos = Chaos::new(postgres.clone(), pgbouncer, proxy);
    let faults = async {
        let strikes = chaos.run(Instant::now() + duration, random).await;
        stop.cancel();
        strikes
    };
    let (strikes, samples) = tokio::try_join!(faults, watch::watch(&postgres, &pool, &chaos, duration, &stop))?;
    let (tallies, journals): (Vec<_>, Vec<_>) = workers.join_all().await.into_iter().collect::<Result<_, _>>()?;

    let mut observer = observer(&postgres).await?;
    // How many backends a pooler keeps is its own affair, so behind one the pool answers only for its sockets.
    let recovery = match is_pooled {
        true => recover(&pool, "PgBouncer", async || Ok(chaos.sockets())).await?,
        false => recover(&pool, "the server", async || Ok(watch::backends(&mut observer).await?.len())).await?,
    };
    let audit = Audit::take(&mut observer, journals).await?;

    let mut report = Report::new("Soak: mixed work under random faults");
    let total = Tally::sum(&tallies);
    describe(&mut report, &total, chaos.kinds(), &strikes, &samples)?;
    report.text(format!(
        "{WORKERS} tasks shared a pool of {POOL_SIZE} for {}, on PostgreSQL {}, with seed {seed}. \
         The pool had its default settings, and a query_timeout of {}.",
        humantime::format_duration(duration),
        postgres.version(),
        time(QUERY_TIMEOUT),
    ));
    if is_pooled {
        let (major, minor) = PgBouncer::version()?;
        report.text(format!(
            "It went through PgBouncer {major}.{minor} in transaction mode. So borrowers left behind only what a \
             transaction holds, and the backends, which are PgBouncer's, are not held to max_size."
        ));
    }
    report.heading("Writes").table(audit.table()).heading("Checks");
    audit.check(&mut report);
    total.check(&mut report);
    report.check(
        "No write is refused as read-only",
        total.refused_writes == 0,
        format!("{} were", total.refused_writes),
    );
    if !is_pooled {
        check_backends(&mut report, &samples);
    }
    check_memory(&mut report, &samples, duration);
    report.check("The pool recovers in full", recovery.0, recovery.1);
    let struck_by_all = chaos.kinds().iter().all(|kind| strikes.contains(kind)) && total.dropped > 0;
    let verdict = if struck_by_all { Verdict::Pass } else { Verdict::Inconclusive };
    report.check("Every kind of fault happened", verdict, format!("{} faults", strikes.len()));
    Ok(report)
}

fn pool(postgres: &Postgres, proxy: &Proxy) -> Result<Pool, pgweir::Error> {
    let pool = Pool::builder(postgres.url_via(proxy.address())).ignore_environment().max_size(POOL_SIZE);
    pool.setting("application_name", APPLICATION).query_timeout(QUERY_TIMEOUT).build()
}

fn start_workers(
    pool: &Pool,
    litter: &'static str,
    random: &mut fastrand::Rng,
    stop: &CancellationToken,
) -> Result<JoinSet<std::io::Result<(Tally, Journal)>>> {
    (0..WORKERS)
        .map(|worker| Ok(Worker::new(Journal::new(worker)?, pool.clone(), litter, random.fork()).run(stop.clone())))
        .collect()
}

async fn observer(postgres: &Postgres) -> Result<Connection, pgweir::Error> {
    Pool::builder(postgres.url()).ignore_environment().connect().await
}

/// With the faults over, the whole pool must be there to borrow, and its gauges must agree with the number of
/// connections that its `peer` has from it.
async fn recover(
    pool: &Pool,
    peer: &str,
    mut connections: impl AsyncFnMut() -> Result<usize>,
) -> Result<(bool, String)> {
    let leases = match try_join_all((0..POOL_SIZE).map(|_| pool.acquire())).await {
        Ok(leases) => leases,
        Err(error) => return Ok((false, error.to_string())),
    };
    for mut lease in leases {
        if let Err(error) = lease.execute("select 1", &[]).await {
            return Ok((false, error.to_string()));
        }
    }
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let (status, connections) = (pool.status(), connections().await?);
        let agrees = (status.idle, status.total, status.waiting, connections) == (POOL_SIZE, POOL_SIZE, 0, POOL_SIZE);
        if agrees || Instant::now() > deadline {
            return Ok((agrees, format!("{status}; {connections} on {peer}")));
        }
        sleep(Duration::from_millis(20)).await;
    }
}

fn describe(
    report: &mut Report,
    total: &Tally,
    kinds: &[Strike],
    strikes: &[Strike],
    samples: &[Sample],
) -> Result<()> {
    let mut events = Table::new(["event", "count"]);
    events.row(["operations", &number(total.operations as f64)]);
    events.row(["operations dropped part-way", &number(total.dropped as f64)]);
    for &kind in kinds {
        events.row([kind.to_string(), strikes.iter().filter(|&&strike| strike == kind).count().to_string()]);
    }
    for (kind, &count) in &total.errors {
        events.row([format!("errors of kind {kind}"), number(count as f64)]);
    }

    let line = |name, colour, value: fn(&Sample) -> f64| {
        Series::steps(name, colour, samples.iter().map(|sample| (sample.second as f64, value(sample))))
    };
    let row = |unit, series: Vec<Series>| Row::new("seconds", unit, [Panel::new("", series)]);
    let backends = vec![
        line("most backends", Colour::Grey, |sample| sample.backends as f64),
        line("most, less those stranded", Colour::Blue, |sample| sample.unexcused as f64),
    ];
    let figure = Figure::new("The soak, second by second")
        .row(row("acquires/s", vec![line("acquires", Colour::Green, |sample| sample.acquired as f64)]))
        .row(row("backends", backends).counts())
        .row(row("MB", vec![line("resident memory", Colour::Purple, |sample| sample.megabytes)]));
    report.finding(
        format!(
            "Callers ran {} operations through {} injected faults, and saw {} errors.",
            number(total.operations as f64),
            strikes.len(),
            number(total.errors.values().sum::<u64>() as f64),
        ),
        "A fault explains every one of those errors, and the audit found no write lost or doubled and no borrower \
         who saw another's state.",
    );
    let caption = "Each dip in acquires is a fault. A stranded backend is one that the pool has given up, but that \
                   the server keeps because the network to it is frozen.";
    report.chart("soak", caption, &figure)?.heading("What happened").table(events).csv("seconds.csv", samples)?;
    report.summary("operations", total.operations).summary("errors", &total.errors);
    Ok(())
}

fn check_backends(report: &mut Report, samples: &[Sample]) {
    let most = |value: fn(&Sample) -> usize| samples.iter().map(value).max().unwrap_or(0);
    let (unexcused, looks) =
        (most(|sample| sample.unexcused), samples.iter().map(|sample| sample.looks).sum::<usize>());
    let observed = format!(
        "at most {unexcused}, or {} with the stranded, in {} looks",
        most(|sample| sample.backends),
        number(looks as f64)
    );
    report.check(
        "Backends stay within max_size, apart from the stranded",
        (1..=POOL_SIZE).contains(&unexcused),
        observed,
    );
}

fn check_memory(report: &mut Report, samples: &[Sample], duration: Duration) {
    let median_of_quarter = |quarter: usize| {
        let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
        let mut megabytes: Vec<f64> = part.iter().map(|sample| sample.megabytes).collect();
        megabytes.sort_by(f64::total_cmp);
        megabytes.get(megabytes.len() / 2).copied().unwrap_or(f64::NAN)
    };
    let (early, late) = (median_of_quarter(1), median_of_quarter(3));
    let is_flat = late - early <= MEMORY_TOLERANCE_MEGABYTES;
    let verdict = if duration < SHORTEST_FOR_MEMORY { Verdict::Inconclusive } else { is_flat.into() };
    report.check("Memory is flat", verdict, format!("{early:.1} MB in the second quarter, {late:.1} MB in the last"));
}
