//! Days in the life of a web service, most of them through HTTP clients that keep their connections and time out.
//! They were written without sight of the rules.

mod calm;
mod holders;
mod site;
mod surroundings;

use super::Case;

pub(super) fn all() -> Vec<Case> {
    [holders::all(), surroundings::all(), calm::all()].into_iter().flatten().collect()
}

fn one_in(requests: u32) -> bool {
    fastrand::u32(..requests) == 0
}
