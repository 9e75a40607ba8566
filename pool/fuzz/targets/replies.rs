//! The list of owed replies against a model of the server, and then against any bytes at all.

#![no_main]
#![allow(dead_code, reason = "only a part of the wire is compiled in")]

#[path = "../../src/pg/wire/frame.rs"]
mod frame;
#[path = "../../src/pg/wire/replies.rs"]
mod replies;

use std::collections::VecDeque;

use frame::{Frame, Phase};
use replies::{Owner, Replies, Step};

const STEPS: [(Step, &[u8]); 8] = [
    (Step::Parse, b"1"),
    (Step::Bind, b"2"),
    (Step::Close, b"3"),
    (Step::Parameters, b"t"),
    (Step::Columns, b"T"),
    (Step::Execute, b"DDC"),
    (Step::Sync, b"Z"),
    (Step::Query, b"TDCCZ"),
];
const OWNERS: [Owner; 3] = [Owner::Caller, Owner::Reset, Owner::Connection];

#[derive(Debug, arbitrary::Arbitrary)]
enum Event {
    Send { step: u8, owner: u8, fails: bool },
    Receive,
}

/// Answers at once, as the manual's chapter on message flow describes.
#[derive(Default)]
struct Server {
    skipping: bool,
    said: VecDeque<(u8, Owner)>,
}

impl Server {
    fn hear(&mut self, (step, answer): (Step, &[u8]), owner: Owner, fails: bool) {
        self.skipping &= step != Step::Sync;
        if self.skipping {
            return;
        }
        let ends_with_ready = matches!(step, Step::Sync | Step::Query);
        let answer: &[u8] = match (fails, ends_with_ready) {
            (false, _) => answer,
            (true, true) => b"EZ",
            (true, false) => b"E",
        };
        self.skipping = fails && !ends_with_ready;
        self.said.extend(answer.iter().map(|tag| (*tag, owner)));
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Event>, &[u8])| {
    let (events, mut noise) = input;
    let (mut replies, mut server) = (Replies::default(), Server::default());
    for event in events {
        match event {
            Event::Send { step, owner, fails } => {
                let (step, owner) = (STEPS[usize::from(step) % STEPS.len()], OWNERS[usize::from(owner) % OWNERS.len()]);
                replies.expect(step.0, owner);
                server.hear(step, owner, fails);
            }
            Event::Receive => {
                if let Some((tag, owner)) = server.said.pop_front() {
                    assert_eq!(replies.accept(Frame { tag, body: b"I" }), Ok(owner));
                }
            }
        }
        assert_eq!(replies.is_settled(), server.said.is_empty());
    }
    while let Ok(Some(frame)) = Frame::first(noise, Phase::Session) {
        assert_eq!(frame::bytes_missing(noise), 0);
        let was_settled = replies.is_settled();
        assert!(replies.accept(frame).is_err() || !was_settled);
        noise = &noise[frame.length()..];
    }
});
