//! The instruments.

use pgweir_rig::Proxy;
use pgweir_server::Addresses;

use crate::support::{MARKUP_LABEL, POSTGRES, Response, gauges_when, get, send_with, serve, serve_on, starved};

const OWN_PAGE: &str = "host: localhost:8081\r\norigin: http://localhost:8081";

async fn press(server: Addresses, button: &str, headers: &str) -> u16 {
    Response::read(send_with(server.admin, &format!("POST /experiments/{button}"), headers).await).await.status
}

#[tokio::test]
async fn the_instruments_answer_while_every_worker_is_stuck() {
    let (server, clients) = starved(&[]).await;
    let gauges = gauges_when(server, |_| true).await;
    assert_eq!((gauges.active, gauges.idle, gauges.total, gauges.waiting, gauges.workers_busy), (2, 0, 2, 1, 3));
    assert_eq!(gauges.cause.as_deref(), Some("overload"));
    assert!(get(server.admin, "/holders").await.body.contains(MARKUP_LABEL));
    let metrics = get(server.admin, "/metrics").await.body;
    assert!(metrics.contains("db_client_connection_pending_requests{db_client_connection_pool_name=\"server\"} 1\n"));
    let page = get(server.admin, "/").await.body;
    assert!(page.contains("probably overload") && page.contains("&lt;img src=x") && !page.contains("<i id="));

    drop(clients);
    gauges_when(server, |gauges| gauges.workers_busy + gauges.workers_queued + gauges.active + gauges.waiting == 0)
        .await;
}

#[tokio::test]
async fn a_hidden_diagnosis_is_in_no_reply() {
    let server = serve(&["--pool", "1", "--acquire-timeout", "1s", "--bug", "leak", "--hide-diagnosis"]).await;
    get(server.public, "/buggy/job?items=0").await;
    assert_eq!(get(server.public, "/fast").await.json()["error"], "no connection");
    for path in ["/", "/readings", "/gauges", "/holders", "/investigate", "/metrics"] {
        let body = get(server.admin, path).await.body;
        assert!(!["a leak", "\"leak\"", " leak<", ">leak<"].iter().any(|clue| body.contains(clue)), "{path}: {body}");
    }
    assert_eq!(press(server, "none", OWN_PAGE).await, 405);
}

#[tokio::test]
async fn only_the_servers_own_page_may_start_an_experiment() {
    let server = serve(&[]).await;
    for headers in [
        "host: localhost:8081",
        "host: localhost:8081\r\norigin: null",
        "host: localhost:8081\r\norigin: http://localhost:8080",
        "host: rebound.example:8081\r\norigin: http://rebound.example:8081",
        "host: localhost.example\r\norigin: http://localhost.example",
    ] {
        assert_eq!(press(server, "leak", headers).await, 403, "{headers}");
    }
    assert_eq!(get(server.admin, "/experiments/leak").await.status, 404);
    assert_eq!(press(server, "leek", OWN_PAGE).await, 404);
    let page = get(server.admin, "/").await;
    assert!(!page.body.contains("data-running") && page.head.contains("frame-ancestors 'none'"));
    assert_eq!(press(server, "light", "host: [::1]:8081\r\norigin: http://[::1]:8081").await, 200);
}

#[tokio::test]
async fn an_experiments_load_ends_by_itself_and_its_leak_stays_until_the_pool_is_put_back() {
    let server = serve(&["--pool", "2", "--acquire-timeout", "off"]).await;
    press(server, "leak", OWN_PAGE).await;
    gauges_when(server, |gauges| gauges.active == 2 && gauges.waiting == 4).await;
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(60)).await;
    tokio::time::resume();
    gauges_when(server, |gauges| gauges.active == 2 && gauges.workers_busy == 0).await;
    assert!(get(server.admin, "/readings").await.body.contains("The load has ended"));

    press(server, "none", OWN_PAGE).await;
    assert_eq!(get(server.public, "/fast").await.status, 200);
}

#[tokio::test]
async fn the_page_shows_the_settings_and_the_last_connect_error() {
    let network = Proxy::start(POSTGRES.address()).await.unwrap();
    let url = POSTGRES.url_via(network.address());
    let server = serve_on(&url, &["--acquire-timeout", "2s", "--validation", "always"], std::future::pending()).await;
    drop(network);
    assert_eq!(get(server.public, "/fast").await.status, 503);
    let page = get(server.admin, "/").await.body;
    for expected in ["--acquire-timeout 2s", "database unreachable", "last connect error", "refused"] {
        assert!(page.contains(expected), "no {expected:?} in {page}");
    }
    assert!(!page.contains(POSTGRES.password()));
}

#[tokio::test]
async fn the_gauges_count_waits_and_connections_closed_as_idle_or_old() {
    let server = serve(&["--idle-timeout", "100ms"]).await;
    gauges_when(server, |gauges| gauges.closed_idle == 1 && gauges.closed_lifetime == 0).await;
    let before = gauges_when(server, |gauges| gauges.total == 0).await;
    get(server.public, "/fast").await;
    let after = gauges_when(server, |_| true).await;
    assert!(after.wait_count == before.wait_count + 1 && after.wait_total_ms > before.wait_total_ms);

    let server = serve(&["--max-lifetime", "300ms"]).await;
    gauges_when(server, |gauges| gauges.closed_lifetime == 1 && gauges.closed_idle == 0).await;
}

#[tokio::test]
async fn reading_the_page_costs_no_connection_and_a_crowd_of_investigations_costs_one() {
    let network = Proxy::start(POSTGRES.address()).await.unwrap();
    let server = serve_on(&POSTGRES.url_via(network.address()), &[], std::future::pending()).await;
    assert!(!get(server.admin, "/").await.body.contains("the server said"));
    let foreign = send_with(server.admin, "GET /investigate", "host: test\r\nsec-fetch-site: cross-site").await;
    assert_eq!((Response::read(foreign).await.status, network.opened()), (403, 1));

    network.delay_connects(std::time::Duration::from_millis(200));
    let ask = || get(server.admin, "/investigate");
    let (first, second, third) = tokio::join!(ask(), ask(), ask());
    assert_eq!([first.body, second.body, third.body], ["no holder waits for a lock\n"; 3]);
    assert!(get(server.admin, "/").await.body.contains("no holder waits for a lock"));
    assert_eq!(network.opened(), 2);
}
