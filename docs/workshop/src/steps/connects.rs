//! Step 3a: no permit is lost or made when a connect ends badly.

use super::callers::Line;
use crate::Error;
use crate::scene::{Scene, soon};
use crate::track::tests;

tests![
    a_failed_connect_gives_its_permit_back,
    the_permit_of_a_failed_connect_goes_to_a_waiter,
    a_caller_who_leaves_during_the_connect_gives_its_permit_back,
    a_waiter_who_was_sent_a_bare_permit_gives_it_back_too,
];

const PASS_THE_ERROR_ON: &str = "The connect failed, so acquire should return the error from config.connect().";

async fn a_failed_connect_gives_its_permit_back(scene: Scene) {
    let pool = scene.pool(1);
    scene.fail_next_connect();
    let error = pool.call().await.refused(PASS_THE_ERROR_ON).await;
    assert!(matches!(error, Error::Database(_)), "The caller got \"{error}\". {PASS_THE_ERROR_ON}");
    let fault = "The pool has one permit. An earlier caller took it, its connect failed, and `?` returned from \
                 acquire without giving the permit back.";
    let _lease = pool.borrow_or(fault).await;
    pool.expect_gauges([1, 0, 1, 0], "One connect failed and one succeeded.").await;
    pool.expect_no_room("A connect failed. The guard gives its permit back, so do not do it by hand as well.").await;
}

async fn the_permit_of_a_failed_connect_goes_to_a_waiter(scene: Scene) {
    let pool = scene.pool(1);
    scene.fail_next_connect();
    let (first, second) = tokio::join!(biased; pool.call(), pool.call());
    first.refused(PASS_THE_ERROR_ON).await;
    let fault = "It was in the queue when the caller ahead of it failed to connect. No lease is out, so no release \
                 will ever wake it. Hand it the permit without a connection, so that it opens one.";
    let _lease = second.served(fault).await;
    pool.expect_gauges([1, 0, 1, 0], "A waiter was sent a bare permit, and opened a connection.").await;
    pool.expect_no_room("The permit of a failed connect went to a waiter, so it must not become spare as well.").await;
}

async fn a_caller_who_leaves_during_the_connect_gives_its_permit_back(scene: Scene) {
    let pool = scene.pool(1);
    scene.stall_next_connect();
    let connecting = pool.call().await;
    scene.connect_has_stalled().await;
    let mut line = Line::of(2, &pool).await;
    connecting.leave().await;
    let fault = "The caller who had the only permit was dropped while it awaited the connect. The code after that \
                 await never ran. Only a Drop can give that permit back.";
    pool.expect_gauges([1, 0, 1, 1], fault).await;
    line.expect(1, "A bare permit goes to the oldest waiter, as a connection does.").await;
}

async fn a_waiter_who_was_sent_a_bare_permit_gives_it_back_too(scene: Scene) {
    let pool = scene.pool(1);
    scene.stall_next_connect();
    let first = pool.call().await;
    scene.connect_has_stalled().await;
    let (second, third) = (pool.call().await, pool.call().await);
    scene.stall_next_connect();
    first.leave().await;
    assert!(
        soon(async || scene.network.opened() == 2).await,
        "A caller was dropped during its connect, and the waiter behind it began no connect of its own. Send it the \
         permit."
    );
    second.leave().await;
    let fault = "The waiter ahead of it was sent a bare permit, and was dropped during its own connect. Every connect \
                 needs the guard, whether its permit was spare or came through the queue.";
    third.served(fault).await;
}
