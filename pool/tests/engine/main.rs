//! The engine on a fake connector, with paused time.
//!
//! Its source is compiled into this binary against a clock that tokio controls, so the crate needs
//! neither a public engine nor a test switch.

#[allow(dead_code, reason = "the public API is not part of this binary")]
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/time.rs"]
mod time;

mod fake;
mod invariants;
mod lifetime;
mod platform;
mod queueing;
mod reports;
mod supply;
