//! A minimal hyper service on pgweir, with each pool bug beside its fix.
//!
//! - `routes/` has the handlers, one file for each bug. Start there.
//! - `settings` turns flags into a pool. `workers` limits the requests in flight.
//! - `admin/` is a second listener with the instruments, which answers even when the first is stuck.
//! - `instance` holds the pool, and `origin` keeps other sites' pages from sending requests.
//! - `listen` is the hyper plumbing.

mod admin;
mod instance;
mod listen;
mod origin;
mod reply;
mod routes;
mod settings;
mod workers;

pub use admin::{EXPERIMENTS, Experiment, Gauges, HolderView};
pub use listen::{Addresses, Server, StartError, log_to_stderr, signalled};
pub use routes::{Route, leaking_line};
pub use settings::{Bug, Limit, Options, Order, Settings, Validate};

/// What the handlers and the instruments share.
struct App {
    current: instance::Current,
    settings: Settings,
    workers: workers::Workers,
    experiments: admin::Experiments,
    history: admin::History,
}
