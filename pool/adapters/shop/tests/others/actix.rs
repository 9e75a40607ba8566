//! A real actix-web server, whose workers each have a runtime and share one pool.

use std::net::SocketAddr;
use std::time::Duration;

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpResponse, HttpServer, web};
use pgweir::{ErrorKind, Pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{await_sleepers, pool};

async fn report(pool: web::Data<Pool>, seconds: web::Path<f64>) -> HttpResponse {
    let pool = pool.labelled("GET /report").within(Duration::from_secs(2));
    match pool.execute("select pg_sleep($1)", &[&*seconds]).await.map_err(|error| error.kind()) {
        Ok(_) => HttpResponse::Ok().finish(),
        Err(ErrorKind::TimedOut | ErrorKind::QueueFull) => HttpResponse::ServiceUnavailable().finish(),
        Err(ErrorKind::QueryTimeout) => HttpResponse::GatewayTimeout().finish(),
        Err(_) => HttpResponse::InternalServerError().finish(),
    }
}

async fn without_deadline(pool: web::Data<Pool>) -> String {
    format!("{:?}", pool.execute("select pg_sleep(600)", &[]).await)
}

fn serve(pool: &Pool, allows_half_closed: bool) -> (SocketAddr, ServerHandle) {
    let pool = web::Data::new(pool.clone());
    let server = HttpServer::new(move || {
        let app = App::new().app_data(pool.clone()).route("/report/{seconds}", web::get().to(report));
        app.route("/endless", web::get().to(without_deadline))
    });
    let server = if allows_half_closed { server } else { server.h1_allow_half_closed(false) };
    let server = server.workers(2).disable_signals().bind("127.0.0.1:0").unwrap();
    let (address, server) = (server.addrs()[0], server.run());
    let handle = server.handle();
    tokio::spawn(server);
    (address, handle)
}

async fn send(address: SocketAddr, path: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n").as_bytes()).await.unwrap();
    socket
}

async fn status(mut socket: TcpStream) -> String {
    let mut start = *b"HTTP/1.1 ???";
    socket.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[tokio::test]
async fn the_workers_share_one_connection_and_a_slow_statement_meets_its_deadline() {
    let pool = pool(1).await;
    pool.ready().await.unwrap();
    let (address, server) = serve(&pool, true);
    for _ in 0..4 {
        assert_eq!(status(send(address, "/report/0").await).await, "200");
    }
    assert_eq!(status(send(address, "/report/600").await).await, "504");
    server.stop(false).await;
}

#[tokio::test]
async fn a_handler_runs_on_when_its_client_leaves_unless_it_has_a_deadline() {
    let pool = pool(3).await;
    // Connected beforehand, so that a busy machine does not spend the deadline on a login.
    drop(tokio::try_join!(pool.acquire(), pool.acquire(), pool.acquire()).unwrap());
    let (address, server) = serve(&pool, true);
    for (path, sleepers) in [("/endless", 1), ("/report/600", 2)] {
        let _client = send(address, path).await;
        await_sleepers(&pool, sleepers).await;
    }
    let is_held = |label| pool.holders().iter().any(|holder| holder.label.as_deref() == label);
    crate::support::eventually("the deadline", async || !is_held(Some("GET /report"))).await;
    await_sleepers(&pool, 1).await;
    assert!(is_held(None));
    server.stop(false).await;
}

#[tokio::test]
async fn with_half_closed_connections_refused_a_client_that_leaves_cancels_its_statement() {
    let pool = pool(2).await;
    let (address, server) = serve(&pool, false);
    let client = send(address, "/endless").await;
    await_sleepers(&pool, 1).await;
    drop(client);
    await_sleepers(&pool, 0).await;
    server.stop(false).await;
}
