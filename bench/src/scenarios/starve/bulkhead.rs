//! The third run. Failing fast saves the routes that need no connection, and a bulkhead saves the quick queries too.

use pgweir_server::Route;

use crate::harness::{Outcome, Run};
use crate::report::Report;
use crate::report::units::time;

/// How many calls of `/fast` did not succeed, and how many there were.
fn fast_lost(run: &Run) -> (usize, usize) {
    let sent = run.requests.iter().filter(|request| request.route == Route::Fast.name()).count();
    (sent - run.count_of(Route::Fast.name(), Outcome::Ok), sent)
}

pub(super) fn judge(report: &mut Report, after: &Run, bulkhead: &Run) {
    let (lost, sent) = fast_lost(after);
    report.check("After, /fast is still rejected along with /slow", lost > 0, format!("{lost} of {sent}"));
    let (lost, sent) = fast_lost(bulkhead);
    let slow_served = bulkhead.count_of("slow", Outcome::Ok);
    report.check(
        "With a bulkhead, no /fast request is rejected",
        sent > 0 && lost == 0 && slow_served > 0,
        format!("{lost} of {sent}, beside {slow_served} slow queries served"),
    );
}

pub(super) fn explain(report: &mut Report, after: &Run, bulkhead: &Run, slow_limit: u32) {
    let ((lost_after, sent), (lost_with_bulkhead, _)) = (fast_lost(after), fast_lost(bulkhead));
    let [slow_after, slow_with_bulkhead] = [after, bulkhead].map(|run| run.count_of("slow", Outcome::Ok));
    report.text(format!(
        "A timeout cannot tell a quick query from a slow one, so it also turned away {lost_after} of the {sent} calls \
         of /fast. A bulkhead lets /slow hold at most {slow_limit} of the {} connections, and refuses the rest of its \
         calls at once. Then {lost_with_bulkhead} calls of /fast were lost, and its p99 was {}. The price is the \
         capacity that is set aside: {slow_with_bulkhead} slow queries were served, against {slow_after}. Here the \
         bulkhead is a semaphore in front of the route. A second pool for the slow work does the same.",
        bulkhead.settings.pool,
        time(bulkhead.p99(|request| request.route == Route::Fast.name())),
    ));
}
