//! The steps, each with its goal, its page and its tests. A test fails by panicking with an explanation.

use futures_util::future::LocalBoxFuture;

/// Lists the `async fn`s that are a step's tests.
macro_rules! tests {
    ($($name:ident),+ $(,)?) => {
        pub(super) const TESTS: &[super::Test] =
            &[$(super::Test { name: stringify!($name), run: |scene| Box::pin($name(scene)) }),+];
    };
}

mod callers;
mod deadlines;
mod gauges;
mod hand_off;
mod leaks;
mod lend;
mod lifetime;
mod overload;
mod release;
mod scene;

pub(crate) use scene::Scene;

/// One step of the workshop.
pub struct Step {
    /// Its place, from 1.
    pub number: usize,
    /// Its name.
    pub title: &'static str,
    /// What the pool does once the step is finished.
    pub goal: &'static str,
    /// Its file in `docs/workshop/steps`.
    pub page: &'static str,
    pub(crate) tests: &'static [Test],
}

pub(crate) struct Test {
    pub name: &'static str,
    pub run: fn(Scene) -> LocalBoxFuture<'static, ()>,
}

/// Every step, in order.
pub const STEPS: [Step; 8] = [
    Step {
        number: 1,
        title: "Lend and take back",
        goal: "Lend at most max_size connections, reuse those that come back, and make other callers wait their turn.",
        page: "1-lend.md",
        tests: lend::TESTS,
    },
    Step {
        number: 2,
        title: "The four gauges",
        goal: "Say how many connections are active, idle and open, and how many callers are waiting.",
        page: "2-gauges.md",
        tests: gauges::TESTS,
    },
    Step {
        number: 3,
        title: "Callers who leave",
        goal: "Lose no permit, wherever acquire fails or is dropped.",
        page: "3-hand-off.md",
        tests: hand_off::TESTS,
    },
    Step {
        number: 4,
        title: "A limit on waiting",
        goal: "End every acquire within acquire_timeout, and let no more than max_waiters callers wait.",
        page: "4-deadlines.md",
        tests: deadlines::TESTS,
    },
    Step {
        number: 5,
        title: "Finding leaks",
        goal: "Report each lease that has been out for leak_threshold, once, with the line that borrowed it.",
        page: "5-leaks.md",
        tests: leaks::TESTS,
    },
    Step {
        number: 6,
        title: "Old and dead connections",
        goal: "Replace a connection that is too old or no longer works, before a borrower gets it.",
        page: "6-lifetime.md",
        tests: lifetime::TESTS,
    },
    Step {
        number: 7,
        title: "Safe release",
        goal: "Let nothing that one borrower leaves behind reach the next.",
        page: "7-release.md",
        tests: release::TESTS,
    },
    Step {
        number: 8,
        title: "Order under overload",
        goal: "When callers give up just after their turn comes, serve the newest first until the queue empties.",
        page: "8-overload.md",
        tests: overload::TESTS,
    },
];
