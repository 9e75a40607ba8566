//! One task's work: reads, writes and bad manners, any of which it may drop at a random moment.

use std::io;
use std::time::Duration;

use fastrand::Rng;
use pgweir::{Error, ErrorKind, Lease, Pool, Row};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::journal::{Journal, Told};
use super::tally::Tally;

/// It has no unique key, so that a write that ran twice would be there twice. Each write has two parts.
pub(super) const SCHEMA: &str = "create table writes (worker int4, number int4, part int4)";
const INSERT_PART: &str = "insert into writes values ($1, $2, $3)";
const INSERT_BOTH: &str = "insert into writes values ($1, $2, 1), ($1, $2, 2)";

/// Gives back its parameter, and names whatever it finds of an earlier borrower.
const INSPECT: &str = "select $1::int8, concat_ws(', ',
    case when current_setting('soak.owner', true) <> '' then 'a setting' end,
    case when current_user <> session_user then 'a role' end,
    case when pg_current_xact_id_if_assigned() is not null then 'a transaction' end,
    (select 'an advisory lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
    (select 'a LISTEN' from pg_listening_channels()))";
pub(super) const SESSION_LITTER: &str =
    "select set_config('soak.owner', 'me', false), pg_advisory_lock_shared(1); listen soak; set role pg_monitor";
/// Behind a pooler in transaction mode, session state stays on a backend that the pool may never meet again, so no
/// client can clear it. What an open transaction holds is still the pool's to clear.
pub(super) const TRANSACTION_LITTER: &str = "begin; select set_config('soak.owner', 'me', true), \
    pg_advisory_xact_lock_shared(1); listen soak; set local role pg_monitor";

const SHARE_DROPPED: f64 = 0.15;

pub(super) struct Worker {
    pool: Pool,
    /// What it leaves behind for the next borrower to find.
    litter: &'static str,
    random: Rng,
    tally: Tally,
    journal: Journal,
    /// What stands of this operation's write, if it has one, should the operation be dropped now.
    told: Option<Told>,
}

impl Worker {
    pub(super) fn new(journal: Journal, pool: Pool, litter: &'static str, random: Rng) -> Worker {
        Worker { pool, litter, random, tally: Tally::default(), journal, told: None }
    }

    pub(super) async fn run(mut self, stop: CancellationToken) -> io::Result<(Tally, Journal)> {
        while !stop.is_cancelled() {
            // From 1 ms to 64 ms, evenly in magnitude, so that some land in each step whatever the machine's speed.
            let patience = match self.random.f64() < SHARE_DROPPED {
                true => Duration::from_millis(1).mul_f64(64f64.powf(self.random.f64())),
                false => Duration::MAX,
            };
            self.tally.operations += 1;
            match timeout(patience, self.operate()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    self.tally.note_error(&error);
                    let told = if error.kind() == ErrorKind::OutcomeUnknown { Told::Unknown } else { Told::Failed };
                    self.told = self.told.and(Some(told));
                }
                Err(_) => self.tally.dropped += 1,
            }
            if let Some(told) = self.told.take() {
                self.journal.append(told)?;
            }
        }
        Ok((self.tally, self.journal))
    }

    async fn operate(&mut self) -> Result<(), Error> {
        let token = self.random.i64(..);
        match self.random.u8(..100) {
            0..15 => self.judge(token, &self.pool.query_one(INSPECT, &[&token]).await?),
            15..25 => self.judge(token, &self.pool.batched().query_one(INSPECT, &[&token]).await?),
            25..45 => self.write_alone().await?,
            45..80 => self.write_in_transaction().await?,
            80..87 => self.leave_transaction_open().await?,
            87..98 => self.inspected_lease().await?.batch_execute(self.litter).await?,
            _ => drop(self.pool.execute("select pg_sleep($1)", &[&(self.random.f64() * 0.1)]).await?),
        }
        Ok(())
    }

    async fn write_alone(&mut self) -> Result<(), Error> {
        let (worker, number) = self.begin_write(Told::Unheard);
        self.pool.execute(INSERT_BOTH, &[&worker, &number]).await?;
        self.told = Some(Told::Committed);
        Ok(())
    }

    async fn write_in_transaction(&mut self) -> Result<(), Error> {
        // Half go straight to BEGIN, which then travels with the reset.
        let mut lease = if self.random.bool() { self.inspected_lease().await? } else { self.pool.acquire().await? };
        let (worker, number) = self.begin_write(Told::Abandoned);
        let mut transaction = lease.transaction().await?;
        transaction.execute(INSERT_PART, &[&worker, &number, &1]).await?;
        if self.random.u8(..5) == 0 {
            // This savepoint is dropped, so its row must never be seen.
            transaction.transaction().await?.execute(INSERT_PART, &[&worker, &number, &3]).await?;
        }
        transaction.execute(INSERT_PART, &[&worker, &number, &2]).await?;
        match self.random.u8(..10) {
            0 => transaction.rollback().await?,
            1 => drop(transaction),
            _ => {
                self.told = Some(Told::Unheard);
                transaction.commit().await?;
                self.told = Some(Told::Committed);
            }
        }
        Ok(())
    }

    async fn leave_transaction_open(&mut self) -> Result<(), Error> {
        let mut lease = self.inspected_lease().await?;
        let (worker, number) = self.begin_write(Told::Abandoned);
        lease.batch_execute("begin").await?;
        lease.execute(INSERT_BOTH, &[&worker, &number]).await.map(drop)
    }

    async fn inspected_lease(&mut self) -> Result<Lease, Error> {
        let (token, mut lease) = (self.random.i64(..), self.pool.acquire().await?);
        self.judge(token, &lease.query_one(INSPECT, &[&token]).await?);
        Ok(lease)
    }

    fn judge(&mut self, token: i64, row: &Row) {
        self.tally.inspections += 1;
        match (row.try_get::<_, i64>(0), row.try_get::<_, &str>(1)) {
            (Ok(echo), Ok("")) if echo == token => {}
            (Ok(echo), Ok(found)) if echo == token => self.tally.crossed.add(found.to_owned()),
            _ => self.tally.crossed.add("another's answer".to_owned()),
        }
    }

    fn begin_write(&mut self, so_far: Told) -> (i32, i32) {
        self.told = Some(so_far);
        self.journal.next_key()
    }
}
