//! The engine on a fake connector, with paused time.

mod fairness;
mod fake;
mod lifetime;
mod limits;
mod queueing;
mod supply;
