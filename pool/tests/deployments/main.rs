//! The pool against servers as people deploy them: any connection string, TLS, each way of logging in, poolers,
//! and more than one host.

mod authentication;
mod failover;
mod fields;
mod held_messages;
mod names;
#[cfg(all(feature = "tls", feature = "external-tools"))]
mod openssl;
mod oracle;
mod outages;
#[cfg(feature = "external-tools")]
mod pgbouncer;
#[cfg(feature = "external-tools")]
mod poolers;
mod roles;
#[cfg(feature = "serde")]
mod serde_settings;
mod slow_transfers;
mod stalls;
mod standbys;
mod strings;
#[cfg(feature = "tls")]
mod tls;

use std::time::{Duration, Instant};

use pgweir::{Builder, Client, Pool};

/// Long enough that only a hang reaches it, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(20);

fn builder(url: &str) -> Builder {
    Pool::builder(url).ignore_environment()
}

/// Waits for something that must happen, far longer than it should take, so that a busy machine fails no test.
async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn text_of(mut client: impl Client, sql: &str) -> String {
    client.query_one(sql, &[]).await.unwrap().get(0)
}

/// The port of the server that answers the pool's next query.
async fn port_of(pool: &Pool) -> u16 {
    let port: i32 = pool.query_one("select inet_server_port()", &[]).await.unwrap().get(0);
    port.try_into().unwrap()
}
