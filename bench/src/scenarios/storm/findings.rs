//! The storm's report: its tables, its checks and what they mean.

use std::time::Duration;

use anyhow::Result;
use pgweir::Cause;

use super::{Storm, goodput};
use crate::harness::{Outcome, RETRY_PAUSE, Run, tables};
use crate::report::Report;
use crate::report::units::{number, percent, time};
use crate::scenarios::Findings;

/// Service is whole when at least this share of new requests succeeds with no retry, and down under the second.
const WHOLE: f64 = 0.95;
const DOWN: f64 = 0.2;

impl Storm {
    pub(super) fn findings(&self, runs: [Run; 3]) -> Result<Findings> {
        let mut report = self.show(runs.each_ref())?;
        self.judge(&mut report, runs.each_ref());
        self.explain(&mut report, runs.each_ref());

        let [late_before, late_after, _] = runs.each_ref().map(|run| percent(self.served_late(run)));
        let result = format!(
            "From {} after a burst of {} had ended, {late_before} of new requests succeeded in arrival order, and \
             {late_after} with the adaptive queue.",
            time(self.recovery),
            time(self.burst),
        );
        let cause = "Arrival order gave each connection to a client that was about to hang up, and the retries kept \
                     the queue that long."
            .to_owned();
        let lever = "old waiters step aside for fresh ones, while callers give up";
        Ok(Findings { report, runs: runs.into(), other_runs: Vec::new(), lever, result, cause })
    }

    fn served_early(&self, run: &Run) -> f64 {
        goodput::served_first_time(run, Duration::ZERO..self.burst_at)
    }

    fn served_late(&self, run: &Run) -> f64 {
        goodput::served_first_time(run, self.burst_ends() + self.recovery..self.duration)
    }

    fn goodput_in_burst(&self, run: &Run) -> f64 {
        goodput::per_second(run, self.burst_at..self.burst_ends())
    }

    fn show(&self, runs: [&Run; 3]) -> Result<Report> {
        let Self { pool, rate, burst_rate, retries, .. } = *self;
        let [before, after, short] = runs;
        let mut report = Report::new("A retry storm: the burst ends, and the outage does not");
        let caption = "In arrival order the pool serves nobody, and active falls although none is idle: the connections \
                       are in maintenance, finishing queries whose clients have hung up.";
        report.chart("storm", caption, &goodput::chart(self, &runs))?;
        report.heading("The runs").text(format!(
            "A pool of {pool} can finish {} queries of {} a second. It is sent {rate} a second for {}, but \
             {burst_rate} a second during a burst of {} that starts after {}. A client hangs up after {}. If it has \
             hung up or been rejected, it pauses for {} and tries again, up to {retries} times.",
            number(self.capacity()),
            time(self.query),
            time(self.duration),
            time(self.burst),
            time(self.burst_at),
            time(self.client_timeout),
            time(RETRY_PAUSE),
        ));
        report.table(tables::run_names([
            (&before.name, "arrival order always: QueueOrder::Fifo".to_owned()),
            (&after.name, "the default: QueueOrder::Adaptive".to_owned()),
            (&short.name, format!("arrival order, with an acquire timeout of {}", time(self.timeout))),
        ]));
        let late = format!("the same, from {} after the burst", time(self.recovery));
        let table = tables::headline(runs)
            .row("clients that hung up", |run| run.count(Outcome::TimedOut))
            .row("retries", |run| run.requests.iter().filter(|request| request.attempt > 1).count())
            .row("ok a second, in the burst", |run| number(self.goodput_in_burst(run)))
            .row("new requests served with no retry, before the burst", |run| percent(self.served_early(run)))
            .row(&late, |run| percent(self.served_late(run)));
        report.table(table.done()).text(tables::HEADLINE_TERMS);
        Ok(report)
    }

    fn judge(&self, report: &mut Report, [before, after, short]: [&Run; 3]) {
        let (early, late) = (self.served_early(before), self.served_late(before));
        report.heading("Checks").check(
            "Before, a load that was served until the burst stays unserved after it",
            early > 1.0 - DOWN && late < DOWN,
            format!("{} served with no retry, and then {}", percent(early), percent(late)),
        );
        let (gave_up, timed_out) = (before.settled().cancelled, before.settled().timed_out);
        let warnings = before.log.iter().filter(|(_, line)| line.contains("callers are giving up")).count();
        let cause = before.diagnosis().cause.as_deref().unwrap_or_default();
        report.check(
            "The pool counts and logs the abandoned waits, and diagnoses overload",
            gave_up > 0 && warnings > 0 && before.is_diagnosed_as(Cause::Overload),
            format!("{gave_up} waits abandoned, {timed_out} timed out, {warnings} in the log, {cause}"),
        );
        for (run, name) in [(after, "After"), (short, "With a short acquire timeout")] {
            let late = self.served_late(run);
            report.check(
                format!("{name}, service is whole again within {} of the burst", time(self.recovery)),
                late >= WHOLE,
                format!("{} served with no retry", percent(late)),
            );
        }
    }

    fn explain(&self, report: &mut Report, [_, after, short]: [&Run; 3]) {
        let Self { rate, retries, client_timeout, query, .. } = *self;
        report.heading("What fixed it").text(format!(
            "The lever is the order of the queue. The burst makes the wait longer than {}, which is the client's \
             timeout less one query. From then on, the oldest waiter starts its query and hangs up before the answer. \
             Each client tries {} times, so {rate} new requests a second become {}, against a capacity of {}. The \
             queue cannot shrink, although the burst is over. The adaptive queue counts those wasted leases. Four \
             among the last twelve start a spell of 8 s, and tell it the age at which clients leave. In a spell, a \
             waiter who has waited a tenth of that age steps aside for fresher ones, who have time left. A client that \
             is served does not retry, so the load falls back. The spell ends by the clock or with an empty queue, and \
             only fresh waste starts another.",
            time(client_timeout.saturating_sub(query)),
            retries + 1,
            number(rate * f64::from(retries + 1)),
            number(self.capacity()),
        ));
        report.text(format!(
            "An acquire timeout under the client's timeout less one query also works, and wastes nothing while it \
             learns: in the burst it served {} a second, where the adaptive queue served {}. But you have to know \
             both times, and it rejects callers who would have waited. If you know a call's deadline, tell the pool \
             with pool.until(). Neither lever adds capacity, so clients should still back off and limit their retries.",
            number(self.goodput_in_burst(short)),
            number(self.goodput_in_burst(after)),
        ));
    }
}
