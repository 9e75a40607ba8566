//! The faults that the page can start, each with its clients and its goal.
//!
//! The clients are the same whatever the levers say. Their numbers are chosen so that no size of pool and no number
//! of workers that the levers allow will meet a goal, since a sleeping query costs the database nothing.

use std::time::Duration;

use pgweir_server::Route;

/// Clients that each send one request over and over.
pub(super) struct Crowd {
    pub route: Route,
    pub clients: u32,
    /// A client starts a request this often, or as soon as its last one has ended.
    pub pace: Duration,
    /// It hangs up after this long.
    pub patience: Duration,
    /// The clients join one by one over this time.
    pub ramp_up: Duration,
}

pub(super) struct Fault {
    /// The name of its control.
    pub name: &'static str,
    pub title: &'static str,
    pub story: &'static str,
    /// A file in `docs/course`.
    pub lesson: &'static str,
    pub crowd: Option<&'static Crowd>,
    /// The clients that must be answered.
    pub goal: &'static Crowd,
}

const fn crowd(route: Route, clients: u32, [pace, patience, ramp_up]: [u64; 3]) -> Crowd {
    let ms = Duration::from_millis;
    Crowd { route, clients, pace: ms(pace), patience: ms(patience), ramp_up: ms(ramp_up) }
}

/// These two run beside every fault. They hang up in time for their next request, so they never slow down.
pub(super) static QUICK: Crowd = crowd(Route::Fast, 10, [500, 500, 500]);
pub(super) static PING: Crowd = crowd(Route::Ping, 2, [500, 500, 500]);

static REPORTS: Crowd = crowd(Route::Slow { ms: 2_000, label: None }, 32, [2_000, 15_000, 600]);
static FLOOD: Crowd = crowd(Route::Slow { ms: 300, label: None }, 300, [3_000, 15_000, 3_000]);
static HOLDERS: Crowd = crowd(Route::Employees { count: 20, ms: 50 }, 36, [1_200, 1_500, 1_200]);
static BAD_JOBS: Crowd = crowd(Route::Job { items: 0 }, 4, [1_000, 15_000, 1_000]);
static ORDERS: Crowd = crowd(Route::Order { ms: 100 }, 30, [1_000, 2_000, 0]);
static CHECKOUTS: Crowd = crowd(Route::Checkout { ms: 30_000 }, 24, [1_000, 60_000, 1_000]);

/// In the order of their buttons.
pub(super) static FAULTS: [Fault; 7] = [
    Fault {
        name: "light",
        title: "Light traffic",
        story: "No fault. Each lease is over so soon that you will seldom see one.",
        lesson: "2-instruments.md",
        crowd: None,
        goal: &QUICK,
    },
    Fault {
        name: "starve",
        title: "Slow queries",
        story: "Queries of 2 s take every connection, and leave none free for the quick route.",
        lesson: "4-starvation.md",
        crowd: Some(&REPORTS),
        goal: &QUICK,
    },
    Fault {
        name: "flood",
        title: "Flood",
        story: "So many requests wait for a connection that they take every worker, and even /ping stalls.",
        lesson: "4-starvation.md",
        crowd: Some(&FLOOD),
        goal: &QUICK,
    },
    Fault {
        name: "hold",
        title: "Hold across work",
        story: "/employees keeps its lease while it spends a second in another service.",
        lesson: "5-leaks.md",
        crowd: Some(&HOLDERS),
        goal: &HOLDERS,
    },
    Fault {
        name: "leak",
        title: "Leak",
        story: "Four calls of /job fail each second, and each keeps its connection for good.",
        lesson: "5-leaks.md",
        crowd: Some(&BAD_JOBS),
        goal: &QUICK,
    },
    Fault {
        name: "nested",
        title: "Nested acquire",
        story: "/order holds one connection and joins the queue for a second.",
        lesson: "5-leaks.md",
        crowd: Some(&ORDERS),
        goal: &ORDERS,
    },
    Fault {
        name: "locks",
        title: "Lock",
        story: "One /checkout is idle in its transaction, and the others wait in SQL for its lock.",
        lesson: "9-locks.md",
        crowd: Some(&CHECKOUTS),
        goal: &QUICK,
    },
];

#[cfg(test)]
mod tests {
    #[test]
    fn each_fault_names_a_lesson_that_exists() {
        let course = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/course");
        super::FAULTS.iter().for_each(|fault| assert!(course.join(fault.lesson).exists(), "{}", fault.lesson));
    }
}
