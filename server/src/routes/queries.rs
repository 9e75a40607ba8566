//! Handlers with no bug in them. Enough calls of the slow one starve the pool all the same.

use pgweir::{Error, Pool};
use serde_json::{Value, json};

pub(super) async fn fast(pool: &Pool) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    lease.label("GET /fast");
    let now: String = lease.query_one("select now()::text", &[]).await?.get(0);
    Ok(json!({ "now": now }))
}

pub(super) async fn slow(pool: &Pool, ms: u32, label: Option<String>) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    lease.label(label.as_deref().unwrap_or("GET /slow"));
    lease.execute("select pg_sleep($1)", &[&(f64::from(ms) / 1e3)]).await?;
    Ok(json!({ "slept_ms": ms }))
}

pub(super) async fn work(pool: &Pool, statements: &[String]) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    lease.label("GET /work");
    for statement in statements {
        lease.batch_execute(statement).await?;
    }
    Ok(json!({ "statements": statements.len() }))
}
