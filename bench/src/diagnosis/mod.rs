//! Loads whose trouble is known, put to the pool ([`trials`]) or to a learner ([`mystery`]) to name.
//!
//! `cases` has the loads, `scene` what they are written with, and `score` runs one and marks what the pool said.

mod cases;
pub mod mystery;
mod scene;
mod score;
pub mod trials;
