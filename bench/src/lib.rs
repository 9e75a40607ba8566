//! The pgweir lab: it breaks a pool on purpose, repairs it, and measures both.
//!
//! [`cli`] turns a command line into one command, and each command gives back a [`report`]. The
//! [`scenarios`] are the exercises, and the [`harness`] runs a server under load for them. The [`live`]
//! page lets a learner do the same by hand.

pub mod cli;
#[cfg(feature = "peers")]
pub mod compare;
pub mod database;
pub mod diagnosis;
pub mod faults;
pub mod harness;
pub mod live;
pub mod memory;
pub mod pools;
pub mod progress;
pub mod report;
#[cfg(feature = "peers")]
pub mod rivals;
pub mod scenarios;
pub mod serve;
pub mod soak;

/// Compiles the code on the pages that have their own.
#[cfg(doctest)]
#[doc = include_str!("../../docs/configuration.md")]
#[doc = include_str!("../../docs/from-deadpool.md")]
#[doc = include_str!("../../docs/queries.md")]
struct Pages;
