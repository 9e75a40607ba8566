//! The engine on a fake connector, with paused time.

mod fake;
mod lifetime;
mod overload;
mod queueing;
mod reports;
mod supply;
