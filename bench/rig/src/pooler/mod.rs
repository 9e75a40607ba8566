//! A private pooler in front of a private server: what PgBouncer and Pgpool-II have in common.
//!
//! Each serves the database `postgres` to the superuser. Reach it with [`Postgres::url_via`](crate::Postgres::url_via).

mod pgbouncer;
mod pgpool;

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::{env, fs, iter};

use rustix::process::Signal;

use crate::Error;
use crate::sandbox::{Sandbox, free_address};
pub use pgbouncer::PgBouncer;

/// The rig writes this for the sandbox's watchdog, since not every pooler writes one that a shell can read.
const PID_FILE: &str = "pooler.pid";

/// How to run one kind of pooler.
#[derive(Debug)]
struct Program {
    name: &'static str,
    /// The environment variable that chooses another copy of it.
    variable: &'static str,
    arguments: &'static [&'static str],
    /// The signal that ends it at once, with any children, and that signal's name in a shell.
    kill: (Signal, &'static str),
}

impl Program {
    /// Debian installs poolers in `/usr/sbin`, which is on root's PATH only.
    fn path(&self) -> PathBuf {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(iter::once("/usr/sbin".into()));
        let installed = || folders.map(|folder| folder.join(self.name)).find(|program| program.is_file());
        env::var_os(self.variable).map(PathBuf::from).or_else(installed).unwrap_or_else(|| self.name.into())
    }
}

/// A running pooler, stopped and removed as a [`Postgres`](crate::Postgres) is.
#[derive(Debug)]
pub struct Pooler {
    program: &'static Program,
    sandbox: Sandbox,
    address: SocketAddr,
}

impl Pooler {
    /// A folder and a port. The caller writes the configuration and then calls `resume`.
    fn stopped(program: &'static Program) -> Result<Pooler, Error> {
        Ok(Pooler { program, sandbox: Sandbox::new(PID_FILE, program.kill.1)?, address: free_address()? })
    }

    /// Where it listens. A restart does not change it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    /// Ends it at once, with no goodbye to clients or backends.
    pub fn kill(&self) -> Result<(), Error> {
        self.halt(self.program.kill.0)
    }

    /// Starts a stopped pooler, and returns once it accepts connections.
    pub fn resume(&self) -> Result<(), Error> {
        let mut command = self.sandbox.command(self.program.path());
        self.sandbox.launch(command.args(self.program.arguments), || TcpStream::connect(self.address).is_ok())?;
        if let Some(pid) = self.sandbox.pid() {
            self.sandbox.write(PID_FILE, &format!("{pid}\n"))?;
        }
        Ok(())
    }

    /// [`kill`](Self::kill), then [`resume`](Self::resume).
    pub fn restart(&self) -> Result<(), Error> {
        self.kill()?;
        self.resume()
    }

    fn halt(&self, signal: Signal) -> Result<(), Error> {
        if self.sandbox.pid().is_some() {
            self.sandbox.halt(signal)?;
            fs::remove_file(self.sandbox.folder().join(PID_FILE))?;
        }
        Ok(())
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // If this fails, the watchdog ends it.
        let _ = self.kill();
    }
}
