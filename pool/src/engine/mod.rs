//! The pool itself, for any kind of connection that a [`Connector`] can make.
//!
//! Read it in this order:
//!
//! 1. [`connector`] and [`settings`]: what the engine is given.
//! 2. Plain data: [`semaphore`], [`queue`], [`idle`], [`ledger`], [`pacing`].
//! 3. [`state`]: every transition. Each takes an event and the time and returns [`effects`].
//! 4. [`shared`]: the one lock, and what happens after it is let go.
//! 5. Its callers: [`acquire`], [`lease`], [`jobs`], [`housekeeper`].
//! 6. The instruments: [`metrics`], [`timings`], [`holder`], [`leaks`], [`diagnosis`], [`events`].

pub(crate) mod acquire;
pub(crate) mod connector;
pub(crate) mod diagnosis;
pub(crate) mod effects;
pub(crate) mod events;
pub(crate) mod holder;
pub(crate) mod housekeeper;
pub(crate) mod idle;
pub(crate) mod jobs;
pub(crate) mod leaks;
pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod metrics;
pub(crate) mod pacing;
pub(crate) mod queue;
pub(crate) mod semaphore;
pub(crate) mod settings;
pub(crate) mod shared;
pub(crate) mod state;
pub(crate) mod timings;
