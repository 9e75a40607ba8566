//! The work that a pool is sized for.
//!
//! It has to use the database up. `pg_sleep` never saturates anything, and `select 1` measures the load generator.

use std::path::Path;

use anyhow::{Context, Result};

use super::script::Script;
use crate::harness::{Lab, Plan};

const TABLES: &str = "
    create table accounts as select id, 0 as balance, md5(id::text) as owner from generate_series(1, 100000) id;
    alter table accounts add primary key (id);
    create table branch (balance bigint not null);
    insert into branch values (0);
    create table history (amount int, at timestamptz);
    analyze accounts";

const READ: [&str; 1] = ["select max(md5(owner)), sum(balance) from accounts where id <= 4000"];

/// A payment in the manner of TPC-B. Every transaction wants the branch's one row, and keeps it for two round trips.
const PAYMENT: [&str; 5] = [
    "begin",
    "update accounts set balance = balance + 1 where id = (select 50001 + floor(random() * 50000)::int)",
    "update branch set balance = balance + 1",
    "insert into history values (1, now())",
    "commit",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    CpuBound,
    Contended,
    UsersOwn,
}

#[derive(Clone)]
pub(super) struct Workload {
    pub kind: Kind,
    pub name: &'static str,
    pub title: String,
    statements: Vec<String>,
}

impl Workload {
    pub fn new(kind: Kind, name: &'static str, title: &str, statements: &[&str]) -> Self {
        Self { kind, name, title: title.to_owned(), statements: statements.iter().map(|&sql| sql.to_owned()).collect() }
    }

    pub async fn built_in(lab: &Lab) -> Result<Vec<Self>> {
        lab.database.connect().await?.batch_execute(TABLES).await.context("cannot create the tables to measure")?;
        Ok(vec![
            Self::new(Kind::CpuBound, "read", "A CPU-bound read", &READ),
            Self::new(Kind::Contended, "contended", "Payments through one hot row", &PAYMENT),
        ])
    }

    pub async fn from_file(file: &Path, lab: &Lab) -> Result<Self> {
        let script = Script::read(file)?;
        let session = lab.database.settings().into_iter().filter(is_not_schema);
        script
            .rehearse(crate::database::builder(lab.database.url(), session), lab.database.private().is_some())
            .await?;
        Ok(Self::new(Kind::UsersOwn, "yours", &format!("The SQL in {}", file.display()), &[&script.sql]))
    }

    /// Gives a run this work, and the same starting point as every other run.
    pub async fn prepare(&self, lab: &Lab, plan: &mut Plan) -> Result<()> {
        plan.launch.settings.statements = self.statements.clone();
        match self.kind {
            Kind::CpuBound => {}
            Kind::Contended => {
                // The lock is the subject. Waiting for the disk while holding it would measure the disk.
                plan.launch.session.push(("synchronous_commit".into(), "off".into()));
                let afresh = "truncate branch, history; insert into branch values (0)";
                lab.database.connect().await?.batch_execute(afresh).await?;
            }
            Kind::UsersOwn => plan.launch.session.retain(is_not_schema),
        }
        Ok(())
    }
}

/// The user's SQL means the user's tables, so it keeps the search path that their URL gives.
fn is_not_schema((setting, _): &(impl AsRef<str>, String)) -> bool {
    setting.as_ref() != "search_path"
}
