//! A private PostgreSQL server on a loopback port. Every method blocks until its work is done.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, free_address, output_of};
use crate::{Error, Identity, binaries};

const PID_FILE: &str = "data/postmaster.pid";

/// The socket lies in a folder that only its owner can enter, so it needs no password.
const DEFAULT_HBA: &str = "\
local all all trust
local replication all trust
host all all 127.0.0.1/32 scram-sha-256
host all all ::1/128 scram-sha-256
";

/// The settings of a [`Postgres`] that is yet to start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PostgresBuilder {
    settings: Vec<(String, String)>,
    hba: String,
    binaries: Option<PathBuf>,
    files: Vec<(&'static str, String)>,
}

impl PostgresBuilder {
    /// Sets a parameter in `postgresql.conf`. The rig itself turns `fsync` off, since the data is thrown away.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// Adds a `pg_hba.conf` line ahead of the defaults, which are SCRAM over TCP and trust on the Unix socket.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba = format!("{}{line}\n", self.hba);
        self
    }

    /// Runs the programs in this folder, for a test of one version, in place of those that [`binaries`] finds.
    pub fn binaries(mut self, folder: impl Into<PathBuf>) -> Self {
        self.binaries = Some(folder.into());
        self
    }

    /// Offers TLS with this certificate.
    pub fn tls(mut self, identity: &Identity) -> Self {
        self.files.push(("data/server.crt", identity.certificate.clone()));
        self.files.push(("data/server.key", identity.key.clone()));
        self.setting("ssl", "on")
    }

    /// Checks client certificates against this root, given as PEM.
    pub fn client_root(mut self, certificate: &str) -> Self {
        self.files.push(("data/root.crt", certificate.to_owned()));
        self.setting("ssl_ca_file", "root.crt")
    }

    /// Creates the database and starts the server.
    pub fn start(self) -> Result<Postgres, Error> {
        // The standard hasher is keyed by the operating system, so another local user cannot guess this.
        let secret = RandomState::new();
        let password = format!("{:016x}{:016x}", secret.hash_one(0), secret.hash_one(1));
        let mut postgres = Postgres::without_data(self.binaries.map_or_else(binaries, Ok)?, password)?;
        let password_file = postgres.sandbox.write("password", &postgres.password)?;
        let mut initdb = postgres.command("initdb");
        initdb.args(["-D", "data", "-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]);
        output_of(initdb.arg("--pwfile").arg(password_file))?;

        // Before PostgreSQL 14, passwords are stored as MD5 by default, which SCRAM cannot use.
        let mut configuration =
            String::from("listen_addresses = '127.0.0.1'\nfsync = off\npassword_encryption = 'scram-sha-256'\n");
        for (name, value) in &self.settings {
            configuration += &format!("{name} = '{}'\n", value.replace('\\', r"\\").replace('\'', "''"));
        }
        postgres.sandbox.write("data/postgresql.conf", &configuration)?;
        postgres.sandbox.write("data/pg_hba.conf", &(self.hba + DEFAULT_HBA))?;
        for (name, contents) in &self.files {
            postgres.sandbox.write(name, contents)?;
        }
        postgres.first_start()?;
        Ok(postgres)
    }
}

/// A running server with the superuser `postgres` and the database `postgres`. It is stopped and removed when
/// this is dropped, or when the process ends in any way.
pub struct Postgres {
    sandbox: Sandbox,
    binaries: PathBuf,
    address: SocketAddr,
    password: String,
    version: String,
}

impl Postgres {
    /// Starts a server with default settings.
    pub fn start() -> Result<Postgres, Error> {
        Postgres::builder().start()
    }

    /// Begins to describe a server.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    /// The superuser's connection string, password included.
    pub fn url(&self) -> String {
        self.url_via(self.address)
    }

    /// The same as [`url`](Self::url), through a proxy or pooler at `address`.
    pub fn url_via(&self, address: SocketAddr) -> String {
        format!("postgres://postgres:{}@{address}/postgres", self.password)
    }

    /// Where the server listens. A restart does not change it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The folder that holds the server's Unix socket.
    pub fn socket_folder(&self) -> &Path {
        self.sandbox.folder()
    }

    /// The superuser's password, which is random.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The server's version, such as `15.8`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The first number of that, for a test of something that older servers lack.
    pub fn major_version(&self) -> u32 {
        let digits = self.version.split(|next: char| !next.is_ascii_digit()).next();
        digits.and_then(|digits| digits.parse().ok()).expect("a version starts with a number")
    }

    /// The postmaster's process id, unless the server is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.sandbox.pid()
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// Runs SQL through `psql` as the superuser and returns the rows, one on each line with `|` between columns.
    pub fn psql(&self, sql: &str) -> Result<String, Error> {
        output_of(self.client("psql").env("PGCLIENTENCODING", "UTF8").args(["-XqAt", "-c", sql]))
    }

    /// Ends the sessions that meet a condition on `pg_stat_activity`, and waits until they are gone.
    pub fn terminate(&self, condition: &str) -> Result<(), Error> {
        let ending = format!("select pid from pg_stat_activity where pid <> pg_backend_pid() and ({condition})");
        self.psql(&format!(
            "set statement_timeout = '20s';
             do $$ declare ending int4[] := array({ending}); begin
               while exists (select from pg_stat_activity where pid = any (ending)) loop
                 perform pg_terminate_backend(pid) from pg_stat_activity where pid = any (ending);
                 perform pg_sleep(0.05), pg_stat_clear_snapshot();
               end loop;
             end $$"
        ))
        .map(drop)
    }

    /// Runs a script through `pgbench` over plain TCP with these flags, and returns its report.
    pub fn pgbench<'flags>(&self, script: &str, flags: impl IntoIterator<Item = &'flags str>) -> Result<String, Error> {
        let script = self.sandbox.write("pgbench.sql", script)?;
        let url = self.url() + "?sslmode=disable";
        output_of(self.command("pgbench").arg("--no-vacuum").args(flags).arg("--file").arg(script).arg(url))
    }

    /// Shuts down as an administrator would: sessions are told, and open transactions are rolled back.
    pub fn stop(&self) -> Result<(), Error> {
        self.sandbox.halt(Signal::INT)
    }

    /// Shuts down with no checkpoint and no goodbye, so that the next start has to recover.
    pub fn crash(&self) -> Result<(), Error> {
        self.sandbox.halt(Signal::QUIT)
    }

    /// Starts a stopped server and returns within a few milliseconds of its accepting connections.
    pub fn resume(&self) -> Result<(), Error> {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-p", &self.address.port().to_string(), "-k"]).arg(self.socket_folder());
        self.sandbox.launch(&mut command, || {
            // The pid file's eighth line is the postmaster's status, which is also what pg_ctl waits on.
            let pid_file = fs::read_to_string(self.sandbox.folder().join(PID_FILE)).unwrap_or_default();
            pid_file.lines().nth(7).is_some_and(|status| status.trim() == "ready")
        })
    }

    /// [`stop`](Self::stop), then [`resume`](Self::resume).
    pub fn restart(&self) -> Result<(), Error> {
        self.stop()?;
        self.resume()
    }

    /// Starts a hot standby that streams from this server and has the same settings and password.
    pub fn standby(&self) -> Result<Postgres, Error> {
        let mut standby = Postgres::without_data(self.binaries.clone(), self.password.clone())?;
        let mut backup = self.client("pg_basebackup");
        backup.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D"]);
        output_of(backup.arg(standby.sandbox.folder().join("data")))?;
        standby.first_start()?;
        Ok(standby)
    }

    /// Makes a standby a primary, and returns once it accepts writes.
    pub fn promote(&self) -> Result<(), Error> {
        match self.psql("select pg_promote()")?.as_str() {
            "t" => Ok(()),
            _ => Err(Error::Failed { program: "pg_promote()".to_owned(), output: self.log() }),
        }
    }

    fn without_data(binaries: PathBuf, password: String) -> Result<Postgres, Error> {
        let banner = output_of(Command::new(binaries.join("postgres")).arg("--version"))?;
        let version = banner.split_whitespace().nth(2).unwrap_or(&banner).to_owned();
        Ok(Postgres { sandbox: Sandbox::new(PID_FILE, "QUIT")?, binaries, address: free_address()?, password, version })
    }

    /// The port was chosen before the data was made, and another process may have taken it since.
    fn first_start(&mut self) -> Result<(), Error> {
        self.resume().or_else(|_| {
            self.address = free_address()?;
            self.resume()
        })
    }

    fn command(&self, program: &str) -> Command {
        self.sandbox.command(self.binaries.join(program))
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command.args(["-U", "postgres", "-p", &self.address.port().to_string(), "-h"]).arg(self.socket_folder());
        command
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres").field("address", &self.address).finish_non_exhaustive()
    }
}
