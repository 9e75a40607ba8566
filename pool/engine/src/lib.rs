//! The pool inside pgweir, for any kind of connection that a [`Connector`] can make.
//!
//! This crate knows nothing of PostgreSQL. It is written to be read, and its API is not stable:
//! programs should depend on `pgweir`.
//!
//! Each row uses only the rows above it:
//!
//! | Part | Modules |
//! |---|---|
//! | time and the lock | `time`, `clock`, `lock`, `runtime` |
//! | what the engine is given | `connector`, `settings`, `borrower` |
//! | plain data | `semaphore`, `queue`, `idle`, `ledger`, `pacing`, `window` |
//! | who is served next | `order`, `steps` |
//! | what is measured, and what it means | `instruments` |
//! | every change of state, and what it asks to have done | `state`, `effects` |
//! | the one lock, and those who take it | `shared`, `acquire`, `lease`, `jobs`, `housekeeper` |
//!
//! `docs/architecture.md` follows one acquire through them.

mod acquire;
mod borrower;
mod clock;
mod connector;
mod effects;
mod housekeeper;
mod idle;
mod instruments;
mod jobs;
mod lease;
mod ledger;
mod lock;
mod order;
mod pacing;
mod queue;
mod runtime;
mod semaphore;
mod settings;
mod shared;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod time;
mod window;

pub use acquire::{Acquire, Refusal};
pub use borrower::{Borrower, Site};
pub use clock::now;
pub use connector::{
    Condition, ConnectError, Connector, Description, Failure, Fitness, Poolable, RetireReason, SlotId, Unfit, Usage,
    Watch,
};
pub use instruments::{Activity, Cause, Diagnosis, Holder, Metrics, Origin, Rounded, Shortage, Status, Timings};
pub use lease::Lease;
pub use lock::Mutex;
pub use order::{QueueMode, QueueOrder};
pub use runtime::{Runtime, Tokio};
pub use settings::{Settings, Validation};
pub use shared::Shared;
pub use time::{Moment, Nanos};
