//! The pool itself, for any kind of connection that a [`Connector`] can make.
//!
//! | Part | Modules |
//! |---|---|
//! | what the engine is given | [`connector`], [`settings`] |
//! | plain data | [`semaphore`], [`queue`], [`idle`], [`ledger`], [`pacing`] |
//! | every transition, and what it asks for | [`state`], [`effects`] |
//! | the one lock | [`shared`] |
//! | its callers | [`acquire`], [`lease`], [`jobs`], [`housekeeper`] |
//! | the instruments | [`metrics`], [`timings`], [`holder`], [`leaks`], [`diagnosis`], [`events`] |
//!
//! `docs/architecture.md` follows one acquire through them.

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
