//! The pool track: its steps, each with its goal, its page and its tests.

mod callers;
mod connects;
mod deadlines;
mod gauges;
mod leaks;
mod lend;
mod lifetime;
mod overload;
mod release;
mod waiters;

use crate::{Step, Track};

/// The track in which the learner writes a pool.
pub static POOL: Track = Track {
    noun: "pool",
    flag: "",
    pages: "steps",
    lab_page: "lab.md",
    steps: STEPS,
    hints: include_str!("../../hints.md"),
    why_blocked: "Most likely it locked its mutex while it already held it. Look for a call of another method, or a \
                  drop of a lease or guard, while a MutexGuard is alive. A loop that never awaits has the same effect.",
};

const STEPS: &[Step] = &[
    Step {
        id: "1",
        title: "Lend and take back",
        goal: "Lend at most max_size connections, reuse those that come back, and make other callers wait their turn.",
        page: "1-lend.md",
        tests: lend::TESTS,
    },
    Step {
        id: "2",
        title: "The four gauges",
        goal: "Say how many connections are active, idle and open, and how many callers are waiting.",
        page: "2-gauges.md",
        tests: gauges::TESTS,
    },
    Step {
        id: "3a",
        title: "A connect that ends badly",
        goal: "Lose no permit when a connect fails, or when its caller leaves.",
        page: "3-hand-off.md",
        tests: connects::TESTS,
    },
    Step {
        id: "3b",
        title: "Waiters who leave",
        goal: "Lose no permit when a waiter leaves, whether before its turn or just after.",
        page: "3b-waiters.md",
        tests: waiters::TESTS,
    },
    Step {
        id: "4",
        title: "A limit on waiting",
        goal: "End every acquire within acquire_timeout, and let no more than max_waiters callers wait.",
        page: "4-deadlines.md",
        tests: deadlines::TESTS,
    },
    Step {
        id: "5",
        title: "Finding leaks",
        goal: "Report each lease that has been out for leak_threshold, once, with the line that borrowed it.",
        page: "5-leaks.md",
        tests: leaks::TESTS,
    },
    Step {
        id: "6",
        title: "Old and dead connections",
        goal: "Replace a connection that is too old or no longer works, before a borrower gets it.",
        page: "6-lifetime.md",
        tests: lifetime::TESTS,
    },
    Step {
        id: "7",
        title: "Safe release",
        goal: "Let nothing that one borrower leaves behind reach the next.",
        page: "7-release.md",
        tests: release::TESTS,
    },
    Step {
        id: "8",
        title: "Order under overload",
        goal: "When callers give up just after their turn comes, serve the newest first until the queue empties.",
        page: "8-overload.md",
        tests: overload::TESTS,
    },
];
