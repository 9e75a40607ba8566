//! A mistake in setting the pool up gets an error that names it.

use std::time::Duration;

use pgweir::{Builder, ErrorKind, Pool};

use crate::support::{Database, millis, server};

fn builder() -> Builder {
    Pool::builder("postgres://app:hunter2@127.0.0.1/shop").ignore_environment()
}

#[test]
fn a_bad_or_contradictory_setting_is_refused_by_name() {
    for (builder, words) in [
        (builder().max_size(0), "max_size"),
        (builder().max_size(2).min_idle(3), "min_idle (3) is more than max_size (2)"),
        (builder().acquire_timeout(Duration::ZERO), "acquire_timeout"),
        (builder().max_lifetime(Duration::ZERO), "None switches it off"),
        (builder().connect_timeout(Duration::ZERO), "connect_timeout"),
        (builder().keepalive(millis(2_000)).max_lifetime(millis(1_000)), "keepalive"),
        (builder().setting("_pq_.x", "1"), "_pq_.x"),
        (builder().setting("client_encoding", "LATIN1"), "client_encoding"),
        (builder().setting("search_path", "a\0user\0root"), "NUL"),
        (Pool::builder("postgres://app:hunter2@127.0.0.1:port/shop"), "port"),
    ] {
        assert!(!format!("{builder:?}").contains("hunter2"));
        let error = builder.build().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{words}: {error:?}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn the_longest_times_mean_never() {
    let database = Database::new().await;
    let builder = database.builder().acquire_timeout(Duration::MAX).max_lifetime(Duration::MAX).keepalive(None);
    let pool =
        builder.connect_timeout(Duration::MAX).query_timeout(Duration::MAX).max_size(usize::MAX).build().unwrap();
    assert_eq!(pool.execute("select 1", &[]).await.unwrap(), 1);
    assert!(pool.close(Duration::MAX).await.is_empty());
}

#[tokio::test]
async fn what_waiting_cannot_cure_fails_at_once_with_the_cause() {
    let database = Database::new().await;
    let login = |password: &str, name: &str| {
        Pool::builder(format!("postgres://postgres:{password}@{}/{name}", server().address())).ignore_environment()
    };
    for (builder, code, words) in [
        (login("hunter2", "postgres"), "28P01", "password authentication failed"),
        (login(server().password(), "nope"), "3D000", "\"nope\" does not exist"),
        (database.builder().setting("no_such_setting", "1"), "42704", "no_such_setting"),
        (
            database.builder().after_connect(|session| Box::pin(session.batch_execute("selec"))),
            "42601",
            "after_connect",
        ),
    ] {
        let error = builder.acquire_timeout(None).build().unwrap().ready().await.unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Connect, Some(code)), "{error}");
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_closed_port_is_the_cause_inside_the_timeout() {
    // Bound and never listening, so that nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let pool = Pool::builder(format!("postgres://app@{address}")).ignore_environment().acquire_timeout(millis(300));
    let error = pool.build().unwrap().ready().await.unwrap_err();
    assert_eq!((error.kind(), error.diagnosis().unwrap().cause), (ErrorKind::TimedOut, pgweir::Cause::Unreachable));
    assert_eq!(error.connect_error().unwrap().kind(), ErrorKind::Connect);
    assert!(error.to_string().contains(&format!("{address}: Connection refused")), "{error}");
}

#[tokio::test]
async fn resize_shrinks_a_fixed_pool_and_refuses_zero_and_ready_waits_for_min_idle() {
    let mut database = Database::new().await;
    let pool = database.builder().max_size(4).min_idle(4).build().unwrap();
    pool.ready().await.unwrap();
    assert_eq!(pool.status().total, 4);
    assert_eq!(pool.resize(0).unwrap_err().kind(), ErrorKind::Config);
    pool.resize(2).unwrap();
    assert_eq!((pool.status().max_size, pool.status().min_idle), (2, 2));
    database.await_backends("true", 2).await;
}
