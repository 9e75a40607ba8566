//! The ways in which a test calls a connection. Each takes the `fault` to report if that does not do its part.

use std::fmt;

use pgweir_rig::Side;
use tokio::time::timeout;

use crate::Driver;
use crate::driver::{AnyConnection, Reply};
use crate::examiner::{listen_to, suspect};
use crate::scene::{PATIENCE, Scene, soon};
use crate::traffic::{self, Message};
use crate::wire::{Error, Row};

/// The `fault` for a call that only sets a test up.
pub const WORKED_BEFORE: &str = "A call like this worked in an earlier step, so look at your newest code.";

/// More than the sockets and the proxy can hold between them, so a write of this much cannot end until it is read.
pub const TOO_BIG_TO_BUFFER: usize = 24 << 20;

/// Waits for a call that should take a moment. `what` names it in the explanation.
pub async fn ended<T>(call: impl Future<Output = T>, what: impl fmt::Display, fault: &str) -> T {
    suspect(fault);
    let result = timeout(PATIENCE, call).await;
    result.unwrap_or_else(|_| panic!("After {PATIENCE:?}, {what} had not returned. {fault}"))
}

/// A call of `simple_query`, or of `query`.
#[derive(Clone, Copy)]
pub enum Call<'sql> {
    Simple(&'sql str),
    Bound(&'sql str, &'sql [Option<&'sql str>]),
}

impl<'sql> Call<'sql> {
    /// The same SQL by each way of running it.
    pub fn both(sql: &'sql str) -> [Self; 2] {
        [Self::Simple(sql), Self::Bound(sql, &[])]
    }

    pub fn start(self, connection: &'sql mut AnyConnection) -> Reply<'sql> {
        match self {
            Self::Simple(sql) => connection.simple_query(sql),
            Self::Bound(sql, values) => connection.query(sql, values),
        }
    }

    pub async fn result(self, connection: &'sql mut AnyConnection, fault: &str) -> Result<Vec<Row>, Error> {
        ended(self.start(connection), self, fault).await
    }

    /// `expected` is written as [`in_words`] writes it.
    pub async fn gives(self, connection: &'sql mut AnyConnection, expected: &str, fault: &str) {
        let found = in_words(&self.result(connection, fault).await);
        assert!(found == expected, "{fault}\nCall:     {self}\nExpected: {expected}\nFound:    {}", short(&found));
    }

    pub async fn works(self, connection: &'sql mut AnyConnection) {
        if let Err(error) = self.result(connection, WORKED_BEFORE).await {
            panic!("{self} gave the error \"{error}\". {WORKED_BEFORE}");
        }
    }

    pub async fn fails_with(self, connection: &'sql mut AnyConnection, code: &str, fault: &str) {
        let result = self.result(connection, fault).await;
        expect_code(self, &result, code, fault);
    }

    pub async fn fails(self, connection: &'sql mut AnyConnection, fault: &str) {
        let result = self.result(connection, fault).await;
        assert!(result.is_err(), "{self} should have failed, and gave {}. {fault}", short(&in_words(&result)));
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(sql) => write!(formatter, "simple_query({:?})", short(sql)),
            Self::Bound(sql, values) => write!(formatter, "query({:?}, {})", short(sql), short(&format!("{values:?}"))),
        }
    }
}

pub fn expect_code(what: impl fmt::Display, result: &Result<Vec<Row>, Error>, code: &str, fault: &str) {
    assert!(
        matches!(result, Err(Error::Server(error)) if error.code == code),
        "{fault}\nCall:     {what}\nExpected: Error::Server, with the SQLSTATE {code}\nFound:    {}",
        short(&in_words(result)),
    );
}

/// Checks that the connection is in step with the server, by asking for something that nothing else has.
pub async fn expect_own_answer(connection: &mut AnyConnection, fault: &str) {
    for word in ["mine", "mine too"] {
        Call::Simple(&format!("select '{word}'")).gives(connection, &format!("({word:?})"), fault).await;
    }
}

/// Such as `("a", NULL) ("b", "")`.
fn in_words(result: &Result<Vec<Row>, Error>) -> String {
    let value = |value: &Option<String>| value.as_ref().map_or("NULL".into(), |text| format!("{text:?}"));
    let row = |row: &Row| format!("({})", Vec::from_iter(row.iter().map(value)).join(", "));
    match result {
        Ok(rows) if rows.is_empty() => "no rows".into(),
        Ok(rows) => Vec::from_iter(rows.iter().map(row)).join(" "),
        Err(error) => format!("the error \"{error}\""),
    }
}

fn short(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

impl Scene {
    pub fn driver(&self) -> Driver {
        listen_to(&self.network);
        self.subject.driver.expect("the wire track's subject has a connection")
    }

    pub async fn connect(&self) -> AnyConnection {
        let connected = ended((self.driver().connect)(&self.target), "connect", WORKED_BEFORE).await;
        connected.unwrap_or_else(|error| panic!("connect gave the error \"{error}\". {WORKED_BEFORE}"))
    }

    /// What this end has sent so far.
    pub fn sent_by(&self, side: Side) -> Vec<Message> {
        traffic::messages(&self.network.recording()).into_iter().filter(|message| message.from == side).collect()
    }

    /// How many messages with this name the connection has sent.
    pub fn count_sent(&self, name: &str) -> usize {
        self.sent_by(Side::Client).iter().filter(|message| message.name() == name).count()
    }

    /// Returns an SQL expression that makes this connection's backend wait until [`open_gate`](Self::open_gate).
    pub async fn shut_gate(&mut self, connection: &AnyConnection) -> String {
        self.arrange(&format!("select pg_advisory_lock({})", connection.backend_pid())).await;
        format!("pg_advisory_xact_lock({})", connection.backend_pid())
    }

    pub async fn open_gate(&mut self) {
        self.arrange("select pg_advisory_unlock_all()").await;
    }

    /// Starts a call whose SQL has the gate in it, and returns it unfinished once the backend waits there.
    pub async fn run_to_gate<'sql>(&mut self, call: Call<'sql>, connection: &'sql mut AnyConnection) -> Reply<'sql> {
        let (backend, mut reply) = (connection.backend_pid(), call.start(connection));
        tokio::select! {
            result = &mut reply => {
                panic!("{call} gave {} before it could have ended. {WORKED_BEFORE}", in_words(&result))
            }
            is_there = soon(async || self.waits_for(backend, "advisory").await) => {
                assert!(is_there, "The server never ran {call}. {WORKED_BEFORE}");
            }
        }
        reply
    }
}
