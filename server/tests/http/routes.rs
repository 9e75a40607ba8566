//! The public routes: each bug beside its fix, and what a client is told.

use crate::support::{Response, gauges_when, get, send, serve};

#[tokio::test]
async fn every_route_answers() {
    let server = serve(&[]).await;
    assert_eq!(get(server.public, "/ping/").await.json(), "pong");
    assert!(get(server.public, "/fast").await.json()["now"].is_string());
    assert_eq!(get(server.public, "/slow?ms=5").await.json()["slept_ms"], 5);
    assert_eq!(get(server.public, "/work").await.json()["statements"], 1);
    for version in ["", "/buggy"] {
        assert_eq!(get(server.public, &format!("{version}/job?items=8")).await.json()["share"], 125);
        assert_eq!(
            get(server.public, &format!("{version}/employees?count=3&ms=0")).await.json()[2]["name"],
            "Employee 3"
        );
        assert_eq!(get(server.public, &format!("{version}/order?ms=0")).await.json()["receipt"], "paid 42");
    }
}

#[tokio::test]
async fn a_bad_request_is_told_what_is_wrong() {
    let server = serve(&[]).await;
    for (request, status, complaint) in [
        ("GET /slow?ms=soon", 400, "ms: invalid digit"),
        ("GET /slow?ms=-1", 400, "ms: invalid digit"),
        ("GET /slow?ms=999999999", 400, "ms is at most 600000"),
        ("GET /slow?millis=5", 400, "unknown field `millis`"),
        ("GET /slow?ms=1&ms=2", 400, "duplicate field `ms`"),
        ("GET /employees?count=1000000", 400, "count is at most 10000"),
        ("GET /job?items=0", 422, "division by zero"),
        ("GET /gauges", 404, "/employees"),
        ("POST /fast", 405, "only GET"),
    ] {
        let response = Response::read(send(server.public, request).await).await;
        assert!(response.status == status && response.body.contains(complaint), "{request}: {}", response.body);
    }
}

#[tokio::test]
async fn a_bulkhead_holds_back_only_the_slow_route_and_frees_the_place_of_a_client_that_leaves() {
    let server = serve(&["--pool", "2", "--slow-limit", "1", "--max-waiters", "1"]).await;
    let first = send(server.public, "GET /slow?ms=60000").await;
    gauges_when(server, |gauges| gauges.active == 1).await;
    assert_eq!(get(server.public, "/fast").await.status, 200);
    let second = send(server.public, "GET /slow?ms=1").await;
    gauges_when(server, |gauges| gauges.waiting == 1).await;
    let third = get(server.public, "/slow?ms=1").await;
    assert!(third.status == 503 && third.head.contains("retry-after") && third.body.contains("limited(1)"));
    drop(first);
    assert_eq!(Response::read(second).await.status, 200);
}

#[tokio::test]
async fn the_leaking_handler_loses_a_connection_on_each_error_and_the_fixed_one_none() {
    for (flags, lost) in [(&["--bug", "leak"][..], 2), (&[], 0)] {
        let server = serve(flags).await;
        for items in [0, 4, 0] {
            get(server.public, &format!("/job?items={items}")).await;
        }
        let holders = get(server.admin, "/holders").await.json();
        let sites: Vec<_> = holders.as_array().unwrap().iter().map(|holder| holder["site"].as_str().unwrap()).collect();
        assert_eq!(sites, vec![pgweir_server::leaking_line().0; lost]);
    }
}

#[tokio::test]
async fn only_the_holding_handler_keeps_its_lease_while_it_decorates() {
    let server = serve(&[]).await;
    let _releasing = send(server.public, "GET /employees?ms=60000").await;
    let before =
        gauges_when(server, |gauges| gauges.workers_busy == 1 && gauges.hold_in_sql_ms > 0.0 && gauges.active == 0)
            .await;
    let _holding = send(server.public, "GET /buggy/employees?ms=60000").await;
    gauges_when(server, |gauges| gauges.active == 1 && gauges.hold_outside_sql_ms > before.hold_outside_sql_ms + 300.0)
        .await;
}

#[tokio::test]
async fn an_exhausted_pool_gives_a_503_with_retry_after_and_the_cause() {
    let server = serve(&["--pool", "1", "--acquire-timeout", "1s"]).await;
    assert_eq!(get(server.public, "/order?ms=0").await.status, 200);
    let response = get(server.public, "/buggy/order?ms=0").await;
    assert_eq!(response.status, 503);
    assert!(response.head.contains("retry-after: 1") && response.body.contains("nested acquire"), "{}", response.body);
}

#[tokio::test]
async fn a_client_that_hangs_up_frees_its_worker_and_stops_its_query() {
    let server = serve(&["--pool", "1", "--statement", "select pg_sleep(59)"]).await;
    let client = send(server.public, "GET /work").await;
    gauges_when(server, |gauges| gauges.active == 1 && gauges.hold_in_sql_ms > 100.0).await;
    drop(client);
    assert_eq!(get(server.public, "/fast").await.status, 200);
    gauges_when(server, |gauges| gauges.workers_busy == 0).await;
    let running = "select count(*) from pg_stat_activity where state = 'active' and query = 'select pg_sleep(59)'";
    assert_eq!(crate::support::POSTGRES.psql(running).unwrap(), "0");
}
