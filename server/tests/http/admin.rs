//! The instruments.

use pgweir_rig::Proxy;

use crate::support::{MARKUP_LABEL, POSTGRES, Response, gauges_when, get, send_with, serve, serve_on, starved};

#[tokio::test]
async fn the_instruments_answer_while_every_worker_is_stuck() {
    let (server, clients) = starved(&[]).await;
    let gauges = gauges_when(server, |_| true).await;
    assert_eq!((gauges.active, gauges.idle, gauges.total, gauges.waiting, gauges.workers_busy), (2, 0, 2, 1, 3));
    assert_eq!(gauges.cause.as_deref(), Some("overload"));
    assert!(get(server.admin, "/holders").await.body.contains(MARKUP_LABEL));
    let metrics = get(server.admin, "/metrics").await.body;
    assert!(metrics.contains("db_client_connection_pending_requests{db_client_connection_pool_name=\"server\"} 1\n"));

    drop(clients);
    gauges_when(server, |gauges| gauges.workers_busy + gauges.workers_queued + gauges.active + gauges.waiting == 0)
        .await;
}

#[tokio::test]
async fn a_hidden_diagnosis_is_in_no_reply() {
    let server = serve(&["--pool", "1", "--acquire-timeout", "1s", "--bug", "leak", "--hide-diagnosis"]).await;
    get(server.public, "/buggy/job?items=0").await;
    assert_eq!(get(server.public, "/fast").await.json()["error"], "no connection");
    for path in ["/gauges", "/holders", "/investigate", "/metrics"] {
        let body = get(server.admin, path).await.body;
        assert!(!["a leak", "\"leak\"", " leak<", ">leak<"].iter().any(|clue| body.contains(clue)), "{path}: {body}");
    }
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
async fn a_crowd_of_investigations_costs_one_connection() {
    let network = Proxy::start(POSTGRES.address()).await.unwrap();
    let server = serve_on(&POSTGRES.url_via(network.address()), &[]).await;
    let foreign = send_with(server.admin, "GET /investigate", "host: test\r\nsec-fetch-site: cross-site").await;
    assert_eq!((Response::read(foreign).await.status, network.opened()), (403, 1));

    network.delay_connects(std::time::Duration::from_millis(200));
    let ask = || get(server.admin, "/investigate");
    let (first, second, third) = tokio::join!(ask(), ask(), ask());
    assert_eq!([first.body, second.body, third.body], ["no holder waits for a lock\n"; 3]);
    assert_eq!(network.opened(), 2);
}
