//! A server in this process on a shared database, and a bare HTTP client.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::Parser;
use pgweir_rig::Postgres;
use pgweir_server::{Addresses, Gauges, Server, Settings};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start().unwrap());
pub const ANY_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];

/// Serves until the test's runtime ends.
pub async fn serve(flags: &[&str]) -> Addresses {
    serve_on(&POSTGRES.url(), flags).await
}

pub async fn serve_on(url: &str, flags: &[&str]) -> Addresses {
    let settings = Settings::parse_from([&["pgweir-server"], &ANY_PORTS[..], flags].concat());
    let server = Server::start(pgweir::Pool::builder(url).ignore_environment(), settings).await.unwrap();
    let addresses = server.addresses();
    tokio::spawn(server.run_until(std::future::pending()));
    addresses
}

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub async fn read(mut socket: TcpStream) -> Self {
        let mut text = String::new();
        socket.read_to_string(&mut text).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }
}

/// Sends a request such as `GET /ping`. Dropping the socket hangs up.
pub async fn send(address: SocketAddr, request: &str) -> TcpStream {
    send_with(address, request, "host: test").await
}

pub async fn send_with(address: SocketAddr, request: &str, headers: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    socket
}

pub async fn get(address: SocketAddr, path: &str) -> Response {
    Response::read(send(address, &format!("GET {path}")).await).await
}

/// Waits until the gauges look like this, and returns them.
pub async fn gauges_when(server: Addresses, holds: impl Fn(&Gauges) -> bool) -> Gauges {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        let gauges = serde_json::from_str(&get(server.admin, "/gauges").await.body).unwrap();
        if holds(&gauges) {
            return gauges;
        }
        assert!(Instant::now() < deadline, "the gauges stayed at {gauges:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub const MARKUP_LABEL: &str = "<img src=x id=injected>";
const MARKUP_SQL: &str = r#"select pg_sleep(60) as "</td><script>document.title=1</script><i id=injected>""#;

/// A server whose two connections and three workers are all taken, by requests with markup in them. It
/// stays so until the sockets are dropped.
pub async fn starved(flags: &[&str]) -> (Addresses, Vec<TcpStream>) {
    let own_flags = ["--pool", "2", "--workers", "3", "--acquire-timeout", "off", "--statement", MARKUP_SQL];
    let server = serve(&[&own_flags, flags].concat()).await;
    let slow = pgweir_server::Route::Slow { ms: 60_000, label: Some(MARKUP_LABEL.into()) };
    let mut clients = vec![send(server.public, &format!("GET {slow}")).await, send(server.public, "GET /work").await];
    let in_sql =
        |gauges: &Gauges| gauges.active == 2 && gauges.hold_in_sql_ms > 10.0 * gauges.hold_outside_sql_ms + 500.0;
    gauges_when(server, in_sql).await;
    clients.extend([send(server.public, "GET /fast").await, send(server.public, "GET /fast").await]);
    gauges_when(server, |gauges| {
        gauges.workers_queued == 1 && gauges.waiting == 1 && gauges.cause.as_deref() != Some("healthy")
    })
    .await;
    (server, clients)
}
