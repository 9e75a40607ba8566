//! Step 8: which waiter is served.

use super::callers::Line;
use crate::scene::{Scene, WHICH_CLOCK, a_moment, seconds, skip};
use crate::subject::AnyPool;
use crate::track::tests;

tests![
    after_three_wasted_leases_the_newest_waiter_is_served_first,
    a_lease_that_is_not_wasted_starts_the_count_again,
    a_waiter_who_has_proved_patient_is_not_passed_over,
    the_last_wasted_lease_gives_the_patience,
    arrival_order_returns_once_the_queue_has_emptied,
    an_empty_queue_starts_the_count_again,
];

const NOT_YET: &str = "Fewer than three leases in a row have been wasted, so the oldest still goes first.";
const NEWEST: &str = "Three borrowers in a row waited for 100 s and then gave up with a statement running. The oldest \
                      waiter is likely to do the same, so serve the newest. A borrower's patience runs from its call \
                      of acquire.";

/// This many callers have waited 100 s for a pool's only connection, which has just been released.
async fn long_line(scene: &Scene, length: usize) -> (AnyPool, Line) {
    let pool = scene.pool(1);
    let _lease = pool.borrow().await;
    let line = Line::of(length, &pool).await;
    skip(seconds(100)).await;
    (pool, line)
}

/// Each of these callers gets its turn, starts a statement and gives up.
async fn waste(scene: &mut Scene, line: &mut Line, callers: impl IntoIterator<Item = usize>) {
    for due in callers {
        scene.give_up_on_slow_statement(&mut line.expect(due, NOT_YET).await).await;
    }
}

async fn after_three_wasted_leases_the_newest_waiter_is_served_first(mut scene: Scene) {
    let (_pool, mut line) = long_line(&scene, 6).await;
    waste(&mut scene, &mut line, 1..=3).await;
    line.expect(6, NEWEST).await;
    let fault = "A lease that is not wasted shows that serving the newest works. Keep to it while anyone waits.";
    line.expect(5, fault).await;
}

async fn a_lease_that_is_not_wasted_starts_the_count_again(mut scene: Scene) {
    let (_pool, mut line) = long_line(&scene, 8).await;
    waste(&mut scene, &mut line, 1..=2).await;
    line.expect(3, NOT_YET).await;
    waste(&mut scene, &mut line, 4..=6).await;
    line.expect(8, NEWEST).await;
}

async fn a_waiter_who_has_proved_patient_is_not_passed_over(mut scene: Scene) {
    let (_pool, mut line) = long_line(&scene, 5).await;
    waste(&mut scene, &mut line, 1..=3).await;
    let lease = line.expect(5, NEWEST).await;
    skip(seconds(60)).await;
    line.join().await;
    drop(lease);
    let fault = "The callers who gave up did so after 100 s, and the oldest has waited 160 s. It has proved patient \
                 only when it has waited more than twice as long as they did.";
    let lease = line.expect(6, fault).await;
    skip(seconds(140)).await;
    line.join().await;
    line.join().await;
    drop(lease);
    let fault = format!(
        "The callers who gave up did so after 100 s, and the oldest has now waited 300 s. That is more than twice as \
         long, so it is not one of them. Serve it, or newcomers will keep it waiting for ever. {WHICH_CLOCK}"
    );
    line.expect(4, &fault).await;
    line.expect(8, "The patient waiter has been served, and the overload is not over. The newest goes next.").await;
}

async fn arrival_order_returns_once_the_queue_has_emptied(mut scene: Scene) {
    let (pool, mut line) = long_line(&scene, 5).await;
    waste(&mut scene, &mut line, 1..=3).await;
    line.expect(5, NEWEST).await;
    line.expect(4, "It is the only one left.").await;
    pool.expect_gauges([0, 1, 1, 0], "Every caller has come and gone.").await;

    let lease = pool.borrow().await;
    let mut line = Line::of(2, &pool).await;
    drop(lease);
    line.expect(1, "The queue had emptied, so the overload was over. Go back to serving the oldest.").await;
}

async fn the_last_wasted_lease_gives_the_patience(mut scene: Scene) {
    let (_pool, mut line) = long_line(&scene, 6).await;
    waste(&mut scene, &mut line, 1..=3).await;
    let lease = line.expect(6, NEWEST).await;
    line.join().await;
    skip(seconds(20)).await;
    drop(lease);
    scene.give_up_on_slow_statement(&mut line.expect(7, NEWEST).await).await;
    let fault = "The last borrower to waste a lease gave up after only 20 s, and the oldest has waited 120 s. Take the \
                 patience from every wasted lease, and not only from the one that turned the queue round.";
    line.expect(4, fault).await;
}

async fn an_empty_queue_starts_the_count_again(mut scene: Scene) {
    let (pool, mut line) = long_line(&scene, 2).await;
    waste(&mut scene, &mut line, 1..=2).await;
    pool.expect_gauges([0, 0, 0, 0], "Two borrowers wasted their leases, and their connections were closed.").await;
    a_moment().await;

    let mut lease = pool.borrow().await;
    let mut line = Line::of(4, &pool).await;
    skip(seconds(100)).await;
    scene.give_up_on_slow_statement(&mut lease).await;
    drop(lease);
    let fault = "Two leases were wasted, a permit came back and found nobody waiting, and then one more was wasted. An \
                 empty queue starts the count again, whether the permit has a connection or not.";
    scene.give_up_on_slow_statement(&mut line.expect(1, fault).await).await;
    waste(&mut scene, &mut line, [2]).await;
    line.expect(4, NEWEST).await;
}
