//! The wire track: its steps, each with its goal, its page and its tests.

mod calls;
mod cancel;
mod dropped;
mod frames;
mod login;
mod loss;
mod meddler;
mod parameters;
mod query;

use crate::{Step, Track};

/// The track in which the learner writes a connection.
pub static WIRE: Track = Track {
    noun: "connection",
    flag: "--wire ",
    pages: "wire",
    lab_page: "wire/lab.md",
    steps: STEPS,
    hints: include_str!("../../wire/hints.md"),
    why_blocked: "Look for a loop that goes round without awaiting anything.",
};

const STEPS: &[Step] = &[
    Step {
        id: "1",
        title: "Messages from bytes",
        goal: "Return the server's messages one at a time, however the network has cut them up.",
        page: "1-frames.md",
        tests: frames::TESTS,
    },
    Step {
        id: "2",
        title: "Logging in",
        goal: "Open a session, prove the password without sending it, and make the server prove that it knows it too.",
        page: "2-login.md",
        tests: login::TESTS,
    },
    Step {
        id: "3",
        title: "A query",
        goal: "Run SQL, return its rows or its error, and know whether a transaction is open.",
        page: "3-query.md",
        tests: query::TESTS,
    },
    Step {
        id: "4",
        title: "Parameters",
        goal: "Send a statement's values apart from its text, in one round trip.",
        page: "4-parameters.md",
        tests: parameters::TESTS,
    },
    Step {
        id: "5",
        title: "A lost connection",
        goal: "Tell a statement that failed from a connection that did, and never use the second again.",
        page: "5-loss.md",
        tests: loss::TESTS,
    },
    Step {
        id: "6",
        title: "Callers who leave",
        goal: "Give every call its own answer, wherever the call before it was dropped.",
        page: "6-dropped.md",
        tests: dropped::TESTS,
    },
    Step {
        id: "7",
        title: "Cancel and close",
        goal: "Stop any running statement, say goodbye, and return only when the backend has ended.",
        page: "7-cancel.md",
        tests: cancel::TESTS,
    },
];
