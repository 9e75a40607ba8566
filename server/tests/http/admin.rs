//! The instruments.

use crate::support::{MARKUP_LABEL, gauges_when, get, serve, starved};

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
    let server = serve(&["--pool", "1", "--acquire-timeout", "1s", "--hide-diagnosis"]).await;
    get(server.public, "/buggy/job?items=0").await;
    assert_eq!(get(server.public, "/fast").await.json()["error"], "no connection");
    for path in ["/", "/readings", "/gauges", "/holders", "/metrics"] {
        let body = get(server.admin, path).await.body;
        assert!(!["a leak", "\"leak\"", ">leak<"].iter().any(|clue| body.contains(clue)), "{path}: {body}");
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
