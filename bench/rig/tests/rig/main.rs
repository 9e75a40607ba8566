//! The rig does what it claims. A fault that failed to happen would make every test built on it pass.

mod postgres;
mod proxy;

use std::time::{Duration, Instant};

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
