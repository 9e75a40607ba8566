//! A server that stops while leases are out.

use std::time::Duration;

use pgweir::{Cause, Lease};
use pgweir_rig::Postgres;
use tokio::time::timeout;

use crate::{PATIENCE, builder};

/// A first statement that finds its session gone waits for a new one. That wait is part of the statement.
#[tokio::test]
async fn a_first_statement_that_finds_the_server_gone_ends_by_its_query_timeout_and_says_why() {
    let postgres = Postgres::start().unwrap();
    let pool = builder(&postgres.url()).max_size(2).acquire_timeout(PATIENCE);
    let pool = pool.query_timeout(Duration::from_millis(300)).build().unwrap();
    let (mut first, mut second) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    postgres.stop().unwrap();

    let run = async |lease: &mut Lease| lease.execute("select 1", &[]).await.unwrap_err();
    let both = timeout(PATIENCE / 8, async { tokio::join!(run(&mut first), run(&mut second)) });
    let errors = both.await.unwrap_or_else(|_| panic!("still waiting; the diagnosis is {}", pool.diagnose()));
    for error in [errors.0, errors.1] {
        let cause = error.diagnosis().map_or_else(|| pool.diagnose().cause, |diagnosis| diagnosis.cause);
        assert!(cause == Cause::Unreachable && error.to_string().contains("refused"), "{cause:?}: {error}");
    }
}
