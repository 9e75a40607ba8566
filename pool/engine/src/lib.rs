//! The pool inside pgweir, for any kind of connection that a [`Connector`] can make.
//!
//! It knows nothing of PostgreSQL. It is written to be read, and its API is not stable: programs should
//! depend on `pgweir`.
//!
//! # Words
//! A caller *acquires* a *lease* on a connection, and *releases* it. Until it is served it is a *waiter*,
//! and then a *holder*. Its *line* is the place in the source that it called from, with its label.
//! A *permit* is the right to have one connection, and a *slot* is the record of that connection.
//! Callers never hold permits here; slots do. A waiter has a *ticket* for its place in the queue. A *limit*
//! caps the leases of some callers, and its *gate* counts them. A *job* is a task in which the pool does I/O of
//! its own, and the *housekeeper* is the task that *ticks* the pool whenever a deadline comes.
//! A *probe* checks a connection with no round trip, and a *ping* with one. To *clean* a connection
//! is to undo what a holder left, and to *retire* it is to close it for good.
//!
//! # Where to start
//! One lock guards plain data, the `State`. Each change to it is a *transition*, which never waits and
//! only lists *effects*. `shared` carries those out after it has unlocked.
//!
//! | To follow | Read |
//! |---|---|
//! | the data | `semaphore`, `ledger`, `idle`, `queue`, and `state/mod.rs`, which gathers them |
//! | an acquire | `acquire`, then `try_acquire`, `enqueue` and `collect` in `state/waiting.rs` |
//! | a release | `lease`, then `release` in `state/holding.rs`, then `state/placing.rs` |
//! | a connect that fails | `dispatch` in `state/placing.rs`, `jobs`, `connect_failed` in `state/supply.rs`, `pacing` |
//! | a timeout | `housekeeper`, then `state/deadlines.rs` |
//! | who is served next | `order`, and `limits` for callers with a limit of their own |
//!
//! The rest can wait. `observer` and `view` let the instruments watch, and no decision depends on them.

mod acquire;
mod borrower;
mod connector;
mod effects;
mod housekeeper;
mod idle;
mod jobs;
mod lease;
mod ledger;
mod limits;
mod lock;
mod observer;
mod order;
mod pacing;
mod queue;
mod runtime;
mod semaphore;
mod settings;
mod shared;
mod state;
#[cfg(test)]
mod tests;
mod time;
mod view;

pub use acquire::{Acquire, Refusal};
pub use borrower::{Borrower, Caller, Context, Limit, Line, Site};
pub use connector::{Condition, Connector, Poolable, RetireReason, SlotId, Usage, Watch, Work};
pub use lease::Lease;
pub use ledger::Holding;
pub use observer::{Event, Observer, Outcome, Report};
pub use order::{QueueMode, QueueOrder};
pub use runtime::{Place, Runtime};
pub use settings::Settings;
pub use shared::Shared;
pub use time::{Moment, Nanos};
pub use view::{Status, View};
