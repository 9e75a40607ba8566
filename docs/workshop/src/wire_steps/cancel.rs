//! Step 7: `close` leaves nothing running on the server.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use pgweir_rig::{Cut, Side};
use tokio::time::timeout;

use super::calls::Call::Simple;
use super::calls::{TOO_BIG_TO_BUFFER, ended};
use crate::driver::AnyConnection;
use crate::scene::{Scene, a_moment, soon};
use crate::track::tests;
use crate::traffic::{Message, Shape};

tests![
    an_idle_connection_says_goodbye_and_sends_no_cancel,
    close_returns_only_when_the_server_has_hung_up,
    a_running_statement_is_cancelled,
    a_cancel_that_comes_too_early_is_sent_again,
    a_cancel_that_fails_is_sent_again,
    a_backend_that_is_blocked_on_sending_is_read_from,
    a_request_that_is_half_written_is_finished,
    a_statement_is_cancelled_even_if_its_socket_is_lost,
    a_closed_connection_can_be_closed,
];

/// A connection whose statement will wait for ever, and whose call has been dropped.
async fn busy(scene: &mut Scene) -> AnyConnection {
    let mut connection = scene.connect().await;
    let sql = format!("select {}", scene.shut_gate(&connection).await);
    drop(scene.run_to_gate(Simple(&sql), &mut connection).await);
    connection
}

async fn expect_gone(scene: &mut Scene, backend: i32, fault: &str) {
    assert!(!scene.has_backend(backend).await, "close returned, and the backend is still there. {fault}");
}

async fn an_idle_connection_says_goodbye_and_sends_no_cancel(mut scene: Scene) {
    let mut connection = scene.connect().await;
    Simple("begin").works(&mut connection).await;
    let (backend, fault) = (connection.backend_pid(), "Write a Terminate, and then read until the socket closes.");
    ended(connection.close(), "close", &format!("Nothing was owed, so no ReadyForQuery will come. {fault}")).await;
    let has_said_it = soon(async || scene.count_sent("Terminate") == 1).await;
    assert!(has_said_it, "close sent no Terminate, so the server takes it for a crash. {fault}");
    expect_gone(&mut scene, backend, fault).await;
    assert!(scene.network.opened() == 1, "Nothing was running, and close sent a cancel. Send one only if is_busy().");
}

async fn close_returns_only_when_the_server_has_hung_up(mut scene: Scene) {
    let mut connection = scene.connect().await;
    let backend = connection.backend_pid();
    // Something to read that is not yet the end.
    Simple(&format!("listen news_{backend}")).works(&mut connection).await;
    scene.arrange(&format!("notify news_{backend}")).await;
    soon(async || scene.sent_by(Side::Server).iter().any(|sent| sent.name() == "NotificationResponse")).await;
    a_moment().await;

    scene.network.freeze();
    let mut closing = connection.close();
    let fault = "A pool would open a new connection while the old backend lived, and pass its limit. After the \
                 Terminate, read until the socket closes, whatever messages come first.";
    let early = timeout(Duration::from_millis(500), &mut closing).await;
    assert!(early.is_err(), "close returned before its Terminate had reached the server. {fault}");
    scene.network.thaw();
    ended(closing, "close", "The server has hung up, so a read gives 0 bytes and receive gives an error. Stop there.")
        .await;
    expect_gone(&mut scene, backend, fault).await;
}

async fn a_running_statement_is_cancelled(mut scene: Scene) {
    let connection = busy(&mut scene).await;
    let (backend, mut closing) = (connection.backend_pid(), connection.close());
    let has_ended = tokio::select! {
        () = &mut closing => true,
        _ = soon(async || scene.count_sent("CancelRequest") > 0) => false,
    };
    let (requests, replies) = (scene.sent_by(Side::Client), scene.sent_by(Side::Server));
    let cancel = requests.iter().find(|sent| sent.name() == "CancelRequest").unwrap_or_else(|| {
        panic!(
            "A statement was running, and close sent no CancelRequest. The backend does not read its socket while it \
             works. Open a second socket, and write the request as its first bytes, with no login."
        )
    });
    assert!(
        replies.iter().any(|sent| sent.name() == "BackendKeyData" && sent.body == cancel.body[4..]),
        "The CancelRequest did not have the two numbers from BackendKeyData, in their order: the process id, and then \
         the secret key. The server ignores a wrong key, and does not say so."
    );
    let fault = "The statement was cancelled, so its answer is an ErrorResponse and ReadyForQuery. Stop cancelling \
                 once that has been read, write a Terminate, and read until the socket closes.";
    if !has_ended {
        ended(closing, "close", fault).await;
    }
    expect_gone(&mut scene, backend, fault).await;
    assert!(scene.count_sent("Terminate") == 1, "close sent no Terminate. {fault}");
}

async fn a_cancel_that_comes_too_early_is_sent_again(mut scene: Scene) {
    let mut connection = scene.connect().await;
    let (backend, sql) = (connection.backend_pid(), format!("select {}", scene.shut_gate(&connection).await));
    scene.network.freeze();
    drop(connection.simple_query(&sql).now_or_never());
    let mut closing = connection.close();
    let let_the_query_through = async {
        let is_spent = |sent: &Message| sent.flow > 1 && sent.shape == Shape::Close;
        soon(async || scene.sent_by(Side::Server).iter().any(is_spent)).await;
        a_moment().await;
        let cancels = scene.network.cancels();
        scene.network.thaw();
        cancels
    };
    let fault = "The network held the query back, so the first cancel found the backend idle, and did nothing. Then \
                 the statement began. Wait only a short time for the answer, and cancel again, for as long as it is \
                 owed.";
    let started = Instant::now();
    let cancels = tokio::select! {
        cancels = let_the_query_through => cancels,
        () = &mut closing => panic!("close returned while an answer was still owed. {fault}"),
    };
    assert!(
        cancels as u128 <= 2 + started.elapsed().as_millis() / 20,
        "close sent {cancels} cancels in {:.0?}, and the server starts a process for each. Wait for the answer for \
         about 200 ms after each one.",
        started.elapsed(),
    );
    ended(closing, "close", fault).await;
    expect_gone(&mut scene, backend, fault).await;
}

async fn a_cancel_that_fails_is_sent_again(mut scene: Scene) {
    let connection = busy(&mut scene).await;
    let backend = connection.backend_pid();
    scene.network.cut_on([0x04, 0xd2, 0x16, 0x2e], Cut::BeforeServer);
    let fault = "The network reset the first cancel's socket. That is no reason to panic or to give up. Send another.";
    ended(connection.close(), "close", fault).await;
    expect_gone(&mut scene, backend, fault).await;
}

async fn a_backend_that_is_blocked_on_sending_is_read_from(mut scene: Scene) {
    let mut connection = scene.connect().await;
    let (backend, gate) = (connection.backend_pid(), scene.shut_gate(&connection).await);
    let sql = format!("select repeat('x', 50000) from generate_series(1, 2000); select {gate}");
    // Dropped as soon as it is sent, so that nothing reads its 100 MB.
    drop(connection.simple_query(&sql).now_or_never());
    let is_blocked = soon(async || scene.waits_for(backend, "ClientWrite").await).await;
    assert!(is_blocked, "A call was polled once and dropped, and its request never reached the server.");
    let fault = "The backend had filled the socket with rows that nobody read, and was blocked on sending more. It \
                 does not act on a cancel until it can send again. Between cancels, read the answer, and do not just \
                 sleep.";
    ended(connection.close(), "close", fault).await;
    expect_gone(&mut scene, backend, fault).await;
}

async fn a_request_that_is_half_written_is_finished(mut scene: Scene) {
    let mut connection = scene.connect().await;
    let (backend, sql) = (connection.backend_pid(), format!("select 1 -- {}", "x".repeat(TOO_BIG_TO_BUFFER)));
    scene.network.freeze();
    drop(timeout(Duration::from_millis(100), connection.simple_query(&sql)).await);
    scene.network.thaw();
    let fault = "A call was dropped with its request half written. The server waits for the other half, and no cancel \
                 ends that wait. Between cancels, finish writing before you read the answer.";
    ended(connection.close(), "close", fault).await;
    expect_gone(&mut scene, backend, fault).await;
}

async fn a_statement_is_cancelled_even_if_its_socket_is_lost(mut scene: Scene) {
    let mut connection = scene.connect().await;
    let (backend, sql) = (connection.backend_pid(), format!("select {}", scene.shut_gate(&connection).await));
    let reply = scene.run_to_gate(Simple(&sql), &mut connection).await;
    scene.network.cut();
    drop(ended(reply, Simple(&sql), "The socket was reset, so the call should fail.").await);
    let fault = "The socket was lost, so the answer can never be read. Cancel once, and stop when reading fails.";
    ended(connection.close(), "close", fault).await;
    assert!(
        soon(async || !scene.has_backend(backend).await).await,
        "The socket was lost while a statement ran, and after close the backend still runs it. It knows nothing of the \
         loss until it sends. The answer is still owed, so keep the count when the connection closes, and \
         cancel even if is_closed() is true."
    );
}

async fn a_closed_connection_can_be_closed(mut scene: Scene) {
    let mut connection = scene.connect().await;
    scene.terminate(connection.backend_pid()).await;
    scene.network.cut();
    let fault = "The server had gone already, so writing the Terminate may fail. That is all that close wanted.";
    ended(connection.close(), "close", fault).await;

    connection = scene.connect().await;
    let backend = connection.backend_pid();
    Simple("create temp table notes (); copy notes from stdin").fails(&mut connection, "Refuse a COPY.").await;
    let fault = "A call had left in the middle of a COPY, so the connection is closed, though its socket is not, and \
                 the answer will never come. If is_closed(), cancel once and leave the loop without reading. Then \
                 write a Terminate, shut the socket down, and read until it closes.";
    let goodbyes = scene.count_sent("Terminate");
    ended(connection.close(), "close", fault).await;
    assert!(
        soon(async || scene.count_sent("Terminate") > goodbyes).await,
        "close sent no Terminate. Do not return early when is_closed(), since the backend may still be there. {fault}"
    );
    expect_gone(&mut scene, backend, fault).await;
}
