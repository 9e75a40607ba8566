//! Step 6: a call can be dropped at any await.

use std::time::Duration;

use futures_util::FutureExt;
use pgweir_rig::Side;
use tokio::time::timeout;

use super::calls::Call::{self, Bound, Simple};
use super::calls::{TOO_BIG_TO_BUFFER, expect_own_answer};
use crate::driver::AnyConnection;
use crate::scene::{Scene, a_moment};
use crate::track::tests;

tests![
    the_call_after_a_dropped_one_gets_its_own_answer,
    the_connection_is_busy_exactly_while_an_answer_is_owed,
    the_rows_and_the_error_of_a_dropped_call_reach_nobody,
    a_call_that_is_dropped_while_it_waits_for_an_old_answer_sends_nothing,
    a_call_that_is_dropped_in_the_middle_of_its_write_is_finished_by_the_next,
    a_connection_that_is_lost_under_a_dropped_call_says_so,
    a_call_can_be_dropped_at_any_point_of_its_answer,
];

const READ_IT_FIRST: &str = "The call before this one was dropped, and its answer came all the same. Count the \
                             ReadyForQuery messages that are owed, and read past them before you send anything new.";

/// Drops a call of `query` or of `simple_query` while the server runs it. Its answer waits for the gate.
async fn abandon(scene: &mut Scene, connection: &mut AnyConnection, is_simple: bool) {
    let sql = format!("select 'for the caller who left', {}", scene.shut_gate(connection).await);
    drop(scene.run_to_gate(if is_simple { Simple(&sql) } else { Bound(&sql, &[]) }, connection).await);
}

async fn the_call_after_a_dropped_one_gets_its_own_answer(mut scene: Scene) {
    let connection = &mut scene.connect().await;
    for is_simple in [true, false] {
        for next in Call::both("select 'mine'") {
            abandon(&mut scene, connection, is_simple).await;
            scene.open_gate().await;
            next.gives(connection, r#"("mine")"#, &format!("{READ_IT_FIRST} Both ways of running SQL need that."))
                .await;
            expect_own_answer(connection, "Lower the count by one for each ReadyForQuery, whoever it is for.").await;
        }
    }
}

async fn the_connection_is_busy_exactly_while_an_answer_is_owed(mut scene: Scene) {
    let connection = &mut scene.connect().await;
    assert!(!connection.is_busy(), "is_busy() is true on a new connection. The login's ReadyForQuery has been read.");
    for (sql, fault) in [
        ("select 1", "Each request is owed one ReadyForQuery, however many messages it has. Lower the count there."),
        ("select 1 / 0", "An error is followed by ReadyForQuery too. Lower the count before you return the error."),
        ("select \0", "That request could not be encoded, so nothing is owed for it. Count it only once it is queued."),
    ] {
        for call in Call::both(sql) {
            drop(call.result(connection, fault).await);
            assert!(!connection.is_busy(), "{call} has returned, and is_busy() is still true. {fault}");
        }
    }
    for is_simple in [true, false] {
        abandon(&mut scene, connection, is_simple).await;
        assert!(
            connection.is_busy(),
            "A call was dropped while its statement ran, and is_busy() is false. Raise the count when you queue a \
             request, by either way of running SQL, and lower it only at ReadyForQuery."
        );
        assert!(!connection.is_closed(), "A call was dropped, and is_closed() is true. The connection can go on.");
        scene.open_gate().await;
        Simple("select 1").works(connection).await;
        assert!(
            !connection.is_busy(),
            "A dropped call's answer and the next have both been read, and is_busy() is true."
        );
    }
}

async fn the_rows_and_the_error_of_a_dropped_call_reach_nobody(mut scene: Scene) {
    let connection = &mut scene.connect().await;
    // The server sends whenever it has 8 kB, so the call has read some rows, and a part of one, when it is dropped.
    let rows = "select repeat('stale', 20) from generate_series(1, 200)";
    for (ending, fault) in [
        (
            "select 'stale'",
            "The call before this one was dropped after it had read some of its rows, and more statements followed. \
             Throw away all of its answer, which ends at ReadyForQuery and not at CommandComplete.",
        ),
        (
            "select 1 / 0",
            "The call before this one was dropped, and then its statement failed. That error is for nobody. Throw it \
             away, and read on to its ReadyForQuery.",
        ),
    ] {
        let sql = format!("{rows}; select {}; {ending}", scene.shut_gate(connection).await);
        let mut reply = scene.run_to_gate(Simple(&sql), connection).await;
        drop(timeout(Duration::from_millis(50), &mut reply).await);
        drop(reply);
        scene.open_gate().await;
        expect_own_answer(connection, fault).await;
    }
}

async fn a_call_that_is_dropped_while_it_waits_for_an_old_answer_sends_nothing(mut scene: Scene) {
    let connection = &mut scene.connect().await;
    abandon(&mut scene, connection, true).await;
    for call in Call::both("select 'impatient'") {
        let early = timeout(Duration::from_millis(50), call.start(connection)).await;
        assert!(early.is_err(), "{call} returned while the dropped statement before it still ran. It should wait.");
        assert!(
            connection.is_busy(),
            "A second call was dropped while it waited for the first one's answer, and is_busy() is now false. Lower \
             the count when ReadyForQuery has been read, and not before you wait for it."
        );
    }
    scene.open_gate().await;
    let fault = "Three calls were dropped before this one. Only the first had sent anything, so one answer was owed. \
                 Count a request only when you queue it, which is after you have read past the old answer.";
    expect_own_answer(connection, fault).await;
    assert!(
        scene.sent_by(Side::Client).iter().all(|sent| !String::from_utf8_lossy(&sent.body).contains("impatient")),
        "A call was dropped while it waited for an older answer, and its SQL ran all the same. Read past what is owed \
         first, and only then queue the new request."
    );
}

async fn a_call_that_is_dropped_in_the_middle_of_its_write_is_finished_by_the_next(scene: Scene) {
    let connection = &mut scene.connect().await;
    let sql = format!("select 'for the caller who left' -- {}", "x".repeat(TOO_BIG_TO_BUFFER));
    for call in Call::both(&sql) {
        scene.network.freeze();
        drop(timeout(Duration::from_millis(100), call.start(connection)).await);
        assert!(
            connection.is_busy(),
            "A call was dropped with its request half written, and is_busy() is false. The write is an await too, so \
             raise the count before it."
        );
        scene.network.thaw();
        let fault = "The call before this one was dropped with its request half written. The server waits for the \
                     other half. Keep the unwritten bytes in a field, write them with write_all_buf, which takes out \
                     only what it has sent, and do that before you wait for the answer that is owed.";
        expect_own_answer(connection, fault).await;
    }
}

async fn a_connection_that_is_lost_under_a_dropped_call_says_so(mut scene: Scene) {
    let connection = &mut scene.connect().await;
    abandon(&mut scene, connection, true).await;
    assert!(connection.is_busy(), "A call was dropped while its statement ran, and is_busy() is false.");
    scene.terminate(connection.backend_pid()).await;
    a_moment().await;
    let fault = "The session ended while a dropped call's answer was owed. The failure of that statement is for \
                 nobody, but the loss of the connection is for everybody. Return the server's fatal error at once, \
                 before you queue the new request, and let is_closed() be true.";
    Simple("select 1").fails_with(connection, "57P01", fault).await;
    assert!(connection.is_closed(), "{fault}");
}

async fn a_call_can_be_dropped_at_any_point_of_its_answer(scene: Scene) {
    let connection = &mut scene.connect().await;
    for polls in (1..40).step_by(3) {
        for call in Call::both("select 'stale', 6 / (2 - n) from generate_series(1, 2) as n") {
            scene.network.trickle_replies(true);
            let mut reply = call.start(connection);
            for _ in 0..polls {
                if (&mut reply).now_or_never().is_some() {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            drop(reply);
            // On a busy machine, a whole answer at that pace would outlast the test.
            scene.network.trickle_replies(false);
            let fault =
                format!("{READ_IT_FIRST} Its answer came a byte at a time, and it may have read any part of that.");
            Simple("select 1").gives(connection, r#"("1")"#, &fault).await;
        }
    }
}
