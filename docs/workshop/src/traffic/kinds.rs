//! Each kind of message, by its name in PostgreSQL's manual, and what it means.

use pgweir_rig::Side::{Client, Server};

use super::{Message, Shape};

/// What stands in a first message where a StartupMessage has its version.
pub(super) const CANCEL_CODE: [u8; 4] = [0x04, 0xd2, 0x16, 0x2e];

impl Message {
    pub fn name(&self) -> &'static str {
        self.kind().0
    }

    pub fn meaning(&self) -> &'static str {
        self.kind().1
    }

    fn kind(&self) -> (&'static str, &'static str) {
        match (self.shape, self.from) {
            (Shape::Tagged(tag), Client) => request(tag, &self.body),
            (Shape::Tagged(b'R'), Server) => authentication(&self.body),
            (Shape::Tagged(tag), Server) => reply(tag, &self.body),
            (Shape::First, _) if self.body.starts_with(&CANCEL_CODE) => {
                ("CancelRequest", "Stop whatever this backend is running. No answer will come.")
            }
            (Shape::First, _) => ("StartupMessage", "Open a session. Only a connection's first message has no tag."),
            (Shape::Nonsense, _) => ("(not a message)", "The next bytes have an impossible tag or length."),
            (Shape::Unfinished, _) => ("(part of a message)", "Fewer bytes have come than its length promised."),
            (Shape::Close, _) => ("(closes its socket)", "The other end's next read gives 0 bytes."),
        }
    }
}

const UNKNOWN: (&str, &str) = ("(unknown message)", "This tag is not among the usual ones.");
const COPY_DATA: (&str, &str) = ("CopyData", "Some of the data of a COPY.");
const COPY_DONE: (&str, &str) = ("CopyDone", "That was all of the COPY's data.");

fn request(tag: u8, body: &[u8]) -> (&'static str, &'static str) {
    match tag {
        // Three messages share this tag, and the server tells them apart by what it has asked for.
        b'p' if body.starts_with(b"SCRAM-") => ("SASLInitialResponse", "I choose SCRAM, and here is a random number."),
        b'p' if body.starts_with(b"c=") => ("SASLResponse", "Here is my proof that I know the password."),
        b'p' => ("PasswordMessage", "Here is the password."),
        b'Q' => ("Query", "Run this SQL, and answer with ReadyForQuery at the end."),
        b'P' => ("Parse", "Make a statement of this SQL. Do not run it yet."),
        b'B' => ("Bind", "Give the statement these values. The result, ready to run, is called a portal."),
        b'D' if body.starts_with(b"S") => ("Describe", "Tell me the types of the statement's parameters and columns."),
        b'D' => ("Describe", "Tell me the columns that the portal will return."),
        b'E' => ("Execute", "Run the portal."),
        b'C' => ("Close", "Forget this statement or portal."),
        b'S' => ("Sync", "That is all. Commit, unless a BEGIN is open, and answer with ReadyForQuery."),
        b'H' => ("Flush", "Send me the replies that you have so far."),
        b'd' => COPY_DATA,
        b'c' => COPY_DONE,
        b'f' => ("CopyFail", "I have no data for this COPY, so make it fail."),
        b'X' => ("Terminate", "Goodbye. Roll back any open transaction, and end the session."),
        _ => UNKNOWN,
    }
}

fn authentication(body: &[u8]) -> (&'static str, &'static str) {
    match body.first_chunk().copied().map(i32::from_be_bytes) {
        Some(0) => ("AuthenticationOk", "You are who you say. The session can still fail to start."),
        Some(3) => ("AuthenticationCleartextPassword", "Send me the password itself."),
        Some(10) => ("AuthenticationSASL", "Prove who you are, in one of these ways."),
        Some(11) => ("AuthenticationSASLContinue", "I have added to your number. Hash the password like this."),
        Some(12) => ("AuthenticationSASLFinal", "Your proof is right, and here is mine."),
        _ => ("Authentication", "Prove who you are, in a way that is not SCRAM."),
    }
}

fn reply(tag: u8, body: &[u8]) -> (&'static str, &'static str) {
    match tag {
        b'S' => ("ParameterStatus", "A setting has this value now. Nobody asked, and it can come at any time."),
        b'K' => ("BackendKeyData", "Keep these, in case you want to cancel a statement."),
        b'Z' => ("ReadyForQuery", "That request is over. No other message says so."),
        b'T' => ("RowDescription", "The rows will have these columns."),
        b'D' => ("DataRow", "One row."),
        b'C' => ("CommandComplete", "One statement has run. It may not be committed yet."),
        b'I' => ("EmptyQueryResponse", "There was no statement in that SQL."),
        b'E' if crate::wire::ServerError::parse(body).is_fatal => {
            ("ErrorResponse", "The session is over. No ReadyForQuery will come.")
        }
        b'E' => ("ErrorResponse", "That failed. The rest of the request is skipped, and then comes ReadyForQuery."),
        b'N' => ("NoticeResponse", "A remark, which is no failure. It can come at any time."),
        b'A' => ("NotificationResponse", "A NOTIFY on a channel that this session listens to."),
        b'1' => ("ParseComplete", "The Parse worked."),
        b'2' => ("BindComplete", "The Bind worked."),
        b'3' => ("CloseComplete", "The Close worked."),
        b't' => ("ParameterDescription", "The statement's parameters have these types."),
        b'n' => ("NoData", "The statement returns no rows."),
        b's' => ("PortalSuspended", "That is as many rows as the Execute asked for, and there may be more."),
        b'G' => ("CopyInResponse", "Send me the data for this COPY. I will wait for it."),
        b'H' => ("CopyOutResponse", "The data of this COPY follows."),
        b'd' => COPY_DATA,
        b'c' => COPY_DONE,
        _ => UNKNOWN,
    }
}
