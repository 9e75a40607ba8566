//! The replies that the server owes, in order.
//!
//! Each message that is sent adds a [`Step`], and each that arrives must fit the oldest step. The
//! list belongs to the connection, so a reply to a dropped query is known for what it is, and can
//! never be taken for the answer to the next one.

use std::collections::VecDeque;

use postgres_protocol::message::backend::{
    BIND_COMPLETE_TAG, CLOSE_COMPLETE_TAG, COMMAND_COMPLETE_TAG, COPY_DATA_TAG, COPY_DONE_TAG, COPY_IN_RESPONSE_TAG,
    COPY_OUT_RESPONSE_TAG, DATA_ROW_TAG, EMPTY_QUERY_RESPONSE_TAG, ERROR_RESPONSE_TAG, NO_DATA_TAG,
    PARAMETER_DESCRIPTION_TAG, PARSE_COMPLETE_TAG, READY_FOR_QUERY_TAG, ROW_DESCRIPTION_TAG,
};

use super::frame::Frame;
use crate::pg::error::Violation;

/// Steps kept when a long pipeline is over.
const KEPT_CAPACITY: usize = 1024;

/// A message that awaits its reply. Describing a statement takes `Parameters` and `Columns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Parse,
    Bind,
    Close,
    Parameters,
    Columns,
    Execute,
    Sync,
    Query,
}

/// Who a reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Caller,
    /// The reset that separates the last borrower from this one.
    Reset,
    /// The `BEGIN` that travels in front of a transaction's first statement, and its settings.
    Begin,
    /// Other work that the connection slips in, such as the rollback of a dropped transaction.
    Upkeep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TransactionStatus {
    #[default]
    Idle,
    Open,
    Failed,
}

#[derive(Debug, Default)]
pub(crate) struct Replies {
    owed: VecDeque<(Step, Owner)>,
    /// After an error the server ignores everything up to a Sync, and none has been sent yet.
    skipping: bool,
    status: TransactionStatus,
}

impl Replies {
    #[inline]
    pub fn expect(&mut self, step: Step, owner: Owner) {
        self.skipping &= step != Step::Sync;
        if !self.skipping {
            self.owed.push_back((step, owner));
        }
    }

    pub fn is_settled(&self) -> bool {
        self.owed.is_empty()
    }

    pub fn oldest(&self) -> Option<(Step, Owner)> {
        self.owed.front().copied()
    }

    /// As of the last ReadyForQuery.
    pub fn status(&self) -> TransactionStatus {
        self.status
    }

    /// Accounts for one reply, and says whose it is.
    #[inline]
    pub fn accept(&mut self, frame: Frame<'_>) -> Result<Owner, Violation> {
        use Step::{Bind, Close, Columns, Execute, Parameters, Parse, Query, Sync};

        let (step, owner) = self.oldest().ok_or(Violation::Unexpected(frame.tag))?;
        match (step, frame.tag) {
            (Execute | Query, DATA_ROW_TAG | COPY_DATA_TAG)
            | (Execute | Query, COPY_IN_RESPONSE_TAG | COPY_OUT_RESPONSE_TAG | COPY_DONE_TAG)
            | (Query, ROW_DESCRIPTION_TAG | COMMAND_COMPLETE_TAG | EMPTY_QUERY_RESPONSE_TAG)
            | (Query | Sync, ERROR_RESPONSE_TAG) => {}
            (Parse, PARSE_COMPLETE_TAG)
            | (Bind, BIND_COMPLETE_TAG)
            | (Close, CLOSE_COMPLETE_TAG)
            | (Parameters, PARAMETER_DESCRIPTION_TAG)
            | (Columns, ROW_DESCRIPTION_TAG | NO_DATA_TAG)
            | (Execute, COMMAND_COMPLETE_TAG | EMPTY_QUERY_RESPONSE_TAG) => drop(self.owed.pop_front()),
            (Query | Sync, READY_FOR_QUERY_TAG) => {
                self.status = match frame.body {
                    b"I" => TransactionStatus::Idle,
                    b"T" => TransactionStatus::Open,
                    b"E" => TransactionStatus::Failed,
                    _ => return Err(Violation::Malformed),
                };
                self.owed.pop_front();
            }
            (_, ERROR_RESPONSE_TAG) => self.skip_to_sync(),
            (_, tag) => return Err(Violation::Unexpected(tag)),
        }
        Ok(owner)
    }

    /// Even a simple Query is skipped, and then gets no ReadyForQuery.
    fn skip_to_sync(&mut self) {
        let sync = self.owed.iter().position(|(step, _)| *step == Step::Sync);
        self.owed.drain(..sync.unwrap_or(self.owed.len()));
        self.skipping = sync.is_none();
    }

    pub fn shrink(&mut self) {
        self.owed.shrink_to(KEPT_CAPACITY);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each step, with the tags of its replies if it succeeds.
    const STEPS: [(Step, &str); 8] = [
        (Step::Parse, "1"),
        (Step::Bind, "2"),
        (Step::Close, "3"),
        (Step::Parameters, "t"),
        (Step::Columns, "T"),
        (Step::Execute, "DDC"),
        (Step::Sync, "Z"),
        (Step::Query, "TDCCZ"),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The server is modelled on the manual's chapter about message flow.
        #[test]
        fn each_reply_goes_to_its_owner_whichever_steps_fail(
            events in prop::collection::vec((0..8usize, 0..4usize, prop::bool::weighted(0.1), 0..4usize), 0..100),
        ) {
            let (mut replies, mut said, mut skipping) = (Replies::default(), VecDeque::new(), false);
            for (step, owner, fails, reads) in events {
                let (step, success) = STEPS[step];
                let owner = [Owner::Caller, Owner::Reset, Owner::Begin, Owner::Upkeep][owner];
                replies.expect(step, owner);
                if !skipping || step == Step::Sync {
                    let ends_ready = success.ends_with('Z');
                    let tags = if !fails { success } else if ends_ready { "EZ" } else { "E" };
                    said.extend(tags.bytes().map(|tag| (tag, owner)));
                    skipping = fails && !ends_ready;
                }
                for (tag, owner) in said.drain(..reads.min(said.len())) {
                    prop_assert_eq!(replies.accept(Frame { tag, body: b"I" }), Ok(owner));
                }
                prop_assert_eq!(replies.is_settled(), said.is_empty());
            }
        }
    }
}
