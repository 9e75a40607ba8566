//! The live page over HTTP: who may press what, and what it then says.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::Parser;
use pgweir_bench::live::Live;
use pgweir_rig::{Postgres, Proxy};
use pgweir_server::{Addresses, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start().unwrap());
const OWN_PAGE: &str = "host: localhost:8081\r\norigin: http://localhost:8081";

/// Serves until the test's runtime ends.
pub async fn serve(flags: &[&str]) -> Addresses {
    serve_on(&POSTGRES.url(), flags, std::future::pending()).await
}

pub async fn serve_on(url: &str, flags: &[&str], stop: impl Future<Output = ()> + Send + 'static) -> Addresses {
    let any_ports = ["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    let settings = Settings::parse_from(any_ports.iter().chain(flags));
    let live = Live::start(pgweir::Pool::builder(url).ignore_environment(), settings, &[]).await.unwrap();
    let addresses = live.addresses();
    tokio::spawn(live.run_until(stop));
    addresses
}

/// Sends a request such as `GET /ping`. Dropping the socket hangs up.
pub async fn send(address: SocketAddr, request: &str, headers: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    socket
}

/// The whole response.
async fn ask(address: SocketAddr, request: &str, headers: &str) -> String {
    let mut response = String::new();
    send(address, request, headers).await.read_to_string(&mut response).await.unwrap();
    response
}

async fn press(server: Addresses, control: &str) -> String {
    ask(server.admin, &format!("POST /controls/{control}"), OWN_PAGE).await
}

async fn page_when(server: Addresses, holds: impl Fn(&str) -> bool) -> String {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let page = ask(server.admin, "GET /", OWN_PAGE).await;
        if holds(&page) {
            return page;
        }
        assert!(Instant::now() < deadline, "the page stayed at {page}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn lit(page: &str) -> usize {
    page.matches(r#"aria-pressed="true""#).count()
}

fn says(page: &str, cause: &str) -> bool {
    page.split(r#"id="cause""#).nth(1).unwrap().split("</span>").next().unwrap().ends_with(cause)
}

#[tokio::test]
async fn only_the_page_itself_may_press_a_control() {
    let server = serve(&[]).await;
    for headers in [
        "host: localhost:8081",
        "host: localhost:8081\r\norigin: null",
        "host: localhost:8081\r\norigin: http://localhost:8080",
        "host: rebound.example:8081\r\norigin: http://rebound.example:8081",
        "host: localhost.example\r\norigin: http://localhost.example",
    ] {
        for control in ["leak?to=on", "pool?to=3"] {
            let response = ask(server.admin, &format!("POST /controls/{control}"), headers).await;
            assert!(response.starts_with("HTTP/1.1 403"), "{headers}: {response}");
        }
    }
    assert!(ask(server.admin, "GET /controls/leak?to=on", OWN_PAGE).await.starts_with("HTTP/1.1 404"));
    assert!(press(server, "leek?to=on").await.starts_with("HTTP/1.1 404"));
    let page = page_when(server, |_| true).await;
    assert!(lit(&page) == 0 && page.contains("--pool 10") && page.contains("frame-ancestors 'none'"));
    ask(server.admin, "POST /controls/pool?to=3", "host: [::1]:8081\r\norigin: http://[::1]:8081").await;
    page_when(server, |page| page.contains("--pool 3") && page.contains(".max_size(3)")).await;
}

#[tokio::test]
async fn a_value_out_of_range_is_refused_with_the_range_and_changes_nothing() {
    let server = serve(&["--pool", "25", "--min-idle", "2"]).await;
    for (control, values, complaint) in [
        ("pool", &["0", "21", "-1", "1e1", "", "99999999999999999999"][..], "Pool size must be 1 to 20"),
        ("workers", &["0", "201"], "Workers must be 1 to 200"),
        ("acquire-timeout", &["5", "0s", "61s", "soon"], "Acquire timeout must be 10ms to 60s, or off"),
        ("reclaim-after", &["1ms"], "Reclaim after must be 10ms to 60s, or off"),
        ("slow-limit", &["0", "21"], "must be 1 to 20, or off"),
        ("queue-order", &["lifo"], "must be adaptive or fifo"),
        ("fix-job", &["maybe"], "must be on or off"),
        ("leak", &[""], "must be on or off"),
    ] {
        for value in values {
            let response = press(server, &format!("{control}?to={value}")).await;
            assert!(response.starts_with("HTTP/1.1 400") && response.contains(complaint), "{value}: {response}");
        }
    }
    page_when(server, |page| page.contains("--pool 25") && page.contains("--acquire-timeout 5s")).await;
    for control in ["pool?to=1", "pool?to=25", "acquire-timeout?to=%20250%20MS"] {
        assert!(press(server, control).await.starts_with("HTTP/1.1 200"), "{control}");
    }
    page_when(server, |page| page.contains("--min-idle 2") && page.contains("from_millis(250)")).await;
}

#[tokio::test]
async fn a_fault_stops_alone_and_its_leak_stays_until_the_pool_is_restarted() {
    let server = serve(&["--pool", "2"]).await;
    press(server, "light?to=on").await;
    press(server, "leak?to=on").await;
    page_when(server, |page| lit(page) == 2 && says(page, "leak")).await;
    press(server, "leak?to=off").await;
    page_when(server, |page| lit(page) == 1 && says(page, "leak")).await;

    press(server, "hide-names?to=on").await;
    let page = page_when(server, |page| page.contains("Fault G")).await;
    assert!(!["Leak", "a leak", ">leak<", "Light traffic"].iter().any(|name| page.contains(name)), "{page}");
    press(server, "hide-names?to=off").await;
    press(server, "restart").await;
    page_when(server, |page| lit(page) == 1 && says(page, "healthy") && !page.contains("jobs.rs")).await;
}

#[tokio::test]
async fn a_blocker_is_shown_only_while_it_blocks() {
    let server = serve(&["--pool", "3"]).await;
    press(server, "locks?to=on").await;
    page_when(server, |page| page.contains("wait for an advisory lock held by")).await;
    press(server, "locks?to=off").await;
    assert!(!page_when(server, |page| says(page, "healthy")).await.contains("advisory lock held by"));
}

#[tokio::test]
async fn a_new_pool_is_not_called_healthy_while_the_database_is_down() {
    let network = Proxy::start(POSTGRES.address()).await.unwrap();
    let server = serve_on(&POSTGRES.url_via(network.address()), &[], std::future::pending()).await;
    page_when(server, |page| says(page, "healthy")).await;
    assert_eq!(network.opened(), 1, "reading the page costs no connection");
    drop(network);
    press(server, "put-back").await;
    let page = page_when(server, |page| says(page, "database unreachable") && page.contains("refused")).await;
    assert!(!page.contains(POSTGRES.password()));
}

#[tokio::test]
async fn a_hidden_diagnosis_leaves_no_control_and_no_clue() {
    let server = serve(&["--pool", "1", "--acquire-timeout", "1s", "--bug", "leak", "--hide-diagnosis"]).await;
    ask(server.public, "GET /job?items=0", OWN_PAGE).await;
    ask(server.public, "GET /fast", OWN_PAGE).await;
    let page = page_when(server, |_| true).await;
    assert!(!page.to_lowercase().replace("--leak-threshold", "").contains("leak"), "{page}");
    assert!(press(server, "put-back").await.starts_with("HTTP/1.1 405"));
}
