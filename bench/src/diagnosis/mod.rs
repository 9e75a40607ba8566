//! Faults whose cause is known, put to the pool ([`trials`]) or to a learner ([`mystery`]) to name.

mod case;
pub mod mystery;
pub mod trials;
