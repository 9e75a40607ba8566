//! Queues messages for the server, each together with the reply that it is owed.
//!
//! Doing both in one call keeps the bytes and the list of replies in step. Text must have passed
//! [`check_text`](crate::pg::mistakes::check_text), so only parameters can fail to encode.

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;
use postgres_types::Type;

use super::Wire;
use super::replies::{Owner, Step};

const CHECKED: &str = "text is checked for length and NUL before it is queued";
const BINARY: i16 = 1;

/// The server forgets this statement when the next one of that name is parsed.
pub(crate) const UNNAMED: &str = "";

impl Wire {
    pub fn parse(&mut self, name: &str, sql: &str, parameters: &[Type], owner: Owner) {
        frontend::parse(name, sql, parameters.iter().map(Type::oid), &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Parse, owner);
    }

    pub fn describe_statement(&mut self, name: &str) {
        frontend::describe(b'S', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Parameters, Owner::Caller);
        self.replies.expect(Step::Columns, Owner::Caller);
    }

    pub fn describe_portal(&mut self, name: &str, owner: Owner) {
        frontend::describe(b'P', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Columns, owner);
    }

    /// Binds a statement to the unnamed portal, with results in binary. `parameters` writes the
    /// formats and values. If it fails, nothing has been queued.
    #[inline]
    pub fn bind<E>(
        &mut self,
        name: &str,
        owner: Owner,
        parameters: impl FnOnce(&mut BytesMut) -> Result<(), E>,
    ) -> Result<(), E> {
        let output = &mut self.output;
        let start = output.len();
        output.put_slice(b"B\0\0\0\0\0");
        output.put_slice(name.as_bytes());
        output.put_u8(0);
        if let Err(error) = parameters(output) {
            output.truncate(start);
            self.output_grew = true;
            return Err(error);
        }
        output.put_i16(1);
        output.put_i16(BINARY);
        let length = (output.len() - start - 1) as u32;
        output[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        self.replies.expect(Step::Bind, owner);
        Ok(())
    }

    #[inline]
    pub fn execute(&mut self, owner: Owner) {
        frontend::execute(UNNAMED, 0, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Execute, owner);
    }

    /// Runs a statement that has been parsed and takes no parameters.
    #[inline]
    pub fn run(&mut self, name: &str, owner: Owner) {
        let Ok(()) = self.bind(name, owner, |output| {
            output.put_u32(0);
            Ok::<_, std::convert::Infallible>(())
        });
        self.execute(owner);
    }

    pub fn close_statement(&mut self, name: &str, owner: Owner) {
        frontend::close(b'S', name, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Close, owner);
    }

    /// Does nothing but get a reply, which shows that the server has read this far.
    pub fn mark(&mut self) {
        frontend::close(b'P', UNNAMED, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Close, Owner::Caller);
    }

    pub fn query(&mut self, sql: &str, owner: Owner) {
        frontend::query(sql, &mut self.output).expect(CHECKED);
        self.replies.expect(Step::Query, owner);
    }

    /// Ends an implicit transaction. A commit can fail, so a Sync has an owner too.
    #[inline]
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
