//! A nested acquire, and its fix.

use std::time::Duration;

use pgweir::{Error, Lease, Pool};
use serde_json::{Value, json};

/// The bug. It works until as many requests overlap as the pool has connections. Then each holds one
/// and waits for another, and only a timeout frees any of them.
pub(super) async fn nested(pool: &Pool, ms: u32) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    let price = price(&mut lease, ms).await?;
    let mut second = pool.acquire().await?;
    record(&mut second, price).await
}

/// The fix. The inner step is given the connection that the request already has.
pub(super) async fn sharing(pool: &Pool, ms: u32) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    let price = price(&mut lease, ms).await?;
    record(&mut lease, price).await
}

async fn price(lease: &mut Lease, ms: u32) -> Result<i32, Error> {
    lease.label("GET /order");
    let seconds = Duration::from_millis(ms.into()).as_secs_f64();
    Ok(lease.query_one("select 42 as price from pg_sleep($1)", &[&seconds]).await?.get(0))
}

async fn record(lease: &mut Lease, price: i32) -> Result<Value, Error> {
    let receipt: String = lease.query_one("select 'paid ' || $1::int4", &[&price]).await?.get(0);
    Ok(json!({ "receipt": receipt }))
}
