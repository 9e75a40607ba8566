//! A transaction left open across other work, and its fix. The two handlers differ in the order of two lines.

use std::time::Duration;

use pgweir::{Error, Pool, Transaction};
use serde_json::{Value, json};

/// The bug. It takes only one connection, but it keeps its locks, and whoever waits for them takes the rest.
pub(super) async fn committing_last(pool: &Pool, statements: &[String], ms: u32) -> Result<Value, Error> {
    let transaction = record(pool, statements).await?;
    let receipt = send_receipt(ms).await;
    transaction.commit().await?;
    Ok(receipt)
}

/// The fix. The commit frees the locks and the connection before the slow call.
pub(super) async fn committing_first(pool: &Pool, statements: &[String], ms: u32) -> Result<Value, Error> {
    let transaction = record(pool, statements).await?;
    transaction.commit().await?;
    Ok(send_receipt(ms).await)
}

/// The advisory lock stands for a row that every checkout changes, so that the server needs no table of its own.
async fn record(pool: &Pool, statements: &[String]) -> Result<Transaction<'static>, Error> {
    let mut transaction = pool.labelled("GET /checkout").begin().await?;
    transaction.execute("select pg_advisory_xact_lock(hashtext('pgweir checkout'))", &[]).await?;
    for statement in statements {
        transaction.batch_execute(statement).await?;
    }
    Ok(transaction)
}

/// Stands for a call to a slow service.
async fn send_receipt(ms: u32) -> Value {
    tokio::time::sleep(Duration::from_millis(ms.into())).await;
    json!({ "receipt": "sent" })
}
