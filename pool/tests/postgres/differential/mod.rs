//! pgweir against tokio-postgres: random borrowers and migrations run on two databases, one through each driver.
//!
//! The two must agree on rows, the names and types of columns, counts, SQLSTATEs, whether a transaction survives,
//! and what the tables hold. The one exception is that a text may fail once because its hint was wrong.
//! `PGWEIR_DIFFERENTIAL_SEEDS` sets how many scripts are tried.

mod answer;
mod oracle;
mod pairs;
mod script;
mod values;

use futures_util::future::join_all;
use pgweir::{Builder, Connection, Lease, Pool, PreparedStatements};
use tokio::sync::OnceCell;

use crate::support::{Database, borrow_all, eventually};
use answer::Answer;
use oracle::{Difference, Excused, Oracle};
use script::{Action, Query, Stage, Step, TENANTS, script};

const SEEDS: u64 = 20;
/// Not UTC, so that a timestamp of the wrong kind shows.
const TIME_ZONE: &str = "Asia/Kathmandu";

const SCHEMA: &str = "
    create extension citext schema pg_catalog;
    create schema audit;
    create function audit.contents() returns setof text language plpgsql as $$
    declare name regclass;
    begin
        for name in select oid from pg_class where relname = 't' and relpersistence = 'p' loop
            return query execute format('select %L || t::text from %s t', name, name);
        end loop;
    end $$";
const CONTENTS: &str = "select coalesce(array_agg(row order by row), '{}') from audit.contents() row";

#[tokio::test]
async fn text_gives_what_tokio_postgres_gives() {
    let seeds = std::env::var("PGWEIR_DIFFERENTIAL_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut twins = Twins::new().await;
    let mut differences = Vec::new();
    for seed in 0..seeds {
        differences.extend(twins.play(seed, |builder| builder).await.err());
    }
    if let Some(first) = differences.first() {
        let all: Vec<&str> = differences.iter().map(|found| found.difference.as_str()).collect();
        panic!("{}\n\n{} of {seeds} seeds differ. The first ran:\n{}", all.join("\n\n"), all.len(), first.history);
    }
    // Two drivers that fail at everything would agree too.
    assert!(2 * twins.succeeded > twins.actions, "only {} of {} succeeded", twins.succeeded, twins.actions);
}

#[tokio::test]
async fn the_comparison_finds_where_prepared_statements_differ_from_text() {
    let mut twins = Twins::new().await;
    for seed in 0..SEEDS {
        if let Err(found) = twins.play(seed, |builder| builder.prepared_statements(PreparedStatements::Named)).await {
            return println!("{}", found.difference);
        }
    }
    panic!("no difference in {SEEDS} seeds");
}

struct Finding {
    difference: Difference,
    /// The stages up to the one that differed.
    history: String,
}

/// A database for each driver.
struct Twins {
    ours: Database,
    theirs: Database,
    excused: Excused,
    actions: usize,
    succeeded: usize,
}

impl Twins {
    async fn new() -> Twins {
        static ROLES: OnceCell<()> = OnceCell::const_new();
        let (mut ours, theirs) = (Database::with(SCHEMA).await, Database::with(SCHEMA).await);
        let create_roles = TENANTS.map(|tenant| format!("create role {tenant};")).concat();
        ROLES.get_or_init(|| ours.run(&create_roles)).await;
        Twins { ours, theirs, excused: Excused::default(), actions: 0, succeeded: 0 }
    }

    async fn play(&mut self, seed: u64, configure: impl FnOnce(Builder) -> Builder) -> Result<(), Finding> {
        // One connection meets every text again. A second meets texts that only the first has seen.
        let max_size = if seed.is_multiple_of(3) { 2 } else { 1 };
        let pool = configure(self.ours.builder().max_size(max_size).setting("TimeZone", TIME_ZONE)).build().unwrap();
        self.excused = Excused::default();
        let mut history = String::new();
        for (number, stage) in script(seed).iter().enumerate() {
            history += &format!("{number}: {stage:?}\n");
            if let Err(difference) = self.stage(&pool, stage, number).await {
                return Err(Finding { difference: format!("seed {seed}, stage {number}: {difference}"), history });
            }
        }
        Ok(())
    }

    async fn stage(&mut self, pool: &Pool, stage: &Stage, number: usize) -> Result<(), Difference> {
        match stage {
            Stage::Migrate(sql) => self.migrate(sql).await,
            Stage::Batch(queries) => self.batch(pool, queries).await?,
            Stage::Lease(steps) => {
                let mut lease = pool.acquire().await.unwrap();
                if pool.status().max_size > 1 && number.is_multiple_of(2) {
                    lease = pool.acquire().await.unwrap();
                }
                self.borrow(lease, steps).await?;
            }
        }
        let (ours, theirs) = (self.ours.value::<Vec<String>>(CONTENTS).await, self.theirs.value(CONTENTS).await);
        same("the tables", ours, theirs)
    }

    /// A migration can fail, as when the table that it alters was made in a transaction that was rolled back.
    async fn migrate(&mut self, sql: &str) {
        let ours = self.ours.observer.batch_execute(sql).await.map_err(Answer::from);
        assert_eq!(ours, self.theirs.observer.batch_execute(sql).await.map_err(Answer::from), "{sql}");
    }

    /// The reads queue behind held leases, so that they can go out together.
    async fn batch(&mut self, pool: &Pool, queries: &[Query]) -> Result<(), Difference> {
        let leases = borrow_all(pool).await;
        let reads = join_all(queries.iter().map(async |query| pool.batched().query(query.sql, &query.params()).await));
        let release = async {
            eventually("the reads to wait", async || pool.status().waiting == queries.len()).await;
            drop(leases);
        };
        let mut oracle = Oracle::connect(&self.theirs, TIME_ZONE, self.excused.clone()).await;
        for (query, rows) in queries.iter().zip(tokio::join!(reads, release).0) {
            oracle.begin("read only").await;
            oracle.check(query, &rows.map_or_else(Answer::from, |rows| Answer::of_rows(&rows, None))).await?;
            oracle.end(false).await;
        }
        Ok(())
    }

    async fn borrow(&mut self, mut lease: Lease, steps: &[Step]) -> Result<(), Difference> {
        let mut oracle = Oracle::connect(&self.theirs, TIME_ZONE, self.excused.clone()).await;
        for step in steps {
            match step {
                Step::Migrate(sql) => self.migrate(sql).await,
                Step::Act(action) => drop(self.act(&mut lease, &mut oracle, action, false).await?),
                Step::Transaction { actions, commit } => {
                    let mut transaction = lease.transaction().await.unwrap();
                    oracle.begin("").await;
                    let mut survives = true;
                    for action in actions {
                        if survives && !self.act(&mut transaction, &mut oracle, action, true).await? {
                            survives = transaction.batch_execute("select").await.is_ok();
                            let theirs = oracle.script("select").await.is_done();
                            same(&format!("whether the transaction survives {action:?}"), survives, theirs)?;
                        }
                    }
                    let commit = *commit && survives;
                    let ended = if commit { transaction.commit().await } else { transaction.rollback().await };
                    ended.map_err(|error| format!("the transaction could not end: {error}"))?;
                    oracle.end(commit).await;
                }
            }
        }
        Ok(())
    }

    /// Says whether the action succeeded.
    async fn act(
        &mut self,
        connection: &mut Connection,
        oracle: &mut Oracle,
        action: &Action,
        in_transaction: bool,
    ) -> Result<bool, Difference> {
        let succeeded = match action {
            Action::Script(sql) => {
                let ours = connection.batch_execute(sql).await.map_or_else(Answer::from, |()| Answer::NOTHING);
                same(sql, &ours, &oracle.script(sql).await)?;
                ours.is_done()
            }
            Action::Query(query) | Action::Execute(query) => {
                let (sql, params) = (query.sql, query.params());
                let ours = match action {
                    Action::Query(_) => connection.query(sql, &params).await.map(|rows| Answer::of_rows(&rows, None)),
                    _ => connection.execute(sql, &params).await.map(|n| Answer::Done { rows: None, count: Some(n) }),
                };
                let ours = ours.unwrap_or_else(Answer::from);
                oracle.check(query, &ours).await?;
                ours.is_done()
            }
            // A pipeline is a transaction, or part of one, and any failure in it fails the whole.
            Action::Pipeline(queries) if in_transaction => {
                let succeeded = pipeline(connection, oracle, queries).await?;
                if !succeeded {
                    oracle.fail_transaction().await;
                }
                succeeded
            }
            Action::Pipeline(queries) => {
                oracle.begin("").await;
                let succeeded = pipeline(connection, oracle, queries).await?;
                oracle.end(succeeded).await;
                succeeded
            }
        };
        self.actions += 1;
        self.succeeded += usize::from(succeeded);
        Ok(succeeded)
    }
}

/// Says whether the pipeline succeeded.
async fn pipeline(connection: &mut Connection, oracle: &Oracle, queries: &[Query]) -> Result<bool, Difference> {
    let results = async {
        let mut pipeline = connection.pipeline().await?;
        for query in queries {
            pipeline.push(query.sql, &query.params()).await?;
        }
        pipeline.finish().await
    };
    match results.await {
        Ok(results) => {
            same("the number of results", results.len(), queries.len())?;
            for (query, result) in queries.iter().zip(results) {
                oracle.check(query, &Answer::of_rows(&result.rows, Some(result.rows_affected))).await?;
            }
            Ok(true)
        }
        Err(error) => {
            oracle.check_failed_pipeline(queries, error.pipeline_index(), &error.into()).await.map(|()| false)
        }
    }
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, ours: T, theirs: T) -> Result<(), Difference> {
    if ours == theirs { Ok(()) } else { Err(format!("{what}\npgweir: {ours:?}\ntokio-postgres: {theirs:?}")) }
}
