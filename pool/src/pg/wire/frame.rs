//! Finds where one message from the server ends: a tag, a length that counts itself, and a body.
//!
//! The length is checked before anything is allocated for it. Read as a frame, `HTTP/1.1` announces
//! 1.4 GB.

use postgres_protocol::message::backend::{self, Header};

use crate::pg::error::Violation;

pub(crate) const HEADER_LENGTH: usize = 5;
/// No message that carries users' data is longer.
const LONGEST_DATA: usize = 1 << 30;
const LONGEST_CONTROL: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'input> {
    pub tag: u8,
    pub body: &'input [u8],
}

/// Whether the server has shown who it is, and so may send long messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Login,
    Session,
}

impl<'input> Frame<'input> {
    /// The first frame in `input`, if all of it is there.
    #[inline]
    pub fn first(input: &'input [u8], phase: Phase) -> Result<Option<Self>, Violation> {
        let Some(header) = Header::parse(input)? else { return Ok(None) };
        let (tag, length) = (header.tag(), header.len() as usize);
        if length > LONGEST_CONTROL && (length > LONGEST_DATA || phase == Phase::Login || !carries_data(tag)) {
            return Err(Violation::TooLong { tag, length });
        }
        Ok(input.get(HEADER_LENGTH..=length).map(|body| Self { tag, body }))
    }

    #[inline]
    pub fn length(self) -> usize {
        HEADER_LENGTH + self.body.len()
    }
}

/// How many more bytes the first frame in `input` says that it has.
pub(crate) fn bytes_missing(input: &[u8]) -> usize {
    Header::parse(input).ok().flatten().map_or(0, |header| (header.len() as usize + 1).saturating_sub(input.len()))
}

fn carries_data(tag: u8) -> bool {
    use backend::{COPY_DATA_TAG, DATA_ROW_TAG, ERROR_RESPONSE_TAG, NOTICE_RESPONSE_TAG};
    matches!(tag, DATA_ROW_TAG | COPY_DATA_TAG | ERROR_RESPONSE_TAG | NOTICE_RESPONSE_TAG)
}
