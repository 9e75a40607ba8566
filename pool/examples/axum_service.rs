//! A small service on axum that keeps notes for several tenants.
//!
//! ```sh
//! psql -c "create role notes login password 'notes'" -c "create database notes owner notes"
//! export DB_URL=postgres://notes:notes@localhost/notes
//! cargo run --example axum_service --features derive,prometheus,serde
//! curl localhost:3000/notes -H 'x-tenant: acme' --json '["one", "two"]'
//! ```
//!
//! Any of the pool's settings can be a variable, such as `DB_MAX_SIZE`. `LISTEN` is the address to serve on.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{FutureExt, StreamExt, stream};
use pgweir::{Builder, ErrorKind, FromRow, ListenEvent, Listener, Pool, TransactionBuilder};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::broadcast::{self, error::RecvError};
use tracing::Instrument;

/// Each runs once, in order. To change the schema, add one at the end.
const MIGRATIONS: [&str; 2] = [
    "create table notes (
         id bigint generated always as identity primary key,
         tenant text not null default current_setting('app.tenant'),
         body text not null
     );
     create index on notes (tenant, id);
     alter table notes enable row level security, force row level security;
     create policy own_notes on notes using (tenant = current_setting('app.tenant'))",
    "create function announce() returns trigger language plpgsql as
         $$ begin perform pg_notify('notes', new.tenant); return null; end $$;
     create trigger announce after insert on notes for each row execute function announce()",
];

/// How long requests may go on after the signal to stop.
const GRACE: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let address = std::env::var("LISTEN").unwrap_or("127.0.0.1:3000".into());
    let socket = TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    serve(envy::prefixed("DB_").from_env()?, socket, stop).await
}

/// Serves until `stop` ends, and then lets the requests that are under way finish.
pub async fn serve(
    database: Builder,
    socket: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    // A client that stops reading an export would otherwise keep its connection for as long as it liked.
    let pool = database.clone().name("notes").reclaim_after(Duration::from_secs(30)).build()?;
    let health = database.name("health").max_size(1).min_idle(0).build()?;
    migrate(&pool).await.context("cannot migrate the database")?;
    let is_secured: bool = pool.query_one("select row_security_active('notes')", &[]).await?.try_get(0)?;
    ensure!(is_secured, "this role would see every tenant's notes: log in as one without SUPERUSER or BYPASSRLS");

    let (stop, changes) = (stop.shared(), broadcast::Sender::new(256));
    let routes = routes(&pool, &health, changes.downgrade());
    // This has the only sender, so the event streams end when it does, and do not hold up the shutdown.
    tokio::spawn(relay(pool.listen(["notes"]).await?, changes, stop.clone()));

    tracing::info!("listening on http://{}", socket.local_addr()?);
    tokio::select! {
        served = axum::serve(socket, routes).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| tokio::time::sleep(GRACE)) => tracing::warn!("some requests did not finish in time"),
    }
    tokio::join!(pool.close(Duration::ZERO), health.close(Duration::ZERO));
    Ok(())
}

async fn migrate(pool: &Pool) -> Result<(), pgweir::Error> {
    let mut transaction = pool.labelled("migrations").begin().await?;
    // Instances that start together take turns.
    transaction.execute("select pg_advisory_xact_lock(hashtext('migrations'))", &[]).await?;
    transaction.execute("create table if not exists migrations (version int4 primary key)", &[]).await?;
    for (version, sql) in (1i32..).zip(MIGRATIONS) {
        if transaction.execute("insert into migrations values ($1) on conflict do nothing", &[&version]).await? == 1 {
            transaction.batch_execute(sql).await?;
        }
    }
    transaction.commit().await
}

fn routes(pool: &Pool, health: &Pool, changes: broadcast::WeakSender<Change>) -> Router {
    // Each route gets a view of the one pool, with a label for the fair queue and for reports.
    let route = |label, millis| Route { pool: pool.labelled(label), allowed: Duration::from_millis(millis) };
    // An export holds its connection for as long as its client takes, so exports may have only half of them.
    let exports = route("GET /export", 600_000);
    let exports = Route { pool: exports.pool.limited(pool.status().max_size.div_ceil(2)), ..exports };
    Router::new()
        .route("/notes", post(add_notes).with_state(route("POST /notes", 3_000)))
        .route("/notes/{id}", get(read_note).with_state(route("GET /notes/{id}", 1_000)))
        .route("/export", get(export).with_state(exports))
        .route("/events", get(events).with_state(changes))
        .route("/health", get(check_health).with_state(health.within(Duration::from_secs(2))))
        .route("/metrics", get(metrics).with_state(pool.clone()))
        .layer(middleware::from_fn(trace))
}

#[derive(Clone)]
struct Route {
    pool: Pool,
    allowed: Duration,
}

/// The pool for one request. All its waits and all its SQL share one deadline.
struct Database(Pool);

impl FromRequestParts<Route> for Database {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, route: &Route) -> Result<Self, Infallible> {
        Ok(Self(route.pool.until(Instant::now() + route.allowed)))
    }
}

/// The pool's spans, and any warning of a leak, appear inside this one.
async fn trace(request: Request, next: Next) -> Response {
    let span = tracing::info_span!("request", method = %request.method(), path = request.uri().path());
    next.run(request).instrument(span).await
}

/// Whose notes a request is about. A real service takes this from the caller's credentials, and not from a header.
struct Tenant(String);

impl<S: Sync> FromRequestParts<S> for Tenant {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        match parts.headers.get("x-tenant").and_then(|name| name.to_str().ok()) {
            Some(name) if (1..=64).contains(&name.len()) => Ok(Self(name.to_owned())),
            _ => Err((StatusCode::BAD_REQUEST, "the header x-tenant must have from 1 to 64 ASCII characters\n")),
        }
    }
}

impl Tenant {
    /// A transaction in which row-level security shows only this tenant's rows.
    #[track_caller]
    fn transaction(&self, pool: &Pool) -> TransactionBuilder<'static> {
        pool.build_transaction().setting("app.tenant", &self.0)
    }
}

#[derive(FromRow, serde::Serialize)]
struct Note {
    id: i64,
    body: String,
}

/// If the client hangs up, axum drops this at any await. The pool then rolls the transaction back.
async fn add_notes(
    Database(pool): Database,
    tenant: Tenant,
    Json(bodies): Json<Vec<String>>,
) -> Result<Json<Vec<Note>>, Failure> {
    let mut transaction = tenant.transaction(&pool).start().await?;
    let insert = "insert into notes (body) select unnest($1::text[]) returning id, body";
    let notes = transaction.query_as(insert, &[&bodies]).await?;
    transaction.commit().await?;
    Ok(Json(notes))
}

async fn read_note(Database(pool): Database, tenant: Tenant, Path(id): Path<i64>) -> Result<Response, Failure> {
    let mut transaction = tenant.transaction(&pool).read_only(true).start().await?;
    Ok(match transaction.query_opt("select id, body from notes where id = $1", &[&id]).await? {
        Some(row) => Json(Note::from_row(&row)?).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    })
}

/// One note to a line, in constant memory. The body owns the lease, and reads only as fast as the client does.
async fn export(Database(pool): Database, tenant: Tenant) -> Result<Response, Failure> {
    let rows = tenant.transaction(&pool).query_stream("select id, body from notes order by id", &[]).await?;
    let lines = rows.map(|row| {
        // The status has been sent by now. An error cuts the body short, in a way that the client can tell.
        let row = row.inspect_err(|error| tracing::error!("an export failed: {error}"))?;
        anyhow::Ok(serde_json::to_string(&Note::from_row(&row)?)? + "\n")
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

#[derive(Clone)]
enum Change {
    OfTenant(String),
    /// Notifications were missed, so anyone's notes may have changed.
    Unknown,
}

/// One listener serves all the clients, so a client costs the database nothing.
async fn relay(mut listener: Listener, changes: broadcast::Sender<Change>, stop: impl Future<Output = ()>) {
    let relaying = async {
        loop {
            // A send fails only if no client is listening.
            match listener.recv().await {
                Ok(ListenEvent::Notification(note)) => drop(changes.send(Change::OfTenant(note.payload().into()))),
                Ok(ListenEvent::Gap) => drop(changes.send(Change::Unknown)),
                Err(error) if error.kind() == ErrorKind::Closed => break,
                Err(error) => tracing::error!("the listener will keep trying: {error}"),
            }
        }
    };
    tokio::select! { () = relaying => {}, () = stop => {} }
}

/// Server-sent events, each of which tells the client to read its notes again.
async fn events(State(changes): State<broadcast::WeakSender<Change>>, tenant: Tenant) -> Response {
    let Some(changes) = changes.upgrade() else { return StatusCode::SERVICE_UNAVAILABLE.into_response() };
    let events = stream::unfold((changes.subscribe(), tenant), async |(mut changes, tenant)| {
        loop {
            match changes.recv().await {
                Ok(Change::OfTenant(name)) if name != tenant.0 => {}
                Ok(_) | Err(RecvError::Lagged(_)) => break,
                Err(RecvError::Closed) => return None,
            }
        }
        Some((anyhow::Ok(Event::default().data("changed")), (changes, tenant)))
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

/// Whether the database answers. It has a pool of its own, because in the main one it would queue behind the
/// requests. Every busy instance would then be taken out of service, just when all are needed.
async fn check_health(State(health): State<Pool>) -> StatusCode {
    let answer = health.execute("select 1", &[]).await.inspect_err(|error| tracing::warn!("unhealthy: {error}"));
    if answer.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn metrics(State(pool): State<Pool>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, pgweir::prometheus::CONTENT_TYPE)], pgweir::prometheus::render(&pool))
}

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
            // Nothing was committed, so the client may safely try again. That is not so after `OutcomeUnknown`.
            ErrorKind::TimedOut | ErrorKind::QueueFull | ErrorKind::QueryTimeout | ErrorKind::Disconnected => {
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")]).into_response()
            }
            // Class 22 is a value that the server cannot store, such as text with a NUL in it.
            ErrorKind::Server if self.0.code().is_some_and(|code| code.starts_with("22")) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "the database cannot store that text\n").into_response()
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
