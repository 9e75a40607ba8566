//! What `make wire` shows: pgweir at work on a private server, as a proxy between them hears it.
//!
//! The words here say what the program did. What the messages are is left to the recording, so the two cannot drift
//! apart when pgweir changes what it sends.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use console::style;
use futures_util::FutureExt;
use pgweir::{Builder, Pool};
use pgweir_rig::{Postgres, Proxy};
use tokio::time::{sleep, timeout};

use super::{Message, Shape, messages, print};
use crate::wire::Target;

const STATEMENT: &str = "select $1::int4 + 1";
/// For what takes a moment, even on a busy machine.
const LIMIT: Duration = Duration::from_secs(30);

/// Prints the traffic of this SQL, or with none, that of the tour.
pub fn show(sql: Option<&str>) -> Result<()> {
    let server = Postgres::start()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let network = Proxy::start(server.address()).await?;
        network.record();
        let database = Target { address: network.address(), ..Target::of(&server) }.builder().connect_timeout(LIMIT);
        let mut tap = Tap { network, passed: 0 };
        match sql {
            Some(sql) => own_sql(&mut tap, database, sql).await,
            None => tour(&mut tap, database).await,
        }
    })
}

async fn own_sql(tap: &mut Tap, database: Builder, sql: &str) -> Result<()> {
    let mut connection = database.connect().await?;
    tap.take();
    let result = connection.simple_query(sql).await;
    let traffic = tap.take();
    section("Your SQL", "It goes as one Query message, as psql would send it.", &traffic)?;
    match result {
        // The server's own errors are in the traffic, and are no failure of this program.
        Err(error) if traffic.is_empty() => Err(error.into()),
        Err(error) if error.as_db_error().is_none() => Ok(writeln!(io::stdout(), "\npgweir's answer: {error}")?),
        _ => Ok(()),
    }
}

async fn tour(tap: &mut Tap, database: Builder) -> Result<()> {
    let pool = database.max_size(1).acquire_timeout(LIMIT).build()?;
    let mut lease = pool.acquire().await?;
    let opening = tap.take();
    let login = opening.split_inclusive(|message| message.name() == "ReadyForQuery").next().context("no login")?;
    let about = "The pool opens its first connection. On the left are the bytes, in hexadecimal, and on the right is \
                 what they say. Each ** stands for a byte of a secret.";
    section("1. A login", about, login)?;

    // Whatever the pool adds to a connection's very first statement would be in the way here.
    lease.batch_execute("select 1").await?;
    tap.take();
    lease.simple_query("select 'hi' as greeting, null as nothing").await?;
    section("2. A query", "A borrower calls simple_query, with SQL that has no parameters.", &tap.take())?;

    lease.query_one(STATEMENT, &[&41]).await?;
    let about = "It calls query_one with the value 41, and SQL that the pool has not seen before. Count how often the \
                 client waits for the server.";
    section("3. A statement with a parameter", about, &tap.take())?;

    lease.batch_execute("set role pg_monitor").await?;
    // The next borrower is already waiting, or the pool might reset the connection while it was idle.
    let mut next = Box::pin(pool.acquire());
    ensure!((&mut next).now_or_never().is_none(), "a pool of one lent two connections");
    tap.take();
    drop(lease);
    let mut lease = next.await?;
    lease.query_one(STATEMENT, &[&41]).await?;
    let about = "That borrower changes its role and releases the connection. The next calls query_one with the same \
                 SQL. Look for what the pool puts in front of it, and count the Sync messages.";
    section("4. The reset and a statement", about, &tap.take())?;

    drop_a_query(tap, &pool, lease).await?;
    let about = "The borrower gives up on a statement that would take a minute, and its lease is dropped. Look at \
                 which socket the cancel takes, and where its effect shows.";
    section("5. A dropped query and its cancel", about, &tap.take())?;
    Ok(writeln!(io::stdout(), "\nNow try your own: make wire ARGS=\"begin; select 1 / 0\"")?)
}

async fn drop_a_query(tap: &Tap, pool: &Pool, mut lease: pgweir::Lease) -> Result<()> {
    let ended = timeout(Duration::from_millis(100), lease.batch_execute("select pg_sleep(60)")).await;
    ensure!(ended.is_err(), "the slow statement ended early, with {ended:?}");
    drop(lease);
    let until_closed = async {
        while pool.status().total > 0 || tap.network.open() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(LIMIT, until_closed).await.context("the pool did not close the connection")
}

struct Tap {
    network: Proxy,
    /// How many chunks of the recording have been taken.
    passed: usize,
}

impl Tap {
    /// The messages since the last call.
    fn take(&mut self) -> Vec<Message> {
        let recording = self.network.recording();
        let passed = std::mem::replace(&mut self.passed, recording.len());
        let is_new = |message: &Message| message.chunk >= passed && message.shape != Shape::Unfinished;
        messages(&recording).into_iter().filter(is_new).collect()
    }
}

fn section(title: &str, about: &str, messages: &[Message]) -> io::Result<()> {
    let (rule, about) = ("=".repeat(title.len()), textwrap::fill(about, 100));
    writeln!(io::stdout(), "\n{}\n{rule}\n{about}\n{}", style(title).bold(), print::in_full(messages))
}
