//! Queues messages for the server, each together with the reply that it is owed.
//!
//! Doing both in one call keeps the bytes and the list of replies in step. Text must have passed
//! [`check_text`](crate::pg::error::check_text), so nothing here can fail.

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;
use postgres_types::Oid;

use super::replies::{Owner, Replies, Step};

const CHECKED: &str = "text is checked for length and NUL before it is queued";
const BINARY: i16 = 1;
/// A count of no formats, and a count of no values.
pub(crate) const NO_ARGUMENTS: &[u8] = &[0; 4];

/// The server forgets this statement when the next one of that name is parsed.
pub(crate) const UNNAMED: &str = "";

#[derive(Default)]
pub(crate) struct Outbox {
    pub(super) output: BytesMut,
    pub(super) replies: Replies,
}

impl Outbox {
    /// How many bytes have yet to be written.
    pub fn unwritten(&self) -> usize {
        self.output.len()
    }

    /// The server infers the type of each parameter that is given as zero, or not given.
    pub fn parse(&mut self, name: &str, sql: &str, types: impl IntoIterator<Item = Oid>, owner: Owner) {
        frontend::parse(name, sql, types, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Parse, owner);
    }

    pub fn describe_statement(&mut self, name: &str) {
        frontend::describe(b'S', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Parameters, Owner::Caller);
        self.replies.expect(Step::Columns, Owner::Caller);
    }

    pub fn describe_portal(&mut self, name: &str) {
        frontend::describe(b'P', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Columns, Owner::Caller);
    }

    /// Binds a statement to the unnamed portal, with results in binary. `arguments` has the
    /// parameters' formats and then their values.
    pub fn bind(&mut self, name: &str, arguments: &[u8], owner: Owner) {
        let length = size_of::<u32>() + 1 + name.len() + 1 + arguments.len() + 2 * size_of::<i16>();
        let output = &mut self.output;
        // With room for the few messages that follow, so that large arguments are not moved again.
        output.reserve(length + 64);
        output.put_u8(b'B');
        output.put_u32(length as u32);
        output.put_u8(0);
        output.put_slice(name.as_bytes());
        output.put_u8(0);
        output.put_slice(arguments);
        output.put_i16(1);
        output.put_i16(BINARY);
        self.replies.expect(Step::Bind, owner);
    }

    pub fn execute(&mut self, owner: Owner) {
        frontend::execute(UNNAMED, 0, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Execute, owner);
    }

    /// Parses and runs a statement whose rows, if it has any, nobody wants.
    pub fn run_unnamed(&mut self, sql: &str, arguments: &[u8], owner: Owner) {
        self.parse(UNNAMED, sql, [], owner);
        self.bind(UNNAMED, arguments, owner);
        self.execute(owner);
    }

    pub fn close_statement(&mut self, name: &str) {
        frontend::close(b'S', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Close, Owner::Upkeep);
    }

    /// Sends SQL by the simple protocol. Poolers lose their place unless all that came before has had its Sync.
    pub fn query(&mut self, sql: &str, owner: Owner) {
        frontend::query(sql, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Query, owner);
    }

    /// Ends an implicit transaction. A commit can fail, so a Sync has an owner too.
    pub fn sync(&mut self, owner: Owner) {
        frontend::sync(&mut self.output);
        self.replies.expect(Step::Sync, owner);
    }

    /// Asks for the replies so far without ending the transaction.
    pub fn flush(&mut self) {
        frontend::flush(&mut self.output);
    }

    pub fn copy_data(&mut self, data: &[u8]) {
        frontend::CopyData::new(data).expect("callers send small pieces").write(&mut self.output);
    }

    pub fn copy_done(&mut self) {
        frontend::copy_done(&mut self.output);
    }

    pub fn copy_fail(&mut self, reason: &'static str) {
        frontend::copy_fail(reason, &mut self.output).expect(CHECKED);
    }
}
