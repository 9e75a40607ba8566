//! The pgweir lab: it breaks a pool on purpose, repairs it, and measures both.
//!
//! [`cli`] turns a command line into one command, and each command gives back a [`report`].

pub mod cli;
pub mod progress;
pub mod report;
