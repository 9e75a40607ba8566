//! A listener hears every notification, or says that it may not have.

use pgweir::{ErrorKind, ListenEvent, Listener, Pool, sqlstate};
use tokio::time::timeout;

use crate::support::{Database, Log, PATIENCE, eventually, millis};

const MOST_UNREAD: usize = 4_096;

async fn notify(database: &mut Database, channel: &str, payload: &str) {
    database.observer.execute("select pg_notify($1, $2)", &[&channel, &payload]).await.unwrap();
}

/// The next event, as `channel: payload` or `gap`.
async fn hear(listener: &mut Listener) -> String {
    match timeout(PATIENCE, listener.recv()).await.unwrap().unwrap() {
        ListenEvent::Notification(heard) => format!("{}: {}", heard.channel(), heard.payload()),
        ListenEvent::Gap => "gap".into(),
    }
}

#[tokio::test]
async fn a_channel_is_named_as_pg_notify_names_it() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let channels = ["orders", "Orders", "a b.c", "\"; unlisten *; --", "it's \\", "*", "from stdin", &"é".repeat(31)];
    let mut listener = pool.listen(channels).await.unwrap();
    for channel in channels {
        notify(&mut database, "ORDERS", "unheard").await;
        notify(&mut database, channel, "é '\n").await;
        assert_eq!(hear(&mut listener).await, format!("{channel}: é '\n"));
    }
    for channel in ["", "a\0b", &"é".repeat(32)] {
        assert_eq!(pool.listen([channel]).await.unwrap_err().kind(), ErrorKind::Usage, "{channel:?}");
    }
    assert_eq!(pool.status().total, 0);
}

#[tokio::test]
async fn a_lost_or_silent_link_is_logged_and_replaced_and_the_gap_comes_first() {
    let (mut database, log) = (Database::new().await, Log::capture());
    let (proxy, builder) = database.proxied().await;
    let pool = builder.build().unwrap();
    let mut listener = pool.listen(["a", "b"]).await.unwrap();
    for fault in 0..3 {
        match fault {
            0 => database.terminate_backends(),
            1 => proxy.cut(),
            _ => proxy.freeze(),
        }
        assert_eq!(hear(&mut listener).await, "gap");
        notify(&mut database, "b", "after").await;
        assert_eq!(hear(&mut listener).await, "b: after");
        assert_eq!(log.text().matches("a listener lost its connection").count(), fault + 1);
    }
}

#[tokio::test]
async fn a_refused_login_is_reported_once_and_the_listener_keeps_trying() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied_as_user().await;
    let (pool, user) = (builder.build().unwrap(), database.user());
    let mut listener = pool.listen(["a"]).await.unwrap();
    database.run(&format!("alter role {user} password 'changed'")).await;
    proxy.cut();
    assert_eq!(listener.recv().await.unwrap_err().code(), Some(sqlstate::INVALID_PASSWORD));
    let opened = proxy.opened();
    eventually("two more tries", async || proxy.opened() >= opened + 2).await;
    database.run(&format!("alter role {user} password 'open'")).await;
    assert_eq!(hear(&mut listener).await, "gap");
}

#[tokio::test]
async fn a_slow_reader_gets_the_oldest_in_order_and_then_one_gap() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let (mut slow, mut witness) = (pool.listen(["a"]).await.unwrap(), pool.listen(["a"]).await.unwrap());
    for round in 0..10 {
        let (first, last) = (round * 1_000, round * 1_000 + 999);
        database.run(&format!("select pg_notify('a', n::text) from generate_series({first}, {last}) n")).await;
        for number in first..=last {
            assert_eq!(hear(&mut witness).await, format!("a: {number}"));
        }
    }
    // Longer than a listener waits for a reader that takes nothing.
    tokio::time::sleep(millis(3_000)).await;
    for number in 0..MOST_UNREAD {
        assert_eq!(hear(&mut slow).await, format!("a: {number}"));
        // More arrive while it catches up.
        if number < 20 {
            notify(&mut database, "a", "late").await;
            hear(&mut witness).await;
        }
    }
    assert_eq!(hear(&mut slow).await, "gap");
    notify(&mut database, "a", "last").await;
    loop {
        match &*hear(&mut slow).await {
            "a: last" => break,
            other => assert_ne!(other, "gap"),
        }
    }
}

#[tokio::test]
async fn a_listeners_connection_ends_with_it_and_with_its_pool() {
    let mut database = Database::new().await;
    let listen = async |pool: &Pool| {
        let pool = pool.clone();
        tokio::spawn(async move { pool.listen(["a"]).await }).await.unwrap()
    };
    let (closed, dropped) = (database.pool(1), database.pool(1));
    drop(listen(&closed).await.unwrap());
    database.await_backends("true", 0).await;

    let listeners = [listen(&closed).await.unwrap(), listen(&dropped).await.unwrap()];
    closed.close(millis(0)).await;
    drop(dropped);
    for mut listener in listeners {
        assert_eq!(listener.recv().await.unwrap_err().kind(), ErrorKind::Closed);
    }
    assert_eq!(listen(&closed).await.unwrap_err().kind(), ErrorKind::Closed);
    database.await_backends("true", 0).await;
}

#[tokio::test]
async fn a_deadline_limits_the_start_of_listening_and_not_the_listener() {
    let mut database = Database::new().await;
    let (proxy, builder) = database.proxied().await;
    let pool = builder.build().unwrap();
    let mut listener = pool.within(millis(3_000)).listen(["a"]).await.unwrap();

    proxy.delay_connects(PATIENCE);
    assert_eq!(pool.within(millis(3_000)).listen(["a"]).await.unwrap_err().kind(), ErrorKind::TimedOut);
    notify(&mut database, "a", "later").await;
    assert_eq!(hear(&mut listener).await, "a: later");
}

#[tokio::test]
async fn a_plain_connection_keeps_the_newest_unread_and_says_how_many_it_dropped() {
    let mut connection = Database::new().await.observer;
    connection.batch_execute("listen a").await.unwrap();
    connection.batch_execute("select pg_notify('a', n::text) from generate_series(1, 5000) n").await.unwrap();
    let error = connection.notification().await.unwrap_err();
    assert!(error.kind() == ErrorKind::MissedNotifications && error.to_string().starts_with("904 "), "{error}");
    for number in 5_000 - MOST_UNREAD + 1..=5_000 {
        assert_eq!(connection.notification().await.unwrap().payload(), number.to_string());
    }
}

#[tokio::test]
async fn a_reader_that_keeps_up_gets_all_of_a_burst_that_is_larger_than_its_buffer() {
    let mut database = Database::new().await;
    let pool = database.pool(1);
    let mut listener = pool.listen(["a"]).await.unwrap();
    database.run("select pg_notify('a', n::text) from generate_series(1, 30000) n").await;
    for number in 1..=30_000 {
        assert_eq!(hear(&mut listener).await, format!("a: {number}"));
    }
}

#[tokio::test]
async fn a_listener_outlasts_idle_session_timeout() {
    let mut database = Database::new().await;
    // Before version 14 this is a custom setting with no effect.
    let name = if crate::support::server().major_version() < 14 { "none.such" } else { "idle_session_timeout" };
    let pool = database.builder().setting(name, "1s").build().unwrap();
    let mut listener = pool.listen(["a"]).await.unwrap();
    for _ in 0..8 {
        notify(&mut database, "a", "busy").await;
        assert_eq!(hear(&mut listener).await, "a: busy");
        tokio::time::sleep(millis(250)).await;
    }
}
