//! The work that a pool is sized for.
//!
//! It has to use the database up. `pg_sleep` never saturates anything, and `select 1` measures the load generator.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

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
    pub async fn built_in(lab: &Lab) -> Result<Vec<Self>> {
        lab.database.connect().await?.batch_execute(TABLES).await.context("cannot create the tables to measure")?;
        let new = |kind, name, title: &str, statements: &[&str]| Self {
            kind,
            name,
            title: title.to_owned(),
            statements: statements.iter().map(|&sql| sql.to_owned()).collect(),
        };
        Ok(vec![
            new(Kind::CpuBound, "read", "A CPU-bound read", &READ),
            new(Kind::Contended, "contended", "Payments through one hot row", &PAYMENT),
        ])
    }

    /// Runs the file once, so that a mistake in it is reported in the server's own words.
    pub async fn from_file(file: &Path, lab: &Lab) -> Result<Self> {
        let name = file.display();
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {name} as UTF-8 text"))?;
        let sql = text.trim_start_matches('\u{feff}').trim();
        let is_blank = |line: &str| line.trim_matches([' ', '\t', ';']).is_empty() || line.trim().starts_with("--");
        ensure!(!sql.lines().all(is_blank), "{name} holds no SQL");
        let mut connection =
            crate::database::builder(lab.database.url(), lab.database.settings().into_iter().filter(is_not_schema))
                .connect()
                .await?;
        connection.batch_execute(sql).await.with_context(|| match lab.database.private() {
            Some(_) => {
                format!("{name} failed on the lab's private server, which is empty (--database-url names yours)")
            }
            None => format!("{name} failed"),
        })?;
        Ok(Self {
            kind: Kind::UsersOwn,
            name: "yours",
            title: format!("The SQL in {name}"),
            statements: vec![sql.to_owned()],
        })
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
