//! Times each adapter beside the same library on deadpool: `cargo bench -p pgweir-timing`
//!
//! One task borrows a connection, does the work and gives it back, again and again, on a private server. The
//! pools take turns in short rounds, so that a busy moment falls on all of them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use diesel::prelude::*;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};
use example::{Order, Status, orders};
use futures_util::TryStreamExt;
use pgweir::Pool;
use pgweir_rig::Postgres;

#[allow(dead_code)]
#[path = "../../shop/examples/diesel.rs"]
mod example;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(200);
const LARGE: i64 = 100_000;

#[derive(Clone, Copy)]
enum Work {
    Key,
    KeyWithComposite,
    Rows(i64),
    RowsWithComposite(i64),
    Transaction,
}

/// Each with its name, and the number of rows that it must read or write.
const WORKS: [(&str, Work, usize); 7] = [
    ("A read by key", Work::Key, 1),
    ("The same with a composite, an enum and an array", Work::KeyWithComposite, 1),
    ("10 rows with an enum", Work::Rows(10), 10),
    ("The same with a composite", Work::RowsWithComposite(10), 10),
    ("100,000 rows with an enum, streamed", Work::Rows(LARGE), LARGE as usize),
    ("The same with a composite", Work::RowsWithComposite(LARGE), LARGE as usize),
    ("A transaction of two updates", Work::Transaction, 2),
];

/// The two generated crates have the same source, and so the same names.
macro_rules! with_clorinde {
    ($generated:ident, $get:expr, $work:expr) => {{
        use $generated::{queries::orders, types::Status};
        let mut client = $get.await?;
        match $work {
            Work::Key => orders::customer().bind(&client, &7).opt().await?.iter().len(),
            Work::KeyWithComposite => orders::by_id().bind(&client, &7).opt().await?.iter().len(),
            Work::Rows(last) => count(orders::summaries().bind(&client, &last).iter().await?).await?,
            Work::RowsWithComposite(last) => count(orders::up_to().bind(&client, &last).iter().await?).await?,
            Work::Transaction => {
                let transaction = client.transaction().await?;
                let first = orders::set_status().bind(&transaction, &Status::paid, &(LARGE + 1)).await?;
                let second = orders::set_status().bind(&transaction, &Status::open, &(LARGE + 1)).await?;
                transaction.commit().await?;
                (first + second) as usize
            }
        }
    }};
}

async fn with_diesel(connection: &mut impl AsyncConnection<Backend = diesel::pg::Pg>, work: Work) -> Result<usize> {
    Ok(match work {
        Work::Key => {
            orders::table.find(7).select(orders::customer).get_result::<String>(connection).await.map(|_| 1)?
        }
        Work::KeyWithComposite => orders::table.find(7).get_result::<Order>(connection).await.map(|_| 1)?,
        Work::Rows(last) => {
            let query = orders::table.filter(orders::id.le(last)).order(orders::id);
            let query = query.select((orders::id, orders::customer, orders::status));
            count(query.load_stream::<(i64, String, Status)>(connection).await?).await?
        }
        Work::RowsWithComposite(last) => {
            let query = orders::table.filter(orders::id.le(last)).order(orders::id);
            count(query.load_stream::<Order>(connection).await?).await?
        }
        Work::Transaction => {
            let set = |status| diesel::update(orders::table.find(LARGE + 1)).set(orders::status.eq(status));
            let both = connection.transaction(async |connection| {
                anyhow::Ok(set(Status::Paid).execute(connection).await? + set(Status::Open).execute(connection).await?)
            });
            both.await?
        }
    })
}

async fn count<S: TryStreamExt>(rows: S) -> Result<usize, S::Error> {
    rows.try_fold(0, async |count, _| Ok(count + 1)).await
}

/// `call` takes the number of a pool: deadpool, pgweir, or pgweir without its reset.
async fn compare(library: &str, call: impl AsyncFn(usize, Work) -> Result<usize>) -> Result<()> {
    for (name, work, rows) in WORKS {
        let mut micros = [const { Vec::new() }; 3];
        // The first round only warms up.
        for round in 0..=ROUNDS {
            for pool in (0..3).map(|turn| (turn + round) % 3) {
                let (start, mut calls) = (Instant::now(), 0.0);
                while start.elapsed() < ROUND {
                    ensure!(call(pool, work).await? == rows, "{name} gave the wrong number of rows");
                    calls += 1.0;
                }
                micros[pool].extend((round > 0).then(|| start.elapsed().as_secs_f64() * 1e6 / calls));
            }
        }
        let [deadpool, pgweir, no_reset] = micros.map(|mut rounds| {
            rounds.sort_by(f64::total_cmp);
            rounds[ROUNDS / 2]
        });
        let cell = |time: f64| format!("{time:.0} ({:.2})", time / deadpool);
        println!("| {library} | {name} | {deadpool:.0} | {} | {} |", cell(pgweir), cell(no_reset));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let server = Postgres::builder().setting("autovacuum", "off").start()?;
    let url = server.url();
    let builder = || Pool::builder(&url).ignore_environment();
    let mut admin = builder().connect().await?;
    admin.batch_execute(include_str!("../../shop/schema.sql")).await?;
    let fill = "insert into orders (customer, ship_to, items) \
        select 'customer ' || n, ('Oslo', n)::address, '{tea,rice}' from generate_series(0, $1::int8) n";
    admin.execute(fill, &[&LARGE]).await?;
    admin.batch_execute("vacuum analyze").await?;

    let ours = [builder().build()?, builder().reset_session(false).build()?];
    let manager = deadpool_postgres::Manager::new(url.parse()?, tokio_postgres::NoTls);
    let for_clorinde = deadpool_postgres::Pool::builder(manager).build()?;
    let for_diesel = deadpool::Pool::builder(AsyncDieselConnectionManager::<AsyncPgConnection>::new(&url)).build()?;

    println!("PostgreSQL {}. Microseconds a call, and that over deadpool's: medians of {ROUNDS}.\n", server.version());
    println!("| Library | Work | deadpool | pgweir | pgweir with no reset |\n|---|---|--:|--:|--:|");
    compare("clorinde", async |pool, work| {
        Ok(match pool {
            0 => with_clorinde!(shop_queries_on_deadpool, for_clorinde.get(), work),
            _ => with_clorinde!(shop_queries, pgweir_clorinde::PoolExt::get(&ours[pool - 1]), work),
        })
    })
    .await?;
    compare("diesel-async", async |pool, work| match pool {
        0 => with_diesel(&mut *for_diesel.get().await?, work).await,
        _ => with_diesel(&mut pgweir_diesel::PoolExt::get(&ours[pool - 1]).await?, work).await,
    })
    .await
}
