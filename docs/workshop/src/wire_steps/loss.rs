//! Step 5: a connection that cannot go on says so.

use pgweir_rig::{Cut, Side};

use super::calls::Call::{self, Bound, Simple};
use super::calls::{WORKED_BEFORE, ended, expect_code, expect_own_answer};
use super::meddler::{Change, meddled_login};
use crate::driver::AnyConnection;
use crate::scene::{Scene, a_moment};
use crate::track::tests;

tests![
    a_call_that_finds_the_socket_broken_closes_the_connection,
    a_fatal_error_is_returned_and_closes_the_connection,
    an_ordinary_error_leaves_the_connection_open,
    a_copy_is_refused_and_closes_the_connection,
    a_row_that_cannot_be_read_does_not_reach_the_next_call,
    a_row_that_is_shorter_than_it_claims_is_an_error,
];

fn expect_closed(connection: &AnyConnection, call: Call, why: &str) {
    assert!(
        connection.is_closed(),
        "{why}, and afterwards is_closed() was false, so a pool would lend this connection again. Set it whenever a \
         call fails to reach ReadyForQuery, whichever `?` it leaves by.\nCall: {call}"
    );
}

async fn meddled(scene: &Scene, change: Change) -> AnyConnection {
    let login = meddled_login(scene, change).await;
    ended(login, "connect", WORKED_BEFORE).await.unwrap_or_else(|_| panic!("{WORKED_BEFORE}"))
}

async fn a_call_that_finds_the_socket_broken_closes_the_connection(scene: Scene) {
    let fault = "The connection is broken, so the call should pass on the error of its write or its read.";
    for call in Call::both("select 'last words'") {
        let connection = &mut scene.connect().await;
        scene.network.cut_on("last words", Cut::AfterServer);
        call.fails(connection, fault).await;
        expect_closed(connection, call, "The socket was reset while a call waited for its answer");

        let connection = &mut scene.connect().await;
        scene.network.cut();
        a_moment().await;
        call.fails(connection, fault).await;
        expect_closed(connection, call, "The socket had been reset while idle, so it was the call's write that failed");

        let connection = &mut meddled(&scene, |message| (message[0] != b'C').then_some(message)).await;
        call.fails(connection, "The socket closed after a row and before ReadyForQuery, so the answer is not whole.")
            .await;
        expect_closed(connection, call, "The server closed the socket in the middle of an answer, with no error");
    }
}

async fn a_fatal_error_is_returned_and_closes_the_connection(mut scene: Scene) {
    for is_simple in [true, false] {
        let connection = &mut scene.connect().await;
        let (backend, sql) = (connection.backend_pid(), format!("select {}", scene.shut_gate(connection).await));
        let call = if is_simple { Simple(&sql) } else { Bound(&sql, &[]) };
        let reply = scene.run_to_gate(call, connection).await;
        scene.terminate(backend).await;
        let fault = "An administrator ended the session. The server said why in an ErrorResponse, and then closed the \
                     socket with no ReadyForQuery. Return an error whose is_fatal is true at once, or its words are \
                     lost.";
        expect_code(call, &ended(reply, call, fault).await, "57P01", fault);
        expect_closed(connection, call, "The server sent a fatal error");
    }
}

async fn an_ordinary_error_leaves_the_connection_open(scene: Scene) {
    let connection = &mut scene.connect().await;
    assert!(!connection.is_closed(), "is_closed() is true on a new connection.");
    let after_ready = "A statement failed, and ReadyForQuery followed. Only the statement is lost.";
    let never_sent = "A request could not be encoded, so nothing was sent. Its Error::Io is not from the socket.";
    for (sql, why) in [("select 1 / 0", after_ready), ("select \0", never_sent)] {
        for call in Call::both(sql) {
            call.fails(connection, why).await;
            assert!(
                !connection.is_closed(),
                "{why} Yet is_closed() is true, so a pool would connect anew.\nCall: {call}"
            );
            expect_own_answer(connection, why).await;
        }
    }
}

async fn a_copy_is_refused_and_closes_the_connection(scene: Scene) {
    for (sql, fault) in [
        ("copy notes from stdin", "The server sent CopyInResponse, 'G', and now waits for data while you wait for it."),
        ("copy notes to stdout", "The server sent CopyOutResponse, 'H', and its rows do not come as DataRow."),
    ] {
        let connection = &mut scene.connect().await;
        Simple("create temp table notes as select 'a note'").works(connection).await;
        Simple(sql).fails(connection, &format!("{fault} Return Error::Protocol.")).await;
        expect_closed(connection, Simple(sql), "A call left in the middle of a COPY");

        let sent_before = scene.sent_by(Side::Client).len();
        let fault = "The connection was closed already, though its socket is not. What is left in that is no answer to \
                     this call. Return Error::Closed at once, and send nothing.";
        for call in Call::both("select 'too late'") {
            call.fails(connection, fault).await;
        }
        a_moment().await;
        assert!(scene.sent_by(Side::Client).len() == sent_before && connection.is_closed(), "{fault}");
    }
}

async fn a_row_that_cannot_be_read_does_not_reach_the_next_call(scene: Scene) {
    let connection = &mut scene.connect().await;
    let fault = "A borrower changed client_encoding, so a value was not UTF-8. Return an error, and not other text.";
    Simple("set client_encoding = 'LATIN1'; select chr(233); select 'left over'").fails(connection, fault).await;
    if !connection.is_closed() {
        let fault = "The call before this one met a value that was not UTF-8, and left before its ReadyForQuery. Yet \
                     is_closed() is false. Set it whenever a call leaves early, whichever `?` it leaves by.";
        expect_own_answer(connection, fault).await;
    }
}

async fn a_row_that_is_shorter_than_it_claims_is_an_error(scene: Scene) {
    let long_value: Change =
        |message| Some(if message[0] == b'D' { b"D\0\0\0\x0c\0\x01\0\0\0\x09hi".into() } else { message });
    let missing_value: Change =
        |message| Some(if message[0] == b'D' { b"D\0\0\0\x0c\0\x02\0\0\0\x02hi".into() } else { message });
    for (change, fault) in [
        (
            long_value,
            "A DataRow gave a value the length 9, and had only two bytes left. Compare the length with body.len() \
             before you take the bytes, and return Error::Protocol.",
        ),
        (
            missing_value,
            "A DataRow claimed two values, and ended after one. Go by its count, and read each length with \
             try_get_i32, which gives an error where get_i32 panics.",
        ),
    ] {
        let (connection, call) = (&mut meddled(&scene, change).await, Simple("select 'hi'"));
        call.fails(connection, fault).await;
        expect_closed(connection, call, "A DataRow made no sense");
    }
}
