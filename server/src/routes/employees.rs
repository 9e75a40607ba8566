//! A connection held across other work, and its fix. The two handlers differ by one line.

use std::time::Duration;

use pgweir::{Error, Lease, Pool, Row};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

/// The bug. The query takes a millisecond, but the lease lives until the function returns.
pub(super) async fn holding(pool: &Pool, count: u32, ms: u32) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    let rows = read(&mut lease, count).await?;
    Ok(decorate(rows, ms).await)
}

/// The fix. The rows own their data, so the connection can go back first.
pub(super) async fn releasing(pool: &Pool, count: u32, ms: u32) -> Result<Value, Error> {
    let mut lease = pool.acquire().await?;
    let rows = read(&mut lease, count).await?;
    drop(lease);
    Ok(decorate(rows, ms).await)
}

/// The rows are generated, so that the server can be pointed at any database and leave no table in it.
async fn read(lease: &mut Lease, count: u32) -> Result<Vec<Row>, Error> {
    lease.label("GET /employees");
    lease.query("select id, 'Employee ' || id as name from generate_series(1, $1::int8) id", &[&i64::from(count)]).await
}

/// Stands for one call to a slow service for each row.
async fn decorate(rows: Vec<Row>, ms: u32) -> Value {
    let (mut employees, mut answered) = (Vec::new(), Instant::now());
    for row in rows {
        // Separate sleeps would each be rounded up by the timer.
        answered += Duration::from_millis(ms.into());
        sleep_until(answered).await;
        let (id, name): (i64, &str) = (row.get("id"), row.get("name"));
        employees.push(json!({ "id": id, "name": name, "badge": format!("B-{id:04}") }));
    }
    employees.into()
}
