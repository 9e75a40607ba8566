//! PgBouncer, in transaction mode unless its settings say otherwise.

use std::ops::Deref;
use std::process::Command;

use rustix::process::Signal;

use super::{Pooler, Program};
use crate::sandbox::output_of;
use crate::{Error, Postgres};

const PGBOUNCER: Program = Program {
    name: "pgbouncer",
    variable: "PGWEIR_PGBOUNCER",
    arguments: &["pgbouncer.ini"],
    // From version 1.23, SIGTERM waits for the clients to leave.
    kill: (Signal::KILL, "KILL"),
};

/// A running PgBouncer. It dereferences to a [`Pooler`], and adds what the others lack.
pub struct PgBouncer {
    pooler: Pooler,
    password: String,
}

impl PgBouncer {
    /// Starts the program that `PGWEIR_PGBOUNCER` names, or else the installed one. `settings` are added to its
    /// `[pgbouncer]` section, except for `connect_query`, which goes on the database's line.
    pub fn start(postgres: &Postgres, settings: &[(&str, &str)]) -> Result<PgBouncer, Error> {
        let pooler = Pooler::stopped(&PGBOUNCER)?;
        let (own, server, password) = (pooler.address, postgres.address(), postgres.password().to_owned());
        let mut database = format!("postgres = host={} port={}", server.ip(), server.port());
        let mut general = format!(
            "listen_addr = {}\nlisten_port = {}\nunix_socket_dir =\npool_mode = transaction\n\
             auth_type = scram-sha-256\nauth_file = users.txt\nadmin_users = postgres\n",
            own.ip(),
            own.port(),
        );
        for &(name, value) in settings {
            match name {
                "connect_query" => database += &format!(" {name}='{}'", value.replace('\'', "''")),
                _ => general += &format!("{name} = {value}\n"),
            }
        }
        pooler.sandbox.write("users.txt", &format!("\"postgres\" \"{password}\"\n"))?;
        pooler.sandbox.write("pgbouncer.ini", &format!("[databases]\n{database}\n[pgbouncer]\n{general}"))?;
        pooler.resume()?;
        Ok(PgBouncer { pooler, password })
    }

    /// The major and minor version of the program that [`start`](Self::start) runs. Settings differ between them.
    pub fn version() -> Result<(u32, u32), Error> {
        let output = output_of(Command::new(PGBOUNCER.path()).arg("--version"))?;
        let mut numbers = output.split([' ', '.', '\n']).filter_map(|word| word.parse().ok());
        let version = numbers.next().zip(numbers.next());
        version.ok_or(Error::Failed { program: "pgbouncer --version".to_owned(), output })
    }

    /// The connection string of its console, which takes commands such as `SHOW POOLS` and `PAUSE`.
    pub fn console_url(&self) -> String {
        format!("postgres://postgres:{}@{}/pgbouncer", self.password, self.address())
    }

    /// Shuts down as for an upgrade: transactions that have begun may finish, and no others start. Returns once it
    /// has exited, so a transaction that is never ended blocks this.
    pub fn drain(&self) -> Result<(), Error> {
        self.pooler.halt(Signal::INT)
    }
}

impl Deref for PgBouncer {
    type Target = Pooler;

    fn deref(&self) -> &Pooler {
        &self.pooler
    }
}

impl From<PgBouncer> for Pooler {
    fn from(pgbouncer: PgBouncer) -> Pooler {
        pgbouncer.pooler
    }
}

impl std::fmt::Debug for PgBouncer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PgBouncer").field("address", &self.address()).finish_non_exhaustive()
    }
}
