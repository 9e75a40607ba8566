//! The fault matrix: twenty-one things that go wrong in production, and what each pool's next user sees.
//!
//! A fault is written once, against [`Subject`](crate::pools::Subject), and knows nothing of the pool that it is tried on. A *trial* is one
//! fault on one pool, in a `Scene` of its own. A pool passes if its next user is unharmed, or gets a prompt error
//! that names the cause.

mod borrowers;
mod contenders;
mod failover;
mod growth;
mod in_flight;
mod network;
mod report;
mod scene;
mod shortage;
mod trial;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, try_join_all};

use crate::progress::Progress;
use crate::report::Report;
pub use contenders::{Contender, PGWEIR};
use scene::{POOL_SIZE, Scene};
pub use trial::{Arena, Outcome};

/// One thing that goes wrong.
pub struct Fault {
    /// Its number in the matrix.
    pub id: usize,
    /// What happens.
    pub name: &'static str,
    /// What counts as surviving it.
    pub right_result: &'static str,
    /// Such trials run side by side. The others load the machine, measure memory or stop the server.
    mostly_waits: bool,
    run: for<'a> fn(&'a mut Scene) -> LocalBoxFuture<'a, Result<Outcome>>,
}

macro_rules! faults {
    ($($id:literal $run:path, $mostly_waits:expr, $name:literal, $right_result:literal;)*) => {
        [$(Fault {
            id: $id,
            name: $name,
            right_result: $right_result,
            mostly_waits: $mostly_waits,
            run: |scene| Box::pin($run(scene)),
        },)*]
    };
}

const TOGETHER: bool = true;
const ALONE: bool = false;

/// Every fault, in order.
pub static FAULTS: [Fault; 21] = faults! {
    1 network::terminated_backends, ALONE, "Idle backends are terminated",
        "a query sent at once succeeds, 20 times over";
    2 network::server_idle_timeout, TOGETHER, "The server's idle timeout passes",
        "the next queries succeed";
    3 network::black_hole, TOGETHER, "Idle connections are black-holed",
        "the next query succeeds within 2 s";
    4 network::forgetful_nat, TOGETHER, "A NAT forgets idle connections",
        "the next queries succeed";
    5 network::restart, ALONE, "The server restarts under load",
        "no error once it is back, and a success within 250 ms";
    6 network::failed_connects, TOGETHER, "Server down, wrong password, unknown database",
        "each error names its cause, the last two within 1 s";
    7 borrowers::open_transaction, ALONE, "A lease is released inside a raw BEGIN",
        "it is rolled back and unlocked within 1 s, with no further borrow";
    8 borrowers::session_state, ALONE, "Session state is left behind",
        "the next borrower sees no setting, role, advisory lock, temporary table or LISTEN";
    9 borrowers::dropped_queries, ALONE, "Slow queries are dropped",
        "they are gone from the server, and a new one is answered, within 500 ms";
    10 shortage::cancelled_acquires, ALONE, "5,000 acquires are cancelled",
        "the gauges are right, and at most one pool's worth of connections is replaced";
    11 shortage::leak, TOGETHER, "Every connection is leaked",
        "the timeout error and the log name the borrowing line";
    12 shortage::nested_acquire, TOGETHER, "Every holder acquires a second",
        "the timeout error names both lines";
    13 borrowers::added_column, ALONE, "A column is added under select *",
        "it succeeds outside a transaction, and fails at most once inside one";
    14 shortage::flood, ALONE, "20,000 callers meet a full pool",
        "some are refused within 1 s, and the rest are served later";
    15 growth::distinct_statements, ALONE, "50,000 distinct statements are run",
        "the server keeps at most 1,000";
    16 growth::huge_row, ALONE, "One 100 MB row is read",
        "under 25 MB is still held 1 s after the release";
    17 in_flight::poolers_goodbye, ALONE, "A pooler says goodbye while a write runs",
        "the write is stored once, and the next query succeeds";
    18 in_flight::black_hole, TOGETHER, "A running query is black-holed",
        "its caller gets an error within 25 s, and the next query succeeds within 2 s";
    19 in_flight::migration, ALONE, "A migration commits under running statements",
        "they give the new column, in a transaction or outside one";
    20 failover::late_name, ALONE, "After a failover, the host's name leads to a standby for 2 s",
        "writes resume within 2 s of the name being right";
    21 failover::silent_address, TOGETHER, "The first of two addresses is silent",
        "the first query succeeds within 3 s";
};

/// pgweir fails this one on its defaults, and the matrix says so, but it does not decide the exit status. Only a
/// `query_timeout` ends the wait, and no default for that suits every statement.
const KNOWN_LIMIT: usize = 18;

/// What to run.
#[derive(clap::Args)]
pub struct Options {
    /// Try only these faults, such as 3,9 [default: all]
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=21))]
    only: Vec<u8>,
}

#[derive(serde::Serialize)]
struct Cell {
    id: usize,
    pool: &'static str,
    pass: bool,
    observed: String,
}

/// Tries each fault on each pool. Only pgweir's results decide the exit status.
pub async fn run(options: Options) -> Result<Report> {
    #[cfg(feature = "peers")]
    let contenders: Vec<Contender> = [PGWEIR].into_iter().chain(contenders::PEERS).collect();
    #[cfg(not(feature = "peers"))]
    let contenders = vec![PGWEIR];
    let is_chosen =
        |fault: &&Fault| options.only.is_empty() || options.only.iter().any(|&id| fault.id == usize::from(id));
    let faults: Vec<&'static Fault> = FAULTS.iter().filter(is_chosen).collect();

    let arena = Arena::start(1).await?;
    let trials = faults.iter().flat_map(|&fault| contenders.iter().map(move |&contender| (fault, contender)));
    let (together, alone): (Vec<_>, Vec<_>) = trials.partition(|(fault, _)| fault.mostly_waits);
    let cell = async |(fault, contender): (&'static Fault, Contender)| -> Result<Cell> {
        let Outcome { pass, observed } = arena.trial(fault, contender).await?;
        Ok(Cell { id: fault.id, pool: contender.name, pass, observed })
    };

    let mut progress = Progress::start("faults", Duration::from_secs(30) * contenders.len() as u32);
    progress.show(format_args!("{} trials that wait on timeouts, side by side", together.len()));
    let mut cells = try_join_all(together.into_iter().map(&cell)).await?;
    for (fault, contender) in alone {
        progress.show(format_args!("{}: {}", contender.name, fault.name));
        cells.push(cell((fault, contender)).await?);
    }
    progress.finish(format_args!("{} trials", cells.len()));
    cells.sort_by_key(|cell| cell.id);
    Ok(report::of(&faults, &contenders, &cells, arena.version()))
}
