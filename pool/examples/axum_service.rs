//! A small service on axum: `cargo run --example axum_service --features prometheus -- postgres://user@localhost/db`
//!
//! It makes a table `pgweir_example_notes` in that database, and listens on a free loopback port.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use pgweir::{ErrorKind, Pool};

struct Failure(pgweir::Error);

impl From<pgweir::Error> for Failure {
    fn from(error: pgweir::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // For an empty pool this line has the diagnosis. It belongs in the log, not the response.
        tracing::error!("{}", self.0);
        match self.0.kind() {
            ErrorKind::TimedOut | ErrorKind::QueueFull => {
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")]).into_response()
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

async fn read_note(State(pool): State<Pool>, Path(id): Path<i64>) -> Result<Response, Failure> {
    let row = pool.batched().query_opt("select body from pgweir_example_notes where id = $1", &[&id]).await?;
    Ok(match row {
        Some(row) => row.try_get::<_, String>("body")?.into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    })
}

/// If the client hangs up, axum drops this at any await. The pool then rolls the transaction back.
async fn add_notes(State(pool): State<Pool>, Json(bodies): Json<Vec<String>>) -> Result<Json<Vec<i64>>, Failure> {
    let mut lease = pool.acquire().await?;
    lease.label("POST /notes");
    let (mut transaction, mut ids) = (lease.transaction().await?, Vec::new());
    for body in &bodies {
        let insert = "insert into pgweir_example_notes (body) values ($1) returning id";
        ids.push(transaction.query_one(insert, &[body]).await?.try_get(0)?);
    }
    transaction.commit().await?;
    Ok(Json(ids))
}

async fn metrics(State(pool): State<Pool>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, pgweir::prometheus::CONTENT_TYPE)], pgweir::prometheus::render(&pool))
}

#[tokio::main]
async fn main() -> Result<(), pgweir::BoxError> {
    tracing_subscriber::fmt().init();
    let url = std::env::args().nth(1).unwrap_or_default();
    let pool = Pool::builder(url).name("notes").acquire_timeout(Duration::from_millis(500)).build()?;
    pool.batch_execute(
        "create table if not exists pgweir_example_notes (id bigserial primary key, body text not null)",
    )
    .await?;

    let routes = Router::new()
        .route("/notes", post(add_notes))
        .route("/notes/{id}", get(read_note))
        .route("/metrics", get(metrics))
        .with_state(pool.clone());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, routes).with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?;
    pool.close(Duration::from_secs(5)).await;
    Ok(())
}
