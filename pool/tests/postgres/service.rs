//! The axum example, driven over HTTP.

#[allow(dead_code, reason = "the tests call `serve`, and not `main`")]
#[path = "../../examples/axum_service.rs"]
mod example;

use std::net::SocketAddr;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use pgweir_rig::Proxy;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::support::{Database, Log, PATIENCE, eventually};

struct Service {
    address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    ended: JoinHandle<anyhow::Result<()>>,
}

/// A database that belongs to a role which row-level security applies to.
async fn database() -> (Database, Proxy) {
    let mut database = Database::new().await;
    let (proxy, _) = database.proxied_as_user().await;
    database
        .run(&format!(
            "alter database {} owner to {user}; grant all on schema public to {user}",
            database.name,
            user = database.user()
        ))
        .await;
    (database, proxy)
}

impl Service {
    async fn start(database: &Database, proxy: &Proxy) -> Self {
        let url = format!("postgres://{}@{}/{}?sslmode=disable", database.user(), proxy.address(), database.name);
        let variables =
            [("DB_URL", &*url), ("DB_PASSWORD", "open"), ("DB_MAX_SIZE", "2"), ("DB_ACQUIRE_TIMEOUT", "20s")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let settings: pgweir::Builder = envy::prefixed("DB_").from_iter(variables).unwrap();
        let (socket, (stop, stopped)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), oneshot::channel());
        let address = socket.local_addr().unwrap();
        let ended = tokio::spawn(example::serve(settings.ignore_environment(), socket, async { _ = stopped.await }));
        Self { address, stop: Some(stop), ended }
    }

    /// A POST if there is a body, and otherwise a GET.
    async fn send(&self, tenant: &str, path: &str, body: &str) -> Response<Incoming> {
        let socket = TokioIo::new(TcpStream::connect(self.address).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
        let request = request.header("x-tenant", tenant).header("content-type", "application/json");
        sender.send_request(request.body(body.to_owned()).unwrap()).await.unwrap()
    }

    async fn call(&self, tenant: &str, path: &str, body: &str) -> (u16, String) {
        let response = self.send(tenant, path, body).await;
        (response.status().as_u16(), text(response).await)
    }

    async fn health(&self) -> u16 {
        self.call("", "/health", "").await.0
    }
}

async fn text(response: Response<Incoming>) -> String {
    String::from_utf8(timeout(PATIENCE, response.collect()).await.unwrap().unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn two_instances_migrate_once_and_keep_the_tenants_apart() {
    let (mut database, proxy) = database().await;
    let (one, other) = tokio::join!(Service::start(&database, &proxy), Service::start(&database, &proxy));
    for (service, tenant, path, body, status, answer) in [
        (&one, "acme", "/notes", r#"["a\n", "b"]"#, 200, r#"[{"id":1,"body":"a\n"},{"id":2,"body":"b"}]"#),
        (&other, "' or true --", "/notes", r#"["c"]"#, 200, r#"[{"id":3,"body":"c"}]"#),
        (&other, "acme", "/notes/2", "", 200, r#"{"id":2,"body":"b"}"#),
        (&other, "' or true --", "/notes/2", "", 404, ""),
        (&one, "acme", "/notes", r#"["kept?", "\u0000"]"#, 422, "the database cannot store that text\n"),
        (&one, "acme", "/export", "", 200, "{\"id\":1,\"body\":\"a\\n\"}\n{\"id\":2,\"body\":\"b\"}\n"),
        (&one, "nobody", "/export", "", 200, ""),
        (&one, "", "/export", "", 400, "the header x-tenant must have from 1 to 64 ASCII characters\n"),
    ] {
        assert_eq!(service.call(tenant, path, body).await, (status, answer.to_owned()), "{tenant} {path}");
    }
    let maximum = r#"db_client_connection_max{db_client_connection_pool_name="notes"} 2"#;
    assert!(one.call("", "/metrics", "").await.1.contains(maximum));

    database.run(&format!("alter role {} bypassrls", database.user())).await;
    let refusal = Service::start(&database, &proxy).await.ended.await.unwrap().unwrap_err();
    assert!(refusal.to_string().contains("every tenant's notes"), "{refusal}");
}

#[tokio::test]
async fn exports_leave_room_and_health_is_good_while_the_pool_is_full_and_bad_while_the_link_is_dead() {
    let ((mut database, proxy), log) = (database().await, Log::capture());
    let service = Service::start(&database, &proxy).await;
    assert_eq!(service.health().await, 200);
    // The export is far more than the sockets on its way can hold, so it lasts for as long as it is not read.
    database
        .run("insert into notes (tenant, body) select 'acme', repeat('x', 100000) from generate_series(1, 600)")
        .await;
    let abandoned = service.send("acme", "/export", "").await;
    assert_eq!(service.call("acme", "/notes/1", "").await.0, 200);
    database.run("begin; lock table notes in share mode").await;
    let read_while_a_write_waits = async {
        let is_waiting = "select count(*) > 0 from pg_locks where not granted and relation = 'notes'::regclass";
        eventually("the write to wait", async || database.value(is_waiting).await).await;
        let refused = service.send("acme", "/notes/1", "").await;
        database.run("commit").await;
        refused
    };
    let (_, refused) = tokio::join!(service.send("acme", "/notes", "[\"one\"]"), read_while_a_write_waits);
    assert_eq!((refused.status().as_u16(), refused.headers().contains_key("retry-after")), (503, true));
    let is_diagnosis = |line: &str| line.contains("no connection within 1.0s") && line.contains("(\"GET /export\")");
    assert!(log.text().lines().any(is_diagnosis), "{}", log.text());
    assert_eq!(service.health().await, 200);

    drop(abandoned);
    // It waits at the exports' limit until the first one's connection has come back.
    let severed = service.send("acme", "/export", "").await;
    proxy.cut();
    assert!(severed.collect().await.is_err());

    eventually("health after the cut", async || service.health().await == 200).await;
    proxy.delay_connects(PATIENCE);
    proxy.freeze();
    assert_eq!(service.health().await, 503);
    proxy.delay_connects(Default::default());
    proxy.cut();
    eventually("health to return", async || service.health().await == 200).await;
}

#[tokio::test]
async fn events_follow_a_tenant_and_a_gap_and_a_shutdown_lets_a_write_finish() {
    let (mut database, proxy) = database().await;
    let mut service = Service::start(&database, &proxy).await;
    let (mut ours, theirs) = (service.send("acme", "/events", "").await, service.send("other", "/events", "").await);
    let mut next = async || timeout(PATIENCE, ours.frame()).await.unwrap().unwrap().unwrap().into_data().unwrap();
    assert_eq!(service.call("acme", "/notes", r#"["one"]"#).await.0, 200);
    assert_eq!(next().await, "data: changed\n\n");
    database.terminate_backends();
    assert_eq!(next().await, "data: changed\n\n");

    database
        .run(
            "select pg_advisory_lock(1); create function pause() returns trigger language plpgsql as \
        $$ begin perform pg_advisory_xact_lock(1); return new; end $$; \
        create trigger pause before insert on notes for each row execute function pause()",
        )
        .await;
    let stop = service.stop.take().unwrap();
    let (written, ()) = tokio::join!(service.call("acme", "/notes", r#"["two"]"#), async {
        database.await_backends("wait_event = 'advisory'", 1).await;
        stop.send(()).unwrap();
        assert_eq!(text(theirs).await.matches("changed").count(), 1, "the gap, and nothing of acme's");
        database.run("select pg_advisory_unlock(1)").await;
    });
    assert_eq!(written.0, 200);
    service.ended.await.unwrap().unwrap();
    database.await_backends("true", 0).await;
    assert_eq!(database.value::<i64>("select count(*) from notes").await, 2);
}
