//! The tests of the tests: each known bug is put into the solution, and a test must then fail and name the fault.
//!
//! `pool.txt` and `connection.txt` have a paragraph for each bug, with these lines:
//!
//! | Starts with | Gives |
//! |---|---|
//! | `bug` | its name, in words |
//! | `test` | the test that catches it |
//! | `says` | a part of that test's explanation |
//! | `-` | code that the solution has once, without its comments. Lines in a row belong together |
//! | `+` | the code that takes the place of that, if any |

#[path = "../../solution/pool.rs"]
mod pool;

use std::{env, thread};

use pgweir_workshop::{Driver, Examiner, Subject, driver, start_server, subject, take_test_if_asked};

// `POOLS` and `CONNECTIONS`: the solutions with one bug each. The build script writes them.
include!(concat!(env!("OUT_DIR"), "/bugs.rs"));

/// Most of these tests end in a wait that runs out, so this many wait side by side.
const AT_ONCE: usize = 12;

struct Bug<Code> {
    name: &'static str,
    test: &'static str,
    says: &'static str,
    code: Code,
}

#[test]
fn every_known_bug_is_caught_and_named() {
    let pools = POOLS.iter().map(|bug| (bug.name, bug.test, bug.says, bug.code));
    let connections = CONNECTIONS.iter().map(|bug| (bug.name, bug.test, bug.says, subject!(pool).on(bug.code)));
    let bugs = Vec::from_iter(pools.chain(connections));

    // The examiner runs this very test again. The name of a bug is then one more filter, which matches no test.
    if let Some((.., subject)) = bugs.iter().find(|(name, ..)| env::args().any(|argument| argument == *name)) {
        take_test_if_asked(*subject).unwrap();
    }
    let server = start_server().unwrap();
    let miss = |&(name, test, says, _): &(&str, &str, &str, Subject)| {
        let arguments = ["every_known_bug_is_caught_and_named", name, "--nocapture"].map(Into::into).into();
        let fault = Examiner::new(&server, env::current_exe().unwrap(), arguments).run(test).unwrap().fault;
        let is_named = !says.is_empty() && fault.as_ref().is_some_and(|fault| fault.contains(says));
        (!is_named).then(|| format!("{name}: {test} should say {says:?}, and gave {fault:?}"))
    };
    let misses = thread::scope(|scope| {
        let share = |first| Vec::from_iter(bugs.iter().skip(first).step_by(AT_ONCE).filter_map(miss));
        let workers = Vec::from_iter((0..AT_ONCE).map(|first| scope.spawn(move || share(first))));
        Vec::from_iter(workers.into_iter().flat_map(|worker| worker.join().unwrap()))
    });
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
}
