//! A workshop in which you write a connection pool, and a connection. Start with `docs/workshop/README.md`.
//!
//! Your pool uses [`Config`], [`Connection`], [`Error`] and [`Gauges`], and your connection uses [`wire`]. The rest
//! runs the workshop: [`POOL`] and [`WIRE`] are the two tracks with their tests, an [`Examiner`] runs those, and a
//! [`Subject`] is what they run on. [`traffic`] is `make wire`.

#[doc(hidden)]
pub mod driver;
mod examiner;
mod given;
mod hints;
#[cfg(feature = "lab")]
pub mod lab;
mod mishaps;
mod options;
mod progress;
mod scene;
mod session;
mod steps;
mod subject;
mod track;
pub mod traffic;
pub mod wire;
mod wire_steps;

pub use driver::Driver;
pub use examiner::{Examiner, Outcome, start_server, take_test_if_asked};
pub use given::{Config, Connection, Error, Gauges};
pub use options::{Options, exit_code};
pub use steps::POOL;
pub use subject::{Lends, NoGaugesYet, Subject};
pub use track::{Step, Track};
pub use wire_steps::WIRE;
