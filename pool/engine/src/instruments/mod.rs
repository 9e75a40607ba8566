//! What the pool measures, and what it makes of it. The pool would lend and wait without all this.
//!
//! Under the pool's lock, the transitions only call the [`Recorder`], which adds to counters. For a
//! report, the state is copied into a [`Snapshot`], and everything else is worked out from that
//! after unlocking.

mod diagnosis;
mod events;
mod holder;
mod metrics;
mod recorder;
mod sites;
mod snapshot;
mod timings;

pub(crate) use diagnosis::Examiner;
pub use diagnosis::{Cause, Diagnosis, Shortage};
pub(crate) use events::Event;
pub use holder::{Activity, Holder, Origin, Rounded};
pub use metrics::{Metrics, Status};
pub(crate) use recorder::{Outcome, Recorder};
pub(crate) use snapshot::{LeaseView, Snapshot, Trigger, WaiterView};
pub use timings::Timings;

const LOG_TARGET: &str = "pgweir";
