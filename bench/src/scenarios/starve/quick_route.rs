//! The last two runs. Failing fast saves the routes that need no connection. A bulkhead, or the fair queue, saves the
//! quick queries too.

use pgweir_server::Route;

use super::Starve;
use crate::harness::{Outcome, Run};
use crate::report::Report;
use crate::report::units::time;

/// How many calls of `/fast` did not succeed, and how many there were.
fn fast_lost(run: &Run) -> (usize, usize) {
    let sent = run.requests.iter().filter(|request| request.route == Route::Fast.name()).count();
    (sent - run.count_of(Route::Fast.name(), Outcome::Ok), sent)
}

pub(super) fn judge(report: &mut Report, [_, after, bulkhead, fair]: &[Run; 4]) {
    let (lost, sent) = fast_lost(after);
    report.check("After, /fast is still rejected along with /slow", lost > 0, format!("{lost} of {sent}"));
    for (run, lever) in [(bulkhead, "a bulkhead"), (fair, "the fair queue")] {
        let ((lost, sent), slow_served) = (fast_lost(run), run.count_of("slow", Outcome::Ok));
        report.check(
            format!("With {lever}, no /fast request is rejected"),
            sent > 0 && lost == 0 && slow_served > 0,
            format!("{lost} of {sent}, beside {slow_served} slow queries served"),
        );
    }
}

pub(super) fn explain(report: &mut Report, starve: &Starve, [_, after, bulkhead, fair]: &[Run; 4]) {
    let [(lost_after, sent), (lost_with_bulkhead, _), (lost_when_fair, _)] = [after, bulkhead, fair].map(fast_lost);
    let [slow_after, slow_with_bulkhead, slow_when_fair] =
        [after, bulkhead, fair].map(|run| run.count_of("slow", Outcome::Ok));
    let fast_p99 = |run: &Run| time(run.p99(|request| request.route == Route::Fast.name()));
    report.text(format!(
        "A timeout cannot tell a quick query from a slow one, so it also turned away {lost_after} of the {sent} calls \
         of /fast. A bulkhead, pool.limited({}), keeps /slow from holding all {} connections. Then \
         {lost_with_bulkhead} calls of /fast were lost, and its p99 was {}. The price is the capacity that is set \
         aside: {slow_with_bulkhead} slow queries were served, against {slow_after}.",
        starve.slow_limit(),
        starve.pool,
        fast_p99(bulkhead),
    ));
    report.text(format!(
        "The fair queue, which is pgweir's default, sets nothing aside and needs no number. It gives the next free \
         connection to the waiting line of code that holds the fewest, so /fast goes ahead of /slow. It lost \
         {lost_when_fair} calls of /fast, and {slow_when_fair} slow queries were served. But it takes no connection \
         back, so /fast has to wait for a slow query to end: its p99 was {}. That is why this run's timeout is longer \
         by one slow query.",
        fast_p99(fair),
    ));
}
