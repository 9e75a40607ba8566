//! The engine on a fake connector, with paused time.

mod fairness;
mod fake;
mod lifetime;
mod limits;
mod queueing;
#[path = "../../src/tests/settings.rs"]
mod settings;
mod supply;

use pgweir_engine::{Nanos, QueueOrder, Settings};
