//! A minimal hyper service on pgweir, with each pool bug beside its fix.
//!
//! - `routes/` has the handlers, one file for each bug. Start there.
//! - `settings` turns flags into a pool, and `workers` limits the requests in flight.
//! - `admin/` is a second listener with the instruments, which answers even when the first is stuck.
//! - `listen` and [`reply`] are the hyper plumbing.

mod admin;
mod listen;
pub mod reply;
mod routes;
mod settings;
mod workers;

use std::sync::Arc;

use pgweir::{Builder, Error, Pool};

pub use admin::{Answer, Gauges, HolderView};
pub use listen::{Addresses, Server, StartError, log_to_stderr, signalled};
pub use routes::{Route, leaking_line};
pub use settings::{Bug, Limit, Options, Order, Settings, Validate};

/// What the handlers and the instruments share.
pub struct App {
    /// The pool that the settings describe.
    pub pool: Pool,
    /// The flags.
    pub settings: Settings,
    /// The same pool, behind the bulkhead if there is one.
    slow_pool: Pool,
    workers: workers::Workers,
    open_jobs: routes::OpenJobs,
    investigator: admin::Investigator,
}

impl App {
    /// Builds the pool from `database` and the settings, and does not wait for it to connect.
    pub fn new(database: Builder, settings: Settings) -> Result<Arc<Self>, Error> {
        let pool = settings.apply_to(database).build()?;
        let slow_pool = settings.slow_limit.map_or_else(|| pool.clone(), |most| pool.limited(most.get() as usize));
        let (workers, (open_jobs, investigator)) = (workers::Workers::new(settings.workers), Default::default());
        Ok(Arc::new(Self { pool, settings, slow_pool, workers, open_jobs, investigator }))
    }
}
