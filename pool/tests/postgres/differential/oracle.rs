//! tokio-postgres, given text, on a new session for each borrower. It repeats what pgweir did, in a database of its
//! own, and says whether pgweir's answer was right.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use futures_util::TryStreamExt;
use tokio_postgres::{Client, Error, NoTls, Row};

use super::answer::{Answer, cell};
use super::script::Query;
use crate::support::{Database, server};

/// How pgweir's answer differs from the right one.
pub type Difference = String;

pub struct Oracle {
    client: Client,
    in_transaction: bool,
    excused: Excused,
}

/// The texts that have had their one failure for a wrong hint, over all the borrowers of a pool.
pub type Excused = Rc<RefCell<HashSet<&'static str>>>;

pub async fn session(database: &Database, time_zone: &str) -> Client {
    let mut config = tokio_postgres::Config::new();
    // The socket needs no password, which makes a new session cheap.
    config.host_path(server().socket_folder()).port(server().address().port()).user("postgres");
    config.dbname(&database.name).options(format!("-c TimeZone={time_zone}"));
    let (client, connection) = config.connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

impl Oracle {
    pub async fn connect(database: &Database, time_zone: &str, excused: Excused) -> Oracle {
        Oracle { client: session(database, time_zone).await, in_transaction: false, excused }
    }

    pub async fn script(&self, sql: &str) -> Answer {
        self.client.batch_execute(sql).await.map_or_else(Answer::from, |()| Answer::NOTHING)
    }

    async fn run(&self, sql: &str) {
        self.client.batch_execute(sql).await.unwrap();
    }

    pub async fn begin(&mut self, mode: &str) {
        self.run(&format!("begin {mode}")).await;
        self.in_transaction = true;
    }

    pub async fn end(&mut self, commit: bool) {
        self.run(if commit { "commit" } else { "rollback" }).await;
        self.in_transaction = false;
    }

    pub async fn fail_transaction(&self) {
        self.client.batch_execute("select 1 / 0").await.unwrap_err();
    }

    /// Leaves the database and the transaction as the answer that agrees with pgweir's left them.
    pub async fn check(&self, query: &Query, ours: &Answer) -> Result<(), Difference> {
        if *ours == Answer::WrongHint && self.excused.borrow_mut().insert(query.sql) {
            if self.in_transaction {
                self.fail_transaction().await;
            }
            return Ok(());
        }
        match self.attempt(query.sql, &query.params(), ours).await {
            (true, _) => Ok(()),
            (false, theirs) => Err(format!("{query:?}\npgweir: {ours:?}\ntokio-postgres: {theirs:?}")),
        }
    }

    /// A pipeline gave `ours` for its statement `index`, and no answers for the others.
    pub async fn check_failed_pipeline(
        &self,
        queries: &[Query],
        index: Option<usize>,
        ours: &Answer,
    ) -> Result<(), Difference> {
        for (position, query) in queries.iter().enumerate() {
            if index == Some(position) {
                return self.check(query, ours).await;
            }
            match self.attempt(query.sql, &query.params(), &Answer::NOTHING).await.1 {
                Answer::Done { .. } => {}
                // A statement can be refused before the failure of an earlier one has been read.
                _ if *ours == Answer::Refused => return Ok(()),
                plain => return Err(format!("{query:?}\npgweir: {ours:?} at {index:?}\ntokio-postgres: {plain:?}")),
            }
        }
        Err(format!("pgweir: {ours:?} at {index:?}\ntokio-postgres: no failure"))
    }

    /// Runs a statement, and undoes it unless its answer agrees with `ours`.
    async fn attempt(&self, sql: &str, params: pgweir::Params<'_>, ours: &Answer) -> (bool, Answer) {
        let (start, keep, undo) = match self.in_transaction {
            true => ("savepoint attempt", "release attempt", "rollback to attempt; release attempt"),
            false => ("begin", "commit", "rollback"),
        };
        self.run(start).await;
        let answer = self.answer(sql, params).await.unwrap_or_else(Answer::from);
        let agrees = ours.agrees_with(&answer);
        match (agrees, &answer) {
            (false, _) => self.run(undo).await,
            // The surrounding transaction has failed with the statement.
            (true, Answer::Failed(_)) if self.in_transaction => {}
            (true, _) => self.run(keep).await,
        }
        (agrees, answer)
    }

    async fn answer(&self, sql: &str, params: pgweir::Params<'_>) -> Result<Answer, Error> {
        // tokio-postgres would keep a composite's old fields too.
        self.client.clear_type_cache();
        let statement = self.client.prepare(sql).await?;
        let mut stream = std::pin::pin!(self.client.query_raw(&statement, params.iter().copied()).await?);
        let show = |row: Row| {
            let columns = row.columns().iter().enumerate();
            columns.map(|(index, column)| cell(column.name(), column.type_(), row.try_get(index))).collect::<String>()
        };
        let rows = stream.as_mut().map_ok(show).try_collect().await?;
        Ok(Answer::done(rows, stream.rows_affected()))
    }
}
