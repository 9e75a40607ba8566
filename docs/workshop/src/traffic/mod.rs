//! Makes sense of what a proxy has recorded, for `make wire` and for the wire track's tests.
//!
//! This file cuts the bytes into messages. `kinds` names them, `fields` takes them apart, `print` lays them out, and
//! `tour` makes the traffic that `make wire` shows. The bytes may come from a half-written connection, so nothing
//! here expects them to be right.

mod fields;
mod kinds;
mod print;
mod tour;

use std::collections::HashMap;

use bytes::{Buf, Bytes, BytesMut};
use pgweir_rig::{Chunk, Side};
pub(crate) use print::last_messages;
pub use tour::show;

use crate::wire::LONGEST_MESSAGE;

/// One message, or something that stands where a message was due.
pub(crate) struct Message {
    pub flow: usize,
    pub from: Side,
    /// The place in the recording of the chunk that completed it.
    pub chunk: usize,
    pub shape: Shape,
    /// All that follows the length.
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Tagged(u8),
    /// A client's first message has no tag.
    First,
    /// Bytes with an impossible length. Nothing after them can be read.
    Nonsense,
    /// The sender closed its socket in the middle of a message, or has not sent the rest yet.
    Unfinished,
    Close,
}

/// What one end of one flow has sent, and has not yet been cut into messages.
struct Stream {
    rest: BytesMut,
    next: Next,
    last_chunk: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    First,
    Tagged,
    Nothing,
}

impl Stream {
    fn take_message(&mut self) -> Option<(Shape, Bytes)> {
        let (shape, tag_length) = match self.next {
            Next::First => (Shape::First, 0),
            Next::Tagged => (Shape::Tagged(*self.rest.first()?), 1),
            Next::Nothing => return None,
        };
        let length = self.rest.get(tag_length..tag_length + 4)?.get_u32() as usize;
        // Every tag is a letter or a digit, and the server takes no first message of more than 10,000 bytes.
        let is_possible = match shape {
            Shape::Tagged(tag) => tag.is_ascii_alphanumeric() && (4..=LONGEST_MESSAGE).contains(&length),
            _ => (8..=10_000).contains(&length),
        };
        if !is_possible {
            self.next = Next::Nothing;
            return Some((Shape::Nonsense, Bytes::new()));
        }
        self.rest.get(..tag_length + length)?;
        self.next = Next::Tagged;
        Some((shape, self.rest.split_to(tag_length + length).freeze().slice(tag_length + 4..)))
    }

    fn take_unfinished(&mut self) -> Option<(Shape, Bytes)> {
        (self.next != Next::Nothing && !self.rest.is_empty()).then(|| (Shape::Unfinished, self.rest.split().freeze()))
    }
}

/// The messages in a recording that began before any of its flows, in the order in which they were completed.
pub(crate) fn messages(recording: &[Chunk]) -> Vec<Message> {
    let (mut streams, mut messages) = (HashMap::new(), Vec::new());
    for (chunk, &Chunk { flow, from, ref bytes }) in recording.iter().enumerate() {
        let next = if from == Side::Client { Next::First } else { Next::Tagged };
        let stream = streams.entry((flow, from)).or_insert(Stream { rest: BytesMut::new(), next, last_chunk: chunk });
        stream.last_chunk = chunk;
        stream.rest.extend_from_slice(bytes);
        let mut found = Vec::from_iter(std::iter::from_fn(|| stream.take_message()));
        if bytes.is_empty() {
            found.extend(stream.take_unfinished().into_iter().chain([(Shape::Close, Bytes::new())]));
        }
        messages.extend(found.into_iter().map(|(shape, body)| Message { flow, from, chunk, shape, body }));
    }
    for ((flow, from), mut stream) in streams {
        let chunk = stream.last_chunk;
        messages.extend(stream.take_unfinished().map(|(shape, body)| Message { flow, from, chunk, shape, body }));
    }
    messages.sort_by_key(|message| message.chunk);
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2";

    fn printed(sent: &[(Side, &[u8])]) -> String {
        let startup = [(Side::Client, &b"\0\0\0\x09\0\x03\0\0\0"[..])];
        let chunks =
            startup.iter().chain(sent).map(|(from, bytes)| Chunk { flow: 1, from: *from, bytes: (*bytes).into() });
        let recording = Vec::from_iter(chunks);
        print::in_full(&messages(&recording)) + &last_messages(&recording)
    }

    fn tagged(tag: u8, body: &[u8]) -> Vec<u8> {
        [&[tag], &(4 + body.len() as u32).to_be_bytes()[..], body].concat()
    }

    #[test]
    fn a_secret_is_shown_neither_as_text_nor_as_bytes_however_it_is_sent() {
        let in_startup = [&[0, 0, 0, 26, 0, 3, 0, 0][..], b"password\0hunter2\0\0"].concat();
        let cancel = [&[0, 0, 0, 19, 0x04, 0xd2, 0x16, 0x2e, 0, 0, 0, 1][..], b"hunter2"].concat();
        let first =
            |bytes: &[u8]| print::in_full(&messages(&[Chunk { flow: 1, from: Side::Client, bytes: bytes.into() }]));
        for text in [
            printed(&[(Side::Client, &tagged(b'p', b"hunter2\0"))]),
            printed(&[(Side::Client, &tagged(b'p', b"SCRAM-SHA-256\0\0\0\0\x07hunter2"))]),
            printed(&[(Side::Client, &tagged(b'p', b"c=biws,r=nonce,p=hunter2"))]),
            printed(&[(Side::Client, &tagged(b'p', b"c=biws,r=nonce,p=hunter2,and more")[..32])]),
            printed(&[(Side::Client, &cancel)]),
            printed(&[(Side::Server, &tagged(b'R', b"\0\0\0\x0br=nonce,s=hunter2,i=4096"))]),
            printed(&[(Side::Server, &tagged(b'R', b"\0\0\0\x0cv=hunter2"))]),
            printed(&[(Side::Server, &tagged(b'K', b"\0\0\0\x01hunter2"))]),
            first(&in_startup),
            first(&cancel),
        ] {
            assert!(!text.contains(&SECRET[..4]) && !text.contains("68 75 6e"), "{text}");
        }
    }

    #[test]
    fn a_message_of_any_kind_is_printed_wherever_its_body_is_cut_short() {
        let body = b"\0\x02name\0\xff\xff\xff\xff\0\0\0\x03\x1b[m\0\0\x7f\xff";
        for (tag, length) in (b'0'..=b'z').flat_map(|tag| (0..=body.len()).map(move |length| (tag, length))) {
            let message = tagged(tag, &body[..length]);
            let text = printed(&[(Side::Client, &message), (Side::Server, &message)]);
            assert!(text.contains("StartupMessage") && !text.contains('\x1b'), "{text}");
        }
    }

    #[test]
    fn messages_are_found_wherever_the_chunks_end() {
        let sent = [tagged(b'1', b""), tagged(b'C', b"SELECT 1\0"), tagged(b'Z', b"I")].concat();
        for size in 1..=sent.len() {
            let chunks = sent.chunks(size).map(|bytes| Chunk { flow: 1, from: Side::Server, bytes: bytes.into() });
            let names = Vec::from_iter(messages(&Vec::from_iter(chunks)).iter().map(Message::name));
            assert_eq!(names, ["ParseComplete", "CommandComplete", "ReadyForQuery"]);
        }
    }
}
