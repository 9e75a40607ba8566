//! The pgweir lab.
