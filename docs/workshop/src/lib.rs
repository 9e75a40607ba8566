//! A workshop in which you write a connection pool. Start with `docs/workshop/README.md`.
//!
//! Your pool uses [`Config`], [`Error`] and [`Gauges`]. The rest runs the workshop: [`steps`] has the tests, an
//! [`Examiner`] runs them, and a [`Subject`] is a pool to run them on.

mod examiner;
mod given;
#[cfg(feature = "lab")]
pub mod lab;
mod mishaps;
mod options;
mod progress;
pub mod steps;
mod subject;

pub use examiner::{Examiner, Outcome};
pub use given::{Config, Error, Gauges};
pub use options::{Options, exit_code};
pub use subject::{Lends, NoGaugesYet, Subject};
